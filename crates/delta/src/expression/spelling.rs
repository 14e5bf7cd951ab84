//! Rewrites an expression of a statement as Spark SQL, to be stored with the table.

use std::ops::ControlFlow;

use arrow::datatypes::Fields;
use insert_new_common::{Result, invalid};
use sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, DataType, Expr, FunctionArguments, Ident, ObjectName, Subscript,
    TimezoneInfo, UnaryOperator, Value, visit_expressions, visit_expressions_mut,
};

use super::first_release::{Doubt, doubt};

/// Ends a constraint that could otherwise pass for one that the first release stored.
const MARK: &str = " /* Spark SQL */";

/// DataFusion's names for functions that Spark has under another.
pub(super) const RENAMED: [(&str, &str); 5] = [
    ("array_has", "array_contains"),
    ("btrim", "trim"),
    ("ends_with", "endswith"),
    ("starts_with", "startswith"),
    ("strpos", "instr"),
];

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn without_mark(sql: &str) -> &str {
    sql.strip_suffix(MARK).unwrap_or(sql)
}

/// Stored Spark SQL as a statement would write it, in which a backslash is no escape.
pub fn spell_for_statement(sql: &str) -> String {
    super::parse::parse(sql).map_or_else(|_| sql.to_owned(), |expr| expr.to_string())
}

/// Like [`spell_for_spark`], for a CHECK constraint on these `columns`.
pub fn spell_constraint(condition: Expr, columns: &Fields) -> Result<String> {
    let sql = spell_for_spark(condition)?;
    Ok(if doubt(&sql, columns) == Doubt::None { sql } else { sql + MARK })
}

