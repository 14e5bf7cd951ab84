//! Values as text. Arrow cannot spell a date or a time that lies beyond its calendar, so such a value
//! is shown as the integer that is stored.

use std::fmt::Write;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::{
    ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult,
};

static PLAIN: FormatOptions<'static> = FormatOptions::new().with_null("NULL");

/// Spells every value of `array`, at any depth.
pub fn formatter(array: &dyn Array) -> Result<ArrayFormatter<'_>, ArrowError> {
    static NESTED: FormatOptions<'static> =
        FormatOptions::new().with_null("NULL").with_formatter_factory(Some(&Times));
    Times
        .create_array_formatter(array, &NESTED, None)?
        .map_or_else(|| ArrayFormatter::try_new(array, &NESTED), Ok)
}

#[derive(Debug)]
struct Times;

impl ArrayFormatterFactory for Times {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        _: &FormatOptions<'a>,
        _: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>, ArrowError> {
        if !array.data_type().is_temporal() || matches!(array.data_type(), DataType::Interval(_)) {
            return Ok(None);
        }
        let stored = cast(array, &DataType::Int64)?.as_primitive().clone();
        let time = Time {
            spelt: ArrayFormatter::try_new(array, &PLAIN)?,
            stored,
            max: max_spelt(array.data_type()),
        };
        Ok(Some(ArrayFormatter::new(Box::new(time), true)))
    }
}

/// Arrow panics where a zone's offset leads out of the calendar, and spells a long duration as `<invalid>`.
fn max_spelt(of: &DataType) -> u64 {
    const CALENDAR_SECONDS: u64 = 8_210_000_000_000;
    match of {
        DataType::Timestamp(unit, Some(_)) | DataType::Duration(unit) => match unit {
            TimeUnit::Second => CALENDAR_SECONDS,
            TimeUnit::Millisecond => CALENDAR_SECONDS * 1_000,
            TimeUnit::Microsecond => CALENDAR_SECONDS * 1_000_000,
            TimeUnit::Nanosecond => u64::MAX,
        },
        _ => u64::MAX,
    }
}

struct Time<'a> {
    spelt: ArrayFormatter<'a>,
    stored: Int64Array,
    max: u64,
}

impl DisplayIndex for Time<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        let stored = self.stored.value(row);
        let is_spelt = self.stored.is_null(row) || stored.unsigned_abs() <= self.max;
        match is_spelt.then(|| self.spelt.value(row).try_to_string()) {
            Some(Ok(text)) => out.write_str(&text)?,
            _ => write!(out, "{stored}")?,
        }
        Ok(())
    }
}
