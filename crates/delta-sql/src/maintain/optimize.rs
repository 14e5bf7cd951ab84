//! `OPTIMIZE table [FULL] [WHERE partitions] [ZORDER BY (column, ...)]` and
//! `REORG TABLE table [WHERE partitions] APPLY (PURGE)`: which files to rewrite together.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use datafusion_insert_new::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::invalid;
use insert_new_delta::log::DataFile;
use insert_new_delta::metadata::fields_at;
use insert_new_delta::scan::{FileScan, partition_batch};
use insert_new_delta::write::partition_of;
use itertools::Itertools;
use serde_json::json;
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::compaction::{CLUSTERED_BY, Compaction, PROVIDER, PROVIDER_FIELD};
use crate::change::column_path;
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::rewrite::{plan_over, respell};
use crate::table::{TableHandle, Version};

/// A file of full size is still rewritten if more than this share of its rows is deleted, as in Spark.
const MAX_DELETED_SHARE: f64 = 0.05;
const FOOTERS_AT_ONCE: usize = 16;

type Files = Vec<Arc<DataFile>>;

enum Kind {
    /// Whether it is `FULL`, and the columns of `ZORDER BY`.
    Optimize(bool, Vec<Vec<String>>),
    Purge,
}

pub fn optimize(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    command(statement, head, table, |parser| {
        let is_full = parser.takes("FULL");
        let condition = parser.condition("WHERE")?;
        let order = match parser.takes("ZORDER BY") {
            true if parser.peek_token_ref().token == Token::LParen => parser.list(column_path)?,
            true => parser.parse_comma_separated(column_path)?,
            false => Vec::new(),
        };
        Ok((condition, Kind::Optimize(is_full, order)))
    })
}

pub fn reorg(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    command(statement, head, table, |parser| {
        let condition = parser.condition("WHERE")?;
        parser.needs("APPLY")?;
        parser.list(|parser| parser.needs("PURGE"))?;
        Ok((condition, Kind::Purge))
    })
}

