//! A stored expression as DataFusion runs it: one function of the columns that it reads.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::Result;
use itertools::Itertools;

use super::parse::parse;
use super::plan::{Context, Planner};
use super::types::operand_type;
use super::value::{Rows, Value};

/// Plans Spark SQL over batches with these `columns`.
pub fn plan_spark(sql: &str, columns: &Fields, context: Context) -> Result<Arc<dyn PhysicalExpr>> {
    let mut planner = Planner::new(context, columns);
    let value = planner.plan(&parse(sql)?)?;
    let args = planner.read.iter().map(|&at| Arc::new(Column::new(columns[at].name(), at)) as _).collect();
    let result = Arc::new(Field::new(sql, value.data_type.clone(), true));
    let function =
        Stored { sql: sql.to_owned(), signature: Signature::variadic_any(Volatility::Stable), value };
    Ok(Arc::new(ScalarFunctionExpr::new(
        sql,
        Arc::new(ScalarUDF::from(function)),
        args,
        result,
        Arc::default(),
    )))
}

/// The one value of Spark SQL that reads no column, such as a default. Unless `wanted` is nested, the
/// value is cast to it.
pub fn constant_value(sql: &str, wanted: &DataType, context: Context) -> Result<ArrayRef> {
    let value = Planner::new(context, &Fields::empty()).plan(&parse(sql)?)?;
    let value = if wanted.is_nested() { value } else { context.coerce(&value, &operand_type(wanted))? };
    value.compute(&Rows { columns: Vec::new(), len: 1 })
}

struct Stored {
    sql: String,
    signature: Signature,
    value: Value,
}

impl ScalarUDFImpl for Stored {
    fn name(&self) -> &str {
        &self.sql
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.value.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let len = call.number_rows;
        let columns = call.args.into_iter().map(|column| column.into_array(len)).try_collect()?;
        Ok(ColumnarValue::Array(self.value.compute(&Rows { columns, len })?))
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.sql)
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.sql == other.sql
    }
}

impl Eq for Stored {}

impl Hash for Stored {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sql.hash(state);
    }
}
