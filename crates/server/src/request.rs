//! What a request's headers and query string say about its body.

use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use datafusion_file_readers::option_names;
use datafusion_file_readers::upload::Format;
use insert_new_common::{excerpt, names};

use crate::problem::Problem;

const MEDIA_TYPES: [(&str, Format); 9] = [
    ("application/x-ndjson", Format::Json),
    ("application/json", Format::Json),
    ("text/csv", Format::Csv),
    ("application/vnd.apache.arrow.stream", Format::Arrow),
    ("application/vnd.apache.parquet", Format::Parquet),
    ("application/vnd.apache.arrow.file", Format::Arrow),
    ("application/jsonl", Format::Json),
    ("application/ndjson", Format::Json),
    ("application/x-parquet", Format::Parquet),
];
/// How many of them a message lists.
const NAMED_TYPES: usize = 5;
/// `types` is SQL, and the table decides the types and the columns.
const WITHHELD_OPTIONS: [&str; 4] = ["types", "all_text", "file_column", "line_column"];
const MAX_SHOWN: usize = 80;

pub struct Content {
    pub format: Format,
    pub is_gzipped: bool,
    /// For the format's reader.
    pub options: Vec<(String, String)>,
}

impl Content {
    pub fn of(request: &Parts) -> Result<Self, Problem> {
        let content_type = header(&request.headers, CONTENT_TYPE);
        let mut parts = content_type.split(';').map(str::trim);
        let media_type = parts.next().unwrap_or_default();
        let (_, format) =
            MEDIA_TYPES.into_iter().find(|(known, _)| *known == media_type).ok_or_else(|| {
                let known: Vec<_> = MEDIA_TYPES[..NAMED_TYPES].iter().map(|(known, _)| *known).collect();
                let given = excerpt(media_type, MAX_SHOWN);
                unsupported(format!("the Content-Type is '{given}'; give one of {}", known.join(", ")))
            })?;
        let is_gzipped = match header(&request.headers, CONTENT_ENCODING).as_str() {
            "" | "identity" => false,
            "gzip" | "x-gzip" => true,
            other => {
                let given = excerpt(other, MAX_SHOWN);
                return Err(unsupported(format!("the Content-Encoding is '{given}'; give gzip, or none")));
            }
        };
        let mut options = query_options(format, request.uri.query().unwrap_or_default())?;
        for parameter in parts.filter(|parameter| !parameter.is_empty()) {
            options.extend(media_option(format, parameter)?);
        }
        Ok(Self { format, is_gzipped, options })
    }
}

/// All values of the header, in lower case.
fn header(headers: &HeaderMap, name: HeaderName) -> String {
    let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    values.collect::<Vec<_>>().join(", ").to_lowercase()
}

fn query_options(format: Format, query: &str) -> Result<Vec<(String, String)>, Problem> {
    let option = |(name, value): (String, String)| {
        let mut known = option_names(format.function());
        known.retain(|name| !WITHHELD_OPTIONS.contains(name));
        let advice = match known.as_slice() {
            _ if known.contains(&name.as_str()) => return Ok((name, value)),
            [] => "this format takes none".to_owned(),
            _ => names::choices(&name, &known),
        };
        Err(Problem::bad_request(format!(
            "unknown query parameter '{}'; {advice}",
            excerpt(&name, MAX_SHOWN)
        )))
    };
    url::form_urlencoded::parse(query.as_bytes()).into_owned().map(option).collect()
}

/// The reader's option that a parameter of the Content-Type stands for.
fn media_option(format: Format, parameter: &str) -> Result<Option<(String, String)>, Problem> {
    let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
    let option = match (name, value.trim_matches('"'), format) {
        // Some clients add it to every request.
        ("charset", _, Format::Arrow | Format::Parquet) => return Ok(None),
        ("charset", charset, _) => ("encoding", charset),
        ("header", "present", Format::Csv) => ("header", "true"),
        ("header", "absent", Format::Csv) => ("header", "false"),
        _ => {
            let given = excerpt(parameter, MAX_SHOWN);
            return Err(unsupported(format!(
                "the Content-Type has the unknown parameter '{given}'; leave it out"
            )));
        }
    };
    Ok(Some((option.0.to_owned(), option.1.to_owned())))
}

fn unsupported(message: String) -> Problem {
    Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message)
}
