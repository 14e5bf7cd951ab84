//! Partition values: how the log spells them, and the folders named after them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StringArray};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use insert_new_common::{Result, invalid};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// One value for each partition column. The protocol has no way to tell the empty string from NULL.
pub type PartitionValues = Vec<Option<String>>;

const IN_FOLDER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Folder names are already ASCII, so their own escapes are all that a URI must escape.
const IN_URI: &AsciiSet = &CONTROLS.add(b'%');
/// File systems allow 255 bytes.
const MAX_FOLDER: usize = 200;

pub(crate) const STRICT: CastOptions<'static> =
    CastOptions { safe: false, format_options: FormatOptions::new() };

/// The partition values of one row.
pub fn partition_values(columns: &[ArrayRef], row: usize) -> Result<PartitionValues> {
    const FORMAT: FormatOptions<'static> = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let value = |column: &ArrayRef| {
        if column.is_null(row) {
            return Ok(None);
        }
        let text = match column.as_binary_view_opt() {
            Some(binary) => String::from_utf8(binary.value(row).to_vec()).map_err(|_| {
                invalid!("a binary partition value is not UTF-8, so the log cannot hold it; encode it")
            })?,
            None => ArrayFormatter::try_new(column, &FORMAT)?.value(row).try_to_string()?,
        };
        Ok(Some(if column.data_type().is_floating() { text.replace("inf", "Infinity") } else { text }))
    };
    columns.iter().map(value).collect()
}

/// Logged values as an array.
pub(crate) fn parse_partition_values<'a>(
    texts: impl IntoIterator<Item = Option<&'a str>>,
    data_type: &DataType,
) -> Result<ArrayRef, ArrowError> {
    let texts = texts.into_iter().map(|text| text.filter(|text| !text.is_empty()));
    match *data_type {
        // Unlike a cast, this reads exponents.
        DataType::Decimal128(digits, scale) => {
            let parse = |text| parse_decimal::<Decimal128Type>(text, digits, scale);
            let unscaled: Decimal128Array =
                texts.map(|text| text.map(parse).transpose()).collect::<Result<_, _>>()?;
            Ok(Arc::new(unscaled.with_data_type(data_type.clone())))
        }
        _ => cast_with_options(&StringArray::from_iter(texts), data_type, &STRICT),
    }
}

/// `day=2026-01-01/`. Readers take values from the log, so a long name may be shortened.
pub(crate) fn partition_folder(column: &str, value: Option<&str>) -> String {
    let value = value.unwrap_or("__HIVE_DEFAULT_PARTITION__");
    let mut name =
        format!("{}={}", utf8_percent_encode(column, IN_FOLDER), utf8_percent_encode(value, IN_FOLDER));
    if name.len() > MAX_FOLDER {
        let digest: String = Sha256::digest(&name)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        name.replace_range(MAX_FOLDER - digest.len().., &digest);
    }
    name + "/"
}

pub(crate) fn to_uri(relative_path: &str) -> String {
    utf8_percent_encode(relative_path, IN_URI).to_string()
}