/// Names and text keep the meaning that they have in the statement. Whether Spark has everything
/// else is for the planner to say.
pub fn spell_for_spark(mut expr: Expr) -> Result<String> {
    let outcome = visit_expressions_mut(&mut expr, |expr| {
        respell(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    outcome.break_value().map_or_else(|| Ok(expr.to_string()), Err)
}

fn respell(expr: &mut Expr) -> Result<()> {
    refuse_ambiguous(expr)?;
    enclose_operands(expr);
    match expr {
        Expr::Identifier(name) => requote(name),
        Expr::CompoundIdentifier(names) => names.iter_mut().for_each(requote),
        Expr::Value(literal) => escape(&mut literal.value),
        Expr::Like { escape_char: Some(character), .. }
        | Expr::ILike { escape_char: Some(character), .. } => escape(&mut character.value),
        Expr::Cast { kind, data_type, .. } => {
            if *kind == CastKind::DoubleColon {
                *kind = CastKind::Cast;
            }
            rename_type(data_type);
        }
        Expr::TypedString(typed) => rename_type(&mut typed.data_type),
        Expr::Function(call) => {
            let name = call.name.to_string().to_lowercase();
            if let Some((_, renamed)) = RENAMED.iter().find(|(ours, _)| *ours == name) {
                call.name = ObjectName::from(vec![Ident::new(*renamed)]);
            }
        }
        Expr::BinaryOp {
            left,
            op: op @ (BinaryOperator::PGRegexMatch | BinaryOperator::PGRegexNotMatch),
            right,
        } => {
            let negated = *op == BinaryOperator::PGRegexNotMatch;
            *expr = Expr::RLike { negated, expr: left.clone(), pattern: right.clone(), regexp: false };
        }
        Expr::BinaryOp {
            left,
            op: op @ (BinaryOperator::PGRegexIMatch | BinaryOperator::PGRegexNotIMatch),
            right,
        } => {
            let negated = *op == BinaryOperator::PGRegexNotIMatch;
            *expr = Expr::RLike {
                negated,
                expr: left.clone(),
                pattern: verbatim(format!("'(?i)' || {right}")).into(),
                regexp: false,
            };
        }
        _ => {}
    }
    Ok(())
}

/// Spark takes a test such as `IS NULL` as an operand only in parentheses, and reads `--` as a comment.
fn enclose_operands(expr: &mut Expr) {
    let is_test = |expr: &mut Expr| {
        matches!(expr, Expr::UnaryOp { op: UnaryOperator::Not, .. }) || tested(expr).is_some()
    };
    let enclose = |operand: &mut Expr| *operand = Expr::Nested(operand.clone().into());
    match expr {
        Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => {}
        Expr::BinaryOp { left, right, .. } => [left, right]
            .into_iter()
            .filter_map(|operand| is_test(operand).then_some(operand))
            .for_each(|it| enclose(it)),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand }
            if matches!(**operand, Expr::UnaryOp { .. }) =>
        {
            enclose(operand)
        }
        other => {
            if let Some(operand) = tested(other)
                && is_test(operand)
            {
                enclose(operand);
            }
        }
    }
}

/// The value that `expr` tests, if it is a test that Spark's grammar calls a predicate.
fn tested(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::IsNull(value)
        | Expr::IsNotNull(value)
        | Expr::IsTrue(value)
        | Expr::IsNotTrue(value)
        | Expr::IsFalse(value)
        | Expr::IsNotFalse(value)
        | Expr::IsUnknown(value)
        | Expr::IsNotUnknown(value)
        | Expr::IsDistinctFrom(value, _)
        | Expr::IsNotDistinctFrom(value, _)
        | Expr::InList { expr: value, .. }
        | Expr::Between { expr: value, .. }
        | Expr::Like { expr: value, .. }
        | Expr::ILike { expr: value, .. }
        | Expr::RLike { expr: value, .. } => Some(value),
        _ => None,
    }
}

/// A part of Spark SQL that Delta allows in a constraint, but not in a generated column.
pub fn forbidden_in_generation(sql: &str) -> Option<String> {
    let is_forbidden = |expr: &Expr| match expr {
        Expr::Between { .. } | Expr::ILike { .. } | Expr::Interval(_) | Expr::Lambda(_) => true,
        Expr::CompoundFieldAccess { access_chain, .. } => {
            access_chain.iter().any(|access| matches!(access, AccessExpr::Subscript(_)))
        }
        Expr::Extract { field, .. } => field.to_string().to_lowercase().starts_with("sec"),
        Expr::Function(call) => {
            let call = call.to_string().to_lowercase();
            let openings = ["contains(", "date_part('sec", "endswith(", "nullif(", "startswith("];
            openings.iter().any(|opening| call.starts_with(opening))
        }
        _ => false,
    };
    let found = visit_expressions(&super::parse::parse(sql).ok()?, |expr| match is_forbidden(expr) {
        true => ControlFlow::Break(expr.to_string()),
        false => ControlFlow::Continue(()),
    });
    found.break_value()
}

/// Refuses what both engines take, and read so differently that the user may have meant either.
fn refuse_ambiguous(expr: &Expr) -> Result<()> {
    let is_index = |access: &AccessExpr| matches!(access, AccessExpr::Subscript(Subscript::Index { index }) if !index.to_string().starts_with('\''));
    let instead = match expr {
        Expr::CompoundFieldAccess { access_chain, .. } if access_chain.iter().any(is_index) => {
            "element_at, which counts from 1"
        }
        Expr::Extract { field, .. } if field.to_string().eq_ignore_ascii_case("dow") => {
            "dayofweek or weekday"
        }
        Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
            match (call.name.to_string().to_lowercase().as_str(), &list.args[..]) {
                ("btrim" | "ltrim" | "rtrim", [_, _]) => {
                    "TRIM(LEADING characters FROM text), or TRAILING or BOTH"
                }
                ("date_part", [part, _]) if part.to_string().eq_ignore_ascii_case("'dow'") => {
                    "dayofweek or weekday"
                }
                ("date_format" | "to_date" | "to_timestamp", [_, pattern])
                    if pattern.to_string().contains('%') =>
                {
                    "a pattern such as 'yyyy-MM-dd'"
                }
                _ => return Ok(()),
            }
        }
        _ => return Ok(()),
    };
    Err(invalid!("Spark reads {expr} in another way than a query does; use {instead}"))
}

fn requote(name: &mut Ident) {
    if name.quote_style.is_some() || !name.value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        *name = Ident::new(quote_name(&name.value));
    }
}

/// A placeholder is printed as it is.
fn verbatim(sql: String) -> Expr {
    Expr::value(Value::Placeholder(sql))
}

fn escape(literal: &mut Value) {
    if let Value::SingleQuotedString(text)
    | Value::DoubleQuotedString(text)
    | Value::EscapedStringLiteral(text) = literal
    {
        // Older versions of Spark drop a doubled quote, and all replace ${name} with a setting.
        let escaped = text.replace('\\', r"\\").replace('\'', r"\'").replace("${", r"$\{");
        *literal = Value::Placeholder(format!("'{escaped}'"));
    }
}

pub(super) fn rename_type(data_type: &mut DataType) {
    *data_type = match data_type {
        DataType::Text | DataType::Varchar(None) => DataType::String(None),
        DataType::DoublePrecision => DataType::Double(sqlparser::ast::ExactNumberInfo::None),
        DataType::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            DataType::Timestamp(None, TimezoneInfo::None)
        }
        _ => return,
    };
}
