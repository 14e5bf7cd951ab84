//! What the first release stored still opens, and means the same.

use datafusion_insert_new::Outcome;

use crate::world::{TABLE, World, text_of};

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
