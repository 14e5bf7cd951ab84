//! Runs a statement's clauses over some of the table's files.
//!
//! A row takes the first clause that fits it. So each clause's query is given only the rows that the earlier ones
//! left, and no value is computed for a row that does not need it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{FieldRef, Int64Type, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion_insert_new::extension::Statement;
use datafusion_insert_new::join::KeyLookup;
use datafusion_insert_new::{Error, Result};
use futures::TryStreamExt;
use insert_new_common::invalid;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::spill::{Batches, SpillBuffer, SpillBufferWriter};
use insert_new_delta::log::DataFile;
use insert_new_delta::scan::{RowsByFile, ScanFile};
use insert_new_delta::write::Conformer;
use roaring::RoaringTreemap;

use super::edits::Edits;
use super::keys::MergeKeys;
use super::queries::{PLACE_COLUMNS, PlannedClause, Queries};
use super::source::SourceRows;
use super::{RowChange, When};
use crate::table::Version;

/// The rows that one clause inserts. Their identity values are yet to be given.
pub(super) type Inserts = (Arc<Conformer>, SpillBuffer);

pub(super) struct Search {
    pub queries: Queries,
    pub keys: MergeKeys,
    pub lookup: Option<KeyLookup>,
    pub source: Option<Arc<SourceRows>>,
    updated_schema: SchemaRef,
    row_schema: SchemaRef,
    budget: MemoryBudget,
}

/// The first columns of a query's batch.
struct Places<'a> {
    files: &'a Int64Array,
    positions: &'a Int64Array,
    source_rows: &'a Int64Array,
}

impl<'a> Places<'a> {
    const FILE: usize = 0;
    const POSITION: usize = 1;
    const ROW_ID: usize = 2;
    const SOURCE_ROW: usize = 3;

    fn of(batch: &'a RecordBatch) -> Self {
        let column = |at: usize| batch.column(at).as_primitive::<Int64Type>();
        Self {
            files: column(Self::FILE),
            positions: column(Self::POSITION),
            source_rows: column(Self::SOURCE_ROW),
        }
    }

    /// Each row's file, position and source row.
    fn iter(&self) -> impl Iterator<Item = (i64, i64, i64)> + 'a {
        itertools::izip!(self.files.values(), self.positions.values(), self.source_rows.values())
            .map(|(a, b, c)| (*a, *b, *c))
    }
}

/// One search's results so far.
struct Progress {
    edits: Edits,
    new_versions: SpillBufferWriter,
}

/// The stored rows that several rows of one chunk of the source match. Each such pair takes a clause of its own.
#[derive(Default)]
struct Contested {
    rows: RowsByFile,
    /// The pairs that have taken one: a file, a position and a source row.
    settled: HashSet<(i64, i64, i64)>,
}

impl Search {
    pub async fn new(
        statement: &Statement,
        change: &RowChange,
        version: &Version,
        source: Option<Arc<SourceRows>>,
        budget: &MemoryBudget,
    ) -> Result<Self> {
        let metadata = &version.snapshot.metadata;
        let queries = Queries::new(statement, change, version, source.as_deref()).await?;
        let keys = queries.matches.as_ref().map(|matches| MergeKeys::of(matches, metadata, &statement.state));
        let keys = keys.transpose()?.unwrap_or_default();
        let mut lookup = None;
        if !keys.columns.is_empty() {
            lookup = Some(
                KeyLookup::open(
                    version.table(),
                    &version.snapshot,
                    &keys.columns,
                    &statement.state.task_ctx(),
                    budget,
                )
                .await,
            );
        }
        let (updated_schema, row_schema) = (Edits::updated_schema(metadata), metadata.row_schema());
        Ok(Self { queries, keys, lookup, source, updated_schema, row_schema, budget: budget.clone() })
    }

    fn clauses(&self, when: When) -> impl Iterator<Item = &PlannedClause> {
        self.queries.clauses.iter().filter(move |clause| clause.when == when)
    }

    async fn run(
        &self,
        query: &LogicalPlan,
        stored: Vec<ScanFile>,
        source: Vec<RecordBatch>,
    ) -> Result<Batches> {
        self.queries.run(query, self.queries.stored(stored), source).await
    }

    pub async fn search(&self, files: &[Arc<DataFile>]) -> Result<Edits> {
        if files.is_empty() {
            return Ok(Edits::default());
        }
        let new_versions = SpillBufferWriter::new(&self.budget.held);
        let mut progress = Progress { edits: Edits::default(), new_versions };
        let mut settled = RowsByFile::default();
        if let (Some(source), Some(matches)) = (&self.source, &self.queries.matches) {
            let mut chunks = source.chunks(RoaringTreemap::new(), &self.budget);
            while let Some(chunk) = chunks.try_next().await? {
                settled.add(&self.search_matched(matches, files, chunk, &mut progress).await?);
            }
        }
        for clause in self.clauses(When::NotMatchedBySource) {
            let mut rows = settled.outside(files);
            if let Some(choice) = &clause.choice {
                let mut chosen = RowsByFile::default();
                let mut batches = self.run(choice, rows, Vec::new()).await?;
                while let Some(batch) = batches.try_next().await? {
                    Places::of(&batch)
                        .iter()
                        .for_each(|(file, position, _)| _ = chosen.insert(file, position));
                }
                rows = chosen.within(files);
            }
            let batches = self.run(&clause.query, rows, Vec::new()).await?;
            settled.add(&self.apply(clause, batches, &mut Contested::default(), &mut progress).await?);
        }
        Ok(Edits { new_versions: progress.new_versions.finish()?, ..progress.edits })
    }

