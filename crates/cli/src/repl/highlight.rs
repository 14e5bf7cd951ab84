//! Colours the line that is being edited. The editor asks only where colour is wanted.

use std::borrow::Cow;

use console::Style;

use crate::keywords;
use crate::script::lexer::{Kind, tokens};

/// Whether the text is short enough to colour, which redraws the whole line at each key.
pub fn is_short(earlier: &str, line: &str) -> bool {
    line.len() <= 10_000 && earlier.len() <= 100_000
}

/// `earlier` may have left a quote or a comment open.
pub fn highlight<'a>(earlier: &str, line: &'a str) -> Cow<'a, str> {
    if !is_short(earlier, line) || line.starts_with('\\') {
        return line.into();
    }
    let whole = format!("{earlier}{line}");
    let mut coloured = String::new();
    for token in tokens(&whole).filter(|token| token.start + token.text.len() > earlier.len()) {
        let style = match token.kind {
            Kind::Word if keywords::contains(token.text) => Style::new().green().bold(),
            Kind::Text => Style::new().yellow(),
            Kind::Number | Kind::Parameter => Style::new().cyan(),
            Kind::Comment => Style::new().dim(),
            _ => Style::new(),
        };
        let in_line = &token.text[earlier.len().saturating_sub(token.start)..];
        coloured += &style.force_styling(true).apply_to(in_line).to_string();
    }
    coloured.into()
}
