//! Bytes within a JSON message.

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion_insert_new::{Error, Result};
use insert_new_common::rows::RowSet;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Bytes, as hexadecimal text.
#[derive(Debug, Clone)]
pub struct Blob(pub Vec<u8>);

impl Blob {
    pub fn of_schema(schema: &Schema) -> Result<Self> {
        Ok(Self(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?))
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(StreamReader::try_new(self.0.as_slice(), None)?.schema())
    }

    pub fn of_rows(mut rows: RowSet) -> Result<Self> {
        let mut bytes = Vec::new();
        rows.optimize();
        rows.serialize_into(&mut bytes).map_err(invalid_message)?;
        Ok(Self(bytes))
    }

    pub fn rows(&self) -> Result<RowSet> {
        RowSet::deserialize_from(self.0.as_slice()).map_err(invalid_message)
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let digits = self.0.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        serializer
            .serialize_str(&digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect::<String>())
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digit = |digit: &u8| char::from(*digit).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
        let bytes = String::deserialize(deserializer)?.as_bytes().chunks(2).map(byte).collect::<Option<_>>();
        bytes.map(Self).ok_or_else(|| D::Error::custom("not hexadecimal"))
    }
}

pub fn invalid_message(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("a message between machines is garbled: {cause}"))
}
