//! Lets `date_format`, `to_date` and `to_timestamp` take Spark's patterns beside DataFusion's `%` patterns.
//!
//! DataFusion prints a pattern without a `%` as it stands, so that a key made from it would be the same in
//! every row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, StringArray, TimestampMicrosecondArray};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::functions::datetime::to_date::ToDateFunc;
use datafusion::functions::datetime::to_timestamp::ToTimestampFunc;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use insert_new_common::{excerpt, invalid};
use insert_new_delta::expression::{DatePattern, Zone, type_name};
use itertools::Itertools;

/// Wraps DataFusion's three functions. One that the session has replaced stays as it is.
pub(super) fn take_spark_patterns(state: &mut SessionState) -> Result<()> {
    for name in ["to_char", "to_date", "to_timestamp"] {
        let Some(stock) = state.scalar_functions().get(name).cloned() else { continue };
        let inner = stock.inner();
        let is_alone = |alias: &&String| state.scalar_functions().get(*alias) == Some(&stock);
        if inner.is::<ToCharFunc>() || inner.is::<ToDateFunc>() || inner.is::<ToTimestampFunc>() {
            let function = WithSparkPatterns {
                aliases: stock.aliases().iter().filter(is_alone).cloned().collect(),
                zone: state.config_options().execution.time_zone.clone().filter(|zone| zone != "UTC"),
                signature: Signature::variadic_any(Volatility::Immutable),
                stock,
            };
            state.register_udf(Arc::new(function.into()))?;
        }
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WithSparkPatterns {
    stock: Arc<ScalarUDF>,
    aliases: Vec<String>,
    /// The session's.
    zone: Option<String>,
    signature: Signature,
}

impl WithSparkPatterns {
    fn prints(&self) -> bool {
        self.name() == "to_char"
    }

    /// Whether a pattern is Spark's, when it goes with a value of this type. A duration has patterns of its
    /// own, and a date that is converted needs none.
    fn is_sparks(&self, pattern: &str, value: &DataType) -> bool {
        let is_exempt =
            if self.prints() { matches!(value, DataType::Duration(_)) } else { value.is_temporal() };
        !pattern.contains('%') && !is_exempt
    }

    /// The arguments as DataFusion's function takes them. It would make a timestamp nanoseconds, which end in 2262.
    fn stock_fields(&self, given: &[FieldRef]) -> Result<Vec<FieldRef>> {
        let coerced = fields_with_udf(given, self.stock.as_ref())?.into_iter().zip(given);
        let is_timestamp = |field: &FieldRef| matches!(field.data_type(), DataType::Timestamp(..));
        Ok(coerced
            .map(|(coerced, given)| if is_timestamp(given) { Arc::clone(given) } else { coerced })
            .collect())
    }

    fn compile(&self, pattern: &str) -> Result<DatePattern> {
        let compiled = if self.prints() {
            DatePattern::for_printing(pattern)
        } else {
            DatePattern::for_parsing(pattern)
        };
        compiled.map_err(|error| {
            invalid!(
                "{error}; write it as Spark does, as in 'yyyy-MM-dd HH:mm:ss', or with %, as in '%Y-%m-%d'"
            )
            .into()
        })
    }

    /// One value for each of `values`, which share their `patterns`.
    fn evaluate(
        &self,
        values: &ArrayRef,
        patterns: &[Option<&str>],
        call: &ScalarFunctionArgs,
    ) -> Result<ArrayRef> {
        let given = patterns.iter().flatten().copied().collect_vec();
        let is_sparks = |pattern: &&str| self.is_sparks(pattern, values.data_type());
        let results = match &given[..] {
            _ if !given.iter().any(is_sparks) => self.call_stock(values, patterns, call)?,
            _ if !given.iter().all(is_sparks) => {
                return Err(invalid!(
                    "{} takes either Spark's patterns or % patterns; use one kind",
                    self.name()
                )
                .into());
            }
            [pattern] if self.prints() => self.print(values, pattern)?,
            _ => self.parse(values, &given, call.return_type())?,
        };
        strict_cast(&results, call.return_type())
    }

    fn call_stock(
        &self,
        values: &ArrayRef,
        patterns: &[Option<&str>],
        call: &ScalarFunctionArgs,
    ) -> Result<ArrayRef> {
        let fields = self.stock_fields(&call.arg_fields)?;
        let patterns = patterns.iter().map(|pattern| ScalarValue::Utf8(pattern.map(str::to_owned)).into());
        let args = [strict_cast(values, fields[0].data_type())?.into()].into_iter().chain(patterns).collect();
        let call = ScalarFunctionArgs { args, arg_fields: fields, number_rows: values.len(), ..call.clone() };
        self.stock.invoke_with_args(call)?.into_array(values.len())
    }

    fn print(&self, values: &ArrayRef, pattern: &str) -> Result<ArrayRef> {
        let compiled = self.compile(pattern)?;
        let zone = match values.data_type() {
            DataType::Timestamp(_, Some(own)) => Some(self.zone.as_deref().unwrap_or(own)),
            DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 | DataType::Null => None,
            text if insert_new_delta::write::plain_type(text).is_string() => {
                Some(self.zone.as_deref().unwrap_or("UTC"))
            }
            other => {
                let other = type_name(other);
                return Err(invalid!(
                    "the pattern '{pattern}' prints dates and timestamps, not {other}; cast the value"
                )
                .into());
            }
        };
        let times = strict_cast(values, &DataType::Timestamp(TimeUnit::Microsecond, zone.map(Arc::from)))?;
        let zone = Zone(zone.map(str::parse).transpose()?);
        let print = |micros| {
            let beyond =
                || invalid!("the pattern '{pattern}' prints only the years 1 to 9999; use a % pattern");
            compiled.print(micros, zone).ok_or_else(beyond)
        };
        let times = times.as_primitive::<TimestampMicrosecondType>().iter();
        Ok(Arc::new(times.map(|time| time.map(print).transpose()).collect::<crate::Result<StringArray>>()?))
    }

    /// Each value is read by the first of `patterns` that fits it.
    fn parse(&self, values: &ArrayRef, patterns: &[&str], into: &DataType) -> Result<ArrayRef> {
        let compiled: Vec<_> = patterns.iter().map(|pattern| self.compile(pattern)).try_collect()?;
        let zone = match into {
            DataType::Timestamp(_, zone) => zone.as_deref(),
            _ => self.zone.as_deref(),
        };
        let zone = Zone(zone.map(str::parse).transpose()?);
        let parse = |text: &str| {
            compiled.iter().find_map(|pattern| pattern.parse(text, zone)).ok_or_else(|| {
                let (text, patterns) = (excerpt(text, 60), patterns.join("' or '"));
                invalid!(
                    "{} cannot read '{text}' as '{patterns}'; correct the value or the pattern",
                    self.name()
                )
            })
        };
        let texts = strict_cast(values, &DataType::Utf8View)?;
        let instants = texts.as_string_view().iter().map(|text| text.map(parse).transpose());
        let instants = instants.collect::<crate::Result<TimestampMicrosecondArray>>()?;
        Ok(match into {
            DataType::Timestamp(_, zone) => Arc::new(instants.with_timezone_opt(zone.clone())),
            _ => {
                let day = |instant: Option<i64>| Some(zone.local(instant?)?.date().to_epoch_days());
                Arc::new(instants.iter().map(day).collect::<Date32Array>())
            }
        })
    }
}

fn strict_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

impl ScalarUDFImpl for WithSparkPatterns {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let fields = self.stock_fields(args.arg_fields)?;
        let mut data_type =
            self.return_type(&fields.iter().map(|field| field.data_type().clone()).collect_vec())?;
        let patterns = args.scalar_arguments.iter().skip(1).filter_map(|pattern| (*pattern)?.try_as_str()?);
        for pattern in patterns.filter(|pattern| self.is_sparks(pattern, args.arg_fields[0].data_type())) {
            self.compile(pattern)?;
            if let DataType::Timestamp(unit, _) = &mut data_type {
                *unit = TimeUnit::Microsecond;
            }
        }
        Ok(Field::new(self.name(), data_type, true).into())
    }

    /// Without a pattern of Spark's, the call is DataFusion's own, which workers have too.
    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let columns = context.schema().as_ref();
        let fields: Vec<_> =
            args.iter().map(|arg| arg.to_field(columns).map(|(_, field)| field)).try_collect()?;
        let is_stock = |pattern: &Expr| {
            let text = pattern.as_literal().and_then(|pattern| pattern.try_as_str()?);
            text.is_some_and(|text| !self.is_sparks(text, fields[0].data_type()))
        };
        if !args.iter().skip(1).all(is_stock) {
            return Ok(ExprSimplifyResult::Original(args));
        }
        let coerced = args.into_iter().zip(self.stock_fields(&fields)?);
        let args = coerced.map(|(arg, field)| arg.cast_to(field.data_type(), columns)).try_collect()?;
        Ok(ExprSimplifyResult::Simplified(self.stock.call(args)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let Some((values, patterns)) = arrays.split_first().filter(|(values, _)| !values.is_empty()) else {
            return Ok(arrow::array::new_empty_array(call.return_type()).into());
        };
        let patterns: Vec<_> =
            patterns.iter().map(|patterns| strict_cast(patterns, &DataType::Utf8View)).try_collect()?;
        let patterns = patterns.iter().map(|patterns| patterns.as_string_view()).collect_vec();
        let of_row = |row| patterns.iter().map(move |all| all.is_valid(row).then(|| all.value(row)));
        // Patterns seldom differ from row to row, so each run of equal ones is evaluated at once.
        let starts = (0..values.len()).filter(|&row| row == 0 || !of_row(row).eq(of_row(row - 1)));
        let run = |(start, end)| {
            self.evaluate(&values.slice(start, end - start), &of_row(start).collect_vec(), &call)
        };
        let runs: Vec<_> = starts.chain([values.len()]).tuple_windows().map(run).try_collect()?;
        let results = concat(&runs.iter().map(AsRef::as_ref).collect_vec())?;
        Ok(match call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
            true => ScalarValue::try_from_array(&results, 0)?.into(),
            false => results.into(),
        })
    }
}
