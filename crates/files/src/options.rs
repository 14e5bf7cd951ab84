//! The options of `read_csv` and its kin. Each overrules a guess.

use std::collections::BTreeSet;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use datafusion_insert_new::Result;
use encoding_rs::Encoding;
use insert_new_common::invalid;
use insert_new_common::memory::MemoryShare;
use insert_new_common::names;
use insert_new_delta::expression::session_zone;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::format::Format;
use crate::input::chunk_concurrency;
use crate::values::{DateOrder, DecimalMark};

const SHARED: [&str; 4] = ["all_text", "file_column", "line_column", "types"];
const TEXT_ONLY: [&str; 4] = ["date_order", "decimal", "encoding", "keep_case"];
const CSV_ONLY: [&str; 12] = [
    "delimiter",
    "escape",
    "header",
    "names",
    "null",
    "odd_rows",
    "pad_rows",
    "quote",
    "skip",
    "skip_first",
    "skip_last",
    "trim",
];
/// The most columns of a file, and the most distinct fields at any depth of JSON.
pub const MAX_COLUMNS: usize = 16_384;
/// Limits `skip_first` and `skip_last`, whose rows are held in memory.
const MAX_SKIPPED_ROWS: usize = 100;
/// Limits recursion while `types` is parsed.
const MAX_NESTED_TYPES: usize = 256;

/// The option `odd_rows`: what to do with units, totals and repeated headers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum NonDataPolicy {
    #[default]
    Reject,
    Skip,
    Keep,
}

/// The session's settings that decide the types of Parquet's columns.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ParquetSettings {
    pub binary_as_string: bool,
    pub uses_views: bool,
    /// Whether the session's zone is not UTC.
    pub has_zone: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub header: Option<bool>,
    pub names: Option<Vec<String>>,
    pub skip: Option<usize>,
    pub skip_first: usize,
    pub skip_last: usize,
    pub null: Option<String>,
    pub trim: Option<bool>,
    pub odd_rows: NonDataPolicy,
    pub pad_rows: bool,
    #[serde(with = "crate::serde_helpers::encoding")]
    pub encoding: Option<&'static Encoding>,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    pub types: Vec<(String, DataType)>,
    pub all_text: bool,
    pub keep_case: bool,
    pub file_column: Option<String>,
    pub line_column: Option<String>,
    /// The session's time zone; `None` is UTC.
    #[serde(with = "crate::serde_helpers::zone")]
    pub zone: Option<Tz>,
    /// How many chunks are worked on at once.
    pub concurrency: usize,
    pub may_use_workers: bool,
    /// Whether a file that fails the first pass gives a profile with that fault, and no error.
    pub keeps_going: bool,
    /// Set once an open pipe is known to hold one object a line.
    pub is_json_lines: bool,
    /// Members that an open pipe has had, in lower case. A round without them is like objects without them.
    pub earlier_members: BTreeSet<String>,
    pub parquet: ParquetSettings,
}

impl Options {
    pub fn new(state: &SessionState) -> Result<Self> {
        let config = state.config_options();
        Ok(Self {
            quote: Some(b'"'),
            keep_case: !config.sql_parser.enable_ident_normalization,
            zone: session_zone(config)?,
            parquet: ParquetSettings {
                binary_as_string: config.execution.parquet.binary_as_string,
                has_zone: session_zone(config)?.is_some(),
                uses_views: config.execution.parquet.schema_force_view_types,
            },
            concurrency: chunk_concurrency(state.config(), &MemoryShare::for_scans(state.runtime_env())),
            ..Self::default()
        })
    }

    pub fn parse(state: &SessionState, format: Format, given: &[(String, String)]) -> Result<Self> {
        let mut options = Self::new(state)?;
        let function = format.function();
        let known = option_names(function);
        let given = given.iter().map(|(name, value)| (canonical_name(name), value)).collect_vec();
        if let Some(twice) = given.iter().map(|(name, _)| name).duplicates().next() {
            return Err(invalid!("{function} is given {twice} twice; keep one"));
        }
        for (name, value) in given {
            if !known.contains(&name) {
                return Err(invalid!("{function} has no option {name}; {}", names::choices(name, &known)));
            }
            options.set(state, name, value).map_err(|expected| {
                invalid!("{function}: {name} cannot be {}; give {expected}", quoted(value))
            })?;
        }
        if options.delimiter.is_some_and(|delimiter| !options.allows_delimiter(delimiter)) {
            return Err(invalid!("{function}: the delimiter cannot also quote or escape; choose another"));
        }
        Ok(options)
    }

    /// A delimiter that also quoted or escaped would join fields and rows.
    pub fn allows_delimiter(&self, delimiter: u8) -> bool {
        ![self.quote, self.escape].contains(&Some(delimiter))
    }

