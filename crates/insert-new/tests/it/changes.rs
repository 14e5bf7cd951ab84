//! A rival changes the table's definition or its log while a statement runs.

use datafusion::object_store::ObjectStoreExt;
use deltalake::kernel::{DataType, StructField};

use super::store::Verb;
use super::world::{TABLE, World, commit, load, read_of_data, upload};
use datafusion_insert_new::{Error, Rule};

async fn add_check(world: &World, condition: &str) {
    world.delta_rs().await.add_constraint().with_constraint("small", condition).await.unwrap();
}

async fn add_column(world: &World, name: &str) {
    world
        .delta_rs()
        .await
        .add_columns()
        .with_fields([StructField::new(name, DataType::LONG, true)])
        .await
        .unwrap();
}

fn evolve(id: i64, column: &str) -> String {
    format!(
        "INSERT NEW WITH SCHEMA EVOLUTION INTO '{TABLE}' KEYS (id) SELECT {id} AS id, 'us' AS writer, 7 AS {column}"
    )
}

async fn drop_and_make_again(world: &World, versions: i64) {
    world.remove(|_| true).await;
    for id in 0..versions {
        world.run(&load(&[10 + id], "anew")).await;
    }
}

#[tokio::test]
async fn an_unrelated_property_costs_no_rewrite() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| w.set_property("owner", "ops").await);
    assert_eq!((writer.run(&load(&[3], "us")).await.unwrap().version, writer.count(upload())), (Some(2), 1));
}

#[tokio::test]
async fn a_new_constraint_that_the_rows_meet_lets_them_through() {
    let world = World::with_table().await;
    world
        .writer()
        .before(commit(1), async |w| add_check(&w, "id < 100").await)
        .run(&load(&[3], "us"))
        .await
        .unwrap();
    assert_eq!(world.rows().await, "1:old 2:old 3:us");
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_new_constraint_that_the_rows_break_fails_and_says_what_changed() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| add_check(&w, "id < 100").await);
    let error = writer.run(&load(&[3, 300], "us")).await.unwrap_err();
    let Error::TableChanged { change, cause: Some(cause), .. } = &error else { panic!("{error}") };
    assert!(
        change.contains("constraints") && matches!(&**cause, Error::Rejected(r) if r.rule == Rule::Check),
        "{error}"
    );
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_new_policy_of_the_table_binds_a_statement_that_is_under_way() {
    let world = World::with_table().await;
    let writer =
        world.writer().before(commit(1), async |w| w.set_property("insertNew.duplicates", "any").await);
    assert_eq!(writer.run(&load(&[3, 3], "us")).await.unwrap().inserted, 1);
}

#[tokio::test]
async fn a_new_feature_that_we_lack_is_refused_by_name() {
    let world = World::with_table().await;
    let upgrade = async |w: World| {
        let protocol =
            r#"{"protocol":{"minReaderVersion":1,"minWriterVersion":7,"writerFeatures":["telepathy"]}}"#;
        w.store.put(&commit(1).1.into(), protocol.into()).await.unwrap();
    };
    let error = world.writer().before(commit(1), upgrade).run(&load(&[3], "us")).await.unwrap_err();
    assert!(
        matches!(&error, Error::UnsupportedFeature { feature, .. } if feature.contains("telepathy")),
        "{error}"
    );
    assert_eq!(world.paths().await.len(), 3);
}

#[tokio::test]
async fn a_retry_keeps_a_rivals_new_column_and_constraint() {
    let world = World::with_table().await;
    let alter = async |w: World| {
        add_column(&w, "theirs").await;
        add_check(&w, "id < 100").await;
    };
    world.writer().before(commit(1), alter).run(&evolve(3, "ours")).await.unwrap();
    assert_eq!(world.rows().await, "1:old:: 2:old:: 3:us::7");
    assert!(matches!(world.writer().run(&load(&[300], "us")).await, Err(Error::Rejected(_))));
}

#[tokio::test]
async fn a_constraint_added_while_a_vanished_file_is_looked_for_still_binds() {
    let world = World::with_table().await;
    let known = world.paths().await;
    let delete_constrain_and_vacuum = async move |w: World| {
        let rivals_file = w
            .paths()
            .await
            .into_iter()
            .find(|path| path.ends_with("-c000.snappy.parquet") && !known.contains(path));
        w.delta_rs().await.delete().with_predicate("id = 300").await.unwrap();
        add_check(&w, "id < 100").await;
        w.remove(|path| Some(path) == rivals_file.as_deref()).await;
    };
    let writer = world
        .writer()
        .before(commit(1), async |w| w.append(&[300]).await)
        .before(read_of_data(), delete_constrain_and_vacuum);
    let error = writer.run(&load(&[300], "us")).await.unwrap_err();
    assert!(
        matches!(&error, Error::TableChanged { change, .. } if change.contains("constraints")),
        "{error}"
    );
}

