//! Time travel: from a number or a moment to a version.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::prelude::DataFrame;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Destination, Statement};
use futures::TryStreamExt;
use insert_new_common::invalid;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed, excerpt};
use crate::table::TableHandle;

/// Which version of a table to read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsOf {
    /// The latest, each time the frame is executed.
    #[default]
    Latest,
    /// The version of this number.
    Version(u64),
    /// The last version that was committed at or before this moment.
    Timestamp(DateTime<Utc>),
}

impl AsOf {
    pub(crate) async fn open(self, table: &TableHandle) -> Result<Arc<dyn TableProvider>> {
        match self.version(table).await? {
            Some(version) if table.exists().await? => table.at_version(version).await,
            _ => table.live().await,
        }
    }

    /// `None` for the latest.
    pub(crate) async fn version(self, table: &TableHandle) -> Result<Option<u64>> {
        let moment = match self {
            Self::Latest => return Ok(None),
            Self::Version(version) => return Ok(Some(version)),
            Self::Timestamp(moment) => moment,
        };
        let mut commits = table.commits(0..=u64::MAX).await?;
        let mut oldest = None;
        while let Some(commit) = commits.try_next().await? {
            if oldest.is_none() && moment > Utc::now().max(commit.time) {
                return Err(invalid!(
                    "{moment} is in the future; leave AS OF out to read the latest version"
                ));
            }
            if commit.time <= moment {
                return Ok(Some(commit.version));
            }
            oldest = Some((commit.version, commit.time));
        }
        Err(match oldest {
            Some((0, time)) => invalid!("'{table}' did not exist at {moment}; it was created at {time}"),
            Some((version, time)) => invalid!(
                "the version of '{table}' at {moment} is gone: clean-up of the log removed every entry before \
                 version {version}, of {time} (delta.logRetentionDuration). Choose a later moment"
            ),
            None => invalid!("there is no Delta log at '{table}'; check the path"),
        })
    }
}

/// `[FOR] VERSION AS OF value` or `[FOR] TIMESTAMP AS OF value`.
pub struct AsOfClause {
    is_version: bool,
    value: Range<usize>,
}

impl AsOfClause {
    pub fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        parser.takes("FOR");
        let is_version = parser.takes("VERSION") || parser.takes("SYSTEM_VERSION");
        if !(is_version || parser.takes("TIMESTAMP") || parser.takes("SYSTEM_TIME")) {
            return parser.fails("VERSION AS OF or TIMESTAMP AS OF");
        }
        parser.needs("AS OF")?;
        Ok(Self { is_version, value: parser.span(Parser::parse_expr)?.1 })
    }

    /// `start` is where the parser began.
    pub async fn evaluate(self, statement: &Statement, start: usize) -> Result<AsOf> {
        let value = constant(statement, start, self.value).await?;
        match self.is_version {
            true => version(&value).map(AsOf::Version).ok_or_else(|| {
                invalid!("{value} is not a version; give a whole number from DESCRIBE HISTORY")
            }),
            false => moment(statement, &value).map(AsOf::Timestamp),
        }
    }
}

pub(super) async fn constant(statement: &Statement, start: usize, span: Range<usize>) -> Result<ScalarValue> {
    let tokens = excerpt(statement, &[Token::make_keyword("SELECT")], start, span);
    let plan = statement.plan_query(tokens, Destination::default()).await?;
    let batches = DataFrame::new(statement.state.clone(), plan).collect().await?;
    match batches.iter().filter(|batch| batch.num_rows() > 0).collect::<Vec<_>>()[..] {
        [batch] if batch.num_rows() == 1 => Ok(ScalarValue::try_from_array(batch.column(0), 0)?),
        _ => Err(invalid!("a version or a timestamp must be one value")),
    }
}

pub(super) fn version(value: &ScalarValue) -> Option<u64> {
    value.to_string().parse().ok().filter(|_| !value.data_type().is_temporal())
}

/// Without a zone of its own, the value is in the session's.
pub(super) fn moment(statement: &Statement, value: &ScalarValue) -> Result<DateTime<Utc>> {
    let zone = statement.state.config_options().execution.time_zone.as_deref().unwrap_or("UTC");
    let micros = match value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))) {
        Ok(ScalarValue::TimestampMicrosecond(micros, _)) if !value.data_type().is_numeric() => micros,
        _ => None,
    };
    let moment = micros.and_then(DateTime::from_timestamp_micros);
    moment.ok_or_else(|| invalid!("{value} is not a timestamp; write it like '2026-01-31 18:30:00'"))
}
