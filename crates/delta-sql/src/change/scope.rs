//! Plans the expressions of `DELETE`, `UPDATE` and `MERGE`.
//!
//! Types are settled here. Left to itself, delta-rs casts a literal to its column's type, so that
//! `id = 1.5` matches 1, and in a MERGE it passes untouched rows through the type of the new values.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, Volatility, create_udf};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Statement;
use insert_new_common::invalid;
use insert_new_common::names::{self, same};
use itertools::Itertools;
use sqlparser::ast::{self, ExprWithAlias, Ident, visit_expressions, visit_expressions_mut};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed};
use crate::table::Version;
use crate::text_length::text_length;

/// A column, perhaps after its table's alias, and its new value.
pub type Assignment = (Vec<String>, ast::Expr);

pub fn column_path(parser: &mut Parser<'_>) -> Parsed<Vec<String>> {
    let mut path = vec![parser.name()?];
    while parser.consume_token(&Token::Period) {
        path.push(parser.name()?);
    }
    Ok(path)
}

pub fn assignment(parser: &mut Parser<'_>) -> Parsed<Assignment> {
    let path = column_path(parser)?;
    parser.expect_token(&Token::Eq)?;
    Ok((path, parser.parse_expr()?))
}

/// The table's column that `name` means.
pub fn find_column<'a>(version: &'a Version, name: &str) -> Result<&'a FieldRef> {
    let columns = version.columns();
    columns.iter().find(|column| same(column.name(), name)).ok_or_else(|| {
        invalid!(
            "the table has no column {name}; {}",
            names::choices(name, columns.iter().map(|column| column.name()))
        )
    })
}

/// The columns that an expression can see.
pub struct Scope<'a> {
    statement: &'a Statement,
    columns: Arc<DFSchema>,
}

impl<'a> Scope<'a> {
    /// Each table comes with its alias.
    pub fn new(statement: &'a Statement, tables: &[(&str, &Schema)]) -> Result<Self> {
        let fields = tables.iter().flat_map(|(alias, schema)| {
            schema.fields.iter().map(|field| (Some(TableReference::bare(*alias)), Arc::clone(field)))
        });
        Ok(Self { statement, columns: Arc::new(DFSchema::new_with_metadata(fields.collect(), [].into())?) })
    }

    pub fn condition(&self, sql: &ast::Expr) -> Result<Expr> {
        let expr = self.plan(sql, false)?;
        match expr.get_type(&self.columns)? {
            DataType::Boolean | DataType::Null => Ok(expr.cast_to(&DataType::Boolean, &self.columns)?),
            _ => Err(invalid!("{sql} is not a condition; compare it with something")),
        }
    }

    /// Whether `sql` can be planned, and is something other than a condition.
    pub fn is_plain_value(&self, sql: &ast::Expr) -> bool {
        self.plan(sql, false).is_ok() && self.condition(sql).is_err()
    }

    /// The new values, each in the type of its column. `alias` is the table's.
    pub fn assignments(
        &self,
        version: &Version,
        alias: &str,
        given: &[Assignment],
    ) -> Result<Vec<(Column, Expr)>> {
        let assign = |(path, value): &Assignment| {
            let column = match &path[..] {
                [name] => find_column(version, name)?,
                [table, name] if same(table, alias) => find_column(version, name)?,
                _ => {
                    return Err(invalid!(
                        "cannot set {}; set a whole column of the target table",
                        path.join(".")
                    ));
                }
            };
            Ok((
                Column::from_name(column.name()),
                self.convert(self.plan(value, column.data_type().is_floating())?, column)?,
            ))
        };
        let assignments: Vec<_> = given.iter().map(assign).try_collect()?;
        match assignments.iter().map(|(column, _)| &column.name).duplicates().next() {
            Some(twice) => Err(invalid!("the column {twice} is set twice; keep one")),
            None => Ok(assignments),
        }
    }

    fn convert(&self, mut value: Expr, column: &Field) -> Result<Expr> {
        let zone = &self.statement.state.config_options().execution.time_zone;
        if let (DataType::Timestamp(unit, Some(_)), Some(zone)) = (column.data_type(), zone) {
            value = value.cast_to(&DataType::Timestamp(*unit, Some(zone.as_str().into())), &self.columns)?;
        }
        let value = value.cast_to(column.data_type(), &self.columns)?;
        Ok(match text_length(column) {
            Some(max_chars) => check_length(max_chars, column.name().clone(), value),
            None => value,
        })
    }

