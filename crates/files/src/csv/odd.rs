//! Rows that are no facts: units below the header, totals, and a repeat of the header.

use super::records::{Field, Record};
use crate::options;
use crate::values::Evidence;

const LABELS: [&str; 19] = [
    "total",
    "totals",
    "subtotal",
    "sub-total",
    "sub total",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "totaal",
    "totale",
    "totalt",
    "suma",
    "somme",
    "Итого",
    "合计",
    "合計",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Oddity {
    Units,
    Totals,
    Header,
}

/// The odd rows of one file.
#[derive(Debug, Clone, Default)]
pub struct OddRows {
    pub treatment: options::OddRows,
    /// The offset of the row of units, and the typed columns in which it has words.
    pub units: Option<(u64, Vec<usize>)>,
    /// The offset of the last row, if it has totals.
    pub totals: Option<u64>,
    /// Whether every row with a label has totals.
    pub labelled: bool,
}

impl Oddity {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Units => "the row looks like units or a second header, and not like data",
            Self::Totals => "the row looks like totals or a footer, and not like data",
            Self::Header => "the row repeats the header",
        }
    }
}

impl OddRows {
    #[inline]
    pub fn of(&self, record: &Record<'_>, offset: u64, header: &[String]) -> Option<Oddity> {
        match self.treatment {
            options::OddRows::Keep => None,
            _ if self.units.as_ref().is_some_and(|(units, _)| *units == offset) => Some(Oddity::Units),
            _ if self.totals == Some(offset) || (self.labelled && label(record).is_some()) => {
                Some(Oddity::Totals)
            }
            _ => repeats(record, header).then_some(Oddity::Header),
        }
    }
}

/// One column alone may well hold its own name, as a list of words does.
#[inline]
pub fn repeats(record: &Record<'_>, header: &[String]) -> bool {
    let same = |(field, name): (&Field<'_>, &String)| {
        field.text.trim_ascii().trim_start_matches('\u{feff}').eq_ignore_ascii_case(name)
    };
    header.len() > 1
        && record.fields.len() >= header.len()
        && record.fields.iter().zip(header).rev().all(same)
}

/// Whether the row starts with a word such as `Total`, and if so, whether with nothing but that.
#[inline]
pub fn label(record: &Record<'_>) -> Option<bool> {
    let text = record.fields.iter().map(|field| field.text.trim_ascii()).find(|text| !text.is_empty())?;
    let text = text.strip_suffix(':').unwrap_or(text).as_bytes();
    if text.len() > 6 && text[text.len() - 6..].eq_ignore_ascii_case(b" total") {
        return Some(text.eq_ignore_ascii_case(b"grand total"));
    }
    let first =
        text.first().filter(|first| matches!(first.to_ascii_lowercase(), b't' | b's' | b'g' | 0x80..))?;
    LABELS.iter().filter(|label| label.as_bytes()[0].eq_ignore_ascii_case(first)).find_map(|label| {
        let (start, rest) = text.split_at_checked(label.len())?;
        (start.eq_ignore_ascii_case(label.as_bytes()) && matches!(rest, [] | [b' ' | b':', ..]))
            .then_some(rest.is_empty())
    })
}

/// Some rows of a file, column by column.
#[derive(Debug, Clone)]
pub struct Group {
    pub rows: u64,
    pub columns: Vec<Evidence>,
}

impl Group {
    /// The typed columns of `body` in which this one row has words, if it has nothing else in any.
    pub fn units_over(&self, record: &Record<'_>, body: &Self) -> Option<Vec<usize>> {
        // `m2` is a unit, and `A-1` is a code.
        let is_word = |column: usize| {
            let text = record.fields[column].text.replace("m2", "").replace("m3", "").replace("1/", "");
            !text.contains(|c: char| c.is_ascii_digit())
        };
        let typed = (0..body.columns.len()).filter(|&column| body.columns[column].is_typed());
        let filled: Vec<usize> = typed.filter(|&column| self.columns[column].filled > 0).collect();
        let is_unit = |&column: &usize| self.columns[column].texts > 0 && is_word(column);
        let has_values = self.columns.iter().any(|column| column.typed() > 0);
        (!filled.is_empty() && filled.iter().all(is_unit) && !has_values).then_some(filled)
    }

    /// Whether these rows, which have labels, are unlike those of `body`.
    pub fn are_totals_of(&self, body: &Self) -> bool {
        self.rows > 0 && body.rows > 0 && (self.breaks_pattern_of(body) || self.adds_up(body))
    }

    /// Whether this last row, which has no label that is known here, sums up `body` or signs it off.
    pub fn is_footer_of(&self, body: &Self) -> bool {
        let is_note = self.columns.len() > 2
            && self.columns[0].texts > 0
            && self.columns[1..].iter().all(|column| column.filled == 0)
            && body.rows > 1
            && body.columns[1..].iter().filter(|column| column.filled == body.rows).count() > 1;
        is_note || (self.adds_up(body) && self.breaks_pattern_of(body))
    }

    fn adds_up(&self, body: &Self) -> bool {
        self.columns.iter().zip(&body.columns).any(|(total, parts)| total.is_sum_of(parts))
    }

    /// Words in a typed column, or nothing in one that always has a value.
    fn breaks_pattern_of(&self, body: &Self) -> bool {
        self.columns.iter().zip(&body.columns).any(|(ours, theirs)| {
            (theirs.is_typed() && ours.texts == self.rows) || (theirs.filled == body.rows && ours.filled == 0)
        })
    }
}