fn command(
    statement: &Statement,
    head: &Head,
    table: TableHandle,
    grammar: impl Fn(&mut Parser<'_>) -> Parsed<(Option<Expr>, Kind)>,
) -> Result<Command> {
    let (condition, kind) =
        statement.parse(head.rest, |parser| grammar(parser).and_then(|it| parser.ends().map(|()| it)))?;
    let statement = statement.clone();
    let explains = head.explained;
    Ok(Command::new(if explains { Effect::Reads } else { Effect::Modifies }, move |_| async move {
        let version = table.latest().await?;
        let files = match &condition {
            Some(condition) => in_partitions(&statement, &version, condition).await?,
            None => version.snapshot.files.clone(),
        };
        let mut compaction = match kind {
            Kind::Optimize(is_full, order) => plan_optimize(version, files, is_full, &order)?,
            Kind::Purge => plan_purge(version, files).await?,
        };
        compaction
            .parameters
            .insert("predicate", json!(Vec::from_iter(condition.map(|it| it.to_string()))).to_string());
        if explains { compaction.explain() } else { compaction.run().await }
    }))
}

/// The files whose partition values meet `condition`.
async fn in_partitions(statement: &Statement, version: &Version, condition: &Expr) -> Result<Files> {
    let snapshot = &version.snapshot;
    let values = partition_batch(version.table(), &snapshot.metadata, &snapshot.files)?;
    let table = Arc::new(MemTable::try_new(values.schema(), vec![vec![values]])?);
    let query = plan_over(statement, table, respell(condition, &[("", version.columns())])).await?;
    let partitions = snapshot.metadata.partition_names();
    let reads_more = |node: &LogicalPlan| {
        let LogicalPlan::Filter(filter) = node else { return Ok(false) };
        Ok(filter.predicate.column_refs().iter().any(|column| !partitions.contains(&&column.name)))
    };
    if query.exists(reads_more)? {
        return Err(invalid!(
            "cannot choose files by {condition}; the condition may read only partition columns"
        ));
    }
    let plan = statement.state.create_physical_plan(&query).await?;
    let mut chosen = HashSet::<i64>::new();
    for batch in collect(plan, statement.state.task_ctx()).await? {
        let numbers = batch.column(batch.num_columns() - 1);
        chosen.extend(numbers.as_primitive::<Int64Type>().values());
    }
    Ok(snapshot.files.iter().filter(|file| chosen.contains(&file.number)).cloned().collect())
}

fn plan_optimize(
    version: Version,
    mut files: Files,
    is_full: bool,
    z_order: &[Vec<String>],
) -> Result<Compaction> {
    let metadata = Arc::clone(&version.snapshot.metadata);
    let clustering = version.snapshot.clustering();
    if !clustering.is_empty() {
        if !z_order.is_empty() {
            return Err(invalid!(
                "'{}' is clustered; leave out ZORDER BY, or change its CLUSTER BY",
                version.table()
            ));
        }
        let find = |path: &Vec<String>| {
            metadata.find_physical_path(path).ok_or_else(|| {
                version.table().damaged(format!("it lacks its clustering column {}", path.join(".")))
            })
        };
        let (order, names): (Vec<_>, Vec<_>) =
            clustering.iter().map(find).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let clustered_by = json!(clustering).to_string();
        // The protocol leaves another provider's files to that provider, unless the user asks for all.
        files.retain(|file| match file.add.rest.get(PROVIDER_FIELD) {
            Some(provider) if *provider == PROVIDER => {
                is_full || file.add.rest.get("tags").is_none_or(|tags| tags[CLUSTERED_BY] != *clustered_by)
            }
            provider => is_full || provider.is_none(),
        });
        let mut compaction = Compaction::new("OPTIMIZE", by_partition(&version, files), order, version);
        compaction
            .parameters
            .insert("clusterBy", json!(names.iter().map(|path| path.join(".")).collect_vec()).to_string());
        compaction.clustered_by = Some(clustered_by);
        return Ok(compaction);
    }
    if is_full {
        return Err(invalid!("OPTIMIZE FULL is for a table with CLUSTER BY; leave out FULL"));
    }
    if z_order.is_empty() {
        let has_many_deleted = |file: &DataFile| {
            let deleted = file.add.deletion_vector.as_ref().map_or(0.0, |vector| vector.cardinality as f64);
            deleted > MAX_DELETED_SHARE * (deleted + file.live_rows().unwrap_or(0) as f64)
        };
        files.retain(|file| file.size() < metadata.properties.target_file_bytes || has_many_deleted(file));
        let mut groups = pack(&version, files);
        groups.retain(|group| group.len() > 1 || has_many_deleted(&group[0]));
        return Ok(Compaction::new("OPTIMIZE", groups, Vec::new(), version));
    }
    let find = |path: &Vec<String>| {
        let name = path.join(".");
        version.position(&path[0])?;
        let (positions, _) =
            metadata.find_path(path).ok_or_else(|| invalid!("the table has no field {name}"))?;
        if metadata.partition_columns.contains(&positions[0]) {
            return Err(invalid!("cannot ZORDER BY {name}, which the table is partitioned by; leave it out"));
        }
        match fields_at(&metadata.columns, &positions)
            .last()
            .is_some_and(|field| field.data_type().is_nested())
        {
            true => {
                Err(invalid!("cannot ZORDER BY {name}, which is nested; name a field of a primitive type"))
            }
            false => Ok(positions),
        }
    };
    let order = z_order.iter().map(find).try_collect()?;
    let mut compaction = Compaction::new("OPTIMIZE", by_partition(&version, files), order, version);
    compaction
        .parameters
        .insert("zOrderBy", json!(z_order.iter().map(|path| path.join(".")).collect_vec()).to_string());
    Ok(compaction)
}

/// The files that still hold deleted rows or dropped columns.
async fn plan_purge(version: Version, files: Files) -> Result<Compaction> {
    let scan = FileScan::for_comparing(version.table(), &version.snapshot.metadata, &[]);
    let if_stale = move |file: Arc<DataFile>| {
        let scan = Arc::clone(&scan);
        async move {
            let is_stale = file.add.deletion_vector.is_some()
                || (scan.metadata.maps_columns() && scan.open(&file).await?.has_dropped_columns());
            Ok::<_, Error>(is_stale.then_some(file))
        }
    };
    let stale: Vec<_> =
        stream::iter(files).map(if_stale).buffered(FOOTERS_AT_ONCE).boxed().try_collect().await?;
    let groups = pack(&version, stale.into_iter().flatten().collect());
    Ok(Compaction::new("REORG", groups, Vec::new(), version))
}

pub(super) fn by_partition(version: &Version, files: Files) -> Vec<Files> {
    let mut partitions = BTreeMap::<_, Files>::new();
    files.into_iter().for_each(|file| {
        partitions.entry(partition_of(&file, &version.snapshot.metadata)).or_default().push(file)
    });
    partitions.into_values().collect()
}

/// Groups of up to the target size. Files go by age, so that keys which grow with time stay near each other.
pub(super) fn pack(version: &Version, mut files: Files) -> Vec<Files> {
    // A checkpoint lists them in any order.
    files.sort_by_key(|file| file.add.modification_time);
    let target = version.snapshot.metadata.properties.target_file_bytes;
    let mut groups = Vec::<Files>::new();
    for partition in by_partition(version, files) {
        let mut room = None;
        for file in partition {
            match (groups.last_mut(), room.and_then(|room: u64| room.checked_sub(file.size()))) {
                (Some(group), Some(left)) => {
                    room = Some(left);
                    group.push(file);
                }
                _ => {
                    room = target.checked_sub(file.size());
                    groups.push(vec![file]);
                }
            }
        }
    }
    groups
}
