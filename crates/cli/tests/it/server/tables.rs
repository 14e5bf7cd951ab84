//! Which tables can be written, by whose rules, and what happens when those change under a running server.

use super::{CSV, lines, rows, trees, warehouse};
use crate::support::Sandbox;
use crate::support::server::{JSON_LINES, SERVER_TOKEN, request};
use crate::support::wait_until;

#[test]
fn a_name_is_never_a_path() {
    let sandbox = trees();
    let create = |path| format!("CREATE TABLE '{path}' (id BIGINT PRIMARY KEY) USING DELTA;");
    sandbox.query(&["./lake/inside", "./lake/sales/orders", "./lake/caf\u{e9} 100%"].map(create).concat());
    sandbox.query("CREATE TABLE './lake/keyless' (id BIGINT) USING DELTA");
    sandbox.write("lake/notes", "a file");
    let server = sandbox.serve(&["--warehouse", "lake"]);
    let post = |name: &str| server.client.post(name, &[JSON_LINES], lines([1]));
    for name in ["inside", "sales.orders", "caf%C3%A9%20100%25"] {
        assert_eq!(post(name).counts(), [1, 0]);
    }
    let absolute = sandbox.path("t").display().to_string().replace('/', "%2F");
    for name in [
        "..%2Ft",
        "..",
        "%2E%2E.t",
        "delta.t",
        "sales%2Forders",
        "sales.",
        ".t",
        "a%00",
        &absolute,
        &"x".repeat(300),
    ] {
        post(name).failed(404, "unknown_table", "never a path");
    }
    for name in ["t", "notes", "sales", "notes.x", "inside;DROP%20TABLE%20inside"] {
        post(name).failed(404, "unknown_table", "CREATE TABLE");
    }
    post("keyless").failed(404, "no_keys", "ADD PRIMARY KEY");
    post("%FF").failed(400, "bad_request", "UTF-8");
    assert_eq!(rows(&sandbox, "SELECT count(*) FROM './t'"), "0");
    assert!(!sandbox.path("lake/t").exists());
}

