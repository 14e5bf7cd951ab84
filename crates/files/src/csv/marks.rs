//! Finds the bytes that structure delimited text, 64 bytes at a time.
//!
//! A search for each field's end would mispredict a branch in nearly every field, since their lengths vary.

const BLOCK: usize = 64;

/// The positions of some bytes in a text, ascending.
pub struct Marks<'a, const N: usize> {
    bytes: &'a [u8],
    wanted: [u8; N],
    /// Where the current block starts, and a bit for each of its marks that has not been given.
    start: usize,
    remaining: u64,
}

impl<'a, const N: usize> Marks<'a, N> {
    /// Those from position `start` on.
    pub fn new(bytes: &'a [u8], wanted: [u8; N], start: usize) -> Self {
        let mut marks = Self { bytes, wanted, start, remaining: 0 };
        marks.load_block();
        marks
    }

    /// The next mark, or the length of the text.
    #[inline(always)]
    pub fn advance(&mut self) -> usize {
        while self.remaining == 0 {
            if self.start + BLOCK >= self.bytes.len() {
                return self.bytes.len();
            }
            self.start += BLOCK;
            self.load_block();
        }
        let at = self.start + self.remaining.trailing_zeros() as usize;
        self.remaining &= self.remaining - 1;
        at
    }

    /// Passes over the marks before `at`, which is no earlier than the last one that was given.
    pub fn skip_to(&mut self, at: usize) {
        match at.saturating_sub(self.start) {
            within @ ..BLOCK => self.remaining &= u64::MAX << within,
            _ => *self = Self::new(self.bytes, self.wanted, at),
        }
    }

    #[inline(always)]
    fn load_block(&mut self) {
        let rest = self.bytes.get(self.start..).unwrap_or_default();
        self.remaining = match rest.first_chunk() {
            Some(block) => bits(block, self.wanted),
            None => rest.iter().rfold(0, |bits, byte| bits << 1 | u64::from(self.wanted.contains(byte))),
        };
    }
}

/// The compiler turns the comparisons into vector instructions. A multiplication then packs eight flags into a byte.
#[inline(always)]
fn bits<const N: usize>(block: &[u8; BLOCK], wanted: [u8; N]) -> u64 {
    let mut flags = [0_u8; BLOCK];
    for (flag, byte) in flags.iter_mut().zip(block) {
        *flag = u8::from(wanted.iter().fold(false, |found, wanted| found | (byte == wanted)));
    }
    let packed = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rfold(0, |bits, eight| bits << 8 | packed(eight))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_mark_is_given_once_and_in_order() {
        let mut random = StdRng::seed_from_u64(1);
        for length in 0..300 {
            let kinds = [2, 4, 200][length % 3];
            let bytes = (0..length).map(|_| random.random_range(0..kinds)).collect_vec();
            let from = random.random_range(0..=length);
            let mut marks = Marks::new(&bytes, [0, 1], 0);
            marks.skip_to(from);
            let found =
                std::iter::repeat_with(|| marks.advance()).take_while(|&at| at < length).collect_vec();
            assert_eq!(found, (from..length).filter(|&at| bytes[at] < 2).collect_vec());
            assert_eq!(marks.advance(), length);
        }
    }
}
