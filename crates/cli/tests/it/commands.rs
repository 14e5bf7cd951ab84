//! The backslash commands, in scripts.

use serde_json::json;

use crate::support::{Sandbox, load};

#[test]
fn help_lists_the_commands_and_explains_the_statement() {
    let sandbox = Sandbox::new();
    let commands = sandbox.sql("\\?").succeeded().stdout.clone();
    for command in ["\\d TABLE", "\\timing", "\\format", "\\i FILE", "\\q", "\\h"] {
        assert!(commands.contains(command), "{commands}");
    }
    let column = |purpose| commands.lines().find_map(|line| line.find(purpose)).unwrap();
    assert_eq!(column("show or set how results"), column("show this list"), "{commands}");
    let help = sandbox.sql("\\h").succeeded().stdout.clone();
    assert!(help.contains("[KEYS (column, ...)]") && help.contains("skip, reject, quarantine"), "{help}");
    assert_eq!(sandbox.sql("\\h insert new").succeeded().stdout, help);
    assert!(sandbox.sql("\\h vacuum").succeeded().stdout.contains("DRY RUN"));

    sandbox.write("today.csv", "id\n1\n");
    sandbox.sql(help.lines().find(|line| line.contains("today.csv")).unwrap()).succeeded();
    sandbox.assert_keys("'./trips'", 1);
}

#[test]
fn d_lists_registered_and_warehouse_tables() {
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./lake/Trips'", 1, 2)).succeeded();
    let run =
        sandbox.run(&["--format", "csv", "--warehouse", "lake", "-c", "CREATE VIEW v AS SELECT 1; \\d"]);
    assert_eq!(run.succeeded().stdout, "name,kind\n\"\"\"Trips\"\"\",table\nv,view\n");
    sandbox.run(&["-c", "\\d"]).failed(0, &["--warehouse"]);
}

#[test]
fn d_describes_a_table_by_name_or_path() {
    let sandbox = Sandbox::new();
    let create = "CREATE TABLE './lake/t' (id BIGINT NOT NULL, day DATE) USING DELTA PARTITIONED BY (day) \
                  TBLPROPERTIES ('insertNew.keys' = 'id', 'insertNew.duplicates' = 'reject'); \
                  ALTER TABLE './lake/t' ADD CONSTRAINT positive CHECK (id > 0)";
    sandbox.sql(create).succeeded();
    let expected = format!(
        "\
+--------+--------+----------+
| column | type   | nullable |
+--------+--------+----------+
| id     | BIGINT | no       |
| day    | DATE   | yes      |
+--------+--------+----------+
Location:    {}
Version:     1
Partitions:  day
Constraint:  CHECK constraint positive: id > 0
Keys:        id
Policy:      duplicates = 'reject' (the table's rule)
Policy:      null_keys = 'reject' (set in this session)
",
        sandbox.path("lake/t").display()
    );
    for table in ["t", "lake/t", "'./lake/t';", "delta.`lake/t`"] {
        let script = format!("SET insert_new.null_keys = 'reject'; \\d {table}");
        assert_eq!(sandbox.run(&["--warehouse", "lake", "-c", &script]).succeeded().stdout, expected);
    }
    assert!(sandbox.query("\\d lake/t").contains(&json!({"property": "Version", "value": "1"})));
}

#[test]
fn d_describes_a_file_or_a_view_and_takes_no_sql() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id\nx\n");
    let column = [json!({"column": "id", "type": "STRING", "nullable": "yes"})];
    assert_eq!(sandbox.query("\\d a.csv"), column);
    assert_eq!(sandbox.query("CREATE VIEW v AS SELECT * FROM 'a.csv'; \\d v"), column);
    sandbox.sql("\\d 'a.csv' WHERE true").failed(1, &["no file"]);
}

#[test]
fn format_and_timing_last_until_they_are_changed() {
    let script =
        "\\format csv\n\\timing\nSELECT 1 AS n;\n\\timing off\n\\format json\nSELECT 2 AS n;\n\\format";
    let run = Sandbox::new().sql(script);
    assert_eq!(run.failed(0, &["The format is json."]).stdout, "n\n1\n[{\"n\":2}]\n");
    assert_eq!(run.stderr.matches("Time: ").count(), 1);
}

#[test]
fn i_runs_a_file_and_q_ends_the_script_that_it_stands_in() {
    let sandbox = Sandbox::new();
    sandbox.write("my part.sql", "SELECT 1 AS n;\n\\q\nSELECT 0 AS n;");
    let script = "\\i my part.sql\n\\i 'my part.sql'\nSELECT 2 AS n; \\q\nSELECT 0 AS n;";
    let run = sandbox.run(&["--format", "ndjson", "-c", script, "-c", "SELECT 0 AS n"]);
    assert_eq!(run.succeeded().rows(), [1, 1, 2].map(|n| json!({"n": n})));
}

#[test]
fn a_wrong_command_stops_the_script_and_names_the_way_out() {
    let sandbox = Sandbox::new();
    let cases = [
        ("\\timng", "did you mean \\timing?"),
        ("\\format xml", "table|csv|spreadsheet|json|ndjson"),
        ("\\timing maybe", "on|off"),
        ("\\rows 0", "\\rows COUNT"),
        ("\\q now", "write it as \\q"),
        ("\\i", "\\i FILE"),
        ("\\i absent.sql", "cannot read absent.sql"),
        ("\\i a.sql", "include itself"),
        ("\\h vacum", "did you mean VACUUM?"),
        ("\\d nowhere", "nowhere"),
    ];
    for (command, hint) in cases {
        sandbox.write("a.sql", &format!("\n{command}\nSELECT 1;"));
        assert_eq!(sandbox.run(&["-f", "a.sql"]).failed(1, &["a.sql, line 2: ", hint]).stdout, "");
    }
}
