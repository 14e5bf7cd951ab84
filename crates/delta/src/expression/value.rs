//! A planned expression: a type, and a function from rows to an array of that type.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    StringViewArray, UInt32Array, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::FormatOptions;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use insert_new_common::{Result, invalid};
use itertools::Itertools;

use super::types::{integer_range, type_name};

/// The columns that an expression reads, followed by the variables of the lambdas around it.
#[derive(Clone)]
pub(super) struct Rows {
    pub columns: Vec<ArrayRef>,
    pub len: usize,
}

impl Rows {
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        let columns = self.columns.iter().map(|column| take(column, rows, None)).try_collect()?;
        Ok(Self { columns, len: rows.len() })
    }
}

type Compute = dyn Fn(&Rows) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub(super) struct Value {
    pub data_type: DataType,
    compute: Arc<Compute>,
    /// Its one value, if it is the same for every row.
    pub constant: Option<ArrayRef>,
    /// Whether it was written as a number, which Spark gives fewer digits beside a decimal.
    pub is_literal: bool,
}

impl Value {
    pub fn new(
        data_type: DataType,
        compute: impl Fn(&Rows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { data_type, compute: Arc::new(compute), constant: None, is_literal: false }
    }

    pub fn of_array(one: ArrayRef) -> Self {
        let constant = Some(Arc::clone(&one));
        let data_type = one.data_type().clone();
        let repeat = move |rows: &Rows| Ok(take(&one, &UInt32Array::from_value(0, rows.len), None)?);
        Self { constant, ..Self::new(data_type, repeat) }
    }

    pub fn of(data_type: DataType, cell: impl Into<Cell>) -> Result<Self> {
        let cell = Some(cell.into()).filter(|cell| cell.fits(&data_type));
        let cell = cell.ok_or_else(|| invalid!("a literal is out of range for {}", type_name(&data_type)))?;
        to_array(vec![cell], &data_type).map(Self::of_array)
    }

    pub fn null(data_type: &DataType) -> Self {
        Self::of_array(new_null_array(data_type, 1))
    }

    pub fn compute(&self, rows: &Rows) -> Result<ArrayRef> {
        (self.compute)(rows)
    }

    /// Its text, if it is a constant that is not NULL.
    pub fn text(&self) -> Option<&str> {
        self.constant.as_ref()?.as_string_view_opt()?.iter().next()?
    }

    pub fn integer(&self) -> Option<i64> {
        let constant =
            self.constant.as_ref().filter(|one| one.data_type().is_integer() && one.is_valid(0))?;
        Some(Row { columns: &[Column::new(constant).ok()?], row: 0 }.int(0))
    }

    /// A function of whole arrays. If all `args` are constant, so is the result.
    pub fn of_arrays(
        args: Vec<Self>,
        data_type: DataType,
        function: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let constants: Option<Vec<_>> = args.iter().map(|arg| arg.constant.clone()).collect();
        // A failure is left for the rows that reach it: this may be a branch that none takes.
        if let Some(Ok(one)) = constants.filter(|all| !all.is_empty()).map(|constants| function(&constants)) {
            return Self::of_array(one);
        }
        Self::new(data_type, move |rows| {
            function(&args.iter().map(|arg| arg.compute(rows)).collect::<Result<Vec<_>>>()?)
        })
    }

    /// A function of one row, which is NULL if any of `args` is. `None` fails the row, as does a
    /// result that `data_type` cannot hold.
    pub fn of_rows<R: Into<Cell>>(
        args: Vec<Self>,
        data_type: DataType,
        function: impl Fn(Row<'_>) -> Option<R> + Send + Sync + 'static,
    ) -> Self {
        Self::of_cells(args, data_type, Box::new(move |row| function(row).map(Into::into)))
    }

    fn of_cells(args: Vec<Self>, data_type: DataType, function: Box<RowFunction>) -> Self {
        Self::of_arrays(args, data_type.clone(), move |arrays| {
            let columns: Vec<_> = arrays.iter().map(Column::new).try_collect()?;
            let nulls = arrays.iter().filter_map(|array| array.logical_nulls()).collect_vec();
            let cell = |row| match nulls.iter().any(|nulls| nulls.is_null(row)) {
                true => Some(Cell::Null),
                false => function(Row { columns: &columns, row }).filter(|cell| cell.fits(&data_type)),
            };
            let cells: Option<_> = (0..arrays.first().map_or(0, |array| array.len())).map(cell).collect();
            let failed = || invalid!("a value is malformed or out of range for {}", type_name(&data_type));
            to_array(cells.ok_or_else(failed)?, &data_type)
        })
    }

    /// Calls a function of DataFusion or datafusion-spark, whose own result has the type `returns`.
    pub fn of_udf(udf: Arc<ScalarUDF>, args: Vec<Self>, returns: DataType, data_type: DataType) -> Self {
        let mut options = ConfigOptions::default();
        options.execution.enable_ansi_mode = true;
        let options = Arc::new(options);
        Self::of_arrays(args, data_type.clone(), move |arrays| {
            let field = |data_type: &DataType| Arc::new(Field::new("value", data_type.clone(), true));
            let number_rows = arrays.first().map_or(0, |array| array.len());
            let result = udf.invoke_with_args(ScalarFunctionArgs {
                args: arrays.iter().cloned().map(ColumnarValue::Array).collect(),
                arg_fields: arrays.iter().map(|array| field(array.data_type())).collect(),
                number_rows,
                return_field: field(&returns),
                config_options: Arc::clone(&options),
            });
            relayout(&result?.into_array(number_rows)?, &data_type)
        })
    }

    /// The same values in another Arrow type, which holds them all.
    pub fn relayout(self, data_type: &DataType) -> Self {
        if self.data_type == *data_type {
            return self;
        }
        let target = data_type.clone();
        Self::of_arrays(vec![self], data_type.clone(), move |arrays| relayout(&arrays[0], &target))
    }
}

type RowFunction = dyn Fn(Row<'_>) -> Option<Cell> + Send + Sync;

pub(super) fn relayout(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        array,
        data_type,
        &CastOptions { safe: false, format_options: FormatOptions::new() },
    )?)
}

enum Column {
    /// Integers, booleans, days and microseconds.
    Int(Int64Array),
    Float(Float64Array),
    Decimal(Decimal128Array),
    Text(StringViewArray),
    Bytes(BinaryViewArray),
}

impl Column {
    fn new(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Utf8View => Self::Text(array.as_string_view().clone()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().clone()),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive().clone()),
            float if float.is_floating() => {
                Self::Float(relayout(array, &DataType::Float64)?.as_primitive().clone())
            }
            _ => Self::Int(relayout(array, &DataType::Int64)?.as_primitive().clone()),
        })
    }
}

