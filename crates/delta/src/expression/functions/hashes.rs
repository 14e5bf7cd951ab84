//! Hashes and checksums.

use std::sync::Arc;

use arrow::array::{AsArray, Int32Array};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::Int64Type;
use datafusion::functions::crypto;
use datafusion_spark::function::{hash as spark, math};
use insert_new_common::Result;
use insert_new_common::keys::{KeyColumn, KeyValue};

use super::Call;
use crate::expression::plan::Context;
use crate::expression::types::STRING;
use crate::expression::value::Value;

const SEED: u32 = 42;

pub(super) fn call(context: &Context, name: &str, args: &[Value]) -> Call {
    let bytes = || context.typed(args, &[BinaryView, Int32]);
    Ok(Some(match (name, args) {
        ("md5", [_]) => Value::of_udf(crypto::md5(), bytes()?, STRING, STRING),
        ("sha" | "sha1", [_]) => Value::of_udf(spark::sha1(), bytes()?, Utf8, STRING),
        ("sha2", [_, _]) => {
            let args = bytes()?;
            Value::of_udf(
                spark::sha2(),
                vec![args[0].clone().relayout(&Binary), args[1].clone()],
                Utf8,
                STRING,
            )
        }
        ("crc32", [_]) => Value::of_udf(spark::crc32(), bytes()?, Int64, Int64),
        ("hex", [value]) => {
            let value = match value.data_type.is_integer() {
                true => context.coerce(value, &Int64)?,
                false => context.coerce(value, &BinaryView)?.relayout(&Binary),
            };
            Value::of_udf(math::hex(), vec![value], Utf8, STRING)
        }
        ("hash" | "xxhash64", [_, ..]) => {
            let Some(args) = args.iter().map(as_hashed).collect::<Option<Vec<_>>>() else { return Ok(None) };
            if name == "hash" {
                murmur3_of(args)
            } else {
                Value::of_udf(spark::xxhash64(), args, Int64, Int64)
            }
        }
        _ => return Ok(None),
    }))
}

/// What Spark hashes in a value's place: an INT, a BIGINT or bytes.
fn as_hashed(value: &Value) -> Option<Value> {
    let args = vec![value.clone()];
    let to = |data_type: &DataType| Some(value.clone().relayout(data_type));
    // Adding zero turns -0.0 into 0.0.
    let canonical = |float: f64| if float.is_nan() { f64::NAN } else { float + 0.0 };
    match value.data_type {
        Null | Boolean | Int8 | Int16 | Int32 | Date32 => to(&Int32),
        Int64 | Timestamp(..) => to(&Int64),
        Utf8View | BinaryView => to(&BinaryView),
        Decimal128(..=18, _) => Some(Value::of_rows(args, Int64, |row| Some(row.unscaled(0)))),
        Decimal128(..) => Some(Value::of_arrays(args, BinaryView, |arrays| {
            let unscaled = arrays[0].as_primitive::<arrow::datatypes::Decimal128Type>().iter();
            Ok(Arc::new(arrow::array::BinaryViewArray::from_iter(
                unscaled.map(|value| value.map(shortest_bytes)),
            )))
        })),
        Float32 => Some(Value::of_rows(args, Int32, move |row| {
            Some((canonical(row.float(0)) as f32).to_bits().cast_signed())
        })),
        Float64 => Some(Value::of_rows(args, Int64, move |row| {
            Some(canonical(row.float(0)).to_bits().cast_signed())
        })),
        _ => None,
    }
}

/// Big-endian two's complement, as Java's `BigInteger` gives it.
fn shortest_bytes(value: i128) -> Vec<u8> {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

/// Each value's hash seeds the next, and NULL is passed over.
fn murmur3_of(args: Vec<Value>) -> Value {
    Value::of_arrays(args, Int32, |arrays| -> Result<_> {
        let mut hashes = vec![SEED; arrays[0].len()];
        for array in arrays {
            let width = if array.as_primitive_opt::<Int64Type>().is_some() { 8 } else { 4 };
            let column = KeyColumn::new(array)?;
            for (row, hash) in hashes.iter_mut().enumerate() {
                *hash = match column.value(row) {
                    KeyValue::Null => *hash,
                    KeyValue::Word(word) => murmur3(&word.to_le_bytes()[..width], *hash),
                    KeyValue::Bytes(bytes) => murmur3(bytes, *hash),
                };
            }
        }
        Ok(Arc::new(Int32Array::from_iter_values(hashes.into_iter().map(u32::cast_signed))))
    })
}

/// MurmurHash3 for x86, as Spark varies it: each byte after the last whole word is a signed word of its own.
fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let words = words.iter().map(|word| u32::from_le_bytes(*word));
    let words = words.chain(tail.iter().map(|byte| i32::from(byte.cast_signed()).cast_unsigned()));
    let mix = |hash: u32, word: u32| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    };
    let hash = words.fold(seed, mix) ^ bytes.len() as u32;
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
