//! Bloom filters over the hashes of keys. Each key's bits lie in one word, so a test reads memory once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// With four bits set for each key, about one miss in 200 gets through.
const KEYS_PER_WORD: usize = 4;

/// Stands in front of a hash table. Nearly every stored key is absent from the batch, and this rejects
/// such a key with a branch that the processor predicts.
#[derive(Debug)]
pub struct BloomFilter(Vec<u64>);

impl BloomFilter {
    pub fn for_keys(count: usize) -> Self {
        Self(vec![0; count / KEYS_PER_WORD + 1])
    }

    pub fn insert(&mut self, hash: u64) {
        let (word, bits) = word_and_bits(hash, self.0.len());
        self.0[word] |= bits;
    }

    #[inline]
    pub fn may_hold(&self, hash: u64) -> bool {
        let (word, bits) = word_and_bits(hash, self.0.len());
        self.0[word] & bits == bits
    }
}

/// Tells the keys that were certainly added only once. Many threads may add at the same time.
#[derive(Debug)]
pub struct RepeatFilter {
    seen: Vec<AtomicU64>,
    repeated: Vec<AtomicU64>,
}

impl RepeatFilter {
    /// The size at which few unique keys pass for repeats. A smaller filter is still never wrong about a repeat.
    pub const BYTES_PER_KEY: usize = 3;

    pub fn of_size(bytes: usize) -> Self {
        let words = |bytes: usize| (0..=bytes / 8).map(|_| AtomicU64::new(0)).collect();
        Self { seen: words(bytes / 8 * 7), repeated: words(bytes / 8) }
    }

    pub fn add(&self, hashes: &[u64]) {
        for hashes in hashes.chunks(256) {
            // Plain loads overlap their cache misses, and atomic updates do not.
            for &hash in hashes {
                std::hint::black_box(self.seen[word_and_bits(hash, self.seen.len()).0].load(Relaxed));
            }
            for &hash in hashes {
                let (word, bits) = word_and_bits(hash, self.seen.len());
                if self.seen[word].fetch_or(bits, Relaxed) & bits == bits {
                    self.repeated[word_and_bits(hash, self.repeated.len()).0].fetch_or(bits, Relaxed);
                }
            }
        }
    }

    #[inline]
    pub fn may_repeat(&self, hash: u64) -> bool {
        let (word, bits) = word_and_bits(hash, self.repeated.len());
        self.repeated[word].load(Relaxed) & bits == bits
    }
}

#[inline]
fn word_and_bits(hash: u64, words: usize) -> (usize, u64) {
    let word = ((u128::from(hash) * words as u128) >> 64) as usize;
    (word, [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_repeat_is_never_missed_and_few_others_pass() {
        let mut random = StdRng::seed_from_u64(1);
        let hashes: Vec<u64> = (0..100_000).map(|_| random.random()).collect();
        let (repeated, unique) = hashes.split_at(1000);
        for (bytes, most_passing) in [(0, unique.len()), (hashes.len() * RepeatFilter::BYTES_PER_KEY, 500)] {
            let filter = RepeatFilter::of_size(bytes);
            filter.add(&hashes);
            filter.add(repeated);
            assert!(repeated.iter().all(|&hash| filter.may_repeat(hash)));
            assert!(unique.iter().filter(|&&hash| filter.may_repeat(hash)).count() <= most_passing);
        }
    }
}
