//! The source's rows. They are read once, buffered, and then taken in chunks that fit in memory.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, Schema, SchemaRef};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream_partitioned};
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Destination, Statement};
use datafusion_insert_new::join::repeated_key;
use datafusion_insert_new::key_columns::{key_columns, require_values};
use datafusion_insert_new::logical::physical_plan;
use datafusion_insert_new::sql::SourceQuery;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::invalid;
use insert_new_common::memory::{MemoryBudget, own_bytes};
use insert_new_common::nodes::Plan;
use insert_new_common::rows::sliced;
use insert_new_common::spill::{SpillBuffer, SpillBufferWriter};
use insert_new_delta::write::{ConformSpec, Conformer, name_columns};
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::queries::scans_table;
use super::{Source, SourceKind};
use crate::change::{destination, filled_columns};
use crate::table::Version;
use crate::write::conformed;

/// The last column of the buffered rows, which counts them from 0.
pub(super) const ROW_NUMBER: &str = "(source row)";
/// Even without a memory limit, so that a join's hash table stays of a moderate size.
const MAX_CHUNK_BYTES: usize = 1 << 30;

pub(super) struct SourceRows {
    pub schema: SchemaRef,
    /// The columns that the query gives. Only an upsert's rows have others.
    pub supplied: Fields,
    pub plan: Plan,
    upsert: Option<Upsert>,
    /// Whether its rows depend on the table that they are to change.
    pub reads_target: bool,
    /// The warning for types that were guessed.
    pub guessed: Option<String>,
    pub buffer: SpillBuffer,
}

/// Makes the query's rows into rows of the table.
struct Upsert {
    conformer: Arc<Conformer>,
    keys: Vec<usize>,
}

impl Upsert {
    async fn new(supplied: &Fields, keys: &[String], version: &Version) -> Result<Self> {
        let (table, base) = (version.table(), &version.snapshot);
        let source = Schema::new(supplied.clone());
        let mut spec =
            ConformSpec::new(&table.state, table, Some(base), &base.metadata, source, "INSERT").await?;
        let keys = key_columns("ON CONFLICT", keys, &base.metadata)?;
        require_values(&keys, &base.metadata, &spec)?;
        spec.exact.clone_from(&keys);
        Ok(Self { conformer: Arc::new(Conformer::new(&base.metadata, spec)), keys })
    }
}

impl SourceRows {
    /// Reads no rows yet. Unless it is merged, its columns take the names of those that they fill.
    pub async fn plan(statement: &Statement, source: &Source, version: &Version) -> Result<Self> {
        let matching = match &source.kind {
            SourceKind::Merged(_) => None,
            SourceKind::Replaces(matching, _)
            | SourceKind::Overwrites(matching)
            | SourceKind::Upserted { matching, .. } => Some(matching),
        };
        let by_name = Destination { columns: version.columns().clone(), ..Destination::default() };
        let into = matching.map_or(by_name, |matching| destination(version, matching, false));
        let SourceQuery { plan: query, named, guessed } =
            statement.plan_source(source.tokens.clone(), into).await?;
        let plan = physical_plan(&statement.state, &query).await?;
        if plan.boundedness().is_unbounded() {
            return Err(invalid!("the query never ends, so it could never commit; bound it with LIMIT"));
        }
        let mut fields =
            plan.schema().fields.iter().map(|field| Field::clone(field).with_nullable(true)).collect_vec();
        if let Some(matching) = matching {
            let columns = filled_columns(version, matching, &query, &named, false)?;
            let named = name_columns(&plan.schema(), Some(&columns), &[], Some(&version.snapshot.metadata))?;
            fields.iter_mut().zip(named.fields()).for_each(|(field, named)| field.set_name(named.name()));
        }
        let supplied = Fields::from(fields.clone());
        let mut upsert = None;
        if let SourceKind::Upserted { keys, .. } = &source.kind {
            upsert = Some(Upsert::new(&supplied, keys, version).await?);
            fields = version
                .snapshot
                .metadata
                .row_schema()
                .fields
                .iter()
                .map(|field| Field::clone(field))
                .collect();
        }
        fields.push(Field::new(ROW_NUMBER, DataType::Int64, true));
        Ok(Self {
            schema: Arc::new(Schema::new(fields)),
            reads_target: scans_table(&query, version.table())?,
            guessed: guessed.filter(|_| matching.is_some()),
            buffer: SpillBuffer::default(),
            supplied,
            plan,
            upsert,
        })
    }

    /// All columns but the row's number.
    pub fn columns(&self) -> &[FieldRef] {
        &self.schema.fields[..self.schema.fields.len() - 1]
    }

    pub async fn read(&mut self, statement: &Statement, budget: &MemoryBudget) -> Result<()> {
        let context = statement.state.task_ctx();
        let mut batches = match &self.upsert {
            Some(upsert) => conformed(&upsert.conformer, &self.plan, &context)?,
            None => {
                let partitions = execute_stream_partitioned(Arc::clone(&self.plan), context)?;
                sliced(stream::select_all(partitions).err_into().boxed())
            }
        };
        let mut buffer = SpillBufferWriter::new(&budget.held.part(2));
        let mut next = 0;
        while let Some(batch) = batches.try_next().await? {
            let numbers = Int64Array::from_iter_values(next..next + batch.num_rows() as i64);
            next += numbers.len() as i64;
            let columns = [&batch.columns()[..self.columns().len()], &[Arc::new(numbers) as _]].concat();
            buffer.push(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)?;
        }
        self.buffer = buffer.finish()?;
        if let Some(upsert) = &self.upsert
            && let Some(key) = repeated_key(&self.buffer, &upsert.keys, &budget.keys).await?
        {
            return Err(invalid!(
                "the query gives {key} twice, so the result of DO UPDATE would depend on the order of its rows. \
                 Nothing was committed; keep one row for each key"
            ));
        }
        Ok(())
    }

    /// All rows but those in `except`. A join takes several times a chunk's own size.
    pub fn chunks(
        &self,
        except: RoaringTreemap,
        budget: &MemoryBudget,
    ) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
        let max_bytes = (budget.keys.limit() / 6).min(MAX_CHUNK_BYTES);
        let wanted = self.buffer.read().map(move |batch| without(&batch?, &except)).fuse();
        let next = move |mut batches: stream::Fuse<_>| async move {
            let mut chunk: Vec<RecordBatch> = Vec::new();
            let mut bytes = 0;
            while bytes <= max_bytes
                && let Some(batch) = TryStreamExt::try_next(&mut batches).await?
            {
                bytes += own_bytes(&batch);
                chunk.extend((batch.num_rows() > 0).then_some(batch));
            }
            Ok((!chunk.is_empty()).then_some((chunk, batches)))
        };
        stream::try_unfold(wanted, next).boxed()
    }
}

/// The source rows of `batch` whose numbers are not in `except`.
fn without(batch: &RecordBatch, except: &RoaringTreemap) -> Result<RecordBatch> {
    let numbers = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>();
    let wanted = BooleanArray::from_unary(numbers, |number| !except.contains(number.cast_unsigned()));
    Ok(filter_record_batch(batch, &wanted)?)
}
