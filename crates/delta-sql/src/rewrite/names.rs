//! As in Spark, a statement that changes rows may spell its tables' aliases and columns in any letter case,
//! even in quotes.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, FieldRef, Fields};
use insert_new_common::names::same;
use sqlparser::ast::{Expr, Ident, Query, TableFactor, Visit, VisitMut, Visitor, VisitorMut};

/// `tables` are the aliases and the columns that `expr` can see.
pub fn respell(expr: &Expr, tables: &[(&str, &Fields)]) -> Expr {
    let mut expr = expr.clone();
    let _ = VisitMut::visit(&mut expr, &mut Speller { tables, subqueries: Vec::new() });
    expr
}

pub(super) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

struct Speller<'a> {
    tables: &'a [(&'a str, &'a Fields)],
    /// The aliases that each enclosing subquery declares. Within one, only a name after our alias is ours.
    subqueries: Vec<Vec<String>>,
}

impl VisitorMut for Speller<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let mut aliases = Aliases(Vec::new());
        let _ = Visit::visit(query, &mut aliases);
        self.subqueries.push(aliases.0);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subqueries.pop();
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(name) => self.respell(std::slice::from_mut(name)),
            Expr::CompoundIdentifier(parts) => self.respell(parts),

            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl Speller<'_> {
    /// Spells an alias, a column and its fields as they were declared.
    fn respell(&self, parts: &mut [Ident]) {
        let table = self.tables.iter().find(|(alias, _)| parts.len() > 1 && same(alias, &parts[0].value));
        let mut fields: Vec<&FieldRef> = match table {
            Some((alias, _)) if self.subqueries.iter().flatten().any(|inner| same(inner, alias)) => return,
            Some((alias, columns)) => {
                parts[0].value = (*alias).to_owned();
                parts[0].quote_style = Some('"');
                columns.iter().collect()
            }
            None if self.subqueries.is_empty() => {
                self.tables.iter().flat_map(|(_, columns)| columns.iter()).collect()
            }
            None => return,
        };
        for part in parts.iter_mut().skip(table.iter().count()) {
            let fits = fields.into_iter().filter(|field| same(field.name(), &part.value));
            let Some(field) = fits.min_by_key(|field| *field.name() != part.value) else {
                return;
            };
            *part = Ident { span: part.span, ..quoted(field.name()) };
            fields = if let DataType::Struct(nested) = field.data_type() {
                nested.iter().collect()
            } else {
                Vec::new()
            };
        }
    }
}

/// The name by which a query knows this table of its `FROM`.
pub fn alias_of(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::Function { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

struct Aliases(Vec<String>);

impl Visitor for Aliases {
    type Break = ();

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        self.0.extend(alias_of(table).map(|alias| alias.value.clone()));
        ControlFlow::Continue(())
    }
}