#[tokio::test]
async fn a_log_entry_that_was_only_copied_over_itself_is_not_taken_for_a_drop() {
    for from_checkpoint in [false, true] {
        let world = World::with_table().await;
        if from_checkpoint {
            world.clean_up_log().await;
        }
        let touch = async |w: World| w.store.copy(&commit(0).1.into(), &commit(0).1.into()).await.unwrap();
        assert_eq!(
            world.writer().before(commit(1), touch).run(&load(&[3], "us")).await.unwrap().version,
            Some(1)
        );
        assert_eq!(world.rows().await, "1:old 2:old 3:us");
    }
}

#[tokio::test]
async fn two_writers_that_add_the_same_column_both_succeed() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| drop(w.run(&evolve(4, "age")).await));
    writer.run(&evolve(3, "age")).await.unwrap();
    assert_eq!((writer.count(upload()), world.rows().await.as_str()), (1, "1:old: 2:old: 3:us:7 4:us:7"));
}

#[tokio::test]
async fn a_losing_first_run_conforms_to_the_winners_types_and_partitioning() {
    let world = World::default();
    let winner = format!(
        "INSERT NEW INTO '{TABLE}' (id, writer) KEYS (id) PARTITIONED BY (writer) VALUES (1, 'rival')"
    );
    let writer = world.writer().before(commit(0), async move |w| drop(w.run(&winner).await));
    writer
        .run(&format!("INSERT NEW INTO '{TABLE}' (writer, id) KEYS (id) VALUES ('us', '01'), ('us', '02')"))
        .await
        .unwrap();
    assert_eq!(world.rows().await, "1:rival 2:us");
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_version_freed_by_log_clean_up_is_not_taken_for_a_commit() {
    let world = World::with_table().await;
    let overtake = async |w: World| {
        w.append(&[8]).await;
        w.append(&[9]).await;
        w.clean_up_log().await;
    };
    let outcome = world.writer().before(commit(1), overtake).run(&load(&[3], "us")).await.unwrap();
    assert_eq!((outcome.version, world.rows().await.as_str()), (Some(3), "1:old 2:old 3:us 8:rival 9:rival"));
}

#[tokio::test]
async fn log_clean_up_before_the_commit_does_not_hide_a_rivals_key() {
    let world = World::with_table().await;
    let overtake = async |w: World| {
        w.append(&[3]).await;
        w.append(&[9]).await;
        w.clean_up_log().await;
    };
    assert_eq!(
        world.writer().before(upload(), overtake).run(&load(&[3, 4], "us")).await.unwrap().inserted,
        1
    );
    assert_eq!(world.rows().await, "1:old 2:old 3:rival 4:us 9:rival");
}

#[tokio::test]
async fn a_commit_that_is_cleaned_up_before_we_confirm_it_still_counts() {
    let world = World::with_table().await;
    let overtake = async |w: World| {
        w.append(&[9]).await;
        w.clean_up_log().await;
    };
    let writer =
        world.writer().before(commit(1), async |_| ()).before((Verb::List, "_delta_log".into()), overtake);
    assert_eq!(writer.run(&load(&[3], "us")).await.unwrap().version, Some(1));
    assert_eq!(world.rows().await, "1:old 2:old 3:us 9:rival");
}

#[tokio::test]
async fn a_table_dropped_and_made_again_is_noticed_and_left_whole() {
    for (moment, versions) in [(upload(), 1), (upload(), 3), (commit(2), 1), (commit(2), 2), (commit(2), 3)] {
        let world = World::with_table().await;
        world.append(&[9]).await;
        let writer = world.writer().before(moment, async move |w| drop_and_make_again(&w, versions).await);
        let error = writer.run(&load(&[3], "us")).await.unwrap_err();
        assert!(
            matches!(&error, Error::TableChanged { change, .. } if change.contains("dropped")),
            "{error}"
        );
        assert_eq!(world.number(&format!("SELECT count(*) FROM '{TABLE}'")).await, versions);
        world.assert_tidy().await;
    }
}

#[tokio::test]
async fn a_dropped_table_is_not_revived_by_our_commit() {
    let world = World::with_table().await;
    let writer = world.writer().before(commit(1), async |w| w.remove(|_| true).await);
    assert!(matches!(writer.run(&load(&[3], "us")).await, Err(Error::TableChanged { .. })));
    assert_eq!(world.paths().await, Vec::<String>::new());
}

#[tokio::test]
async fn a_cached_snapshot_is_not_spliced_onto_another_tables_log() {
    let world = World::default();
    let writer = world.writer();
    writer.run(&load(&[1], "us")).await.unwrap();
    drop_and_make_again(&world, 2).await;
    assert_eq!(writer.run(&load(&[1, 10], "us")).await.unwrap().inserted, 1);
    assert_eq!(world.rows().await, "1:us 10:anew 11:anew");
}
