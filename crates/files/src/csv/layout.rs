//! The layout of a file, as its first lines and the user's options give it.

use futures::stream::BoxStream;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::header::{HeaderGuess, Sample, is_padded, used_width};
use super::non_data::NonDataRows;
use super::records::{Dialect, Field, Record};
use crate::error::{FileError, quoted};
use crate::input::{Chunk, Text, line_end};
use crate::options::{MAX_COLUMNS, Options};

/// A tab wins a tie, because values hardly ever contain one in every row.
const DELIMITERS: [u8; 4] = [b'\t', b',', b';', b'|'];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    pub dialect: Dialect,
    /// The byte offset of the first row.
    pub start: usize,
    pub names: Vec<String>,
    /// The header's fields as written, blank ones included. Empty if the file has no header.
    pub header: Vec<String>,
    /// The line of the header, if it was found below a title.
    pub below_title: Option<u64>,
    /// The header's field count and the commonest one. Rows may end in blank fields up to either.
    widths: [usize; 2],
    pub trims: bool,
    pads: bool,
    null: Option<String>,
    pub non_data: NonDataRows,
}

impl Layout {
    /// `None` if `text`, the start of a file, has only blank lines.
    pub fn detect(text: &str, options: &Options) -> Result<Option<Self>, FileError> {
        let mut start = 0;
        let mut line = 1;
        let mut delimiter = options.delimiter;
        let (length, next) = line_end(text.as_bytes());
        if let Some(declared) = declared_delimiter(&text[..length]) {
            if delimiter.is_none() && !options.allows_delimiter(declared) {
                let problem = format!(
                    "sep= makes '{}' the delimiter, so it cannot also quote or escape; choose another quote or escape",
                    char::from(declared)
                );
                return Err(FileError::at(1, problem));
            }
            (start, line, delimiter) = (next, 2, delimiter.or(Some(declared)));
        }
        while line <= options.skip.unwrap_or(0) as u64 && start < text.len() {
            (start, line) = (start + line_end(&text.as_bytes()[start..]).1, line + 1);
        }
        let (sample, guess) = choose(&text[start..], line, delimiter, options)?;
        let Some(HeaderGuess { header: first, ambiguity }) = guess else {
            return match sample.malformed {
                None if options.skip > Some(0) => {
                    Err(FileError::new("nothing is left below the skipped lines; lower skip"))
                }
                malformed => malformed.map_or(Ok(None), Err),
            };
        };
        ambiguity.map_or(Ok(()), Err)?;

        let has_header = options.header != Some(false);
        let top = &sample.rows[first];
        let header = top.record.fields[..used_width(&top.record.fields)]
            .iter()
            .map(|field| field.text.trim().to_owned());
        let header = header.filter(|_| has_header).collect_vec();
        let rows = sample.rows[first + usize::from(has_header)..]
            .iter()
            .map(|row| &row.record.fields[..])
            .collect_vec();
        let usual = rows
            .iter()
            .map(|fields| fields.len())
            .counts()
            .into_iter()
            .find(|(_, count)| 2 * count > rows.len());
        let usual = usual.map_or(top.record.fields.len(), |(width, _)| width);
        let names = names(if has_header { header.clone() } else { vec![String::new(); usual] }, options)
            .map_err(|error| FileError::at(top.record.line, error))?;
        let padded = rows.iter().filter(|fields| is_padded(fields)).count();
        let unpadded = rows.iter().filter(|fields| fields.iter().skip(1).any(is_unpadded)).count();
        let trims = match has_header && is_padded(&top.record.fields) {
            true => padded >= unpadded,
            false => padded > 1 && unpadded == 0,
        };
        Ok(Some(Self {
            dialect: sample.dialect,
            start: start + if has_header { top.end } else { 0 },
            below_title: (first > 0).then_some(top.record.line),
            widths: [if has_header { top.record.fields.len() } else { usual }, usual],
            trims: options.trim.unwrap_or(trims),
            pads: options.pad_rows,
            null: options.null.clone(),
            non_data: NonDataRows::default(),
            names,
            header,
        }))
    }

