//! Other engines, reduced to what they do to the log and the files. Each acts in one instant.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use datafusion::object_store::{ObjectStore, ObjectStoreExt, PutMode};
use datafusion::parquet::arrow::ArrowWriter;
use itertools::Itertools;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::json;

use super::KEYS;
use super::history::{History, Row};
use crate::world::{World, commit};

pub async fn act(world: &World, history: &History, mut random: StdRng, cleans_log: bool) {
    for _ in 0..random.random_range(0..10) {
        tokio::time::sleep(Duration::from_millis(random.random_range(0..200))).await;
        let versions = history.versions("t");
        let Some(latest) = versions.last() else { continue };
        let rival = Rival { world, history, version: versions.len() as u64 };
        let (live, rows) = (latest.live.iter().cloned().collect_vec(), history.rows(&latest.live));
        let key = random.random_range(0..KEYS).to_string();
        let fresh = Row::from([("id".into(), key.clone()), ("job".into(), "-1".into())]);
        let others = rows.iter().filter(|row| row["id"] != key).cloned().collect_vec();
        match random.random_range(0..if cleans_log { 11 } else { 8 }) {
            0 => rival.rewrite("WRITE", &[], vec![fresh]).await,
            1 => rival.rewrite("DELETE", &live, others).await,
            2 => rival.rewrite("UPDATE", &live, rows.into_iter().skip(1).chain([fresh]).collect()).await,
            3 => rival.rewrite("MERGE", &live, others.into_iter().chain([fresh]).collect()).await,
            4 => rival.rewrite("OPTIMIZE", &live, rows).await,
            5 => {
                let earlier = versions.choose(&mut random).unwrap();
                if history.missing("t", earlier).is_empty() {
                    let (gone, back) =
                        (latest.live.difference(&earlier.live), earlier.live.difference(&latest.live));
                    rival.commit("RESTORE", &gone.cloned().collect_vec(), &back.cloned().collect_vec()).await;
                }
            }
            // With no retention at all, so it takes staged files too.
            6 => {
                rival.commit("VACUUM START", &[], &[]).await;
                world
                    .remove(|path| {
                        path.strip_prefix("t/")
                            .is_some_and(|f| f.starts_with("part-") && !latest.live.contains(f))
                    })
                    .await;
            }
            7 => {
                let mut metadata = latest.metadata.clone();
                metadata["configuration"][format!("owner{}", rival.version)] = "rival".into();
                let actions = [
                    json!({"commitInfo": {"operation": "SET TBLPROPERTIES"}}),
                    json!({ "metaData": metadata }),
                ];
                rival.create(commit(rival.version).1, actions.iter().join("\n").into()).await;
            }
            _ => world.clean_up_log().await,
        }
    }
}

struct Rival<'a> {
    world: &'a World,
    history: &'a History,
    version: u64,
}

impl Rival<'_> {
    async fn rewrite(&self, operation: &str, removed: &[String], rows: Vec<Row>) {
        let ids: ArrayRef = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row["id"])));
        let jobs: ArrayRef =
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row["job"].parse().unwrap())));
        let batch = RecordBatch::try_from_iter([("id", ids), ("job", jobs)]).unwrap();
        let mut file = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        file.write(&batch).unwrap();
        let name = format!("part-rival-{}.parquet", self.version);
        self.create(format!("t/{name}"), file.into_inner().unwrap().into()).await;
        self.commit(operation, removed, &[name]).await;
    }

    async fn commit(&self, operation: &str, removed: &[String], added: &[String]) {
        let data_change = operation != "OPTIMIZE";
        let mut actions = vec![json!({"commitInfo": {"operation": operation}})];
        actions
            .extend(removed.iter().map(|path| json!({"remove": {"path": path, "dataChange": data_change}})));
        for path in added {
            let size = self.world.store.head(&format!("t/{path}").into()).await.unwrap().size;
            let add = json!({"path": path, "size": size, "partitionValues": {}, "modificationTime": 0, "dataChange": data_change});
            actions.push(json!({ "add": add }));
        }
        self.create(commit(self.version).1, actions.iter().join("\n").into()).await;
    }

    async fn create(&self, path: String, bytes: Bytes) {
        self.world
            .store
            .put_opts(&path.as_str().into(), bytes.clone().into(), PutMode::Create.into())
            .await
            .unwrap();
        self.history.record(&path, bytes);
    }
}
