//! A Bloom filter over hashes, in front of the hash table.
//!
//! Nearly every stored key is absent from the batch. The filter rejects such a key with one read of a
//! small array, and a branch that the processor predicts.

/// With four bits set for each key, about one miss in 200 gets through.
const KEYS_PER_WORD: usize = 4;

#[derive(Debug)]
pub struct BloomFilter(Vec<u64>);

impl BloomFilter {
    pub fn for_keys(count: usize) -> Self {
        Self(vec![0; count / KEYS_PER_WORD + 1])
    }

    pub fn insert(&mut self, hash: u64) {
        let (word, bits) = self.word_and_bits(hash);
        self.0[word] |= bits;
    }

    #[inline]
    pub fn may_hold(&self, hash: u64) -> bool {
        let (word, bits) = self.word_and_bits(hash);
        self.0[word] & bits == bits
    }

    #[inline]
    fn word_and_bits(&self, hash: u64) -> (usize, u64) {
        let word = ((u128::from(hash) * self.0.len() as u128) >> 64) as usize;
        (word, [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)))
    }
}
