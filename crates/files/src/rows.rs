//! Collects the rows of one chunk: good ones in column builders, and bad ones with their errors.

use std::fmt;
use std::ops::Range;

use crate::values::ColumnBuilder;

pub struct RowPosition {
    /// The row's bytes in the chunk's text.
    pub span: Range<usize>,
    pub line: u64,
}

pub enum RowError {
    Ragged {
        fields: usize,
        columns: usize,
    },
    NonData(&'static str),
    NotAnObject(String),
    RepeatedMember,
    /// The value of this column of the batch does not fit its type.
    Value(usize),
}

impl fmt::Display for RowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ragged { fields: 1, columns } => {
                write!(f, "the row has 1 field, and the file has {columns} columns")
            }
            Self::Ragged { fields, columns: 1 } => {
                write!(f, "the row has {fields} fields, and the file has 1 column")
            }
            Self::Ragged { fields, columns } => {
                write!(f, "the row has {fields} fields, and the file has {columns} columns")
            }
            Self::NonData(reason) => f.write_str(reason),
            Self::NotAnObject(cause) => write!(f, "the row is not a JSON object ({cause})"),
            Self::RepeatedMember => {
                f.write_str("the object has two members of one name, ignoring letter case")
            }
            Self::Value(_) => f.write_str("a value does not fit its column"),
        }
    }
}

pub struct RowsBuilder<'a> {
    /// Each builder, with the position in the file of the column that it reads.
    pub builders: Vec<(usize, ColumnBuilder<'a>)>,
    pub positions: Vec<RowPosition>,
    pub rejected: Vec<(RowPosition, RowError)>,
}

impl RowsBuilder<'_> {
    /// Starts a row and returns its index. The caller must then push one value to each builder.
    #[inline]
    pub fn begin(&mut self, position: RowPosition) -> u32 {
        self.positions.push(position);
        self.positions.len() as u32 - 1
    }

    pub fn reject(&mut self, position: RowPosition, error: RowError) {
        self.rejected.push((position, error));
    }
}
