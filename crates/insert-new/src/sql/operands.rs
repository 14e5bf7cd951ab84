//! Gives a literal the type of the operand beside it, where DataFusion's common type would change a value.
//!
//! | Literal | Beside | Becomes | Otherwise |
//! |---|---|---|---|
//! | a float | a decimal | a decimal | `1234567.1` would not equal that decimal |
//! | a long decimal | a float | a float | `1e-30` would be rounded to zero |
//! | a time | a timestamp | microseconds, in the session's zone | nanoseconds end in 2262 |

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union, cast, lit,
};
use insert_new_delta::expression::Digits;
use itertools::Itertools;
use sqlparser::ast::BinaryOperator;

use super::literals::{outgrows_float, outgrows_nanoseconds};

/// Functions whose arguments get one type.
const CHOOSERS: [&str; 6] = ["coalesce", "nvl", "ifnull", "nullif", "greatest", "least"];
/// The type that DataFusion gives a float beside a decimal.
const FLOAT_AS_DECIMAL: (u8, i8) = (30, 15);
/// A quotient of decimals has four more places than its dividend. From here on, that beats a float.
const MIN_DIVIDEND_SCALE: i8 = 12;

/// As in Spark, a product that outgrows 38 digits keeps this many places.
const MIN_PRODUCT_SCALE: i8 = 6;

/// Arithmetic is typed while it is planned, since that decides the type of its result.
pub(super) fn type_arithmetic(state: &mut SessionState) -> Result<()> {
    if state.config_options().sql_parser.parse_float_as_decimal {
        return Ok(());
    }
    state.register_expr_planner(Arc::new(Arithmetic))
}

#[derive(Debug)]
struct Arithmetic;

impl ExprPlanner for Arithmetic {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        columns: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
        let is_precise = |dividend: &Expr| {
            matches!(dividend.get_type(columns), Ok(DataType::Decimal128(_, MIN_DIVIDEND_SCALE..)))
        };
        // A float holds a narrower decimal, and arithmetic with one stays in floats.
        let is_wide = |operand: &Expr| matches!(operand.get_type(columns), Ok(DataType::Decimal128(16.., _)));
        let has_literal = |operand: &mut Expr| terms(operand).iter().any(|term| is_fraction(term));
        match raw.op {
            _ if !(has_literal(&mut raw.left) || has_literal(&mut raw.right) || raw.op == Divide) => {}
            Divide if !is_precise(&raw.left) => {
                [&mut raw.left, &mut raw.right].into_iter().for_each(divide_as_float)
            }
            Plus | Minus | Multiply | Divide | Modulo if is_wide(&raw.left) || is_wide(&raw.right) => {
                meet_numbers(&mut [&mut raw.left, &mut raw.right], columns, None);
                if let Some(product) = (raw.op == Multiply).then(|| rounded_product(&raw, columns)).flatten()
                {
                    return Ok(PlannerResult::Planned(product));
                }
            }
            _ => {}
        }
        Ok(PlannerResult::Original(raw))
    }
}

fn is_fraction(expr: &Expr) -> bool {
    float_literal(expr).or_else(|| long_number(expr)).is_some()
}

/// Whether it is arithmetic with a literal that was made a decimal.
fn has_fraction(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(binary) => has_fraction(&binary.left) || has_fraction(&binary.right),
        other => {
            matches!(other, Expr::Literal(ScalarValue::Decimal128(..), _)) || long_number(other).is_some()
        }
    }
}

/// `100.0 * part / whole` asks for a float, and must not be cut to a few places.
fn divide_as_float(operand: &mut Expr) {
    if has_fraction(operand) {
        *operand = long_number(operand).map_or_else(|| cast(operand.clone(), DataType::Float64), lit);
    }
}

