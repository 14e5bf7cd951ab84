//! The functions that a stored expression may call.
//!
//! Those of datafusion-spark are used where they agree with Spark on every input. Its rounding and its
//! functions of time do not: they round a float's binary value, and lose the session's zone.

pub(super) mod collections;
mod hashes;
mod numbers;
mod patterns;
mod text;
mod times;

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use insert_new_common::{Result, invalid};
use itertools::Itertools;

use super::conditions::{has_value, negate};
use super::plan::Context;
use super::types::type_name;
use super::value::Value;

/// `None` if the family has no function of this name that takes these arguments.
type Call = Result<Option<Value>>;
type Family = fn(&Context, &str, &[Value]) -> Call;

/// spark-tests/test_expressions.py fails unless it compares each of these names with Spark.
const FAMILIES: [(Family, &str); 7] = [
    (conditional, "coalesce greatest if ifnull isnotnull isnull least nullif nvl nvl2"),
    (
        numbers::call,
        "abs ceil ceiling exp floor isnan mod negative pmod positive pow power round sign signum sqrt",
    ),
    (
        text::call,
        "ascii char_length character_length concat concat_ws contains endswith instr lcase left length locate lower \
         lpad ltrim octet_length position repeat replace reverse right rpad rtrim startswith substr substring \
         substring_index translate trim ucase upper",
    ),
    (patterns::call, "regexp_extract regexp_like regexp_replace rlike split"),
    (hashes::call, "crc32 hash hex md5 sha sha1 sha2 xxhash64"),
    (
        times::call,
        "add_months current_date current_timestamp date date_add date_format date_part date_sub date_trunc datediff \
         day dayofmonth dayofweek dayofyear from_unixtime from_utc_timestamp hour last_day make_date minute month now \
         quarter second to_date to_timestamp to_utc_timestamp trunc unix_timestamp weekday weekofyear year",
    ),
    (collections::call, "array array_contains cardinality element_at map_keys map_values named_struct size"),
];

impl Context {
    pub(super) fn call(&self, name: &str, args: &[Value]) -> Result<Value> {
        let family = FAMILIES.iter().find(|(_, names)| names.split(' ').contains(&name));
        let (family, _) = family.ok_or_else(|| invalid!("the function {name} is not supported"))?;
        family(self, name, args)?.ok_or_else(|| {
            let types = args.iter().map(|arg| type_name(&arg.data_type)).join(", ");
            invalid!("the function {name} is not supported with these arguments ({types})")
        })
    }

    /// Each of `args` as the type in its place. There are at least as many `types`.
    fn typed(&self, args: &[Value], types: &[DataType]) -> Result<Vec<Value>> {
        args.iter().zip(types).map(|(arg, data_type)| self.coerce(arg, data_type)).collect()
    }
}

fn conditional(context: &Context, name: &str, args: &[Value]) -> Call {
    Ok(Some(match (name, args) {
        ("coalesce", [_, ..]) | ("ifnull" | "nvl", [_, _]) => context.coalesce(args)?,
        ("if", [condition, _, _]) => context.case(std::slice::from_ref(condition), &args[1..])?,
        ("nvl2", [value, _, _]) => context.case(&[has_value(value.clone())], &args[1..])?,
        ("nullif", [value, other]) => {
            let equal = context.compare(value.clone(), other.clone(), Ordering::is_eq)?;
            context.case(&[equal], &[Value::null(&value.data_type), value.clone()])?
        }
        ("isnull", [value]) => negate(has_value(value.clone())),
        ("isnotnull", [value]) => has_value(value.clone()),
        ("greatest", [_, _, ..]) => context.extreme(args, Ordering::Greater)?,
        ("least", [_, _, ..]) => context.extreme(args, Ordering::Less)?,
        _ => return Ok(None),
    }))
}
