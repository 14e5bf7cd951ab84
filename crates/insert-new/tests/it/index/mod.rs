//! The key index. Its statements and refusals are in `sql-tests/index*.slt`.

mod damage;
mod format;
mod lookups;
mod upkeep;

use std::ops::Range;

use bytes::Bytes;
use datafusion::object_store::ObjectStoreExt;

use super::store::Verb;
use super::world::{Moment, TABLE, World, Writer, read_of_data};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{IndexStatus, Outcome};

/// The keys of `numbers`, scrambled so that statistics rule out no file.
fn scrambled(numbers: Range<i64>) -> String {
    format!("SELECT value * 618034 % 10000019 AS id FROM range({}, {})", numbers.start, numbers.end)
}

fn load(numbers: Range<i64>) -> String {
    format!("INSERT NEW INTO '{TABLE}' KEYS (id) {}", scrambled(numbers))
}

fn on_piece(verb: Verb) -> Moment {
    (verb, ".piece".into())
}

impl World {
    /// The table holds the first `files * rows` keys, and has an index of one piece.
    async fn indexed(files: i64, rows: i64) -> Self {
        let world = Self::default();
        let writer = world.writer();
        for file in 0..files {
            writer.run(&load(file * rows..(file + 1) * rows)).await.unwrap();
        }
        writer.context.create_index(TABLE, ["id"]).await.unwrap();
        world
    }

    async fn append_scrambled(&self, numbers: Range<i64>) {
        self.delta_rs().await.write(self.query(&scrambled(numbers)).await).await.unwrap();
    }

    async fn status(&self) -> IndexStatus {
        self.writer().context.indexes(TABLE).await.unwrap().remove(0)
    }

    async fn pieces(&self) -> Vec<String> {
        self.paths().await.into_iter().filter(|path| path.ends_with(".piece")).collect()
    }

    async fn bytes(&self, path: &str) -> Bytes {
        self.store.get(&path.into()).await.unwrap().bytes().await.unwrap()
    }

    async fn overwrite(&self, path: &str, bytes: impl Into<Bytes>) {
        self.store.put(&path.into(), bytes.into().into()).await.unwrap();
    }

    /// Asserts that the index covers every file, and that its folder holds nothing stray.
    async fn assert_covered(&self) {
        let status = self.status().await;
        assert!(status.files_covered == status.files && status.warnings.is_empty(), "{status:?}");
        let files = self.paths().await.into_iter().filter(|path| path.contains("_insert_new/"));
        assert_eq!(files.count() as u64, 1 + 2 * status.pieces);
    }
}

impl Writer {
    /// A dry run's outcome, and how many data files it opened.
    async fn try_out(&self, query: &str) -> (Outcome, usize) {
        self.calls.lock().clear();
        let sql = format!("INSERT NEW INTO '{TABLE}' KEYS (id) OPTIONS (dry_run = true) {query}");
        let outcome = self.run(&sql).await.unwrap();
        let (verb, part) = read_of_data();
        let calls = self.calls.lock();
        let read = calls.iter().filter(|call| call.verb == verb && call.path.contains(&part));
        (outcome, read.map(|call| &call.path).collect::<std::collections::HashSet<_>>().len())
    }
}
