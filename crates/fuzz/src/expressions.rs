//! Stored expressions, with the casts, intervals, regular expressions and date patterns within them.

use std::sync::LazyLock;

use datafusion::arrow::array::RecordBatch;
use datafusion::prelude::SessionContext;
use insert_new_delta::expression::{Context, DatePattern, Zone, plan_spark};

use crate::{RUNTIME, require_explained};

/// An ordinary row, an extreme one and one of NULLs.
static ROWS: LazyLock<RecordBatch> = LazyLock::new(|| {
    let sql = "SELECT i::INT AS i, l, d, m::DECIMAL(10, 2) AS m, s, i > 0 AS b, i::INT::DATE AS dt,
                      arrow_cast(l, 'Timestamp(Microsecond, Some(\"UTC\"))') AS ts, [i::INT] AS ints
               FROM (VALUES (7, 1700000000000000, 0.5, 12.34, 'a b'),
                            (-2147483648, 9223372036854775807, 'NaN'::DOUBLE, -99999999.99, 'é木'),
                            (NULL, NULL, NULL, NULL, NULL)) AS rows (i, l, d, m, s)";
    RUNTIME
        .block_on(async { SessionContext::new().sql(sql).await.unwrap().collect().await.unwrap().remove(0) })
});

/// An expression is refused, or else has a value of its declared type for each row.
pub fn expression(input: &[u8]) {
    let sql = String::from_utf8_lossy(input);
    // These take as much memory as their argument says, in Spark too.
    if ["repeat", "pad", "space"].iter().any(|name| sql.to_lowercase().contains(name)) {
        return;
    }
    let schema = ROWS.schema();
    let context = Context { zone: "America/St_Johns".parse().ok(), now: Some(0) };
    let planned = match plan_spark(&sql, &schema.fields, context) {
        Ok(planned) => planned,
        Err(error) => return require_explained(&error),
    };
    for row in 0..ROWS.num_rows() {
        match planned.evaluate(&ROWS.slice(row, 1)).and_then(|value| value.into_array(1)) {
            Ok(value) => {
                assert_eq!((value.len(), value.data_type()), (1, &planned.data_type(&schema).unwrap()))
            }
            Err(error) => require_explained(&error.into()),
        }
    }
}

/// The first line is a date pattern, and the rest is text to parse with it.
pub fn pattern(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (pattern, text) = input.split_once('\n').unwrap_or((&input, ""));
    let zone = Zone("Europe/Berlin".parse().ok());
    let parsed = DatePattern::for_parsing(pattern).ok().and_then(|pattern| pattern.parse(text, zone));
    if let Ok(pattern) = DatePattern::for_printing(pattern) {
        for micros in [i64::MIN, 0, i64::MAX].into_iter().chain(parsed) {
            pattern.print(micros, zone);
        }
    }
}