/// The arguments of one call. The planner has settled their types, so each accessor fits its argument.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    columns: &'a [Column],
    row: usize,
}

impl<'a> Row<'a> {
    pub fn int(self, at: usize) -> i64 {
        if let Column::Int(values) = &self.columns[at] { values.value(self.row) } else { 0 }
    }

    pub fn float(self, at: usize) -> f64 {
        if let Column::Float(values) = &self.columns[at] { values.value(self.row) } else { 0.0 }
    }

    /// A decimal's digits without its point. An integer counts as a decimal of scale 0.
    pub fn unscaled(self, at: usize) -> i128 {
        if let Column::Decimal(values) = &self.columns[at] {
            values.value(self.row)
        } else {
            self.int(at).into()
        }
    }

    pub fn text(self, at: usize) -> &'a str {
        if let Column::Text(values) = &self.columns[at] { values.value(self.row) } else { "" }
    }

    pub fn bytes(self, at: usize) -> &'a [u8] {
        if let Column::Bytes(values) = &self.columns[at] {
            values.value(self.row)
        } else {
            self.text(at).as_bytes()
        }
    }
}

/// The result of one call.
pub(super) enum Cell {
    Null,
    /// An integer, a decimal's digits, a boolean, days or microseconds.
    Int(i128),
    Float(f64),
    Text(String),
}

impl Cell {
    pub fn fits(&self, data_type: &DataType) -> bool {
        if let Self::Int(value) = self { integer_range(data_type).contains(value) } else { true }
    }
}

macro_rules! cell_from {
    ($variant:ident: $($source:ty),*) => {
        $(impl From<$source> for Cell {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}
cell_from!(Int: bool, i32, u32, i64, i128);
cell_from!(Float: f32, f64);
cell_from!(Text: String, &str);

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

fn to_array(cells: Vec<Cell>, data_type: &DataType) -> Result<ArrayRef> {
    let int = |cell: &Cell| if let Cell::Int(value) = cell { Some(*value) } else { None };
    let cells = cells.iter();
    match data_type {
        DataType::Utf8View => Ok(Arc::new(StringViewArray::from_iter(
            cells.map(|cell| if let Cell::Text(text) = cell { Some(text) } else { None }),
        ))),
        DataType::Boolean => Ok(Arc::new(BooleanArray::from_iter(cells.map(|cell| Some(int(cell)? != 0))))),
        DataType::Decimal128(..) => {
            Ok(Arc::new(Decimal128Array::from_iter(cells.map(int)).with_data_type(data_type.clone())))
        }
        DataType::Float32 | DataType::Float64 => {
            let float = |cell: &Cell| if let Cell::Float(value) = cell { Some(*value) } else { None };
            relayout(&Float64Array::from_iter(cells.map(float)), data_type)
        }
        _ => relayout(&Int64Array::from_iter(cells.map(|cell| Some(int(cell)? as i64))), data_type),
    }
}
