//! Length limits of text columns.

use arrow::datatypes::Field;

/// Where Spark records `char(n)` and `varchar(n)`, which Delta stores as plain text.
pub const DECLARED_TEXT_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// The most characters that a column takes, if it has a limit.
pub fn text_length(column: &Field) -> Option<usize> {
    let declared = column.metadata().get(DECLARED_TEXT_TYPE)?;
    declared.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?.parse().ok()
}