    /// Gives the stored rows that a row of `chunk` matches.
    async fn search_matched(
        &self,
        matches: &LogicalPlan,
        files: &[Arc<DataFile>],
        chunk: Vec<RecordBatch>,
        progress: &mut Progress,
    ) -> Result<RowsByFile> {
        let candidates = match &self.lookup {
            Some(lookup) => lookup.find(files, self.keys.evaluate(&chunk)?).await?.within(files),
            None => RowsByFile::default().outside(files),
        };
        let mut matched = RowsByFile::default();
        if candidates.is_empty() {
            return Ok(matched);
        }
        let mut contested = Contested::default();
        let mut pairs = self.run(matches, candidates, chunk.clone()).await?;
        while let Some(batch) = pairs.try_next().await? {
            for (file, position, source_row) in Places::of(&batch).iter() {
                progress.edits.matched.entry(file).or_default().insert(source_row.cast_unsigned());
                if !matched.insert(file, position) {
                    contested.rows.insert(file, position);
                }
            }
        }
        let mut open = matched.clone();
        for clause in self.clauses(When::Matched) {
            let batches = self.run(&clause.query, open.within(files), chunk.clone()).await?;
            let taken = self.apply(clause, batches, &mut contested, progress).await?;
            // A contested row stays open for its other pairs.
            open = open.without(&taken.without(&contested.rows));
        }
        Ok(matched)
    }

    /// Records what `clause` does to the rows of its query, and gives those rows.
    async fn apply(
        &self,
        clause: &PlannedClause,
        mut batches: Batches,
        contested: &mut Contested,
        progress: &mut Progress,
    ) -> Result<RowsByFile> {
        let mut taken = RowsByFile::default();
        while let Some(batch) = batches.try_next().await? {
            let edits = &mut progress.edits;
            let mut is_first = Vec::with_capacity(batch.num_rows());
            for (file, position, source_row) in Places::of(&batch).iter() {
                let was_deleted = edits.deleted.contains(file, position);
                let was_changed = was_deleted || edits.updated.contains(file, position);
                let is_settled = contested.rows.contains(file, position)
                    && !contested.settled.insert((file, position, source_row));
                // Deleting a row twice is no conflict.
                if was_changed && !is_settled && !(was_deleted && clause.values.is_none()) {
                    return Err(ambiguous());
                }
                if !was_changed {
                    if clause.values.is_some() { &mut edits.updated } else { &mut edits.deleted }
                        .insert(file, position);
                    taken.insert(file, position);
                }
                is_first.push(!was_changed);
            }
            if let Some(values) = &clause.values {
                let batch = filter_record_batch(&batch, &BooleanArray::from(is_first))?;
                let mut columns = values.conform(&batch.columns()[PLACE_COLUMNS..], batch.num_rows())?;
                columns.extend([Places::ROW_ID, Places::FILE].map(|place| Arc::clone(batch.column(place))));
                progress
                    .new_versions
                    .push(RecordBatch::try_new(Arc::clone(&self.updated_schema), columns)?)?;
            }
        }
        Ok(taken)
    }

    /// The new rows, given the source rows that match a stored row.
    pub async fn inserts(&self, matched: &RoaringTreemap) -> Result<Vec<Inserts>> {
        let mut inserts = Vec::new();
        let mut settled = matched.clone();
        for clause in self.clauses(When::NotMatched) {
            let (Some(source), Some(values)) = (&self.source, &clause.values) else { continue };
            let mut rows = SpillBufferWriter::new(&self.budget.held);
            let mut chunks = source.chunks(settled.clone(), &self.budget);
            while let Some(chunk) = chunks.try_next().await? {
                let mut batches = self.run(&clause.query, Vec::new(), chunk).await?;
                while let Some(batch) = batches.try_next().await? {
                    settled
                        .extend(Places::of(&batch).iter().map(|(.., source_row)| source_row.cast_unsigned()));
                    let columns = values.conform(&batch.columns()[PLACE_COLUMNS..], batch.num_rows())?;
                    let batch = RecordBatch::try_new(Arc::clone(&self.row_schema), columns)?;
                    self.require_replaced(&batch).await?;
                    rows.push(batch)?;
                }
            }
            inserts.push((Arc::clone(&values.conformer), rows.finish()?));
        }
        Ok(inserts)
    }

    /// Under `REPLACE WHERE`, fails unless each of `rows`, as it would be stored, meets the condition.
    async fn require_replaced(&self, rows: &RecordBatch) -> Result<()> {
        let Some(query) = &self.queries.replaced else { return Ok(()) };
        let schema = self.queries.stored(Vec::new()).schema();
        let column = |(at, field): (usize, &FieldRef)| match rows.columns().get(at) {
            Some(column) => cast(column, field.data_type()),
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        };
        let stored = RecordBatch::try_new(
            Arc::clone(&schema),
            schema.fields.iter().enumerate().map(column).collect::<Result<_, _>>()?,
        )?;
        let table: Arc<dyn TableProvider> = Arc::new(MemTable::try_new(schema, vec![vec![stored]])?);
        let met = self.queries.run(query, table, Vec::new()).await?;
        match met.try_fold(0, |count, batch| async move { Ok(count + batch.num_rows()) }).await?
            == rows.num_rows()
        {
            true => Ok(()),
            false => Err(invalid!(
                "a new row does not meet the condition of REPLACE WHERE, so a rerun would not replace it. \
                 Nothing was committed; filter the query by the same condition, or widen it"
            )),
        }
    }
}

fn ambiguous() -> Error {
    invalid!(
        "multiple source rows would change the same row of the table, and the result would depend on their order. \
         Nothing was committed; keep one source row for each key, or narrow the ON condition"
    )
}
