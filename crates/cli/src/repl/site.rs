//! Works out from unfinished text what could stand at the cursor.

use crate::script::lexer::{Kind, Token, tokens};

#[derive(Debug, PartialEq, Eq)]
pub enum Wanted {
    Nothing,
    Command,
    /// The argument of this backslash command.
    Argument(String),
    Opening,
    Table,
    Path,
    Column,
    /// A column, a keyword or a function.
    Expression,
    Option,
    /// An option of this function.
    ReaderOption(&'static str),
    Setting,
    /// A value of this option.
    Value(String),
}

#[derive(Debug)]
pub struct Site {
    pub wanted: Wanted,
    /// The byte from which a candidate replaces the text.
    pub start: usize,
    /// What has been typed of it, without quotes.
    pub prefix: String,
    pub is_in_text: bool,
    /// The tables whose columns could be meant, as SQL spells them.
    pub tables: Vec<String>,
}

pub const READERS: [&str; 4] = datafusion_file_readers::READER_FUNCTIONS;
const BEFORE_TABLE: &str =
    "FROM JOIN INTO TABLE UPDATE USING DESCRIBE HISTORY DETAIL OPTIMIZE VACUUM RESTORE COPY TBLPROPERTIES";

pub fn site(text: &str, cursor: usize) -> Site {
    let mut before = Vec::from_iter(tokens(&text[..cursor]));
    let begins = before.iter().rposition(|token| token.is(";")).map_or(0, |last| last + 1);
    before.drain(..begins);
    if let Some(first) = before.iter().find(|token| token.is_code()).filter(|token| token.is("\\")) {
        return in_command(&text[..cursor], first.start);
    }
    let typed = before.pop_if(|last| last.is_open || last.kind == Kind::Word);
    before.retain(Token::is_code);
    let is_in_text = typed.is_some_and(|typed| typed.kind == Kind::Text);
    let (mut start, mut prefix) = typed.map_or((cursor, String::new()), |typed| (typed.start, typed.value()));
    let mut qualifier = String::new();
    while let [.., part, dot] = before[..]
        && dot.is(".")
    {
        qualifier = format!("{}.{qualifier}", part.text);
        before.truncate(before.len() - 2);
    }
    let wanted = match wanted(&before, is_in_text) {
        _ if typed.is_some_and(|typed| typed.kind == Kind::Comment) => Wanted::Nothing,
        Wanted::Expression if !qualifier.is_empty() => Wanted::Column,
        wanted => wanted,
    };
    if matches!(wanted, Wanted::Setting | Wanted::Table) && text[..start].ends_with(&qualifier) {
        (start, prefix) = (start - qualifier.len(), qualifier.clone() + &prefix);
    }
    let statement = tokens(text).skip(begins).filter(Token::is_code).take_while(|token| !token.is(";"));
    let tables = tables(&Vec::from_iter(statement), qualifier.trim_end_matches('.'));
    Site { wanted, start, prefix, is_in_text, tables }
}

fn in_command(text: &str, start: usize) -> Site {
    let (wanted, typed) = match text[start..].split_once(' ') {
        Some((name, argument)) => (Wanted::Argument(name.to_owned()), argument.trim_start()),
        None => (Wanted::Command, &text[start..]),
    };
    let quoted = tokens(typed).next().filter(|token| token.kind == Kind::Text);
    let prefix = quoted.map_or(typed.to_owned(), |token| token.value());
    Site { wanted, start: text.len() - typed.len(), prefix, is_in_text: quoted.is_some(), tables: Vec::new() }
}

/// `before` is the statement's code up to the name that is being typed.
fn wanted(before: &[Token<'_>], is_in_text: bool) -> Wanted {
    let mut open = Vec::new();
    for (index, token) in before.iter().enumerate() {
        if token.is("(") {
            open.push(index);
        } else if token.is(")") {
            open.pop();
        }
    }
    let within = |words| open.last().is_some_and(|&at| at > 0 && before[at - 1].is(words));
    let in_policy = within("OPTIONS") && before.iter().any(|token| token.is("NEW"));
    match before {
        [first, .., name, equals] if first.is("SET") && equals.is("= TO") => {
            Wanted::Value(name.text.to_lowercase())
        }
        [.., name, equals] if in_policy && equals.is("=") => Wanted::Value(name.text.to_lowercase()),
        _ if is_in_text => Wanted::Path,
        [] => Wanted::Opening,
        [first] if first.is("SET RESET") => Wanted::Setting,
        _ if in_policy => Wanted::Option,
        [.., last]
            if last.is(",")
                && let Some(reader) = READERS.into_iter().find(|reader| within(reader)) =>
        {
            Wanted::ReaderOption(reader)
        }
        _ if within("KEYS BY") => Wanted::Column,
        _ if is_about_index(before) && !open.is_empty() => Wanted::Column,
        [.., last] if last.is(BEFORE_TABLE) || (last.is("ON") && is_about_index(before)) => Wanted::Table,
        _ => Wanted::Expression,
    }
}

fn is_about_index(statement: &[Token<'_>]) -> bool {
    matches!(statement, [verb, noun, ..] if verb.is("CREATE DROP") && noun.is("INDEX"))
}

/// The tables that `statement` names, or just the one that `qualifier` stands for.
fn tables(statement: &[Token<'_>], qualifier: &str) -> Vec<String> {
    let is_name =
        |token: &Token<'_>| matches!(token.kind, Kind::Word | Kind::Name | Kind::Text) && !token.is_open;
    let (mut found, mut in_from) = (Vec::new(), false);
    for (index, token) in statement.iter().enumerate() {
        in_from = token.is("FROM") || (in_from && !token.is("SELECT WHERE GROUP ORDER RETURNING"));
        let is_indexed = token.is("ON") && is_about_index(statement);
        if !(token.is(BEFORE_TABLE) || is_indexed || (in_from && token.is(","))) {
            continue;
        }
        let (name, rest) = match &statement[index + 1..] {
            [_, open, path, rest @ ..] if open.is("(") && path.kind == Kind::Text && is_name(path) => {
                (path.text.to_owned(), rest)
            }
            [schema, dot, name, rest @ ..] if is_name(schema) && dot.is(".") && is_name(name) => {
                (format!("{}.{}", schema.text, name.text), rest)
            }
            [name, rest @ ..] if is_name(name) => (name.text.to_owned(), rest),
            _ => continue,
        };
        let alias = rest.iter().find(|token| !token.is("AS )")).map_or("", |token| token.text);
        if !qualifier.is_empty() && [alias, &name].iter().any(|name| name.eq_ignore_ascii_case(qualifier)) {
            return vec![name];
        }
        found.push(name);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` marks the cursor.
    fn at(text: &str) -> Site {
        site(&text.replace('|', ""), text.find('|').unwrap())
    }

    #[test]
    fn the_words_before_the_cursor_say_what_is_wanted() {
        let load = "INSERT NEW INTO t KEYS (id) OPTIONS (dry_run = true,";
        let cases = [
            ("SELECT 1; se|".to_owned(), Wanted::Opening, "se"),
            ("SELECT * FROM lake.tr|".to_owned(), Wanted::Table, "lake.tr"),
            ("SELECT * FROM 'it''s/|".to_owned(), Wanted::Path, "it's/"),
            ("SELECT t.\"Trip |".to_owned(), Wanted::Column, "Trip "),
            ("SELECT 1 -- fro|".to_owned(), Wanted::Nothing, "-- fro"),
            ("SET insert_new.du|".to_owned(), Wanted::Setting, "insert_new.du"),
            ("SET insert_new.conflicts = 'r|".to_owned(), Wanted::Value("conflicts".into()), "r"),
            (format!("{load} con|"), Wanted::Option, "con"),
            (format!("{load} conflicts = |"), Wanted::Value("conflicts".into()), ""),
            ("\\i my fi|".to_owned(), Wanted::Argument("\\i".into()), "my fi"),
        ];
        for (text, wanted, prefix) in cases {
            assert_eq!((at(&text).wanted, &*at(&text).prefix), (wanted, prefix), "{text}");
        }
    }

    #[test]
    fn columns_come_from_the_tables_of_this_statement() {
        let from = "FROM a x, 'b.csv' AS y JOIN read_csv('c.txt') z ON true; SELECT * FROM after";
        assert_eq!(at(&format!("SELECT * FROM before; SELECT | {from}")).tables, ["a", "'b.csv'", "'c.txt'"]);
        assert_eq!(at(&format!("SELECT y.| {from}")).tables, ["'b.csv'"]);
    }
}
