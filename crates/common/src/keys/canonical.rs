//! The one form in which keys are hashed, compared and ordered.
//!
//! Every column becomes either 64-bit words or byte strings. Two values are the same key exactly
//! when their forms are equal, and the forms sort as the values do, with NaN last.

use std::hash::{BuildHasher, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use foldhash::quality::FixedState;
use itertools::Itertools;

use crate::Result;

/// One value in canonical form.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyValue<'a> {
    Null,
    Word(i64),
    Bytes(&'a [u8]),
}

impl KeyValue<'_> {
    pub const NAN: Self = Self::Word(i64::MAX);
}

#[derive(Debug, Clone)]
pub enum KeyColumn {
    Words(Int64Array),
    Bytes(BinaryViewArray),
}

impl KeyColumn {
    /// `array` has the table's type. A column that is already canonical stays as it is.
    pub fn new(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Utf8View => Self::Bytes(array.as_string_view().clone().to_binary_view()),
            DataType::Utf8 => Self::new(&cast(array, &DataType::Utf8View)?)?,
            DataType::Binary | DataType::BinaryView => {
                Self::Bytes(cast(array, &DataType::BinaryView)?.as_binary_view().clone())
            }
            DataType::Float32 | DataType::Float64 => {
                Self::Words(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().unary(float_word))
            }
            DataType::Decimal128(..=18, _) => {
                Self::Words(array.as_primitive::<Decimal128Type>().unary(|unscaled| unscaled as i64))
            }
            DataType::Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().iter();
                Self::Bytes(values.map(|value| value.map(|v| (v ^ i128::MIN).to_be_bytes())).collect())
            }
            DataType::Struct(_) => {
                let fields = Keys::new(array.as_struct().columns())?;
                Self::nested(array, |row| fields.columns.iter().map(|field| field.value(row)).collect())
            }
            DataType::List(_) => {
                let items = Self::new(array.as_list::<i32>().values())?;
                let offsets = array.as_list::<i32>().offsets();
                Self::nested(array, |row| {
                    (offsets[row]..offsets[row + 1]).map(|at| items.value(at as usize)).collect()
                })
            }
            DataType::Map(..) => {
                let pair = Keys::new(array.as_map().entries().columns())?;
                let offsets = array.as_map().offsets();
                let entry = |at: i32| [0, 1].map(|side| pair.columns[side].value(at as usize));
                Self::nested(array, |row| {
                    (offsets[row]..offsets[row + 1]).map(entry).sorted().flatten().collect()
                })
            }
            DataType::Int64 => Self::Words(array.as_primitive().clone()),
            _ => Self::Words(cast(array, &DataType::Int64)?.as_primitive().clone()),
        })
    }

    /// Nested values are never keys, but conflict checks compare them. This encoding supports only equality.
    fn nested<'a>(array: &ArrayRef, parts: impl Fn(usize) -> Vec<KeyValue<'a>>) -> Self {
        let append = |mut form: Vec<u8>, part| {
            match part {
                KeyValue::Null => form.push(0),
                KeyValue::Word(word) => form.extend([1].into_iter().chain(word.to_le_bytes())),
                KeyValue::Bytes(bytes) => {
                    form.extend([2].iter().chain(&bytes.len().to_le_bytes()).chain(bytes))
                }
            }
            form
        };
        let form = |row| array.is_valid(row).then(|| parts(row).into_iter().fold(Vec::new(), append));
        Self::Bytes((0..array.len()).map(form).collect())
    }

    pub fn to_array(&self) -> ArrayRef {
        match self {
            Self::Words(words) => Arc::new(words.clone()),
            Self::Bytes(bytes) => Arc::new(bytes.clone()),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn value(&self, row: usize) -> KeyValue<'_> {
        match self {
            Self::Words(words) if words.is_valid(row) => KeyValue::Word(words.value(row)),
            Self::Bytes(bytes) if bytes.is_valid(row) => KeyValue::Bytes(bytes.value(row)),
            _ => KeyValue::Null,
        }
    }

    /// Its values, if all are words and none is NULL. Loops over those need no test for each row.
    pub fn plain_words(&self) -> Option<&[i64]> {
        match self {
            Self::Words(words) if words.null_count() == 0 => Some(words.values()),
            _ => None,
        }
    }

    fn mix_into(&self, hashes: &mut [u64]) {
        match self {
            _ if let Some(words) = self.plain_words() => {
                hashes
                    .iter_mut()
                    .zip(words)
                    .for_each(|(hash, &word)| *hash = mix(*hash, KeyValue::Word(word)));
            }
            Self::Bytes(bytes) if bytes.null_count() == 0 => {
                hashes
                    .iter_mut()
                    .zip(bytes.bytes_iter())
                    .for_each(|(hash, bytes)| *hash = mix(*hash, KeyValue::Bytes(bytes)));
            }
            _ => hashes.iter_mut().enumerate().for_each(|(row, hash)| *hash = mix(*hash, self.value(row))),
        }
    }
}

