//! Keywords such as `yes`, `NA` and `inf`. They have a meaning only in columns that are not text.

/// Pairs of true and false.
const BOOLEANS: [(&str, &str); 7] = [
    ("true", "false"),
    ("wahr", "falsch"),
    ("yes", "no"),
    ("y", "n"),
    ("t", "f"),
    ("vrai", "faux"),
    ("on", "off"),
];
const MISSING: [&str; 8] = ["na", "n/a", "null", "none", "nil", "#n/a", "\\n", "nat"];
const SPREADSHEET_ERRORS: [&str; 6] = ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"];
const MAX_KEYWORD_BYTES: usize = "+infinity".len();

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Keyword {
    /// The value, and a bit that stands for its spelling.
    Boolean(bool, u16),
    Missing,
    NotFinite(f64),
    /// A formula that failed.
    FormulaError,
}

impl Keyword {
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = text.as_bytes();
        let may_start = |byte: &u8| {
            matches!(
                byte.to_ascii_lowercase(),
                b't' | b'f' | b'w' | b'y' | b'n' | b'v' | b'o' | b'i' | b'#' | b'\\' | b'+' | b'-'
            )
        };
        if bytes.len() > MAX_KEYWORD_BYTES || !bytes.first().is_some_and(may_start) {
            return None;
        }
        match text {
            "false" => Some(Self::boolean(0, false)),
            "true" => Some(Self::boolean(0, true)),
            _ => Self::look_up(text),
        }
    }

    /// `pair` is its place in `BOOLEANS`.
    fn boolean(pair: usize, value: bool) -> Self {
        Self::Boolean(value, 1 << (2 * pair + usize::from(value)))
    }

    fn look_up(text: &str) -> Option<Self> {
        let is = |word: &&str| word.eq_ignore_ascii_case(text);
        for (pair, (yes, no)) in BOOLEANS.iter().enumerate() {
            if let Some(value) = [no, yes].into_iter().position(is) {
                return Some(Self::boolean(pair, value == 1));
            }
        }
        if MISSING.iter().any(is) {
            return Some(Self::Missing);
        }
        if SPREADSHEET_ERRORS.iter().any(is) {
            return Some(Self::FormulaError);
        }
        text.parse()
            .ok()
            .filter(|value: &f64| !value.is_finite() && !text.contains(['e', 'E']))
            .map(Self::NotFinite)
    }
}

/// Whether a column with these spellings holds booleans. Short forms need both values: `NO` alone may be
/// Norway, and `F` a sex.
pub fn are_booleans(spellings: u16) -> bool {
    /// Spellings that suffice alone: the first two pairs of `BOOLEANS`, and `yes`.
    const CERTAIN: u16 = 0b10_1111;
    let has_both = |pair| spellings >> (2 * pair) & 0b11 == 0b11;
    spellings & CERTAIN != 0 || (0..BOOLEANS.len()).any(has_both)
}

/// Whether `text` stands for NULL in a column that is not text. pandas and R write NaN for NULL.
pub fn is_missing(text: &str) -> bool {
    let text = text.trim_ascii();
    text.is_empty() || Keyword::parse(text) == Some(Keyword::Missing) || text.eq_ignore_ascii_case("nan")
}
