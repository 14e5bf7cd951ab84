//! Lets an unquoted name find a column in mixed case, where only one fits.
//!
//! DataFusion folds `OrderId` to `orderid`, and then looks for exactly that. So each name is looked up here
//! first, in the innermost query that has such a column, and is quoted as that column spells it.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use insert_new_common::names::same;
use insert_new_delta::metadata::all_fields;
use itertools::Itertools;
use sqlparser::ast::{
    AccessExpr, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart,
    Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor,
    TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use super::visit::{for_each_expression, visit_statement};
use crate::Result;

pub(super) async fn respell_columns(state: &SessionState, statement: &mut Statement) -> Result<()> {
    if !state.config_options().sql_parser.enable_ident_normalization {
        return Ok(());
    }
    let mut tables = HashMap::new();
    for name in state.resolve_table_references(statement)? {
        // The planner reports a table that cannot be opened.
        if let Ok(schema) = state.schema_for_ref(name.clone())
            && let Ok(Some(table)) = schema.table(name.table()).await
        {
            tables.insert(name, table.schema().fields.clone());
        }
    }
    let is_mixed = |field: &&Field| field.name().contains(char::is_uppercase);
    if tables.values().any(|columns| all_fields(columns).iter().any(is_mixed)) {
        let mut quoted = HashSet::new();
        for_each_expression(statement, &mut |expr| {
            let names = path(expr).into_iter().filter(|name| name.quote_style.is_some());
            quoted.extend(names.map(|name| name.value.to_ascii_lowercase()));
        });
        let _ = visit_statement(statement, &mut Speller { tables, quoted, ..Speller::default() });
    }
    Ok(())
}

/// An item of `FROM`, or the result of a query.
#[derive(Clone, Default)]
struct Relation {
    alias: Option<String>,
    columns: Vec<FieldRef>,
    /// Whether it has columns that are not known here, as a table function has.
    is_opaque: bool,
}

impl Relation {
    fn opaque() -> Self {
        Self { is_opaque: true, ..Self::default() }
    }

    fn named(mut self, alias: Option<&TableAlias>) -> Self {
        let Some(alias) = alias else { return self };
        if !alias.columns.is_empty() {
            self.columns = alias.columns.iter().map(|column| untyped(&column.name)).collect();
            self.is_opaque = false;
        }
        Self { alias: Some(folded(&alias.name)), ..self }
    }
}

#[derive(Default)]
struct Speller {
    tables: HashMap<TableReference, Fields>,
    /// The names that the statement puts in quotes somewhere, folded.
    quoted: HashSet<String>,
    ctes: Vec<Relation>,
    /// The relations of each enclosing query, the innermost last.
    scopes: Vec<Vec<Relation>>,
    /// How deep the visitor is within queries that have been respelled already.
    depth: usize,
    /// The addresses of names that are parts of a path, and so are no columns themselves.
    parts: HashSet<usize>,
}

impl VisitorMut for Speller {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if self.depth == 0 {
            self.query(query);
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let address = |name: &Ident| std::ptr::from_ref(name).addr();
        let is_path = matches!(expr, Expr::CompoundFieldAccess { .. });
        let mut names = path(expr);
        if self.depth == 0 && names.first().is_some_and(|first| !self.parts.contains(&address(first))) {
            self.parts.extend(names.iter().filter(|_| is_path).map(|name| address(name)));
            self.respell(&mut names);
        }
        ControlFlow::Continue(())
    }
}

impl Speller {
    fn expressions(&mut self, node: &mut impl VisitMut) {
        let _ = node.visit(self);
    }

    fn query(&mut self, query: &mut Query) -> Relation {
        let outer_ctes = self.ctes.len();
        if let Some(with) = &mut query.with {
            for cte in &mut with.cte_tables {
                self.ctes.extend(with.recursive.then(|| Relation::opaque().named(Some(&cte.alias))));
                let result = self.query(&mut cte.query).named(Some(&cte.alias));
                self.ctes.push(result);
            }
        }
        let (result, mut scope) = self.body(&mut query.body);
        scope.push(result.clone());
        self.scopes.push(scope);
        self.expressions(&mut query.order_by);
        self.scopes.pop();
        self.ctes.truncate(outer_ctes);
        if query.pipe_operators.is_empty() { result } else { Relation::opaque() }
    }

    /// Its result, and what else its `ORDER BY` can see.
    fn body(&mut self, body: &mut SetExpr) -> (Relation, Vec<Relation>) {
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => (self.query(query), Vec::new()),
            SetExpr::SetOperation { left, right, .. } => {
                self.body(right);
                (self.body(left).0, Vec::new())
            }
            other => {
                self.expressions(other);
                (Relation::opaque(), Vec::new())
            }
        }
    }

    fn select(&mut self, select: &mut Select) -> (Relation, Vec<Relation>) {
        self.scopes.push(Vec::new());
        select.from.iter_mut().for_each(|tables| self.joined(tables));
        self.expressions(&mut select.projection);
        self.expressions(&mut select.selection);
        self.expressions(&mut select.named_window);
        let mut result = Relation::default();
        select.projection.iter_mut().for_each(|item| self.add_item(item, &mut result));
        // Only these clauses see the aliases of the select list.
        self.enter(result.clone());
        self.expressions(&mut select.group_by);
        self.expressions(&mut select.having);
        self.expressions(&mut select.qualify);
        self.expressions(&mut select.distinct);
        (result, self.scopes.pop().unwrap_or_default())
    }

    fn enter(&mut self, relation: Relation) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.push(relation);
        }
    }

    fn joined(&mut self, tables: &mut TableWithJoins) {
        use JoinOperator::*;
        self.table(&mut tables.relation);
        for join in &mut tables.joins {
            self.table(&mut join.relation);
            self.expressions(&mut join.join_operator);
            if let Join(by) | Inner(by) | Left(by) | LeftOuter(by) | Right(by) | RightOuter(by)
            | FullOuter(by) | LeftSemi(by) | RightSemi(by) | LeftAnti(by) | RightAnti(by) =
                &mut join.join_operator
                && let JoinConstraint::Using(names) = by
            {
                names.iter_mut().for_each(|name| self.respell(&mut idents(name)));
            }
        }
    }

    fn table(&mut self, table: &mut TableFactor) {
        let relation = match table {
            TableFactor::Table { name, args: None, alias, .. } => self.lookup(name).named(alias.as_ref()),
            TableFactor::Derived { subquery, alias, .. } => self.query(subquery).named(alias.as_ref()),
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined(table_with_joins);
            }
            other => {
                self.expressions(other);
                match other {
                    TableFactor::Table { alias, .. }
                    | TableFactor::Function { alias, .. }
                    | TableFactor::UNNEST { alias, .. } => Relation::opaque().named(alias.as_ref()),
                    _ => Relation::opaque(),
                }
            }
        };
        self.enter(relation);
    }

    fn lookup(&self, name: &ObjectName) -> Relation {
        let Ok(name) = object_name_to_table_reference(name.clone(), true) else { return Relation::opaque() };
        let alias = Some(name.table().to_owned());
        match (
            self.ctes.iter().rfind(|cte| name.schema().is_none() && cte.alias == alias),
            self.tables.get(&name),
        ) {
            (Some(cte), _) => cte.clone(),
            (None, Some(columns)) => Relation { alias, columns: columns.to_vec(), is_opaque: false },
            (None, None) => Relation { alias, ..Relation::opaque() },
        }
    }

    fn add_item(&self, item: &mut SelectItem, result: &mut Relation) {
        let scope = self.scopes.last().into_iter().flatten();
        let (table, options) = match item {
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                (idents(table).last().map(|table| folded(table)), options)
            }
            SelectItem::ExprWithAlias { alias, .. } => return result.columns.push(untyped(alias)),
            SelectItem::UnnamedExpr(expr) => {
                let column = |name: &&mut Ident| {
                    let known =
                        scope.flat_map(|table| &table.columns).find(|known| *known.name() == folded(name));
                    known.map_or_else(|| untyped(name), Arc::clone)
                };
                return result.columns.extend(path(expr).last().map(column));
            }
            _ => return result.is_opaque = true,
        };
        excluded(options).into_iter().for_each(|name| self.respell(&mut [name]));
        for relation in scope.filter(|relation| table.is_none() || relation.alias == table) {
            result.columns.extend(relation.columns.iter().cloned());
            result.is_opaque |= relation.is_opaque;
        }
    }

    /// `names` are a column, perhaps after its table's alias, and then fields within it.
    fn respell(&self, names: &mut [&mut Ident]) {
        // In `"OrderId" = orderid`, the second name means an outer query's column, if there is one.
        if let [name] = &*names
            && self.quoted.contains(&folded(name))
            && self
                .scopes
                .iter()
                .flatten()
                .flat_map(|table| &table.columns)
                .any(|column| *column.name() == folded(name))
        {
            return;
        }
        let alias = names.first().filter(|_| names.len() > 1).map(|first| folded(first));
        for scope in self.scopes.iter().rev() {
            if let Some(table) = scope.iter().find(|table| alias.is_some() && table.alias == alias) {
                respell_among(&mut names[1..], table.columns.iter().collect());
                return;
            }
            let columns = scope.iter().flat_map(|table| &table.columns).collect();
            if scope.iter().any(|table| table.is_opaque) || respell_among(names, columns) {
                return;
            }
        }
    }
}

