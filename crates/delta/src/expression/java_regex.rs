//! Java's regular expressions, on the `regex` crate.
//!
//! The two read the same syntax differently: Java's `\d`, `\w` and `\s` are ASCII, its `.` stops at five
//! line terminators, and its `$` also matches before a final one. What has no exact translation, such as a
//! lookahead, is refused.

use std::iter::Peekable;
use std::str::Chars;

use insert_new_common::{Result, invalid};
use regex::{Captures, Regex};

const TERMINATORS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

#[derive(Debug, Clone)]
pub(super) struct JavaRegex {
    plain: Regex,
    /// For a pattern with `$`, on text whose only line break ends it.
    before_break: Option<Regex>,
    ignores_case: bool,
    /// Whether it repeats a group that can be empty. Java then finds the same texts, but other parts of them.
    pub repeats_empty_group: bool,
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        let refused =
            |part: String| invalid!("{part} in the regular expression '{pattern}' is not supported");
        let leading = ["(?i)", "(?s)", "(?is)", "(?si)"].into_iter().find(|flags| pattern.starts_with(flags));
        let flags = leading.unwrap_or_default();
        let ignores_case = flags.contains('i');
        // Java folds only ASCII letters, and the crate folds all.
        if ignores_case
            && (!pattern.is_ascii() || ["\\p", "\\P", "\\u", "\\x"].iter().any(|it| pattern.contains(it)))
        {
            return Err(refused("(?i) beside other than ASCII".into()));
        }
        let compile = |end: &str| {
            let body = translate(&pattern[flags.len()..], flags.contains('s'), end).map_err(refused)?;
            Regex::new(&format!("{flags}{body}")).map_err(|_| refused("the syntax".into()))
        };
        let (plain, before_break) = (compile(r"\z")?, compile("(?mR:$)")?);
        let before_break = (before_break.as_str() != plain.as_str()).then_some(before_break);
        let repeats_empty_group = repeats_empty_group(plain.as_str());
        Ok(Self { plain, before_break, ignores_case, repeats_empty_group })
    }

    pub fn groups(&self) -> usize {
        self.plain.captures_len() - 1
    }

    /// The regex that matches as Java's does on `text`, if there is one.
    pub fn for_text(&self, text: &str) -> Option<&Regex> {
        // The long s and the Kelvin sign fold to ASCII letters.
        if self.ignores_case && text.contains(['\u{17f}', '\u{212a}']) {
            return None;
        }
        match &self.before_break {
            Some(before_break) if text.ends_with(TERMINATORS) => {
                let line = text.strip_suffix("\r\n").or(text.strip_suffix(['\n', '\r']))?;
                (!line.contains(['\n', '\r'])).then_some(before_break)
            }
            _ => Some(&self.plain),
        }
    }

    /// Every match. Unlike the crate, Java also finds an empty match right after another match.
    pub fn matches<'t>(&self, text: &'t str) -> Option<Vec<Captures<'t>>> {
        let regex = self.for_text(text)?;
        let mut matches = Vec::new();
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = regex.captures_at(text, from)
        {
            let whole = found.get(0)?;
            from = whole.end();
            if whole.is_empty() {
                // Java would go on between the halves of a surrogate pair.
                let next = text[from..].chars().next().unwrap_or_default();
                from += Some(next).filter(|next| next.len_utf16() == 1)?.len_utf8();
            }
            matches.push(found);
        }
        Some(matches)
    }
}

fn repeats_empty_group(translated: &str) -> bool {
    let repeated =
        translated.match_indices(')').filter(|(end, _)| translated[end + 1..].starts_with(['*', '+', '{']));
    repeated.into_iter().any(|(end, _)| {
        // The group starts at the nearest parenthesis from which it compiles.
        let mut starts =
            translated[..end].rmatch_indices('(').filter(|(start, _)| !translated[..*start].ends_with('\\'));
        let group = starts.find_map(|(start, _)| Regex::new(&translated[start..=end]).ok());
        group.is_some_and(|group| group.is_match(""))
    })
}

/// `end` stands for `$`. The error is the part that cannot be translated.
fn translate(pattern: &str, dot_takes_all: bool, end: &str) -> Result<String, String> {
    let mut translated = String::new();
    let mut rest = pattern.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            '\\' => translated += &escape(&mut rest)?,
            '[' => translated += &class(&mut rest)?,
            '.' if !dot_takes_all => translated += &format!("[^{}]", String::from_iter(TERMINATORS)),
            '$' => translated += end,
            '(' if rest.next_if_eq(&'?').is_some() => {
                rest.next_if_eq(&':').ok_or("a lookaround, a named group or a flag")?;
                translated += "(?:";
            }
            '*' | '+' | '?' | '{' => {
                translated.push(next);
                if next == '{' {
                    translated
                        .extend(std::iter::from_fn(|| rest.next_if(|c| c.is_ascii_digit() || *c == ',')));
                    translated.push(rest.next_if_eq(&'}').ok_or("a brace that counts nothing")?);
                }
                translated.extend(rest.next_if_eq(&'?'));
                if rest.peek().is_some_and(|next| "*+?{".contains(*next)) {
                    return Err("a possessive quantifier".into());
                }
            }
            other => translated.push(other),
        }
    }
    Ok(translated)
}

/// What follows a `[`.
fn class(rest: &mut Peekable<Chars<'_>>) -> Result<String, String> {
    let mut class = String::from_iter(['['].into_iter().chain(rest.next_if_eq(&'^')));
    let mut is_first = true;
    loop {
        match rest.next().ok_or("an unclosed [")? {
            ']' if !is_first => return Ok(class + "]"),
            '[' => return Err("a class within a class".into()),
            twice @ ('&' | '-') if rest.peek() == Some(&twice) => return Err(format!("{twice}{twice}")),
            '-' => class.push('-'),
            '\\' => {
                let member = escape(rest)?;
                if member.starts_with('[')
                    && class.ends_with('-')
                    && !["[-", "[^-"].contains(&class.as_str())
                    && !class.ends_with("\\-")
                    && !class.ends_with("]-")
                {
                    return Err("a range that ends in a class".into());
                }
                class += &member;
            }
            other => class += &regex::escape(other.encode_utf8(&mut [0; 4])),
        }
        is_first = false;
    }
}

/// What follows a backslash.
fn escape(rest: &mut Peekable<Chars<'_>>) -> Result<String, String> {
    let letter = rest.next().ok_or("a final backslash")?;
    let set = |members: &str| format!("[{}{members}]", if letter.is_uppercase() { "^" } else { "" });
    Ok(match letter {
        'd' | 'D' => set("0-9"),
        'w' | 'W' => set("a-zA-Z0-9_"),
        's' | 'S' => set(r" \t\n\x0B\f\r"),
        'p' | 'P' if rest.next_if_eq(&'{').is_some() => {
            let name: String = rest.take_while(|next| *next != '}').collect();
            match name.as_str() {
                "L" | "Lu" | "Ll" | "N" => set(&format!(r"\p{{{name}}}")),
                "Alpha" | "Digit" | "Alnum" | "Upper" | "Lower" | "Punct" => {
                    set(&format!("[:{}:]", name.to_lowercase()))
                }
                _ => return Err(format!("\\{letter}{{{name}}}")),
            }
        }
        'u' if rest.peek() == Some(&'{') => return Err("\\u{".into()),
        't' | 'n' | 'r' | 'f' | 'u' | 'x' | 'A' | 'z' => format!("\\{letter}"),
        _ if letter.is_ascii_alphanumeric() => return Err(format!("\\{letter}")),
        _ => regex::escape(letter.encode_utf8(&mut [0; 4])),
    })
}