#[test]
fn only_the_health_route_is_open_without_the_token() {
    let sandbox = trees();
    let server = sandbox.serve(&[]);
    let signed = String::from_utf8(request("t", &[JSON_LINES], lines([1]).as_bytes())).unwrap();
    for (right, wrong) in
        [(SERVER_TOKEN.1, "another"), (SERVER_TOKEN.1, ""), ("Authorization", "X"), ("Bearer", "Basic")]
    {
        let reply = server.client.send(signed.replace(right, wrong));
        reply.failed(401, "unauthorized", "Authorization: Bearer");
        assert!(reply.head.contains("www-authenticate: bearer"));
    }
    let unsigned = |path| server.client.send(format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n"));
    assert_eq!(unsigned("/health").json()["status"], "ok");
    unsigned("/metrics").failed(401, "unauthorized", "token");
    unsigned("/v1/sql").failed(404, "unknown_route", "/v1/tables/{name}/rows");
    unsigned("/v1/tables/t/rows").failed(405, "wrong_method", "POST");
    assert_eq!(server.client.send(signed.replace("Bearer", "bearer")).counts(), [1, 0]);
}

#[test]
fn pinned_keys_are_stored_once_and_never_null() {
    let sandbox = warehouse("id BIGINT, name STRING", "'insertNew.keys' = 'id'");
    let server = sandbox.serve(&[]);
    assert_eq!(server.client.load(&lines([1, 1, 2])).counts(), [2, 1]);
    server.client.load(&(lines([3]) + r#"{"name": "ash"}"#)).failed(422, "rejected", "id is NULL");
    sandbox.assert_keys("'./t'", 2);
}

#[test]
fn a_fault_of_the_table_is_not_blamed_on_the_rows() {
    let sandbox = warehouse("id BIGINT PRIMARY KEY", "'insertNew.duplicates' = 'first'");
    sandbox.serve(&[]).client.load(&lines([1])).failed(500, "invalid_target", "SEQUENCE BY");
}

#[test]
fn the_tables_policy_decides() {
    let policy = "'insertNew.invalid_rows' = 'quarantine', 'insertNew.quarantine_table' = 'bad', \
                  'insertNew.conflicts' = 'reject', 'insertNew.schema_evolution' = 'additive'";
    let sandbox = warehouse("id BIGINT PRIMARY KEY, name STRING", policy);
    sandbox.query("ALTER TABLE './t' ADD CONSTRAINT small CHECK (id < 100)");
    let server = sandbox.serve(&[]);
    for inserted in [1, 0] {
        let reply = server.client.post("t", &[CSV], "id,name\n1,ash\nmany,elm\n500,oak\n").json();
        assert_eq!([&reply["inserted"], &reply["quarantined"]], [inserted, 2]);
    }
    assert_eq!(
        rows(&sandbox, "SELECT file, line FROM './bad' ORDER BY line"),
        "request body,3 request body,4"
    );
    let error = server.client.load(r#"{"id": 1, "name": "elm"}"#).failed(422, "rejected", "stored as 'ash'");
    assert_eq!(error["rule"], "conflicts");
    let grown = server.client.load(r#"{"id": 2, "height": 7}"#).json();
    assert!(grown["warnings"][0].as_str().unwrap().contains("height BIGINT"), "{grown}");
    assert_eq!(server.client.load(r#"{"id": 3, "height": 8}"#).counts(), [1, 0]);
    assert_eq!(rows(&sandbox, "SELECT * FROM './t' ORDER BY id"), "1,ash, 2,,7 3,,8");
}

#[test]
fn each_request_has_its_own_time_and_identity() {
    let columns = "id BIGINT PRIMARY KEY, at TIMESTAMP DEFAULT current_timestamp(), n BIGINT GENERATED ALWAYS AS IDENTITY";
    let sandbox = warehouse(columns, "'delta.feature.allowColumnDefaults' = 'supported'");
    sandbox.query(&format!("CREATE TABLE './u' ({}) USING DELTA TBLPROPERTIES ('delta.feature.allowColumnDefaults' = 'supported')", columns.rsplit_once(',').unwrap().0));
    let server = sandbox.serve(&[]);
    for (table, id) in [("t", 1), ("t", 2), ("t", 3), ("u", 1), ("u", 2), ("u", 3)] {
        assert_eq!(server.client.post(table, &[JSON_LINES], lines([id])).counts(), [1, 0]);
    }
    assert_eq!(rows(&sandbox, "SELECT count(DISTINCT at), sum(n) FROM './t'"), "3,6");
    assert_eq!(rows(&sandbox, "SELECT count(DISTINCT at) FROM './u'"), "3");
}

#[test]
fn a_running_server_follows_what_other_processes_do_to_a_table() {
    let sandbox = Sandbox::new().with_server_token();
    let change =
        |sql| sandbox.run(&["--warehouse", ".", "--allow-destructive", "-c", sql]).succeeded().stdout.len();
    let server = sandbox.serve(&[]);
    let client = &server.client;
    client.load(&lines([1])).failed(404, "unknown_table", "no table t");
    change("CREATE TABLE t (id BIGINT, size FLOAT) USING DELTA");
    client.load(&lines([1])).failed(404, "no_keys", "no keys");
    change("ALTER TABLE t ADD PRIMARY KEY (id)");
    for _ in 0..2 {
        assert_eq!(client.load(&lines([1])).counts(), [1, 0]);
        assert_eq!(client.load(&lines([1])).counts(), [0, 1]);
        change("DELETE FROM t");
    }
    change("ALTER TABLE t ADD COLUMN name STRING");
    assert_eq!(client.load(r#"{"id": 1, "name": "1.50"}"#).counts(), [1, 0]);
    change("ALTER TABLE t ADD CONSTRAINT small CHECK (id < 5)");
    client.load(&lines([7])).failed(422, "rejected", "small");
    change("ALTER TABLE t DROP CONSTRAINT small");
    assert_eq!(client.load(&lines([7])).counts(), [1, 0]);

    std::fs::remove_dir_all(sandbox.path("t")).unwrap();
    change("CREATE TABLE t (id BIGINT PRIMARY KEY, size DOUBLE) USING DELTA");
    assert_eq!(client.load(r#"{"id": 1, "size": 0.123456789012}"#).counts(), [1, 0]);
    assert_eq!(rows(&sandbox, "SELECT * FROM './t'"), "1,0.123456789012");
    change("ALTER TABLE t DROP PRIMARY KEY");
    client.load(&lines([2])).failed(404, "no_keys", "no keys");
    change("ALTER TABLE t ADD PRIMARY KEY (id)");
    assert_eq!(client.load(&lines([2])).counts(), [1, 0]);
    std::fs::remove_dir_all(sandbox.path("t")).unwrap();
    client.load(&lines([2])).failed(404, "unknown_table", "no table t");
    assert!(!sandbox.path("t").exists());
}

#[test]
fn small_files_are_compacted_only_with_approval() {
    let sandbox = warehouse("id BIGINT PRIMARY KEY", "'delta.autoOptimize.autoCompact' = 'true'");
    let files = || rows(&sandbox, "SELECT \"numFiles\" FROM (DESCRIBE DETAIL './t')");
    let server = sandbox.serve(&[]);
    (1..=33).for_each(|id| assert_eq!(server.client.load(&lines([id])).counts(), [1, 0]));
    server.process.signal("TERM");
    server.process.wait().succeeded();
    assert_eq!(files(), "33");

    let server = sandbox.serve(&["--allow-destructive=compaction"]);
    assert_eq!(server.client.load(&lines([34])).counts(), [1, 0]);
    wait_until("the compaction", || files() == "1");
    sandbox.assert_keys("'./t'", 34);
}

#[test]
fn the_metrics_count_requests_and_rows() {
    let sandbox = trees();
    sandbox.query(r#"CREATE TABLE './a"b' (id BIGINT PRIMARY KEY) USING DELTA"#);
    let server = sandbox.serve(&[]);
    for body in [lines([1, 2]), lines([2, 3]), "nonsense".into()] {
        server.client.load(&body);
    }
    server.client.post("a%22b", &[JSON_LINES], lines([1]));
    server.client.post("unknown", &[JSON_LINES], lines([1]));
    let metrics = server.client.get("/metrics");
    assert!(
        metrics.head.contains("content-type: text/plain; version=0.0.4") && !metrics.text.contains("unknown")
    );
    for line in [
        "# TYPE insert_new_requests_total counter",
        r#"insert_new_requests_total{status="200"} 3"#,
        r#"insert_new_requests_total{status="404"} 1"#,
        r#"insert_new_requests_total{status="422"} 1"#,
        r#"insert_new_request_seconds_bucket{le="+Inf"} 5"#,
        r#"insert_new_rows_total{table="t",outcome="inserted"} 3"#,
        r#"insert_new_rows_total{table="t",outcome="skipped"} 1"#,
        r#"insert_new_rows_total{table="a\"b",outcome="inserted"} 1"#,
        r#"insert_new_table_version{table="t"} 2"#,
    ] {
        assert!(metrics.text.lines().any(|given| given == line), "no {line} in {}", metrics.text);
    }
}
