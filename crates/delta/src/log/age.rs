//! Works out from the log in which order a table's files got their rows.
//!
//! The order of a snapshot's files does not say: a checkpoint lists them in any order, and a new deletion
//! vector moves a file to the end. So the commits are read, newest first, until each file is traced to the one
//! that brought its rows. A file that rewrote others counts as the oldest of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use insert_new_common::Result;
use itertools::Itertools;

use super::history::LoggedCommit;
use super::snapshot::{DataFile, Snapshot};
use super::table::Table;

impl Table {
    /// The files of `snapshot`, oldest first. Those from before the log's first entry go by their own times.
    pub async fn files_by_age(self: &Arc<Self>, snapshot: &Snapshot) -> Result<Vec<Arc<DataFile>>> {
        let files = &snapshot.files;
        // For each file, the version that brought its rows, and the place of that action.
        let mut origins: Vec<Option<(u64, usize)>> = vec![None; files.len()];
        // For each path that is still looked for, the files that descend from it.
        let mut wanted: HashMap<String, Arc<[usize]>> =
            files.iter().enumerate().map(|(at, file)| (file.add.path.clone(), [at].into())).collect();
        let mut commits = self.commits(0..=snapshot.version).await?;
        while !wanted.is_empty()
            && let Some(commit) = commits.try_next().await?
        {
            let removed: HashSet<_> = commit.removes().map(|remove| &remove.path).collect();
            let operation = operation(&commit);
            let mut rewritten = Vec::new();
            for (place, add) in commit.actions.iter().filter_map(|action| action.add.as_deref()).enumerate() {
                let returns = removed.contains(&add.path) || operation == "RESTORE";
                let Some(heirs) = (!returns).then(|| wanted.remove(&add.path)).flatten() else { continue };
                heirs.iter().for_each(|&file| origins[file] = Some((commit.version, place)));
                if !add.data_change || matches!(operation, "DELETE" | "UPDATE" | "DEDUPLICATE") {
                    rewritten.extend(heirs.iter());
                }
            }
            let rewritten: Arc<[usize]> = rewritten.into_iter().unique().collect();
            for path in removed.into_iter().filter(|_| !rewritten.is_empty()) {
                wanted.entry(path.clone()).or_insert_with(|| Arc::clone(&rewritten));
            }
        }
        wanted.values().flat_map(|heirs| heirs.iter()).for_each(|&file| origins[file] = None);
        let age =
            |&at: &usize| (origins[at], files[at].add.modification_time.filter(|_| origins[at].is_none()));
        Ok((0..files.len()).sorted_by_key(age).map(|at| Arc::clone(&files[at])).collect())
    }
}

fn operation(commit: &LoggedCommit) -> &str {
    commit.info().and_then(|info| info["operation"].as_str()).unwrap_or_default()
}