    fn mentions_float(&self, sql: &ast::Expr) -> bool {
        let fields = self.columns.as_arrow().flattened_fields();
        let is_float = |name: &Ident| {
            fields.iter().any(|field| field.data_type().is_floating() && same(field.name(), &name.value))
        };
        let found = visit_expressions(sql, |expr| match expr {
            ast::Expr::Identifier(name) if is_float(name) => ControlFlow::Break(()),
            ast::Expr::CompoundIdentifier(parts) if parts.last().is_some_and(is_float) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        found.is_break()
    }

    fn plan(&self, sql: &ast::Expr, is_for_float: bool) -> Result<Expr> {
        let among_floats = is_for_float || self.mentions_float(sql);
        let mut sql = sql.clone();
        let subquery = visit_expressions_mut(&mut sql, |expr| {
            match expr {
                ast::Expr::Identifier(name) => self.respell(std::slice::from_mut(name)),
                ast::Expr::CompoundIdentifier(parts) => self.respell(parts),
                ast::Expr::Value(_) => {
                    as_decimal(expr, among_floats).into_iter().for_each(|decimal| *expr = decimal)
                }
                ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
                    return ControlFlow::Break(());
                }
                _ => {}
            }
            ControlFlow::Continue(())
        });
        if subquery.is_break() {
            return Err(invalid!("a subquery is not supported here; make it the source of a MERGE"));
        }
        let state = &self.statement.state;
        let expr = state
            .create_logical_expr_from_sql_expr(ExprWithAlias { expr: sql, alias: None }, &self.columns)?;
        let bound = expr.transform_up(|expr| match (expr, &self.statement.params) {
            (Expr::Placeholder(placeholder), params) => {
                let missing = || {
                    invalid!("no value was given for the parameter {}; pass one with --param", placeholder.id)
                };
                let value = params
                    .as_ref()
                    .and_then(|params| params.get_placeholders_with_values(&placeholder.id).ok());
                let (value, metadata) = value.ok_or_else(missing)?.into_inner();
                Ok(Transformed::yes(Expr::Literal(value, metadata)))
            }
            (Expr::AggregateFunction(_) | Expr::WindowFunction(_), _) => Err(invalid!(
                "an aggregate or a window is not supported here; compute it in the source of a MERGE"
            )
            .into()),
            (other, _) => Ok(Transformed::no(other)),
        });
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&self.columns))
            .with_config_options(Arc::clone(state.config_options()))
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let coerced = simplifier.coerce(bound?.data, &self.columns)?;
        self.refuse_assumed_zone(&coerced)?;
        Ok(simplifier.simplify(coerced)?)
    }

    /// DataFusion compares a time without a zone as UTC, although INSERT reads it in the session's zone.
    fn refuse_assumed_zone(&self, expr: &Expr) -> Result<()> {
        let zone = self.statement.state.config_options().execution.time_zone.as_deref();
        let Some(zone) = zone.filter(|zone| !matches!(*zone, "UTC" | "+00:00")) else { return Ok(()) };
        let assumes = |expr: &Expr| {
            let Expr::Cast(cast) = expr else { return Ok(false) };
            let had_zone = matches!(
                cast.expr.get_type(&self.columns)?,
                DataType::Timestamp(_, Some(_)) | DataType::Null
            );
            Ok(!had_zone
                && matches!(expr.get_type(&self.columns)?, DataType::Timestamp(_, Some(to)) if *to != *zone))
        };
        if expr.exists(assumes)? {
            return Err(invalid!(
                "a time without a zone would be taken as UTC here, not as {zone}; cast it to TIMESTAMPTZ"
            ));
        }
        Ok(())
    }

    /// Spells an alias, a column and its fields as they were declared.
    fn respell(&self, parts: &mut [Ident]) {
        let mut aliases = self.columns.iter().filter_map(|(alias, _)| alias);
        let alias = aliases.find(|alias| parts.len() > 1 && same(alias.table(), &parts[0].value));
        if let Some(alias) = alias {
            parts[0] = Ident::with_quote('"', alias.table());
        }
        let visible = self.columns.iter().filter(|(table, _)| alias.is_none() || *table == alias);
        let mut fields = visible.map(|(_, field)| field).collect_vec();
        for part in parts.iter_mut().skip(alias.iter().count()) {
            let Some(field) = fields.into_iter().find(|field| same(field.name(), &part.value)) else {
                return;
            };
            *part = Ident::with_quote('"', field.name());
            fields = if let DataType::Struct(nested) = field.data_type() {
                nested.iter().collect()
            } else {
                Vec::new()
            };
        }
    }
}

/// As in Spark, a number with a point or with many digits is a decimal. As a float it could match the wrong row.
/// But DataFusion compares a float with a decimal as decimals, so among floats it stays one if it can.
fn as_decimal(literal: &ast::Expr, among_floats: bool) -> Option<ast::Expr> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(text, _), .. }) = literal else {
        return None;
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let printed = text.parse::<f64>().ok()?.to_string();
    let stays_float = among_floats && printed.trim_matches(['0', '.']) == text.trim_matches(['0', '.']);
    (is_plain && !stays_float && precision <= 38 && text.parse::<i64>().is_err()).then(|| ast::Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(ast::Expr::value(ast::Value::SingleQuotedString(text.clone()))),
        data_type: ast::DataType::Decimal(ast::ExactNumberInfo::PrecisionAndScale(
            precision as u64,
            fraction.len() as i64,
        )),
        array: false,
        format: None,
    })
}

/// `text`, failing where it is too long for a CHAR or VARCHAR column. delta-rs does not check that.
fn check_length(max_chars: usize, column: String, text: Expr) -> Expr {
    let name = format!("fit_{column}");
    let check = move |values: &[ColumnarValue]| {
        let texts = values[0].to_array(1)?;
        match texts.as_string::<i32>().iter().flatten().find(|text| text.chars().count() > max_chars) {
            Some(text) => Err(invalid!(
                "column {column} takes {max_chars} characters at most, but a row has '{text:.80}'"
            )
            .into()),
            None => Ok(values[0].clone()),
        }
    };
    create_udf(&name, vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(check))
        .call(vec![text])
}

/// `expr` without its table's alias.
pub fn unqualified(expr: Expr) -> Result<Expr> {
    let bare = expr.transform_up(|expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(Column::from_name(column.name)))),
        other => Ok(Transformed::no(other)),
    });
    Ok(bare?.data)
}

/// The table's columns as delta-rs scans them, less the dictionaries of its partition columns.
pub async fn scanned_schema(version: &Version) -> Result<Schema> {
    let plain = |field: &FieldRef| match field.data_type() {
        DataType::Dictionary(_, values) => Field::clone(field).with_data_type(DataType::clone(values)),
        _ => Field::clone(field),
    };
    Ok(Schema::new(version.table().live().await?.schema().fields.iter().map(plain).collect_vec()))
}
