//! Offers each statement to the session's handler before it is planned.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{ParamValues, TableReference};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use sqlparser::ast::{ObjectName, Query};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::index::index_command;
use super::statement::{Source, plan_source, plan_tokens};
use super::{limits, params, parse};
use crate::Result;
use crate::extension::{Command, Destination, FileReaders, Statement, StatementHandler, installed};
use crate::logical::guess_notice;
use crate::overlay::overlay;
use crate::target::Target;

pub(crate) enum Planned {
    Plan(Box<LogicalPlan>),
    Command(Command),
}

pub(crate) async fn plan_sql(
    state: &SessionState,
    sql: &str,
    params: Option<ParamValues>,
) -> Result<Planned> {
    limits::check_text(sql)?;
    let mut tokens = parse::tokenize(state, sql)?;
    if let Some(params) = &params {
        tokens = params::bind(state, tokens, params)?;
    }
    limits::check_tokens(state.config(), &tokens)?;
    let mut statement = Statement { state: state.clone(), tokens, params };
    let mut command = index_command(&statement)?;
    if command.is_none()
        && let Some(handler) = installed::<dyn StatementHandler>(state.config())
    {
        command = handler.handle(&mut statement).await?;
    }
    Ok(match command {
        Some(command) => Planned::Command(command),
        None => {
            Planned::Plan(plan_tokens(&statement.state, statement.tokens, statement.params).await?.into())
        }
    })
}

impl Statement {
    /// Runs `grammar` over the tokens from `start` on, in the session's dialect.
    pub fn parse<T>(
        &self,
        start: usize,
        grammar: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
    ) -> Result<T> {
        self.parse_tokens(self.tokens.get(start..).unwrap_or_default().to_vec(), grammar)
    }

    /// Like [`parse`](Self::parse) from the start, for a grammar that needs only the first few words.
    /// It spares a long `VALUES` list from being copied.
    pub fn parse_opening<T>(
        &self,
        grammar: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
    ) -> Result<T> {
        const WORDS: usize = 64;
        let mut words = self.tokens.iter().positions(|token| !matches!(token.token, Token::Whitespace(_)));
        self.parse_tokens(self.tokens[..words.nth(WORDS).unwrap_or(self.tokens.len())].to_vec(), grammar)
    }

    fn parse_tokens<T>(
        &self,
        tokens: Vec<TokenWithSpan>,
        grammar: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let dialect = parse::session_dialect(&self.state)?;
        let limit = self.state.config_options().sql_parser.recursion_limit.get();
        let last =
            self.tokens.iter().rfind(|token| !matches!(token.token, Token::Whitespace(_) | Token::SemiColon));
        let end = last.map_or((1, 1), |token| (token.span.end.line, token.span.end.column));
        let parser = Parser::new(dialect.as_ref()).with_recursion_limit(limit);
        grammar(&mut parser.with_tokens_with_locations(tokens))
            .map_err(|error| parse::syntax_error(DataFusionError::from(error), end, false))
    }

    /// Plans a query. The columns of `destination` decide how its files are read.
    pub async fn plan_query(
        &self,
        tokens: Vec<TokenWithSpan>,
        destination: Destination,
    ) -> Result<LogicalPlan> {
        Ok(self.plan_for(tokens, destination).await?.plan)
    }

    /// Plans a query whose columns may become new columns of `destination`.
    pub async fn plan_source(
        &self,
        tokens: Vec<TokenWithSpan>,
        destination: Destination,
    ) -> Result<SourceQuery> {
        let Source { plan, named, guesses } = self.plan_for(tokens, destination).await?;
        Ok(SourceQuery { guessed: guess_notice(&guesses, plan.schema().as_arrow())?, plan, named })
    }

    /// Plans a query that was put together from parts of this statement. Its literals are read as they stand.
    pub async fn plan_parsed(&self, query: Box<Query>) -> Result<LogicalPlan> {
        let placeholders = self.tokens.iter().filter(|token| matches!(token.token, Token::Placeholder(_)));
        let placeholders = placeholders.cloned().collect_vec();
        Ok(plan_source(&self.state, &placeholders, self.params.clone(), query, Destination::default())
            .await?
            .plan)
    }

    /// Whether it names a pipe, which can be read only once.
    pub fn names_pipe(&self) -> bool {
        let readers = installed::<dyn FileReaders>(self.state.config());
        let is_pipe = |token: &TokenWithSpan| match &token.token {
            Token::SingleQuotedString(text) => readers.as_ref().is_some_and(|readers| readers.is_pipe(text)),
            _ => false,
        };
        self.tokens.iter().any(is_pipe)
    }

    async fn plan_for(&self, tokens: Vec<TokenWithSpan>, destination: Destination) -> Result<Source> {
        let query = self.parse_tokens(tokens.clone(), |parser| parser.parse_query())?;
        plan_source(&self.state, &tokens, self.params.clone(), query, destination).await
    }

    /// Lets this statement alone read `provider` as `schema.name`.
    pub fn add_table(&mut self, schema: &str, name: &str, provider: Arc<dyn TableProvider>) {
        overlay(&mut self.state, [(TableReference::partial(schema, name), provider)]);
    }

    /// `name` as the catalog spells it.
    pub fn reference(&self, name: &ObjectName) -> Result<TableReference> {
        Ok(Target::of_sql(&self.state, name)?.name)
    }
}

/// A query whose rows go into a table.
pub struct SourceQuery {
    /// A plan that writes nothing.
    pub plan: LogicalPlan,
    /// Which of its columns have names of their own.
    pub named: Vec<bool>,
    /// What to tell the user once guessed types have made new columns.
    pub guessed: Option<String>,
}
