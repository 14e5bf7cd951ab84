//! Turns a parsed expression into a [`Value`].

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::execution::SessionState;
use insert_new_common::{Error, Result, invalid, names};
use itertools::Itertools;
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr, FunctionArg,
    FunctionArgExpr, FunctionArguments, Subscript, TrimWhereField, UnaryOperator,
};

use super::arithmetic::Operator;
use super::conditions::{has_value, negate};
use super::functions::collections::{field_of, quantify};
use super::interval::Interval;
use super::literals::{named_type, number};
use super::types::{STRING, operand_type};
use super::value::Value;
use super::zone::{Zone, session_zone};
use crate::metadata::is_padded;

/// Evaluation recurses once for each level, on the caller's stack. A chain of AND or OR is one level.
const MAX_DEPTH: usize = 200;

/// What a result may depend on, besides the row.
#[derive(Debug, Clone, Copy)]
pub struct Context {
    /// The session's zone; `None` is UTC.
    pub zone: Option<Tz>,
    /// When the statement began, in microseconds. `None` refuses the functions that ask.
    pub now: Option<i64>,
}

impl Context {
    pub fn of(state: &SessionState) -> Result<Self> {
        let started = state.execution_props().query_execution_start_time.unwrap_or_else(chrono::Utc::now);
        Ok(Self { zone: session_zone(state.config_options())?, now: Some(started.timestamp_micros()) })
    }

    /// The zone in which a value of this type has its local time.
    pub(super) fn zone_of(&self, data_type: &DataType) -> Zone {
        Zone(self.zone.filter(|_| matches!(data_type, DataType::Timestamp(_, Some(_)))))
    }
}

pub(super) struct Planner<'a> {
    context: Context,
    columns: &'a Fields,
    /// The positions in `columns` of those that the expression reads.
    pub read: Vec<usize>,
    /// The variables of the enclosing lambdas, outermost first.
    variables: Vec<(String, DataType)>,
    depth: usize,
}

fn refused(expr: &Expr) -> Error {
    invalid!("{expr} is not supported")
}

impl<'a> Planner<'a> {
    pub fn new(context: Context, columns: &'a Fields) -> Self {
        Self { context, columns, read: Vec::new(), variables: Vec::new(), depth: 0 }
    }