/// Random for each process, so that no input collides in every run. These hashes are never stored.
static SEED: LazyLock<u64> = LazyLock::new(rand::random);

#[inline(always)]
fn mix(hash: u64, value: KeyValue<'_>) -> u64 {
    let mut hasher = FixedState::with_seed(hash).build_hasher();
    match value {
        KeyValue::Null => hasher.write_i64(i64::MIN),
        KeyValue::Word(word) => hasher.write_i64(word),
        // Hash 16 bytes at a time, which is inlined, unlike a long `write`. The last chunk may overlap.
        KeyValue::Bytes(bytes) if let Some(last) = bytes.last_chunk() => {
            bytes.as_chunks().0.iter().for_each(|word| hasher.write_u128(u128::from_le_bytes(*word)));
            hasher.write_u128(u128::from_le_bytes(*last).wrapping_add(bytes.len() as u128));
        }
        KeyValue::Bytes(bytes) => hasher.write(bytes),
    }
    hasher.finish()
}

fn float_word(value: f64) -> i64 {
    if value.is_nan() {
        return i64::MAX;
    }
    // Adding zero turns -0.0 into 0.0. Negative floats sort backwards by their bits.
    let bits = (value + 0.0).to_bits().cast_signed();
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// The inverse of `float_word`.
#[inline]
pub fn word_float(word: i64) -> f64 {
    f64::from_bits(if word < 0 { word ^ i64::MAX } else { word }.cast_unsigned())
}

/// The unscaled value of a decimal of more than 18 digits, from its canonical bytes.
#[inline]
pub fn wide_decimal(form: &[u8]) -> i128 {
    form.iter().fold(0, |value, &byte| value << 8 | i128::from(byte)) ^ i128::MIN
}

/// The keys of some rows: one or more columns of one length.
#[derive(Debug, Clone)]
pub struct Keys {
    pub columns: Vec<KeyColumn>,
}

impl Keys {
    pub fn new<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self> {
        Ok(Self { columns: arrays.into_iter().map(KeyColumn::new).collect::<Result<_>>()? })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, KeyColumn::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        let slice = |column: &KeyColumn| match column {
            KeyColumn::Words(words) => KeyColumn::Words(words.slice(offset, len)),
            KeyColumn::Bytes(bytes) => KeyColumn::Bytes(bytes.slice(offset, len)),
        };
        Self { columns: self.columns.iter().map(slice).collect() }
    }

    pub fn hashes(&self) -> Vec<u64> {
        let mut hashes = vec![*SEED; self.len()];
        self.columns.iter().for_each(|column| column.mix_into(&mut hashes));
        hashes
    }

    #[inline]
    pub fn hash(&self, row: usize) -> u64 {
        self.columns.iter().fold(*SEED, |hash, column| mix(hash, column.value(row)))
    }

    #[inline]
    pub fn same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        self.columns.iter().zip(&other.columns).all(|(a, b)| a.value(row) == b.value(other_row))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Float64Array};

    use super::*;

    fn assert_ascending(array: impl Array + 'static) {
        let column = KeyColumn::new(&(Arc::new(array) as ArrayRef)).unwrap();
        for row in 1..column.len() {
            assert!(column.value(row - 1) < column.value(row), "row {row}");
        }
    }

    #[test]
    fn forms_sort_as_their_values_do() {
        let infinity = f64::INFINITY;
        assert_ascending(Float64Array::from(vec![-infinity, -2.5, -1e-300, 0.0, 1.0, infinity, f64::NAN]));
        assert_ascending(Decimal128Array::from(vec![-(10_i128.pow(37)), -1, 0, 255, 256, 10_i128.pow(37)]));
    }

    #[test]
    fn zeros_are_one_key_and_so_are_nans() {
        assert_eq!(float_word(-0.0), float_word(0.0));
        assert_eq!(float_word(-f64::NAN), float_word(f64::NAN));
    }
}