/// Whether any of `fields` fits the first of `names`. An exact spelling wins.
fn respell_among(names: &mut [&mut Ident], fields: Vec<&FieldRef>) -> bool {
    let Some((name, rest)) = names.split_first_mut() else { return false };
    let wanted = folded(name);
    let fits = |field: &&FieldRef| {
        *field.name() == wanted || (name.quote_style.is_none() && same(field.name(), &wanted))
    };
    let fitting = fields.into_iter().filter(fits).unique_by(|field| field.name()).collect_vec();
    let field = match (fitting.iter().find(|field| *field.name() == wanted), &fitting[..]) {
        (Some(exact), _) => exact,
        (None, [only]) => {
            **name = Ident::with_quote_and_span('"', name.span, only.name());
            only
        }
        (None, _) => return !fitting.is_empty(),
    };
    if let DataType::Struct(nested) = field.data_type() {
        respell_among(rest, nested.iter().collect());
    }
    true
}

/// The names of `a`, `a.b` or `a.b[1]`. Any other expression has none.
fn path(expr: &mut Expr) -> Vec<&mut Ident> {
    match expr {
        Expr::Identifier(name) => vec![name],
        Expr::CompoundIdentifier(names) => names.iter_mut().collect(),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let fields = access_chain.iter_mut().filter_map(|access| match access {
                AccessExpr::Dot(Expr::Identifier(name)) => Some(name),
                _ => None,
            });
            path(root).into_iter().chain(fields).collect()
        }
        _ => Vec::new(),
    }
}

/// The columns that `* EXCEPT`, `* EXCLUDE` and `* REPLACE` name.
fn excluded(options: &mut WildcardAdditionalOptions) -> Vec<&mut Ident> {
    let mut names = match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => idents(name),
        Some(ExcludeSelectItem::Multiple(names)) => names.iter_mut().flat_map(idents).collect(),
        None => Vec::new(),
    };
    if let Some(except) = &mut options.opt_except {
        names.extend([&mut except.first_element].into_iter().chain(&mut except.additional_elements));
    }
    let replaced = options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items);
    names.extend(replaced.map(|item| &mut item.column_name));
    names
}

fn idents(name: &mut ObjectName) -> Vec<&mut Ident> {
    let parts = name.0.iter_mut();
    parts
        .filter_map(|part| if let ObjectNamePart::Identifier(name) = part { Some(name) } else { None })
        .collect()
}

/// The name that DataFusion looks for.
fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

fn untyped(name: &Ident) -> FieldRef {
    Field::new(folded(name), DataType::Null, true).into()
}
