//! A request's failure, as a status and a JSON object.

use std::fmt::Display;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use datafusion_insert_new::Error;
use insert_new_common::error_json::error_json;
use serde_json::{Value, json};

/// The engine's advice is worded for SQL.
const HINT: &str = "Over HTTP, an option of read_csv or read_json is a query parameter, such as ?date_order=dmy. \
                    A statement's OPTIONS and its SCHEMA EVOLUTION are properties of the table, such as \
                    insertNew.invalid_rows. The table decides the types.";

const NOT_IN_TIME: &str = "the rows were not committed within the server's --timeout, so its store may be down or \
                           overloaded; send the request again";

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    /// Whether a newer definition of the table could make the request succeed.
    pub may_be_outdated: bool,
    facts: Value,
}

impl Problem {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        let retryable = matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::REQUEST_TIMEOUT);
        let facts = json!({ "code": code, "message": message.into(), "retryable": retryable });
        Self { status, may_be_outdated: false, facts }
    }

    pub fn maybe_outdated(self) -> Self {
        Self { may_be_outdated: true, ..self }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    /// `what` is the subject of the message.
    pub fn too_large(what: &str, limit: usize) -> Self {
        let message = format!(
            "{what} more than the limit of {limit} bytes; send fewer rows at a time, or raise --max-request-size"
        );
        let mut problem = Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message);
        problem.facts["limit"] = limit.into();
        problem
    }

    /// For a fault in the table's own definition, which no client can mend.
    pub fn of_table(table: &str, cause: impl Display) -> Self {
        let message = format!("table {table} cannot take rows over HTTP: {cause}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "invalid_target", message).maybe_outdated()
    }

    pub fn full(what: &str) -> Self {
        let message = format!("the server has as many {what} as it can hold; send the request again shortly");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "full", message)
    }

    pub fn message(&self) -> &str {
        self.facts["message"].as_str().unwrap_or_default()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let mut facts = error_json(&error);
        let status = match error {
            Error::Rejected(_) | Error::InvalidFile { .. } | Error::InvalidStatement { .. } => {
                facts["hint"] = HINT.into();
                StatusCode::UNPROCESSABLE_ENTITY
            }
            // A full disk or a missing permission is no fault of the rows, so the client should keep them.
            Error::Storage { .. } | Error::OutOfResources { .. } => StatusCode::SERVICE_UNAVAILABLE,
            Error::Cancelled => {
                facts["code"] = "timeout".into();
                facts["message"] = NOT_IN_TIME.into();
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        facts["retryable"] = (status == StatusCode::SERVICE_UNAVAILABLE).into();
        let may_be_outdated =
            status != StatusCode::SERVICE_UNAVAILABLE || matches!(error, Error::TableChanged { .. });
        Self { status, may_be_outdated, facts }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&self.facts)).into_response();
        let header = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        };
        response.headers_mut().extend(header);
        response
    }
}

pub fn json_response(value: impl Display) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{value}\n")).into_response()
}
