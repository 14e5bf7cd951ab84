//! What the first release stored still opens, and means the same.

use datafusion_insert_new::Outcome;

use crate::world::{TABLE, World, read_of_data, text_of};

const BAD: &str = "memory://lake/bad";

async fn load(world: &World, rows: &str) -> Outcome {
    let sql = format!(
        "INSERT NEW INTO '{TABLE}' (id, fare) KEYS (id) OPTIONS (quarantine_table = '{BAD}') VALUES {rows}"
    );
    world.run(&sql).await
}

#[tokio::test(start_paused = true)]
async fn properties_constraints_and_the_quarantine_table_keep_their_meaning() {
    let world = World::from_fixture("793d9b8", "").await;
    assert_eq!(load(&world, "(1, 10), (2, -5), (2, -5)").await.quarantined, 2);
    assert_eq!(load(&world, "(1, 11)").await.quarantined, 1);

    // The table has moved, so each row is quarantined again, and must get the key that it had.
    let sql =
        format!("SELECT count(DISTINCT target) FROM '{BAD}' GROUP BY reason, row, row_hash, occurrence");
    assert_eq!(text_of(&world.query(&sql).await), "2 2 2");

    let other_keys = format!(
        "INSERT NEW INTO '{TABLE}' (id, fare) KEYS (fare) OPTIONS (quarantine_table = '{BAD}') VALUES (3, 3)"
    );
    let refusal = world.writer().run(&other_keys).await.unwrap_err().to_string();
    assert!(refusal.contains("insertNew.keys"), "{refusal}");
}

#[tokio::test]
async fn a_row_with_a_null_is_not_set_aside_again_even_after_a_new_column() {
    let world = World::default();
    // As the first release stored it: the hash is of `"fare":null,"id":2`.
    let old = format!(
        "SELECT '{TABLE}' AS target, 'its reason' AS reason, '{{\"id\":2,\"fare\":null}}' AS row, \
         '8880310eb7aab3b652038ade8bf38806' AS row_hash, 1 AS occurrence, now() AS quarantined_at, NULL::TEXT AS file, NULL::BIGINT AS line"
    );
    world.run(&format!("INSERT NEW INTO '{BAD}' KEYS (row_hash) {old}")).await;
    load(&world, "(1, 10), (2, 20)").await;
    let resend = async |columns: &str, rows: &str| {
        let options = format!("OPTIONS (conflicts = 'quarantine', quarantine_table = '{BAD}')");
        let sql = format!(
            "INSERT NEW WITH SCHEMA EVOLUTION INTO '{TABLE}' ({columns}) KEYS (id) {options} VALUES {rows}"
        );
        world.run(&sql).await.quarantined
    };
    assert_eq!(resend("id, fare", "(1, 11), (2, NULL)").await, 2);
    assert_eq!(resend("id, fare, tip", "(1, 11, NULL), (2, NULL, NULL), (3, 30, 3)").await, 2);
    let stored = world.query(&format!("SELECT row, run_id IS NULL FROM '{BAD}' ORDER BY 1")).await;
    assert_eq!(text_of(&stored), r#"{"id":1,"fare":11}:false {"id":2,"fare":null}:true"#);
}

#[tokio::test(start_paused = true)]
async fn an_expired_turn_hint_is_removed() {
    let world = World::from_fixture("793d9b8", "").await;
    let has_hint = async || world.paths().await.iter().any(|path| path.ends_with("_insert_new_turn"));
    assert!(has_hint().await);
    assert_eq!(load(&world, "(3, 30)").await.version, Some(3));
    assert!(!has_hint().await);
}

#[tokio::test]
async fn a_marker_lets_a_rerun_take_over_the_folder() {
    let world = World::from_fixture("793d9b8/killed", "t").await;
    let outcome = world.run(&format!("INSERT NEW INTO '{TABLE}' (id) KEYS (id) VALUES (1), (2)")).await;
    assert_eq!((outcome.inserted, outcome.created), (2, true));
}

#[tokio::test]
async fn constraints_are_not_read_as_spark_would() {
    let world = World::from_fixture("793d9b8/constraints", "t").await;
    let insert = async |row: &str| {
        let sql = format!("INSERT NEW INTO '{TABLE}' KEYS (id) VALUES {row}");
        world.writer().run(&sql).await.map(|outcome| outcome.inserted).map_err(|error| error.to_string())
    };
    // Spark would take \w for w, three characters from the code, and NULL for the concat.
    assert_eq!(insert("(2, 'élan', 'ab-2', NULL)").await, Ok(1));
    assert!(insert("(3, 'a b', 'ab-3', NULL)").await.unwrap_err().contains("constraint word"));
    assert!(insert("(3, 'elm', 'ba-3', NULL)").await.unwrap_err().contains("constraint prefix"));

    // The same words, stored now, have Spark's meaning.
    for change in
        ["DROP CONSTRAINT filled", "ADD CONSTRAINT filled CHECK (id < 3 OR concat(word, note) <> '')"]
    {
        world.writer().write(&format!("ALTER TABLE '{TABLE}' {change}")).await.unwrap();
    }
    assert!(insert("(3, 'elm', 'ab-3', NULL)").await.unwrap_err().contains("constraint filled"));
}

#[tokio::test]
async fn a_single_backslash_keeps_its_meaning_once_the_log_is_cleaned_up() {
    let world = World::from_fixture("793d9b8/constraints", "t").await;
    world.writer().write(&format!("ALTER TABLE '{TABLE}' DROP CONSTRAINT prefix")).await.unwrap();
    world.clean_up_log().await;
    let sql = format!("INSERT NEW INTO '{TABLE}' KEYS (id) VALUES (2, 'elm', 'ab-2', 'tall')");
    assert_eq!(world.run(&sql).await.inserted, 1);
}

#[tokio::test]
async fn an_index_of_padded_text_hides_no_key() {
    let world = World::from_fixture("793d9b8/char", "t").await;
    let sql = format!("INSERT NEW INTO '{TABLE}' KEYS (k) VALUES ('a  '), ('b'), ('c')");
    assert_eq!(world.run(&sql).await.inserted, 1);
    // By now the index covers the old file again.
    let writer = world.writer();
    assert_eq!(writer.run(&sql).await.unwrap().inserted, 0);
    let writer = world.writer();
    writer
        .run(&format!("INSERT NEW INTO '{TABLE}' KEYS (k) OPTIONS (dry_run = true) VALUES ('m')"))
        .await
        .unwrap();
    assert_eq!(writer.count(read_of_data()), 0);
}

#[tokio::test]
async fn an_index_of_legacy_dates_hides_no_key() {
    let world = World::from_fixture("793d9b8/calendar", "t").await;
    assert_eq!(
        text_of(&world.query(&format!("SELECT * FROM '{TABLE}' WHERE d < DATE '1500-06-02'")).await),
        "0001-01-01:1500-06-01T12:00:00Z 1500-06-01:1850-01-01T00:00:00Z"
    );
    let sql = format!(
        "INSERT NEW INTO '{TABLE}' (d) KEYS (d) VALUES ('0001-01-01'), ('1500-06-01'), ('1500-06-11')"
    );
    assert_eq!(world.run(&sql).await.inserted, 1);
}
