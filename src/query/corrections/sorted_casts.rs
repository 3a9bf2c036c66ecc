//! Lets a query sort by a column that it also casts, as in `SELECT valid_from::date FROM dim ORDER BY valid_from`.
//!
//! DataFusion gives a cast the name of its column, and then refuses to have that name twice.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, OrderByKind, Query, SelectItem, SetExpr, Statement, VisitMut, VisitorMut,
};

pub fn name_casts(statement: &mut Statement) {
    let _ = statement.visit(&mut CastNamer);
}

struct CastNamer;

impl VisitorMut for CastNamer {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let SetExpr::Select(select) = query.body.as_mut()
            && let Some(order_by) = &query.order_by
            && let OrderByKind::Expressions(sorted_by) = &order_by.kind
            && select.distinct.is_none()
            && matches!(&select.group_by, GroupByExpr::Expressions(groups, _) if groups.is_empty())
        {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(cast @ Expr::Cast { expr: column, .. }) = &*item
                    && matches!(**column, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                    && sorted_by.iter().any(|sort| sort.expr == **column)
                {
                    let alias = Ident::with_quote('"', cast.to_string());
                    *item = SelectItem::ExprWithAlias { expr: cast.clone(), alias };
                }
            }
        }
        ControlFlow::Continue(())
    }
}
