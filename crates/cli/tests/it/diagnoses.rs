//! Errors that point at their place, and suggest the nearest name.

use crate::support::Sandbox;

#[test]
fn an_unknown_name_gets_a_caret_and_the_nearest_known_one() {
    let sandbox = Sandbox::new();
    sandbox.write("today.csv", "fare\n1\n");
    sandbox.sql("INSERT NEW INTO './lake/trips' KEYS (fare) SELECT 1 AS fare").succeeded();
    // `^` marks the place.
    let cases = [
        ("SELECT '東京', ^fair FROM trips", "fare"),
        ("SELECT 1 FROM trips t WHERE ^t.faer > 1", "fare"),
        ("SELECT * FROM trips ORDER BY ^faer", "fare"),
        ("SELECT ^uper('a')", "'upper'"),
        ("SELECT * FROM ^trps", "Did you mean trips?"),
        ("SELECT * FROM ^'todya.csv'", "Did you mean 'today.csv'?"),
        ("SELECT * FROM ^'lake/trip'", "Did you mean 'lake/trips'?"),
        ("^SELEC 1", "Did you mean SELECT?"),
        ("SELECT fare FORM ^trips", "Did you mean FROM?"),
        ("INSERT NEW INTO trips KEYS (fare) SELECT ^faer FROM trips", "fare"),
        ("INSERT NEW INTO trips KEYS (^faer) VALUES (1)", "did you mean fare?"),
        ("INSERT NEW INTO trips KEYS (fare) OPTIONS (^dryrun = true) VALUES (1)", "did you mean dry_run?"),
        ("INSERT NEW INTO trips KEYS (fare) OPTIONS (conflicts = ^'skp') VALUES (1)", "did you mean skip?"),
    ];
    for (marked, suggestion) in cases {
        let (sql, before) = (marked.replace('^', ""), marked.split('^').next().unwrap());
        let indent = " ".repeat(unicode_width::UnicodeWidthStr::width(before));
        let run = sandbox.run(&["--warehouse", "lake", "-c", &sql]);
        run.failed(1, &[suggestion, &format!("{}\n", &sql[before.len()..])]);
        // A long line is cut at its start.
        assert!(
            before.len() > 50 || run.stderr.contains(&format!("\n  {sql}\n  {indent}^\n")),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn an_error_names_the_file_and_the_line_of_the_place() {
    let sandbox = Sandbox::new();
    sandbox.write("outer.sql", "SELECT 1;\n\\i inner.sql");
    sandbox.write("inner.sql", "-- Daily.\r\nSELECT value,\r\n\tvalu\r\nFROM range(1);");
    for script in ["inner.sql", "outer.sql"] {
        sandbox.run(&["-f", script]).failed(1, &["error: inner.sql, line 3: ", "\n   valu\n   ^\n"]);
    }
}

#[test]
fn a_long_line_is_cut_around_the_place() {
    let run = Sandbox::new().sql(&format!("SELECT {0}oops{1}", "1 + ".repeat(99), " + 1".repeat(99)));
    let lines = Vec::from_iter(run.failed(1, &[]).stderr.lines().rev().take(2));
    let (caret, line) = (lines[0].len() - 1, lines[1]);
    assert!(
        line.chars().count() < 80 && String::from_iter(line.chars().skip(caret)).starts_with("oops"),
        "{run:?}"
    );
}

#[test]
fn a_statement_with_a_credential_is_not_echoed() {
    let sql = "COPY (SELECT oops) TO 'out.csv' OPTIONS (aws_secret_access_key 'hunter2')";
    assert!(!Sandbox::new().sql(sql).failed(1, &["oops"]).stderr.contains("hunter2"));
    let sql = "SELECT * FROM a b 'az://c/t?sig=hunter2'";
    assert!(!Sandbox::new().sql(sql).failed(1, &["syntax error"]).stderr.contains("hunter2"));
}
