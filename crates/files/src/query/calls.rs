//! What the text of a statement says about the files that it reads.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion_insert_new::sql::{for_each_expression, visit_statement};
use datafusion_insert_new::{Error, Result};
use insert_new_common::invalid;
use sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor, Value,
    VisitorMut,
};

use crate::source::Mentions;

/// A call such as `read_csv(path, skip => 2)`, without its path.
pub struct Call {
    pub function: String,
    /// Names in lower case, and values as text.
    pub options: Vec<(String, String)>,
}

/// Replaces each call of one of `functions` by a table in a schema of its own:
/// `read_csv('a.csv')` becomes `"file 1"."read_csv"`. Gives the schemas' names, the paths and the calls.
pub fn take_calls(
    state: &SessionState,
    statement: &mut Statement,
    functions: &[&str],
) -> Result<Vec<(String, String, Call)>> {
    struct Calls<'a>(Vec<&'a str>, Vec<(String, String, Call)>);

    impl VisitorMut for Calls<'_> {
        type Break = Error;

        fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
            if let TableFactor::Table { name, args, alias, .. } = table
                && let Some(function) =
                    self.0.iter().find(|known| known.eq_ignore_ascii_case(&name.to_string()))
                && let Some(args) = args.take_if(|args| args.settings.is_none())
            {
                let schema = format!("file {}", self.1.len() + 1);
                let quoted = |name: &str| Ident::with_quote('"', name);
                *name = ObjectName::from(vec![quoted(&schema), quoted(function)]);
                alias.get_or_insert(TableAlias {
                    explicit: true,
                    name: quoted(function),
                    columns: vec![],
                    at: None,
                });
                match call(function, &args.args) {
                    Ok((path, call)) => self.1.push((schema, path, call)),
                    Err(error) => return ControlFlow::Break(error),
                }
            }
            ControlFlow::Continue(())
        }
    }
    // The session's own function of that name wins, so that no existing SQL changes its meaning.
    let ours = functions.iter().copied().filter(|name| !state.table_functions().contains_key(*name));
    let mut calls = Calls(ours.collect(), Vec::new());
    visit_statement(statement, &mut calls).break_value().map_or(Ok(calls.1), Err)
}

fn call(function: &str, args: &[FunctionArg]) -> Result<(String, Call)> {
    let usage =
        || invalid!("{function} takes a path and then options, as in {function}('file', name => 'value')");
    let Some((FunctionArg::Unnamed(FunctionArgExpr::Expr(path)), options)) = args.split_first() else {
        return Err(usage());
    };
    let option = |arg: &FunctionArg| {
        let (name, value) = match arg {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
            | FunctionArg::ExprNamed {
                name: Expr::Identifier(name),
                arg: FunctionArgExpr::Expr(value),
                ..
            } => (name, value),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            })) if let Expr::Identifier(name) = left.as_ref() => (name, right.as_ref()),
            _ => return Err(usage()),
        };
        Ok((name.value.to_lowercase(), literal(function, value)?))
    };
    let options = options.iter().map(option).collect::<Result<_>>()?;
    Ok((literal(function, path)?, Call { function: function.to_owned(), options }))
}

fn literal(function: &str, expr: &Expr) -> Result<String> {
    let text = match expr {
        Expr::Value(value) => match &value.value {
            Value::Number(..) | Value::Boolean(_) => Some(value.to_string()),
            Value::Placeholder(id) => {
                return Err(invalid!(
                    "{function} needs text for the parameter {id}; pass it with --param, or with params()"
                ));
            }
            other => other.clone().into_string(),
        },
        _ => None,
    };
    text.ok_or_else(|| {
        invalid!("{function} takes quoted text, numbers, true and false, and {expr} is none of them")
    })
}

pub fn column_mentions(state: &SessionState, statement: &mut Statement) -> Mentions {
    use BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow};
    let normalizes = state.config_options().sql_parser.enable_ident_normalization;
    let mut mentions = Mentions::default();
    for_each_expression(statement, &mut |expr| {
        mentions.spellings.extend(names(expr).iter().map(|name| match name.quote_style {
            None if normalizes => name.value.to_ascii_lowercase(),
            _ => name.value.clone(),
        }));
        if let Expr::BinaryOp { left, op: Arrow | LongArrow | HashArrow | HashLongArrow, .. } = expr {
            mentions.json_operands.extend(names(left).last().map(|name| name.value.to_lowercase()));
        }
    });
    mentions
}

fn names(expr: &Expr) -> &[Ident] {
    match expr {
        Expr::Identifier(name) => std::slice::from_ref(name),
        Expr::CompoundIdentifier(names) => names,
        _ => &[],
    }
}

/// Whether it calls a function that only DataFusion's own readers can answer.
pub fn asks_datafusion_about_files(statement: &mut Statement) -> bool {
    let mut asks = false;
    for_each_expression(statement, &mut |expr| {
        asks |= matches!(expr, Expr::Function(call)
            if matches!(call.name.to_string().to_lowercase().as_str(), "input_file_name" | "file_row_index"));
    });
    asks
}
