//! Messages on standard error. Control characters are escaped, so quoted data cannot control the terminal.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use console::{Style, Term, truncate_str};
use serde_json::{Value, json};

/// `text` with each control character but line feed and tab spelt out, as JSON would spell it.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let _ = match needs_escape(character) {
            true => write!(shown, "\\u{:04x}", u32::from(character)),
            false => shown.write_char(character),
        };
    }
    shown.into()
}

/// Bidirectional text marks count too, since they reorder what follows.
fn needs_escape(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

static USES_JSON: AtomicBool = AtomicBool::new(false);

/// From now on, each message is a line of JSON.
pub fn use_json() {
    USES_JSON.store(true, Ordering::Relaxed);
}

pub fn uses_json() -> bool {
    USES_JSON.load(Ordering::Relaxed)
}

#[derive(Debug, Clone, Copy)]
pub enum Level {
    Notice,
    Warning,
    Error,
}

pub fn say(message: &str) {
    report(Level::Notice, message, json!({ "code": "info" }));
}

pub fn say_warning(message: &str) {
    report(Level::Warning, message, json!({ "code": "shell" }));
}

/// `facts` is an object with at least a `code`. Only JSON shows it.
pub fn report(level: Level, message: &str, mut facts: Value) {
    let label = format!("{level:?}").to_lowercase();
    let labelled = |style: Style| {
        format!(
            "{} {message}",
            style.bold().for_stderr().apply_to(format!("{label}:")),
            message = printable(message)
        )
    };
    let line = match level {
        _ if uses_json() => {
            facts["level"] = label.as_str().into();
            facts["message"] = message.into();
            printable(&facts.to_string()).into_owned()
        }
        Level::Notice => printable(message).into_owned(),
        Level::Warning => labelled(Style::new().yellow()),
        Level::Error => labelled(Style::new().red()),
    };
    write_line(&line);
}

/// If standard error is closed, there is nobody left to tell.
fn write_line(line: &str) {
    let _no_bar = erase_bar();
    let _ = writeln!(io::stderr(), "{line}");
}

/// Such as `1,234,567`.
pub fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// Such as `1 row` or `2,000 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Whether a bar is on the screen. Whoever writes to standard error holds the lock.
static BAR_IS_SHOWN: Mutex<bool> = Mutex::new(false);

/// Takes the bar off the screen, and keeps it off while the guard lives.
pub fn erase_bar() -> MutexGuard<'static, bool> {
    let mut is_shown = BAR_IS_SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if std::mem::take(&mut *is_shown) {
        drop(Term::stderr().clear_line());
    }
    is_shown
}

/// Stops short of the margin, so that an echoed `^C` cannot wrap the line, which could then not be erased.
pub fn draw_bar(line: &str) {
    let terminal = Term::stderr();
    let mut is_shown = BAR_IS_SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let line = truncate_str(line, usize::from(terminal.size().1).saturating_sub(8), "");
    *is_shown = terminal.write_str(&format!("\r{line}\x1b[K")).is_ok();
}