/// A product that could outgrow 38 digits, rounded to the places of its finer factor.
fn rounded_product(RawBinaryExpr { left, right, .. }: &RawBinaryExpr, columns: &DFSchema) -> Option<Expr> {
    use DataType::{Decimal128, Decimal256};
    let (Ok(Decimal128(left_digits, left_scale)), Ok(Decimal128(right_digits, right_scale))) =
        (left.get_type(columns), right.get_type(columns))
    else {
        return None;
    };
    let scale = (left_scale + right_scale).min(MIN_PRODUCT_SCALE).max(left_scale).max(right_scale);
    let wide = |factor: &Expr, scale| cast(factor.clone(), Decimal256(38, scale));
    (left_digits + right_digits >= 38)
        .then(|| cast(wide(left, left_scale) * wide(right, right_scale), Decimal128(38, scale)))
}

/// Makes a long number a float in each branch of a union whose column holds floats in another.
fn unite_floats(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    fn as_float(branch: LogicalPlan, at: usize) -> Result<Transformed<LogicalPlan>> {
        match branch {
            LogicalPlan::Projection(Projection { ref expr, ref input, .. })
                if let Some(float) = long_number(&expr[at].clone().unalias()) =>
            {
                let mut items = expr.clone();
                items[at] = lit(float).alias(branch.schema().field(at).name());
                Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(items, Arc::clone(input))?)))
            }
            LogicalPlan::Union(_) => branch.map_children(|branch| as_float(branch, at))?.map_data(reunite),
            other => Ok(Transformed::no(other)),
        }
    }
    fn reunite(plan: LogicalPlan) -> Result<LogicalPlan> {
        let LogicalPlan::Union(union) = plan else { return Ok(plan) };
        Union::try_new_with_loose_types(union.inputs).map(LogicalPlan::Union)
    }
    let LogicalPlan::Union(union) = &plan else { return Ok(Transformed::no(plan)) };
    // The union's own type counts, since it is out of date once a union within it has changed.
    let has = |at: usize, test: fn(&DataType) -> bool| {
        let mut schemas = union.inputs.iter().map(|branch| branch.schema()).chain([&union.schema]);
        schemas.any(|schema| test(schema.field(at).data_type()))
    };
    let mixed = (0..union.schema.fields().len())
        .filter(|&at| has(at, DataType::is_floating) && has(at, DataType::is_decimal));
    mixed
        .collect_vec()
        .into_iter()
        .try_fold(Transformed::no(plan), |plan, at| plan.transform_data(|plan| as_float(plan, at)))
}

/// Types the literals of comparisons, and of expressions that choose among values.
pub(super) fn type_literals(plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
    let zone = config.execution.time_zone.as_deref().filter(|zone| *zone != "UTC");
    let mut has_changed = false;
    let type_node = |node: LogicalPlan| {
        let columns = merge_schema(&node.inputs());
        let names = NamePreserver::new(&node);
        let type_expr = |expr: Expr| {
            let name = names.save(&expr);
            let typed = expr.transform_up(|mut expr| {
                let is_changed = type_operands(&mut expr, &columns, zone);
                Ok(Transformed::new_transformed(expr, is_changed))
            })?;
            Ok(if typed.transformed { typed.update_data(|expr| name.restore(expr)) } else { typed })
        };
        // A grouping set cannot have an alias.
        let typed = node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(type_expr),
            _ => type_expr(expr),
        })?;
        let typed = typed.transform_data(unite_floats)?;
        has_changed |= typed.transformed;
        if has_changed { typed.map_data(LogicalPlan::recompute_schema) } else { Ok(typed) }
    };
    Ok(plan.transform_up_with_subqueries(type_node)?.data)
}

