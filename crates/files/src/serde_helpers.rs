//! `#[serde(with)]` modules for foreign types that are sent to workers.

/// An encoding, as its name.
pub mod encoding {
    use encoding_rs::Encoding;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(encoding: &Option<&'static Encoding>, to: S) -> Result<S::Ok, S::Error> {
        encoding.map(Encoding::name).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'static Encoding>, D::Error> {
        let known = |name: String| Encoding::for_label(name.as_bytes()).ok_or_else(|| Error::custom(name));
        Option::deserialize(from)?.map(known).transpose()
    }
}

/// A time zone, as its name.
pub mod zone {
    use arrow::array::timezone::Tz;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(zone: &Option<Tz>, to: S) -> Result<S::Ok, S::Error> {
        zone.map(|zone| zone.to_string()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Tz>, D::Error> {
        Option::<String>::deserialize(from)?.map(|name| name.parse().map_err(Error::custom)).transpose()
    }
}

/// An `IndexMap`, as a sequence of pairs.
pub mod ordered_map {
    use indexmap::IndexMap;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(
        map: &IndexMap<String, impl Serialize>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
        from: D,
    ) -> Result<IndexMap<String, V>, D::Error> {
        Ok(Vec::<(String, V)>::deserialize(from)?.into_iter().collect())
    }
}

/// An `IndexSet`, as a sequence.
pub mod ordered_set {
    use indexmap::IndexSet;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(set: &IndexSet<String>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(set)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<IndexSet<String>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().collect())
    }
}

/// An array, as an Arrow IPC stream.
pub mod array {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, RecordBatch};
    use arrow::error::ArrowError;
    use arrow::ipc::reader::StreamReader;
    use arrow::ipc::writer::StreamWriter;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(array: &ArrayRef, to: S) -> Result<S::Ok, S::Error> {
        let bytes = || -> Result<Vec<u8>, ArrowError> {
            let batch = RecordBatch::try_from_iter_with_nullable([("", Arc::clone(array), true)])?;
            let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
            writer.write(&batch)?;
            writer.into_inner()
        };
        bytes().map_err(ser::Error::custom)?.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<ArrayRef, D::Error> {
        let bytes = Vec::<u8>::deserialize(from)?;
        let batch =
            StreamReader::try_new(bytes.as_slice(), None).and_then(|mut batches| batches.next().transpose());
        let column = batch.map_err(de::Error::custom)?.and_then(|batch| batch.columns().first().cloned());
        column.ok_or_else(|| de::Error::custom("an array is missing"))
    }
}