    /// On failure, returns a description of the valid values.
    fn set(&mut self, state: &SessionState, name: &str, value: &str) -> Result<(), String> {
        let flag = || choose(value, &[("true", true), ("false", false)]);
        let character = || match value.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            &[byte] if !matches!(byte, b'\n' | b'\r') => Ok(byte),
            _ => Err("one ASCII character, such as ';' or '\\t'"),
        };
        let rows = || {
            value
                .parse()
                .ok()
                .filter(|rows| *rows <= MAX_SKIPPED_ROWS)
                .ok_or(format!("a number of rows up to {MAX_SKIPPED_ROWS}"))
        };
        let optional = || (!value.is_empty()).then(character).transpose();
        let column =
            || Some(value.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("a column's name");
        match name {
            "delimiter" => self.delimiter = Some(character()?),
            "quote" => self.quote = optional()?,
            "escape" => self.escape = optional()?,
            "header" => self.header = Some(flag()?),
            "names" => self.names = Some(value.split(',').map(|name| name.trim().to_owned()).collect()),
            "skip" => self.skip = Some(value.parse().map_err(|_| "the number of lines above the header")?),
            "skip_first" => self.skip_first = rows()?,
            "skip_last" => self.skip_last = rows()?,
            "null" => self.null = Some(value.to_owned()),
            "trim" => self.trim = Some(flag()?),
            "odd_rows" => {
                let choices = [
                    ("reject", NonDataPolicy::Reject),
                    ("skip", NonDataPolicy::Skip),
                    ("keep", NonDataPolicy::Keep),
                ];
                self.odd_rows = choose(value, &choices)?;
            }
            "pad_rows" => self.pad_rows = flag()?,
            "encoding" => {
                let labels = [value.to_owned(), value.replace(['-', '_'], "")];
                let known =
                    labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
                self.encoding =
                    Some(known.ok_or("a name such as 'utf-8', 'utf-16', 'windows-1250' or 'shift_jis'")?);
            }
            "decimal" => {
                self.decimal = Some(choose(value, &[(".", DecimalMark::Point), (",", DecimalMark::Comma)])?)
            }
            "date_order" => {
                let choices = [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy), ("ymd", DateOrder::Ymd)];
                self.date_order = Some(choose(value, &choices)?);
            }
            "types" => {
                let expected =
                    |cause| format!("names and types, as in 'id BIGINT, fare DECIMAL(8, 2)' ({cause})");
                self.types = types(state, value).map_err(expected)?;
            }
            "all_text" => self.all_text = flag()?,
            "keep_case" => self.keep_case = flag()?,
            "file_column" => self.file_column = Some(column()?),
            _ => self.line_column = Some(column()?),
        }
        Ok(())
    }
}

/// The options of one of the reader functions.
pub fn option_names(function: &str) -> Vec<&'static str> {
    let format = Format::of_function(function);
    let of_text = TEXT_ONLY.into_iter().filter(|_| format.is_text());
    let of_csv = CSV_ONLY.into_iter().filter(|_| format == Format::Csv);
    SHARED.into_iter().chain(of_text).chain(of_csv).sorted().collect()
}

/// Other tools' names for the delimiter.
pub fn canonical_name(name: &str) -> &str {
    if matches!(name, "delim" | "sep") { "delimiter" } else { name }
}

pub fn choose<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found
        .map(|(_, choice)| *choice)
        .ok_or_else(|| choices.iter().map(|(name, _)| format!("'{name}'")).join(" or "))
}

fn types(state: &SessionState, list: &str) -> Result<Vec<(String, DataType)>, String> {
    if list.matches(['<', '[']).count() > MAX_NESTED_TYPES {
        return Err(format!("at most {MAX_NESTED_TYPES} arrays and structs"));
    }
    let parse = || -> Result<_, ParserError> {
        let mut parser = Parser::new(&GenericDialect).try_with_sql(list)?;
        let columns = parser
            .parse_comma_separated(|parser| Ok((parser.parse_identifier()?, parser.parse_data_type()?)))?;
        parser.expect_token(&Token::EOF).map(|_| columns)
    };
    let columns = parse().map_err(|error| error.to_string())?;
    if let Some((twice, _)) = columns.iter().duplicates_by(|(name, _)| name.value.to_lowercase()).next() {
        return Err(format!("{twice} is named twice"));
    }
    // With no zone set, DataFusion would take TIMESTAMPTZ for TIMESTAMP.
    let mut state = state.clone();
    let nothing = DFSchema::empty();
    state.config_mut().options_mut().execution.time_zone.get_or_insert_with(|| "UTC".into());
    let mut types = Vec::new();
    for (name, written) in columns {
        let cast = state.create_logical_expr(&format!("CAST(NULL AS {written})"), &nothing);
        let data_type =
            match cast.and_then(|cast| cast.get_type(&nothing)).map_err(|error| error.strip_backtrace())? {
                DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone),
                DataType::Time32(_) | DataType::Time64(_) | DataType::Interval(_) | DataType::Binary => {
                    return Err(format!("read {name} as STRING, and cast it to {written}"));
                }
                other => other,
            };
        types.push((name.value, data_type));
    }
    Ok(types)
}
