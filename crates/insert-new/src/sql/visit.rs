//! Walks the part of a statement that sqlparser parsed.

use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, Statement};
use sqlparser::ast::{Expr, VisitMut, VisitorMut};

pub fn visit_statement<V: VisitorMut>(statement: &mut Statement, visitor: &mut V) -> ControlFlow<V::Break> {
    match statement {
        Statement::Explain(explain) => visit_statement(&mut explain.statement, visitor),
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => ControlFlow::Continue(()),
        },
        _ => ControlFlow::Continue(()),
    }
}

/// Calls `visit` on each expression, after those within it.
pub fn for_each_expression(statement: &mut Statement, visit: &mut dyn FnMut(&mut Expr)) {
    struct Expressions<'a>(&'a mut dyn FnMut(&mut Expr));

    impl VisitorMut for Expressions<'_> {
        type Break = ();

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            (self.0)(expr);
            ControlFlow::Continue(())
        }
    }
    let _ = visit_statement(statement, &mut Expressions(visit));
}
