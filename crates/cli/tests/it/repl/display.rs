//! Tables, colour and control characters on a terminal.

use crate::support::{COLUMNS, Sandbox, Terminal};

#[track_caller]
fn shown(sql: &str) -> String {
    Terminal::open(&Sandbox::new(), "").enter(sql)
}

#[test]
fn a_table_aligns_numbers_and_wide_characters() {
    let expected = "\
┌─────┬──────┐
│   n │ name │
├─────┼──────┤
│   1 │ 東京 │
│ 100 │ NULL │
└─────┴──────┘
2 rows";
    assert_eq!(shown("SELECT * FROM (VALUES (1, '東京'), (100, NULL)) t (n, name);"), expected);
}

#[test]
fn a_huge_result_shows_its_ends_and_a_count() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::open(&sandbox, "");
    let numbers = |table: &str| {
        Vec::from_iter(table.lines().filter_map(|line| line.trim_matches(['│', ' ']).parse::<u64>().ok()))
    };
    // The last batch has fewer rows than are shown.
    let table = terminal.enter("SELECT * FROM generate_series(1, 819203);");
    assert_eq!(numbers(&table), Vec::from_iter((1..=20).chain(819_184..=819_203)));
    assert!(table.contains('⋮') && table.contains("819,203 rows (40 shown)"), "{table}");

    terminal.enter("\\rows 50");
    let table = terminal.enter("SELECT * FROM generate_series(1, 50);");
    assert_eq!(numbers(&table), Vec::from_iter(1..=50));
    assert!(table.ends_with("\n50 rows") && !table.contains('⋮'), "{table}");
}

#[test]
fn a_wide_table_fits_and_says_what_it_left_out() {
    let columns = Vec::from_iter((1..=30).map(|column| format!("repeat('x', 99) AS c{column}"))).join(", ");
    let table = shown(&format!("SELECT {columns} FROM range(9);"));
    assert_eq!(table.lines().count(), 9 + 5, "{table}");
    assert!(table.lines().all(|line| line.chars().count() <= COLUMNS.into()), "{table}");
    for part in ["│ c1 ", "│ c30 ", "x… │", "9 rows; 30 columns (3 shown)"] {
        assert!(table.contains(part), "{table}");
    }
}

#[test]
fn a_few_rows_wrap_and_lose_nothing() {
    let table = shown("SELECT repeat('é', 500) AS long;");
    assert_eq!(table.matches('é').count(), 500);
    assert!(table.lines().all(|line| line.chars().count() == usize::from(COLUMNS)), "{table}");
}

#[test]
fn a_few_rows_with_many_columns_stand_upright() {
    let columns = Vec::from_iter((10..40).map(|column| format!("value + {column} AS c{column}"))).join(", ");
    let table = shown(&format!("SELECT {columns} FROM range(2);"));
    for (column, row) in (10..40).flat_map(|column| [(column, 0), (column, 1)]) {
        assert!(table.contains(&format!("│ c{column}    │ {}    │", column + row)), "{table}");
    }
}

#[test]
fn keywords_and_text_are_coloured_unless_no_color_is_set() {
    for no_color in [false, true] {
        let mut sandbox = Sandbox::new();
        sandbox.environment.extend(no_color.then(|| ("NO_COLOR".into(), "1".into())));
        let mut terminal = Terminal::open(&sandbox, "");
        terminal.press("SELECT id, 'a'");
        terminal.until_shown("'a'");
        let screen = terminal.screen();
        let colour = |column| screen.cell(screen.cursor_position().0, column).unwrap().fgcolor();
        let [keyword, name, text] = [12, 19, 24].map(colour);
        assert_eq!(name, vt100::Color::Default);
        assert_eq!([keyword == name, text == name, text == keyword], [no_color; 3]);

        terminal.enter(";");
        terminal.enter("VALUES (1), (2);");
        let sets_style = |sequence: &str| {
            sequence.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m')
        };
        assert_eq!(terminal.bytes().split("\x1b[").skip(1).any(sets_style), !no_color);
    }
}

#[test]
fn values_names_and_errors_cannot_steer_the_terminal() {
    const HOSTILE: &str = "\x1b]0;title\x07\u{9b}2J\u{202e}";
    let sandbox = Sandbox::new();
    sandbox.write("odd.csv", &format!("\"a{HOSTILE}\"\n\"b{HOSTILE}\"\n"));
    sandbox.write("odd.sql", &format!("SELECT \"{HOSTILE}\" FROM 'odd.csv'"));
    sandbox.write(&format!("odd{HOSTILE}.txt"), "");
    let mut terminal = Terminal::open(&sandbox, "");
    for format in ["table", "csv", "json", "ndjson"] {
        terminal.enter(&format!("\\format {format}"));
        for line in
            ["SELECT * FROM 'odd.csv';", "\\d odd.csv", "SELECT #::INT FROM 'odd.csv';", "\\i odd.sql"]
        {
            let answer = terminal.enter(&line.replace('#', "(SELECT * FROM 'odd.csv')"));
            assert!(answer.contains("]0;title"), "{format}, {line}: {answer}");
        }
    }
    terminal.press("\\i odd\t");
    terminal.until_shown("odd.csv  odd.sql");
    for sequence in ["\x1b]", "\u{9b}", "\u{202e}"] {
        assert!(!terminal.bytes().contains(sequence), "{sequence:?}");
    }
}