/// Whether it changed `expr`.
fn type_operands(expr: &mut Expr, columns: &DFSchema, zone: Option<&str>) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let mut compared: Vec<&mut Expr> = Vec::new();
    let mut chosen: Vec<&mut Expr> = Vec::new();
    match expr {
        Expr::BinaryExpr(binary)
            if matches!(
                binary.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ) =>
        {
            compared.extend([&mut *binary.left, &mut *binary.right]);
        }
        Expr::Between(range) => compared.extend([&mut *range.expr, &mut *range.low, &mut *range.high]),
        Expr::InList(test) => compared.extend([&mut *test.expr].into_iter().chain(&mut test.list)),
        Expr::ScalarFunction(call) => match CHOOSERS.contains(&call.func.name()) {
            true => chosen.extend(&mut call.args),
            false => return pass_floats(call, columns),
        },
        // DataFusion's cast of a decimal does not give the nearest float.
        Expr::Cast(cast) if cast.field.data_type().is_floating() => {
            return replace_each(&mut [&mut *cast.expr], |operand| long_number(operand).map(lit));
        }
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            chosen.extend(results.into_iter().chain(case.else_expr.as_deref_mut()));
            if let Some(tested) = case.expr.as_deref_mut() {
                compared.extend([tested].into_iter().chain(tests));
            }
        }
        _ => return false,
    }
    meet_numbers(&mut compared, columns, None)
        | meet_numbers(&mut chosen, columns, Some(FLOAT_AS_DECIMAL))
        | meet_times(&mut compared, columns, zone)
}

/// Makes a long number a float where the function takes one.
fn pass_floats(call: &mut ScalarFunction, columns: &DFSchema) -> bool {
    if call.args.iter().all(|arg| long_number(arg).is_none()) {
        return false;
    }
    let fields: Result<Vec<_>> = call.args.iter().map(|arg| Ok(arg.to_field(columns)?.1)).collect();
    let taken = fields.and_then(|fields| fields_with_udf(&fields, call.func.as_ref())).unwrap_or_default();
    let floats = call.args.iter_mut().zip(taken).filter(|(_, taken)| taken.data_type().is_floating());
    replace_each(&mut floats.map(|(arg, _)| arg).collect_vec(), |arg| long_number(arg).map(lit))
}

fn float_literal(expr: &Expr) -> Option<f64> {
    if let Expr::Literal(ScalarValue::Float64(value), _) = expr { *value } else { None }
}

/// The nearest float to a literal that was made a decimal for its many digits.
fn long_number(expr: &Expr) -> Option<f64> {
    let Expr::Cast(cast) = expr else { return None };
    let text = cast.expr.as_literal()?.try_as_str()??;
    let (_, precision, scale) =
        outgrows_float(text).then(|| Digits::parse(text)?.to_narrowest_decimal())??;
    text.parse().ok().filter(|_| *cast.field.data_type() == DataType::Decimal128(precision, scale))
}

/// The literals of `operand` if it is a sum or a product of nothing else, such as `1 + 0.19`. Otherwise itself.
fn terms(operand: &mut Expr) -> Vec<&mut Expr> {
    fn is_constant(expr: &Expr) -> bool {
        match expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::Plus | Operator::Minus | Operator::Multiply,
                right,
            }) => is_constant(right) && is_constant(left),
            other => other.as_literal().is_some() || long_number(other).is_some(),
        }
    }
    match (is_constant(operand), operand) {
        (true, Expr::BinaryExpr(binary)) => {
            terms(&mut binary.left).into_iter().chain(terms(&mut binary.right)).collect()
        }
        (_, operand) => vec![operand],
    }
}

/// A float becomes the `preferred` decimal if that holds it, and otherwise the narrowest that does.
fn meet_numbers(operands: &mut [&mut Expr], columns: &DFSchema, preferred: Option<(u8, i8)>) -> bool {
    let count = operands.len();
    let operands = &mut operands.iter_mut().flat_map(|operand| terms(operand)).collect_vec();
    if !operands.iter().any(|operand| is_fraction(operand)) {
        return false;
    }
    let preferred = preferred.filter(|_| operands.len() == count);
    let others = operands.iter().filter(|operand| float_literal(operand).is_none());
    let types = others.filter_map(|operand| operand.get_type(columns).ok()).collect_vec();
    let as_decimal = |operand: &Expr| {
        let digits = Digits::parse(&format!("{:e}", float_literal(operand)?))?;
        let preferred = preferred.and_then(|(precision, scale)| {
            let (value, is_exact) = digits.to_decimal(precision, scale)?;
            is_exact.then_some((value, precision, scale))
        });
        let (value, precision, scale) = preferred.or_else(|| digits.to_narrowest_decimal())?;
        Some(lit(ScalarValue::Decimal128(Some(value), precision, scale)))
    };
    if types.iter().any(DataType::is_floating) {
        replace_each(operands, |operand| long_number(operand).map(lit))
    } else {
        types.iter().any(DataType::is_decimal) && replace_each(operands, as_decimal)
    }
}

