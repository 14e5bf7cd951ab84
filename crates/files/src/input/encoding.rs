//! Transcodes a file to UTF-8. Malformed input is an error, and is never replaced.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::bytes::{Reader, peek};
use super::lines::count_lines;
use crate::error::FileError;

const BLOCK: usize = 64 << 10;
/// Written in place of malformed input, so that UTF-8 validation later reports it with its line.
const INVALID_UTF8_BYTE: u8 = 0xff;

pub fn decoded(reader: Reader, given: Option<&'static Encoding>) -> Result<Reader, FileError> {
    let (head, mut reader) = peek(reader, 512)?;
    if matches!(head[..], [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..]) {
        return Err(FileError::new("the text is UTF-32, which cannot be read; save it as UTF-8"));
    }
    let (encoding, bom_len) =
        Encoding::for_bom(&head).unwrap_or((given.unwrap_or_else(|| sniff_without_bom(&head)), 0));
    reader.read_exact(&mut [0; 3][..bom_len])?;
    if encoding == UTF_8 {
        return Ok(reader);
    }
    let source = BufReader::with_capacity(BLOCK, reader);
    let decoder = encoding.new_decoder_without_bom_handling();
    Ok(Box::new(Transcoder { source, decoder: Some(decoder), decoded: Cursor::default() }))
}

/// Tells UTF-16 from UTF-8: in UTF-16, every other byte of ASCII text is zero.
fn sniff_without_bom(head: &[u8]) -> &'static Encoding {
    let zeros = |first| head.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    let has_line_end = |unit: [u8; 2]| head.as_chunks().0.contains(&unit);
    let is_enough = |zeros, line_end| zeros > head.len() / 10 || (zeros > 1 && has_line_end(line_end));
    match (zeros(0), zeros(1)) {
        (even, odd) if odd > even * 4 && is_enough(odd, [b'\n', 0]) => UTF_16LE,
        (even, odd) if even > odd * 4 && is_enough(even, [0, b'\n']) => UTF_16BE,
        _ => UTF_8,
    }
}

/// Transcodes to UTF-8 and stops at the first malformed sequence. `encoding_rs_io` would write U+FFFD
/// there, which cannot be told from a U+FFFD that the file really holds.
struct Transcoder {
    source: BufReader<Reader>,
    /// `None` once the text has ended.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.source.fill_buf()?;
            let mut text = vec![0; bytes.len() * 3 + 16];
            let is_last = bytes.is_empty();
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut text, is_last);
            self.source.consume(read);
            text.truncate(written);
            let is_malformed = matches!(result, DecoderResult::Malformed(..));
            text.extend(is_malformed.then_some(INVALID_UTF8_BYTE));
            self.decoded = Cursor::new(text);
            self.decoder.take_if(|_| is_last || is_malformed);
        }
        self.decoded.read(buffer)
    }
}

/// Any bytes can be read as Windows-1252, so this looks for signs of another encoding.
pub fn check_windows_1252(reader: Reader) -> Result<&'static Encoding, FileError> {
    let mut reader = BufReader::new(reader);
    let mut line = 1;
    let mut block = Vec::new();
    loop {
        block.clear();
        // A block ends with a line, so that no character is cut.
        reader.by_ref().take(BLOCK as u64).read_to_end(&mut block)?;
        reader.by_ref().take(BLOCK as u64).read_until(b'\n', &mut block)?;
        if block.is_empty() {
            return Ok(WINDOWS_1252);
        }
        if let Some((at, sign_of_other_encoding)) = sign_of_other_encoding(&block) {
            let text = format!(
                "{sign_of_other_encoding}; name the encoding, as in encoding => 'windows-1251', or save the file as UTF-8"
            );
            return Err(FileError::at(line + count_lines(&block[..at]), text));
        }
        line += count_lines(&block);
    }
}

fn sign_of_other_encoding(bytes: &[u8]) -> Option<(usize, &'static str)> {
    let mut at = 0;
    for run in bytes.chunk_by(|a, b| a.is_ascii() == b.is_ascii()) {
        let is_letter =
            |at: Option<usize>| at.and_then(|at| bytes.get(at)).is_some_and(u8::is_ascii_alphabetic);
        let is_within_word = is_letter(usize::checked_sub(at, 1)) && is_letter(Some(at + run.len()));
        // Symbols in Windows-1252 that are letters in Windows-1250: Polish ł would read as ³.
        let is_sign = |byte: &u8| matches!(byte, 0xa3 | 0xa5 | 0xaf | 0xb3 | 0xb9 | 0xbc | 0xbe | 0xbf);
        let is_unused = |byte: &u8| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d);
        if run.is_ascii() {
        } else if str::from_utf8(run).is_ok() {
            return Some((at, "this line is UTF-8, and another is not"));
        } else if run.iter().filter(|&&byte| byte > 0xa0).count() > 3
            || run.iter().any(is_unused)
            || (is_within_word && run.iter().any(is_sign))
        {
            return Some((at, "the text is neither UTF-8 nor, by its looks, Windows-1252"));
        }
        at += run.len();
    }
    None
}
