//! Converts the query's rows to the table's types, and checks them against its constraints.
//!
//! An invalid row is marked, not dropped, and keeps its source values, so that it can be counted,
//! shown or quarantined. The output, called a held batch, has these columns:
//!
//! ```text
//! the table's columns | CHAR columns unpadded | source columns that conversion changed | rank, if asked for | broken rule
//! ```

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{SortOptions, cast, concat, nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::Result;
use insert_new_common::keys::Keys;
use insert_new_common::rows::MAX_BATCH_ROWS;
use itertools::Itertools;

use super::columns::ConformSpec;
use super::convert::{Conversion, beyond_calendar, forbidden_nulls, plain_type, validity};
use super::rules::{RowRule, Test, row_rules};
use crate::metadata::{TableMetadata, is_padded};
use crate::scan::unpadded;

/// Shared by every batch without an invalid row, so that marking costs those no memory.
static NONE_BROKEN: LazyLock<UInt32Array> = LazyLock::new(|| UInt32Array::new_null(MAX_BATCH_ROWS));

#[derive(Debug)]
struct Column {
    source: Option<usize>,
    default: Option<ArrayRef>,
    generated: Option<Arc<dyn PhysicalExpr>>,
    conversion: Conversion,
    is_partition: bool,
}

#[derive(Debug)]
pub struct Conformer {
    /// The schema of held batches.
    pub schema: SchemaRef,
    /// The query's columns, and in `source_at` the position of each in a held batch.
    pub source: SchemaRef,
    pub source_at: Vec<usize>,
    pub rank_at: Option<usize>,
    /// The last held column is an index into these.
    pub rules: Vec<RowRule>,
    row_schema: SchemaRef,
    columns: Vec<Column>,
    /// The table's CHAR columns.
    padded: Vec<usize>,
    /// What this was made from, for a worker to make it again.
    pub spec: ConformSpec,
    order: SortOptions,
}

impl Conformer {
    pub fn new(metadata: &TableMetadata, spec: ConformSpec) -> Self {
        let row_schema = metadata.row_schema();
        let column = |(index, &source): (usize, &Option<usize>)| Column {
            source,
            default: spec.defaults.iter().find(|(at, _)| *at == index).map(|(_, value)| Arc::clone(value)),
            generated: spec
                .generated
                .iter()
                .find(|(at, _)| *at == index)
                .map(|(_, planned)| Arc::clone(&planned.expr)),
            conversion: Conversion { zone: spec.context.zone, exact: spec.exact.contains(&index) },
            is_partition: metadata.partition_columns.contains(&index),
        };
        let columns = spec.filled_by.iter().enumerate().map(column).collect_vec();

        let plain = |field: &FieldRef| Field::new(field.name(), plain_type(field.data_type()), true);
        let source = spec.source.fields.iter().map(plain).collect_vec();
        let mut fields = row_schema.fields.iter().map(|field| Field::clone(field)).collect_vec();
        let padded = metadata.columns.iter().positions(|field| is_padded(field)).collect_vec();
        fields.extend(
            padded.iter().map(|&at| row_schema.field(at).clone().with_name(format!("unpadded {at}"))),
        );
        let fills: HashMap<usize, usize> =
            columns.iter().enumerate().rev().filter_map(|(at, column)| Some((column.source?, at))).collect();
        let mut source_at = Vec::new();
        for (index, field) in source.iter().enumerate() {
            let filled = fills.get(&index).copied();
            let unchanged = |&at: &usize| {
                fields[at].data_type() == field.data_type() && !columns[at].nulls_empty(field.data_type())
            };
            source_at.push(filled.filter(unchanged).unwrap_or_else(|| {
                fields.push(field.clone().with_name(format!("source {}", field.name())));
                fields.len() - 1
            }));
        }
        let rank_at = (!spec.sequence.is_empty()).then_some(fields.len());
        fields.extend(rank_at.map(|_| Field::new("sequence rank", DataType::BinaryView, false)));
        fields.push(Field::new("broken rule", DataType::UInt32, true));

        Self {
            schema: Arc::new(Schema::new(fields)),
            source: Arc::new(Schema::new(source)),
            rules: row_rules(metadata, &spec),
            order: SortOptions { descending: spec.ranks_descending, nulls_first: false },
            spec,
            source_at,
            rank_at,
            row_schema,
            columns,
            padded,
        }
    }

    /// The position in a held batch of a table column's value as it is compared with stored ones.
    pub fn compared_at(&self, column: usize) -> usize {
        self.padded.iter().position(|&padded| padded == column).map_or(column, |at| self.columns.len() + at)
    }

    pub fn violation_at(&self) -> usize {
        self.schema.fields.len() - 1
    }

    /// The position in a held batch of a table column's value before conversion.
    pub fn as_given_at(&self, column: usize) -> usize {
        self.columns[column].source.map_or(column, |source| self.source_at[source])
    }

    /// `batch` has at most [`MAX_BATCH_ROWS`] rows, if the result is to be spilled or written.
    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let len = batch.num_rows();
        let plain = batch.columns().iter().zip(&self.source.fields).map(|(array, field)| {
            match array.data_type() == field.data_type() {
                true => Ok(Arc::clone(array)),
                false => cast(array, field.data_type()),
            }
        });
        let source: Vec<ArrayRef> = plain.try_collect()?;
        let nothing = new_null_array(&DataType::Null, len);
        let filled = self.columns.iter().zip(&self.row_schema.fields).map(|(column, field)| {
            match (column.source, &column.default) {
                (Some(index), _) => column.convert(&source[index], field.data_type()),
                (None, Some(value)) => {
                    column.convert(&take(value, &UInt32Array::from_value(0, len), None)?, field.data_type())
                }
                (None, None) => column.convert(&nothing, field.data_type()),
            }
        });
        let (mut arrays, mut unfit): (Vec<_>, Vec<_>) = filled.process_results(|pairs| pairs.unzip())?;
        let supplied = RecordBatch::try_new(Arc::clone(&self.row_schema), arrays.clone())?;
        for (index, column) in self.columns.iter().enumerate() {
            if let (None, Some(expr)) = (column.source, &column.generated) {
                (arrays[index], unfit[index]) = self.generate(index, expr, &supplied)?;
            }
        }
        let rows = RecordBatch::try_new(Arc::clone(&self.row_schema), arrays.clone())?;

        arrays.extend(self.padded.iter().map(|&at| unpadded(rows.column(at))));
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
            default: None,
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
                    let expected = Keys::new([&expected])?;
                    let given = Keys::new([rows.column(*column)])?;
                    &failed
                        | &BooleanBuffer::collect_bool(rows.num_rows(), |row| {
                            !given.same(row, &expected, row)
                        })
                }
                Test::Holds(expr) => !&holds(expr, rows)?,
            };
            for row in breaks.set_indices() {
                broken.get_or_insert_with(|| vec![None; rows.num_rows()])[row] = Some(index as u32);
            }
        }
        Ok(match (broken, rows.num_rows()) {
            (Some(broken), _) => broken.into(),
            (None, len @ ..=MAX_BATCH_ROWS) => NONE_BROKEN.slice(0, len),
            (None, len) => UInt32Array::new_null(len),
        })
    }

    /// Encodes the `SEQUENCE BY` values as bytes, such that the row to keep sorts first.
    fn rank(&self, rows: &RecordBatch, broken: &UInt32Array) -> Result<ArrayRef> {
        let mut values = Vec::new();
        for expr in &self.spec.sequence {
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

/// The rows that meet a constraint. In Delta, one that evaluates to NULL is violated.
pub(super) fn holds(constraint: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<BooleanBuffer> {
    let holds = cast(&evaluate(constraint, rows)?.0, &DataType::Boolean)?;
    Ok(holds.as_boolean().values() & &validity(&holds))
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
            let left = evaluate(expr, &rows.slice(0, len / 2))?;
            let right = evaluate(expr, &rows.slice(len / 2, len - len / 2))?;
            Ok((concat(&[&left.0, &right.0])?, left.1.iter().chain(&right.1).collect()))
        }
    }
}