/// Compares in microseconds, unless an operand needs nanoseconds.
fn meet_times(operands: &mut [&mut Expr], columns: &DFSchema, session_zone: Option<&str>) -> bool {
    use DataType::{Date32, Null, Timestamp};
    let types = operands.iter().map(|operand| operand.get_type(columns).unwrap_or(Null)).collect_vec();
    let zones = types.iter().filter_map(|of| if let Timestamp(_, zone) = of { Some(zone) } else { None });
    let Some(own_zone) = zones.max_by_key(|zone| zone.is_some()).filter(|_| !types.iter().all_equal()) else {
        return false;
    };
    let is_far = |operand: &Expr| {
        match operand {
            Expr::Cast(cast) => cast.expr.as_literal(),
            other => other.as_literal(),
        }
        .and_then(|text| text.try_as_str()?)
        .is_some_and(outgrows_nanoseconds)
    };
    let has_far_time = operands.iter().any(|operand| is_far(operand));
    let fits = |(operand, of): (&&mut Expr, &DataType)| match (time_text(operand), of) {
        (Some(text), _) => text.split_once('.').is_none_or(|(_, rest)| {
            rest.bytes().take_while(u8::is_ascii_digit).skip(6).all(|digit| digit == b'0')
        }),
        (None, Timestamp(TimeUnit::Nanosecond, _)) => has_far_time || is_about_now(operand),
        (None, of) => matches!(of, Timestamp(..) | Date32 | Null),
    };
    let unit =
        if operands.iter().zip(&types).all(fits) { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
    let zone = own_zone.as_ref().map(|own| session_zone.map_or_else(|| Arc::clone(own), Arc::from));
    replace_each(operands, |operand| match (time_text(operand), operand.get_type(columns).ok()?) {
        (Some(text), Timestamp(_, own @ Some(_))) => Some(cast(lit(text), Timestamp(unit, own))),
        (Some(text), _) => Some(cast(lit(text), Timestamp(unit, zone.clone()))),
        (None, Date32) => {
            let zone = zone.as_ref().and(session_zone).map(Arc::from);
            Some(cast(cast(operand.clone(), Timestamp(unit, None)), Timestamp(unit, zone)))
        }
        (None, Timestamp(TimeUnit::Nanosecond, own)) if unit == TimeUnit::Microsecond => {
            Some(cast(operand.clone(), Timestamp(unit, own)))
        }
        _ => None,
    })
}

/// The text of `'2026-03-01'` or of `TIMESTAMP '2026-03-01'`.
fn time_text(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Cast(cast) => match cast.field.data_type() {
            DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => {
                cast.expr.as_literal()?.try_as_str()?
            }
            _ => None,
        },
        other => other.as_literal()?.try_as_str()?,
    }
}

/// Such as `now() - INTERVAL '1 day'`, whose nanoseconds mean nothing.
fn is_about_now(expr: &Expr) -> bool {
    let is_now = |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == "now"));
    !expr.any_column_refs() && expr.exists(is_now).unwrap_or(false)
}

fn replace_each(operands: &mut [&mut Expr], replacement: impl Fn(&Expr) -> Option<Expr>) -> bool {
    let mut is_changed = false;
    for operand in operands {
        if let Some(new) = replacement(operand) {
            **operand = new;
            is_changed = true;
        }
    }
    is_changed
}