    pub fn chunks(&self, text: Text, size: usize) -> BoxStream<'static, Result<Chunk, FileError>> {
        let dialect = self.dialect;
        text.chunks(self.start, move |bytes| dialect.whole_records_len(bytes), size)
    }

    pub fn with_non_data(&self, non_data: NonDataRows) -> Self {
        Self { non_data, ..self.clone() }
    }

    /// Extra blank fields pass only if the file usually has them, since a stray separator shifts values.
    #[inline]
    pub fn is_ragged(&self, record: &Record<'_>) -> bool {
        let width = record.fields.len();
        let columns = self.names.len();
        width != columns
            && (width > MAX_COLUMNS
                || used_width(&record.fields) > columns
                || !(self.pads || (width > columns && self.widths.contains(&width))))
    }

    /// `None` is NULL.
    #[inline]
    pub fn value<'a>(&self, field: &'a Field<'_>) -> Option<&'a str> {
        let text = if self.trims && !field.is_quoted { field.text.trim_ascii() } else { &field.text };
        match &self.null {
            None => (!text.is_empty()).then_some(text),
            Some(null) => (text != null || (field.is_quoted && text.is_empty())).then_some(text),
        }
    }
}

fn is_unpadded(field: &Field<'_>) -> bool {
    !field.is_quoted && !field.text.is_empty() && !field.text.starts_with(' ')
}

/// Excel's `sep=;`.
fn declared_delimiter(line: &str) -> Option<u8> {
    match line.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, rest @ ..]
            if delimiter.is_ascii() && *delimiter != b'"' =>
        {
            rest.iter().all(|byte| byte == delimiter || *byte == b' ').then_some(*delimiter)
        }
        _ => None,
    }
}

/// The sample under the delimiter that most rows agree with, and its header if it has any row.
fn choose<'a>(
    text: &'a str,
    line: u64,
    delimiter: Option<u8>,
    options: &Options,
) -> Result<(Sample<'a>, Option<HeaderGuess>), FileError> {
    let try_with = |delimiter| {
        let sample =
            Sample::new(text, Dialect { delimiter, quote: options.quote, escape: options.escape }, line);
        let guess = (!sample.rows.is_empty()).then(|| match (options.header, options.skip) {
            (Some(_), _) => HeaderGuess { header: 0, ambiguity: None },
            (None, Some(_)) => sample.first_as_header(),
            (None, None) => sample.find_header(),
        });
        (sample, guess)
    };
    if let Some(delimiter) = delimiter {
        return Ok(try_with(delimiter));
    }
    let usable =
        DELIMITERS.into_iter().filter(|&delimiter| options.allows_delimiter(delimiter)).collect_vec();
    let scored = usable.iter().copied().map(try_with).filter_map(|(sample, guess)| {
        let HeaderGuess { header, ambiguity } =
            guess.as_ref().filter(|guess| sample.fields(guess.header).len() > 1)?;
        Some(((sample.agreement(*header), ambiguity.is_none()), (sample, guess)))
    });
    let mut best = scored.max_set_by_key(|(score, _)| *score).into_iter().map(|(_, tried)| tried);
    match (best.next(), best.next()) {
        (Some((one, _)), Some((other, _))) if one.dialect.delimiter != b'\t' => {
            let [one, other] = [one, other].map(|sample| char::from(sample.dialect.delimiter));
            let ambiguity = format!(
                "both '{one}' and '{other}' could part the columns; choose with delimiter => '{other}'"
            );
            Err(FileError::new(ambiguity))
        }
        (Some(best), _) => Ok(best),
        // One column. The quote and the escape rule out at most two delimiters.
        (None, _) => Ok(try_with(if usable.contains(&b',') { b',' } else { usable[0] })),
    }
}

/// `header` has a blank for each column without a name.
fn names(header: Vec<String>, options: &Options) -> Result<Vec<String>, String> {
    if header.len() > MAX_COLUMNS {
        return Err(format!(
            "the file has more than the limit of {MAX_COLUMNS} columns; check its delimiter and line ends"
        ));
    }
    let names = match &options.names {
        Some(names) if names.len() != header.len() => {
            return Err(format!(
                "the file has {} columns, and names gives {}; make them agree",
                header.len(),
                names.len()
            ));
        }
        Some(names) => names.clone(),
        None => header,
    };
    let named =
        |(index, name): (usize, String)| if name.is_empty() { format!("column{}", index + 1) } else { name };
    let names = names.into_iter().enumerate().map(named).collect_vec();
    match names.iter().duplicates_by(|name| name.to_lowercase()).next() {
        Some(twice) => Err(format!(
            "two columns are called {}; name all columns with names => 'a, b, ...', or pass over this line with skip",
            quoted(twice)
        )),
        None => Ok(names),
    }
}
