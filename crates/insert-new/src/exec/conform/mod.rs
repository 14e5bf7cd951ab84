//! Turns the query's rows into held rows: converted to the table's types, and checked.
//!
//! An invalid row is marked, not dropped, and keeps its source values, so that it can be counted,
//! shown or quarantined. A held batch has these columns:
//!
//! ```text
//! the table's columns | source columns that conversion changed | rank, with SEQUENCE BY | broken rule
//! ```

mod convert;
mod digits;
mod numbers;
mod rules;
mod times;

use std::sync::{Arc, LazyLock};

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{SortOptions, cast, concat, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

pub(crate) use self::convert::{Conversion, check_conversion, type_name};
use self::convert::{forbidden_nulls, plain_type, validity};
pub(crate) use self::digits::Digits;
use self::rules::{RowRule, Test, rules};
use self::times::beyond_calendar;
pub use self::{rules::conversion_reason, times::session_zone};
use crate::delta::{Definition, Expression, working_type};
use crate::keys::Keys;
use crate::policy::Policy;
use crate::{Duplicates, Result};

/// A larger batch is cut up, so that it can be spilled and split into row groups.
pub(super) const MOST_ROWS: usize = 32 << 10;

/// Shared by every batch without an invalid row, so that marking costs those no memory.
static NONE_BROKEN: LazyLock<UInt32Array> = LazyLock::new(|| UInt32Array::new_null(MOST_ROWS));

/// How the resolver fills and checks the table's columns. Expressions read [`Conformer::row_schema`].
#[derive(Debug)]
pub(crate) struct Feed {
    /// The query's columns, under the names of the columns that they fill.
    pub source: SchemaRef,
    /// For each of the table's columns, the source column that fills it.
    pub filled_by: Vec<Option<usize>>,
    pub generated: Vec<(usize, Expression, Arc<dyn PhysicalExpr>)>,
    pub checks: Vec<(Expression, Arc<dyn PhysicalExpr>)>,
    pub sequence: Vec<Arc<dyn PhysicalExpr>>,
    /// The session's zone; `None` is UTC.
    pub zone: Option<Tz>,
}

#[derive(Debug)]
struct Column {
    source: Option<usize>,
    generated: Option<Arc<dyn PhysicalExpr>>,
    conversion: Conversion,
    is_partition: bool,
}

#[derive(Debug)]
pub(crate) struct Conformer {
    /// The schema of held batches.
    pub schema: SchemaRef,
    /// The query's columns as they are held, and where.
    pub source: SchemaRef,
    pub source_at: Vec<usize>,
    pub rank_at: Option<usize>,
    /// The last held column is an index into these.
    pub rules: Vec<RowRule>,
    row_schema: SchemaRef,
    columns: Vec<Column>,
    /// What this was made from, for a worker to make it again.
    pub feed: Feed,
    order: SortOptions,
}

impl Conformer {
    /// The table's columns in the working layout.
    pub fn row_schema(definition: &Definition) -> SchemaRef {
        let field =
            |declared: &FieldRef| Field::new(declared.name(), working_type(declared.data_type()), true);
        Arc::new(Schema::new(definition.columns.iter().map(field).collect_vec()))
    }

    pub fn new(definition: &Definition, keys: &[usize], policy: &Policy, feed: Feed) -> Self {
        let row_schema = Self::row_schema(definition);
        let column = |(index, &source): (usize, &Option<usize>)| Column {
            source,
            generated: feed.generated.iter().find(|(at, ..)| *at == index).map(|(.., expr)| Arc::clone(expr)),
            conversion: Conversion { zone: feed.zone, exact: keys.contains(&index) },
            is_partition: definition.partition_columns.contains(&index),
        };
        let columns = feed.filled_by.iter().enumerate().map(column).collect_vec();

        let plain = |field: &FieldRef| Field::new(field.name(), plain_type(field.data_type()), true);
        let source = feed.source.fields.iter().map(plain).collect_vec();
        let mut fields = row_schema.fields.iter().map(|field| Field::clone(field)).collect_vec();
        let mut source_at = Vec::new();
        for (index, field) in source.iter().enumerate() {
            let filled = columns.iter().position(|column| column.source == Some(index));
            let unchanged = |&at: &usize| {
                fields[at].data_type() == field.data_type() && !columns[at].nulls_empty(field.data_type())
            };
            source_at.push(filled.filter(unchanged).unwrap_or_else(|| {
                fields.push(field.clone().with_name(format!("source {}", field.name())));
                fields.len() - 1
            }));
        }
        let rank_at = (!feed.sequence.is_empty()).then_some(fields.len());
        fields.extend(rank_at.map(|_| Field::new("sequence rank", DataType::BinaryView, false)));
        fields.push(Field::new("broken rule", DataType::UInt32, true));

        Self {
            schema: Arc::new(Schema::new(fields)),
            source: Arc::new(Schema::new(source)),
            rules: rules(definition, keys, policy, &feed),
            order: SortOptions { descending: policy.duplicates == Duplicates::Last, nulls_first: false },
            feed,
            source_at,
            rank_at,
            row_schema,
            columns,
        }
    }

    pub fn broken_at(&self) -> usize {
        self.schema.fields.len() - 1
    }

    /// Where a table column's value is held as the query gave it.
    pub fn as_given_at(&self, column: usize) -> usize {
        self.columns[column].source.map_or(column, |source| self.source_at[source])
    }

    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let len = batch.num_rows();
        let plain = batch
            .columns()
            .iter()
            .zip(&self.source.fields)
            .map(|(array, field)| cast(array, field.data_type()));
        let source: Vec<ArrayRef> = plain.try_collect()?;
        let nothing = new_null_array(&DataType::Null, len);
        let filled = self.columns.iter().zip(&self.row_schema.fields).map(|(column, field)| {
            column.convert(column.source.map_or(&nothing, |index| &source[index]), field.data_type())
        });
        let (mut arrays, mut unfit): (Vec<_>, Vec<_>) = filled.process_results(|pairs| pairs.unzip())?;
        let supplied = RecordBatch::try_new(Arc::clone(&self.row_schema), arrays.clone())?;
        for (index, column) in self.columns.iter().enumerate() {
            if let (None, Some(expr)) = (column.source, &column.generated) {
                (arrays[index], unfit[index]) = self.generate(index, expr, &supplied)?;
            }
        }
        let rows = RecordBatch::try_new(Arc::clone(&self.row_schema), arrays.clone())?;

        let changed = source.iter().zip(&self.source_at).filter(|(_, at)| **at >= self.columns.len());
        arrays.extend(changed.map(|(array, _)| Arc::clone(array)));
        let broken = self.first_broken(&rows, &unfit)?;
        if self.rank_at.is_some() {
            arrays.push(self.rank(&rows, &broken)?);
        }
        arrays.push(Arc::new(broken));
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), arrays)?)
    }

    fn generate(
        &self,
        index: usize,
        expr: &Arc<dyn PhysicalExpr>,
        rows: &RecordBatch,
    ) -> Result<(ArrayRef, BooleanBuffer)> {
        let (values, failed) = evaluate(expr, rows)?;
        let column = &self.columns[index];
        let rounding = Column {
            conversion: Conversion { exact: false, ..column.conversion },
            generated: None,
            ..*column
        };
        let (values, unfit) = rounding.convert(&values, self.row_schema.field(index).data_type())?;
        Ok((values, &failed | &unfit))
    }

    fn first_broken(&self, rows: &RecordBatch, unfit: &[BooleanBuffer]) -> Result<UInt32Array> {
        let mut broken: Option<Vec<Option<u32>>> = None;
        for (index, rule) in self.rules.iter().enumerate().rev() {
            let breaks = match &rule.test {
                Test::Converts(column) => unfit[*column].clone(),
                Test::NotNull(column, declared) => forbidden_nulls(rows.column(*column), declared),
                Test::Equals(column, expr) => {
                    let (expected, failed) = self.generate(*column, expr, rows)?;
                    let (expected, given) = (Keys::new([&expected])?, Keys::new([rows.column(*column)])?);
                    &failed
                        | &BooleanBuffer::collect_bool(rows.num_rows(), |row| {
                            !given.same(row, &expected, row)
                        })
                }
                // Delta takes a condition that gives NULL as broken.
                Test::Holds(expr) => {
                    let holds = cast(&evaluate(expr, rows)?.0, &DataType::Boolean)?;
                    !&(holds.as_boolean().values() & &validity(&holds))
                }
            };
            for row in breaks.set_indices() {
                broken.get_or_insert_with(|| vec![None; rows.num_rows()])[row] = Some(index as u32);
            }
        }
        Ok(match (broken, rows.num_rows()) {
            (Some(broken), _) => broken.into(),
            (None, len @ ..=MOST_ROWS) => NONE_BROKEN.slice(0, len),
            (None, len) => UInt32Array::new_null(len),
        })
    }

    /// Bytes that sort the row to keep first.
    fn rank(&self, rows: &RecordBatch, broken: &UInt32Array) -> Result<ArrayRef> {
        let mut values = Vec::new();
        for expr in &self.feed.sequence {
            let (ranks, failed) = evaluate(expr, rows)?;
            // An invalid row needs no rank. For any other, run the expression again for its error.
            if let Some(row) = failed.set_indices().find(|&row| broken.is_null(row)) {
                expr.evaluate(&rows.slice(row, 1))?;
            }
            values.push(ranks);
        }
        let fields =
            values.iter().map(|value| SortField::new_with_options(value.data_type().clone(), self.order));
        let ranks = RowConverter::new(fields.collect())?.convert_columns(&values)?;
        Ok(Arc::new(BinaryViewArray::from_iter_values(ranks.iter())))
    }
}

