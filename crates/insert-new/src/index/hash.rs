//! The hash that an index stores. docs/index.md specifies it, and it must never change.
//!
//! It hashes what a value means and not how it is stored, so 7, 7.00 and 7e0 hash alike, and so do
//! a date and its midnight. That is what keeps an index valid when a column's type is widened.

use arrow::datatypes::DataType;
use insert_new_common::keys::{KeyColumn, KeyValue, wide_decimal, word_float};
use twox_hash::XxHash3_64;

const MICROS_PER_DAY: i128 = 86_400_000_000;
const NAN_BITS: u64 = 0x7ff8 << 48;

/// One hash for each of `rows`. Each column comes with the type that the table gives it.
pub fn stable_hashes<'a>(
    rows: usize,
    columns: impl IntoIterator<Item = (&'a KeyColumn, &'a DataType)>,
) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    for (column, data_type) in columns {
        for (row, hash) in hashes.iter_mut().enumerate() {
            *hash = mix(*hash, column.value(row), data_type);
        }
    }
    hashes
}

#[inline]
fn mix(seed: u64, value: KeyValue<'_>, data_type: &DataType) -> u64 {
    let hash = |bytes: &[u8]| XxHash3_64::oneshot_with_seed(seed, bytes);
    match (value, data_type) {
        (KeyValue::Null, _) => hash(&[]),
        (KeyValue::Bytes(bytes), &DataType::Decimal128(_, scale)) => hash(&exact(wide_decimal(bytes), scale)),
        (KeyValue::Bytes(bytes), _) => hash(bytes),
        (KeyValue::Word(word), &DataType::Decimal128(_, scale)) => hash(&exact(word.into(), scale)),
        (KeyValue::Word(days), DataType::Date32) => hash(&exact(i128::from(days) * MICROS_PER_DAY, 0)),
        (KeyValue::Word(word), DataType::Float32 | DataType::Float64) => match word_float(word) {
            float if float.is_nan() => hash(&NAN_BITS.to_le_bytes()),
            float if float.fract() == 0.0 && float.abs() < 2_f64.powi(63) => hash(&exact(float as i128, 0)),
            float => hash(&float.to_le_bytes()),
        },
        (KeyValue::Word(word), _) => hash(&exact(word.into(), 0)),
    }
}

/// A number with as few digits after its point as it can have.
#[inline]
fn exact(mut unscaled: i128, mut scale: i8) -> [u8; 17] {
    while scale > 0 && unscaled % 10 == 0 {
        (unscaled, scale) = (unscaled / 10, scale - 1);
    }
    let mut bytes = [scale.cast_unsigned(); 17];
    bytes[..16].copy_from_slice(&unscaled.to_le_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringArray};
    use arrow::compute::cast;
    use arrow::datatypes::DataType::*;
    use arrow::datatypes::TimeUnit::Microsecond;

    use super::*;

    fn parse(text: Option<&str>, data_type: &DataType) -> ArrayRef {
        let value = cast(&StringArray::from(vec![text]), data_type).unwrap();
        assert_eq!(value.is_null(0), text.is_none(), "{text:?} is no {data_type}");
        value
    }

    fn hash(key: &[ArrayRef]) -> u64 {
        let columns: Vec<_> = key.iter().map(|value| KeyColumn::new(value).unwrap()).collect();
        stable_hashes(1, columns.iter().zip(key.iter().map(|value| value.data_type())))[0]
    }

    /// The values are those of xxHash's C library, for the bytes that docs/index.md gives.
    #[test]
    fn hashes_are_those_of_format_version_1() {
        let long = "x".repeat(300);
        for (text, data_type, expected) in [
            (None, Int64, 0x2d06800538d394c2),
            (Some("ash"), Utf8View, 0x4c3830e20ca187c4),
            (Some("ash"), Binary, 0x4c3830e20ca187c4),
            (Some("123e4567-e89b-12d3-a456-426614174000"), Utf8, 0x827bd1a3caa9f20c),
            (Some(long.as_str()), Utf8, 0xa5d1b4607dc83554),
            (Some("true"), Boolean, 0xa5950f9c4c7a9188),
            (Some("-42"), Int32, 0x58a5a95cd9133793),
            (Some("1.5"), Decimal128(30, 4), 0x65f0e0faac5ac00f),
            (Some("1.5"), Float64, 0x2561a4889ff63458),
            (Some("NaN"), Float32, 0x0aa61dcfa381c167),
            (Some("1970-01-02"), Date32, 0x3ce240f8327b537b),
            (Some("1970-01-02T00:00:00Z"), Timestamp(Microsecond, Some("+00:00".into())), 0x3ce240f8327b537b),
        ] {
            assert_eq!(hash(&[parse(text, &data_type)]), expected, "{text:?} as {data_type}");
        }
        assert_eq!(hash(&[parse(Some("-42"), &Int64), parse(Some(&long), &Utf8)]), 0xa117371ed13d9926);
    }

    #[test]
    fn widening_a_type_keeps_the_hash() {
        let short = Decimal128(13, 3);
        let long = Decimal128(38, 10);
        let integers = ["0", "-128", "100", "7"];
        for (texts, from, wider) in [
            (&integers[..], Int8, vec![Int16, Int32, Int64, Float64, short.clone(), long.clone()]),
            (&["-2147483648", "2147483647"], Int32, vec![Int64, Float64, short.clone(), long.clone()]),
            (&["-9223372036854775808", "9223372036854775807"], Int64, vec![long.clone()]),
            (&["0", "-0.001", "12.5", "1000"], short, vec![Decimal128(18, 5), long]),
            (&["0.1", "-3", "1e30", "inf", "NaN"], Float32, vec![Float64]),
            (&["1969-12-31", "2026-02-28"], Date32, vec![Timestamp(Microsecond, None)]),
        ] {
            for (text, to) in itertools::iproduct!(texts, &wider) {
                let narrow = parse(Some(text), &from);
                assert_eq!(hash(&[cast(&narrow, to).unwrap()]), hash(&[narrow]), "{text}: {from} to {to}");
            }
        }
    }

    #[test]
    fn equal_keys_hash_alike() {
        for (a, b) in [("0.0", "-0.0"), ("NaN", "-NaN")] {
            assert_eq!(hash(&[parse(Some(a), &Float64)]), hash(&[parse(Some(b), &Float64)]));
        }
    }
}
