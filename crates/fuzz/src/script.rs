//! The command's own reading of scripts and of half-typed statements.
//!
//! The command is no library, so its files are compiled in here.

#![allow(dead_code, reason = "only the entry points are used")]

#[path = "../../cli/src/script/kinds.rs"]
mod kinds;
#[path = "../../cli/src/script/lexer.rs"]
pub mod lexer;
#[path = "../../cli/src/repl/site.rs"]
mod site;
#[path = "../../cli/src/script/splitter.rs"]
mod splitter;

/// Each statement stands where it is said to, and completion replaces only what is before the cursor.
pub fn script(input: &[u8]) {
    let text = String::from_utf8_lossy(input).replace('\u{feff}', "");
    let (lines, mut splitter) = (Vec::from_iter(text.split_inclusive('\n')), splitter::Splitter::default());
    for statement in lines.iter().flat_map(|line| splitter.push(line)) {
        let rest: String =
            lines[statement.line as usize..].concat().chars().skip(statement.column as usize).collect();
        assert!(rest.starts_with(&statement.text), "{statement:?}");
    }
    splitter.finish();
    kinds::holds_secret(&text);
    kinds::writes_unwatched(&text);
    for cursor in [text.floor_char_boundary(text.len() / 2), text.len()] {
        let start = site::site(&text, cursor).start;
        assert!(start <= cursor && text.is_char_boundary(start));
    }
}