    pub fn plan(&mut self, expr: &Expr) -> Result<Value> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(invalid!("it nests more than {MAX_DEPTH} operations"));
        }
        let value = match expr {
            Expr::Nested(inner) => self.plan(inner),
            Expr::BinaryOp { left, op, right } => self.binary(expr, left, op, right),
            Expr::Function(call) => self.function(expr, call),
            Expr::Identifier(name) => self.name(&name.value),
            Expr::Value(literal) => self.literal(expr, &literal.value),
            _ => self.special_form(expr),
        };
        self.depth -= 1;
        value
    }

    fn plan_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Value>> {
        exprs.into_iter().map(|expr| self.plan(expr)).collect()
    }

    /// The operands of a comparison. Among constants and its like, a `CHAR(n)` has the same value however it is padded.
    fn compared<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr> + Clone) -> Result<Vec<Value>> {
        let values = self.plan_all(exprs.clone())?;
        let is_char = |expr: &Expr| {
            let is_it = |field: &FieldRef| matches!(expr, Expr::Identifier(name) if names::same(field.name(), &name.value));
            self.columns.iter().any(|field| is_it(field) && is_padded(field))
        };
        let chars = exprs.into_iter().map(is_char).collect_vec();
        match chars.contains(&true)
            && chars.iter().zip(&values).all(|(is_char, value)| *is_char || value.text().is_some())
        {
            true => values.chunks(1).map(|value| self.context.call("rtrim", value)).collect(),
            false => Ok(values),
        }
    }

    fn compared_pair(&mut self, left: &Expr, right: &Expr) -> Result<(Value, Value)> {
        self.compared([left, right])?
            .into_iter()
            .collect_tuple()
            .ok_or_else(|| Error::internal("a comparison lost an operand"))
    }

    fn call<'e>(&mut self, name: &str, args: impl IntoIterator<Item = &'e Expr>) -> Result<Value> {
        let args = self.plan_all(args)?;
        self.context.call(name, &args)
    }

    fn name(&mut self, name: &str) -> Result<Value> {
        if let Some(outward) =
            self.variables.iter().rev().position(|(variable, _)| names::same(variable, name))
        {
            let data_type = self.variables[self.variables.len() - 1 - outward].1.clone();
            return Ok(Value::new(data_type, move |rows| {
                Ok(Arc::clone(&rows.columns[rows.columns.len() - 1 - outward]))
            }));
        }
        let known = self.columns.iter().map(|field| field.name());
        let Some(column) = names::position(known.clone(), name) else {
            return Err(match self.columns.is_empty() {
                true => invalid!("it cannot read a column, such as {name}"),
                false => invalid!("there is no column {name}; {}", names::choices(name, known)),
            });
        };
        let at = self.read.iter().position(|&read| read == column).unwrap_or_else(|| {
            self.read.push(column);
            self.read.len() - 1
        });
        let stored = self.columns[column].data_type();
        Ok(Value::new(stored.clone(), move |rows| Ok(Arc::clone(&rows.columns[at])))
            .relayout(&operand_type(stored)))
    }

    fn literal(&mut self, expr: &Expr, literal: &ast::Value) -> Result<Value> {
        match literal {
            ast::Value::Null => Ok(Value::null(&DataType::Null)),
            ast::Value::Boolean(value) => Value::of(DataType::Boolean, *value),
            ast::Value::Number(text, _) => number(text),
            ast::Value::SingleQuotedString(text) | ast::Value::DoubleQuotedString(text) => {
                Value::of(STRING, text.as_str())
            }
            _ => Err(refused(expr)),
        }
    }

    fn binary(&mut self, expr: &Expr, left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Value> {
        use BinaryOperator::*;
        let context = self.context;
        match (left, op, right) {
            (_, And | Or, _) => {
                let mut operands = vec![right];
                let mut rest = left;
                while let Expr::BinaryOp { left, op: next, right } = rest
                    && next == op
                {
                    operands.push(right);
                    rest = left;
                }
                operands.push(rest);
                return context.connect(&self.plan_all(operands.into_iter().rev())?, *op == Or);
            }
            (time, Plus | Minus, Expr::Interval(written)) | (Expr::Interval(written), Plus, time) => {
                let interval =
                    interval(written, if *op == Plus { 1 } else { -1 }).ok_or_else(|| refused(expr))?;
                return context.add_interval(self.plan(time)?, interval);
            }
            _ => {}
        }
        let (left, right) = match op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship => self.compared_pair(left, right)?,
            _ => (self.plan(left)?, self.plan(right)?),
        };
        match op {
            Plus => context.arithmetic(Operator::Add, left, right),
            Minus => context.arithmetic(Operator::Subtract, left, right),
            Multiply => context.arithmetic(Operator::Multiply, left, right),
            Divide => context.arithmetic(Operator::Divide, left, right),
            MyIntegerDivide => context.arithmetic(Operator::Quotient, left, right),
            Modulo => context.arithmetic(Operator::Remainder, left, right),
            Eq => context.compare(left, right, Ordering::is_eq),
            NotEq => context.compare(left, right, Ordering::is_ne),
            Lt => context.compare(left, right, Ordering::is_lt),
            LtEq => context.compare(left, right, Ordering::is_le),
            Gt => context.compare(left, right, Ordering::is_gt),
            GtEq => context.compare(left, right, Ordering::is_ge),
            Spaceship => context.same(left, right),
            StringConcat => context.call("concat", &[left, right]),
            BitwiseAnd => context.bitwise([left, right], |a, b| a & b),
            BitwiseOr => context.bitwise([left, right], |a, b| a | b),
            BitwiseXor => context.bitwise([left, right], |a, b| a ^ b),
            _ => Err(invalid!("the operator {op} is not supported")),
        }
    }

    fn function(&mut self, expr: &Expr, call: &ast::Function) -> Result<Value> {
        let name = call.name.to_string().to_lowercase();
        let has_clauses = call.filter.is_some()
            || call.over.is_some()
            || call.null_treatment.is_some()
            || !call.within_group.is_empty()
            || call.parameters != FunctionArguments::None;
        let args = match &call.args {
            _ if has_clauses => return Err(refused(expr)),
            FunctionArguments::List(list)
                if list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
            {
                &list.args[..]
            }
            // A column may be called `user` or `current_date`.
            FunctionArguments::None if let Ok(column) = self.name(&name) => return Ok(column),
            FunctionArguments::None => &[],
            _ => return Err(refused(expr)),
        };
        let plain = |arg| match arg {
            &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref arg)) => Ok(arg),
            _ => Err(refused(expr)),
        };
        let args: Vec<&Expr> = args.iter().map(plain).try_collect()?;
        match (name.as_str(), &args[..]) {
            ("forall" | "exists", [array, Expr::Lambda(lambda)]) if lambda.params.len() == 1 => {
                let array = self.plan(array)?;
                let DataType::List(element) = &array.data_type else { return Err(refused(expr)) };
                self.variables.push((lambda.params[0].name.value.clone(), operand_type(element.data_type())));
                let test = self.plan(&lambda.body);
                self.variables.pop();
                Ok(quantify(array, self.context.condition(&test?)?, name == "exists"))
            }
            _ => self.call(&name, args),
        }
    }

    /// Whatever SQL spells with keywords or brackets.
    fn special_form(&mut self, expr: &Expr) -> Result<Value> {
        let context = self.context;
        let unless = |negated: bool, value: Value| if negated { negate(value) } else { value };
        match expr {
            Expr::CompoundIdentifier(parts) => parts[1..]
                .iter()
                .try_fold(self.name(&parts[0].value)?, |value, part| field_of(value, &part.value)),
            Expr::CompoundFieldAccess { root, access_chain } => {
                access_chain.iter().try_fold(self.plan(root)?, |value, access| match access {
                    AccessExpr::Dot(Expr::Identifier(name)) => field_of(value, &name.value),
                    AccessExpr::Subscript(Subscript::Index { index }) => {
                        context.subscript(value, &self.plan(index)?)
                    }
                    _ => Err(refused(expr)),
                })
            }
            Expr::UnaryOp { op, expr: operand } => match (op, operand.as_ref()) {
                (UnaryOperator::Minus, Expr::Value(literal))
                    if let ast::Value::Number(digits, _) = &literal.value =>
                {
                    number(&format!("-{digits}"))
                }
                (UnaryOperator::Minus, operand) => self.call("negative", [operand]),
                (UnaryOperator::Plus, operand) => self.call("positive", [operand]),
                (UnaryOperator::Not | UnaryOperator::BangNot, operand) => {
                    Ok(negate(context.condition(&self.plan(operand)?)?))
                }
                _ => Err(refused(expr)),
            },
            Expr::TypedString(typed)
                if let Ok(data_type) = named_type(&typed.data_type)
                    && data_type.is_temporal() =>
            {
                let value = context.cast(self.literal(expr, &typed.value.value)?, &data_type)?;
                let unread =
                    || invalid!("{expr} cannot be read; write a time like '2026-01-04 10:00:00+01:00'");
                value.constant.is_some().then_some(value).ok_or_else(unread)
            }
            Expr::Cast { kind, expr: operand, data_type, array: false, format: None } => match kind {
                CastKind::Cast | CastKind::DoubleColon => {
                    context.cast(self.plan(operand)?, &named_type(data_type)?)
                }
                CastKind::TryCast => context.try_cast(self.plan(operand)?, &named_type(data_type)?),
                CastKind::SafeCast => Err(refused(expr)),
            },
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => Ok(negate(has_value(self.plan(operand)?))),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => Ok(has_value(self.plan(operand)?)),
            Expr::IsTrue(operand)
            | Expr::IsNotTrue(operand)
            | Expr::IsFalse(operand)
            | Expr::IsNotFalse(operand) => {
                let wanted =
                    Value::of(DataType::Boolean, matches!(expr, Expr::IsTrue(_) | Expr::IsNotTrue(_)))?;
                let same = context.same(self.plan(operand)?, wanted)?;
                Ok(unless(matches!(expr, Expr::IsNotTrue(_) | Expr::IsNotFalse(_)), same))
            }
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                let (left, right) = self.compared_pair(left, right)?;
                Ok(unless(matches!(expr, Expr::IsDistinctFrom(..)), context.same(left, right)?))
            }
            Expr::InList { expr: operand, list, negated } => Ok(unless(
                *negated,
                context.is_in(&self.compared([operand.as_ref()].into_iter().chain(list))?)?,
            )),
            Expr::Between { expr: operand, negated, low, high } => {
                let operand = self.plan(operand)?;
                let above = context.compare(operand.clone(), self.plan(low)?, Ordering::is_ge)?;
                let below = context.compare(operand, self.plan(high)?, Ordering::is_le)?;
                Ok(unless(*negated, context.connect(&[above, below], false)?))
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let escape = match escape_char {
                    Some(escape) => self
                        .literal(expr, &escape.value)?
                        .text()
                        .and_then(|text| text.chars().exactly_one().ok()),
                    None => Some('\\'),
                };
                let args = self.plan_all([text.as_ref(), pattern])?;
                let like = context.like(
                    &args,
                    escape.ok_or_else(|| refused(expr))?,
                    matches!(expr, Expr::ILike { .. }),
                );
                Ok(unless(*negated, like?))
            }
            Expr::RLike { negated, expr: text, pattern, .. } => {
                Ok(unless(*negated, self.call("rlike", [text.as_ref(), pattern])?))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut tests = self.plan_all(conditions.iter().map(|when| &when.condition))?;
                if let Some(operand) = operand {
                    let operand = self.plan(operand)?;
                    let equals = |value| context.compare(operand.clone(), value, Ordering::is_eq);
                    tests = tests.into_iter().map(equals).try_collect()?;
                }
                let results = conditions.iter().map(|when| &when.result).chain(else_result.as_deref());
                context.case(&tests, &self.plan_all(results)?)
            }
            Expr::Extract { field, expr: time, .. } => {
                context.call("date_part", &[Value::of(STRING, field.to_string())?, self.plan(time)?])
            }
            Expr::Ceil { expr: number, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call("ceil", [number.as_ref()])
            }
            Expr::Floor { expr: number, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
                self.call("floor", [number.as_ref()])
            }
            Expr::Position { expr: part, r#in: text } => self.call("position", [part.as_ref(), text]),
            Expr::Substring { expr: text, substring_from: Some(from), substring_for: length, .. } => {
                self.call("substring", [text.as_ref(), from].into_iter().chain(length.as_deref()))
            }
            Expr::Trim { trim_where, trim_what, expr: text, trim_characters: None } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.call(name, trim_what.as_deref().into_iter().chain([text.as_ref()]))
            }
            _ => Err(refused(expr)),
        }
    }
}

/// `INTERVAL 1 DAY`, `INTERVAL '1' DAY` or `INTERVAL '1 day'`, times `sign`.
fn interval(written: &ast::Interval, sign: i64) -> Option<Interval> {
    let count = written.value.to_string().replace('\'', "");
    let unit = written.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let interval = Interval::parse(&format!("{count} {unit}")).filter(|_| written.last_field.is_none())?;
    Some(Interval {
        months: interval.months.checked_mul(sign)?,
        micros: interval.micros.checked_mul(sign)?,
        ..interval
    })
}
