//! Line ends: LF, CRLF or CR, in any mix.

use memchr::{memchr_iter, memchr2, memrchr2};

pub fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// Where the first line's text ends, and where the next line starts.
pub fn line_end(bytes: &[u8]) -> (usize, usize) {
    match memchr2(b'\n', b'\r', bytes) {
        Some(at) => (at, at + 1 + usize::from(bytes[at..].starts_with(b"\r\n"))),
        None => (bytes.len(), bytes.len()),
    }
}

/// Where the last whole line ends. A final CR may be half of a CRLF, and so ends none.
pub fn last_line_end(bytes: &[u8]) -> Option<usize> {
    memrchr2(b'\n', b'\r', bytes.strip_suffix(b"\r").unwrap_or(bytes)).map(|at| at + 1)
}
