//! `table_changes(table, from [, to])`: the change data feed.

use std::ops::Range;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Statement;
use futures::TryStreamExt;
use insert_new_delta::scan::DeltaTableProvider;
use sqlparser::ast::{ObjectName, ObjectNamePart};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::AsOf;
use super::as_of::{constant, moment, version};
use crate::grammar::{Grammar, Parsed};
use crate::table::TableHandle;

pub struct Call {
    table: ObjectName,
    from: Range<usize>,
    to: Option<Range<usize>>,
}

impl Call {
    pub fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        parser.advance_token();
        parser.expect_token(&Token::LParen)?;
        let table = parser.table_name()?;
        if !parser.consume_token(&Token::Comma) {
            return parser.fails("a comma and the first version, as in table_changes('./trips', 3)");
        }
        let from = parser.span(Parser::parse_expr)?.1;
        let to = parser.consume_token(&Token::Comma).then(|| parser.span(Parser::parse_expr)).transpose()?;
        parser.expect_token(&Token::RParen)?;
        Ok(Self { table, from, to: to.map(|(_, span)| span) })
    }

    /// `start` is where the parser began.
    pub async fn open(self, statement: &Statement, start: usize) -> Result<Arc<dyn TableProvider>> {
        let handle = table_argument(statement, &self.table).await?;
        let bound = |span| async {
            let value = constant(statement, start, span).await?;
            version(&value)
                .map_or_else(|| moment(statement, &value).map(AsOf::Timestamp), |v| Ok(AsOf::Version(v)))
        };
        let from = first_version(&handle, bound(self.from).await?).await?;
        let to = match self.to {
            Some(span) => bound(span).await?.version(&handle).await?,
            None => None,
        };
        Ok(Arc::new(DeltaTableProvider::changes(&handle, from, to, &statement.state).await?))
    }
}

/// Spark gives a function's table as text, which may be a name as well as a path.
pub(super) async fn table_argument(statement: &Statement, name: &ObjectName) -> Result<TableHandle> {
    if let [ObjectNamePart::Identifier(text)] = &name.0[..]
        && text.quote_style == Some('\'')
        && let Ok(table) = TableHandle::named(&statement.state, &text.value).await
        && table.exists().await?
    {
        return Ok(table);
    }
    TableHandle::existing(&statement.state, name).await
}

/// For a moment, the first version at or after it.
async fn first_version(table: &TableHandle, from: AsOf) -> Result<u64> {
    let AsOf::Timestamp(moment) = from else { return Ok(from.version(table).await?.unwrap_or_default()) };
    let mut commits = table.commits(0..=u64::MAX).await?;
    let mut first = None;
    while let Some(commit) = commits.try_next().await? {
        if commit.time < moment {
            // With no commit since then, the next one is the first.
            return Ok(first.unwrap_or(commit.version + 1));
        }
        first = Some(commit.version);
    }
    // The moment precedes the whole log, which must then reach back to the table's creation.
    Ok(0)
}