impl Column {
    /// The protocol reads an empty partition value as NULL.
    fn nulls_empty(&self, data_type: &DataType) -> bool {
        self.is_partition && matches!(data_type, DataType::Utf8View | DataType::BinaryView)
    }

    fn convert(&self, array: &ArrayRef, target: &DataType) -> Result<(ArrayRef, BooleanBuffer)> {
        let (converted, unfit) = self.conversion.apply(array, target)?;
        if self.is_partition && target.is_temporal() {
            let beyond = beyond_calendar(&converted)?;
            return Ok((nullif(&converted, &beyond.clone().into())?, &unfit | &beyond));
        }
        if !self.nulls_empty(target) {
            return Ok((converted, unfit));
        }
        let empty = eq(&cast(&converted, &DataType::BinaryView)?, &BinaryViewArray::new_scalar([]))?;
        Ok((nullif(&converted, &empty)?, unfit))
    }
}

/// The values of `expr`, and the rows on which it fails, such as by dividing by zero.
fn evaluate(expr: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<(ArrayRef, BooleanBuffer)> {
    let len = rows.num_rows();
    match expr.evaluate(rows).and_then(|values| values.into_array(len)) {
        Ok(values) => Ok((values, BooleanBuffer::new_unset(len))),
        Err(_) if len <= 1 => {
            Ok((new_null_array(&expr.data_type(&rows.schema())?, len), BooleanBuffer::new_set(len)))
        }
        Err(_) => {
            let (left, right) = (
                evaluate(expr, &rows.slice(0, len / 2))?,
                evaluate(expr, &rows.slice(len / 2, len - len / 2))?,
            );
            Ok((concat(&[&left.0, &right.0])?, left.1.iter().chain(&right.1).collect()))
        }
    }
}
