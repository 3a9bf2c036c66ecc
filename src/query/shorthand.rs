//! Rewrites a parsed statement, so that SQL about history is shorter to write.
//!
//! `valid_at(alias, time)` becomes a condition on `valid_from` and `valid_to`, and `as_of('dim', time)` a
//! subquery with that condition. Unquoted column names also come to ignore letter case.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use chrono::{DateTime, Utc};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query, Select, SelectFlavor, SelectItem,
    Statement, TableAlias, TableFactor, VisitMut, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;

use super::aliases::Aliases;
use super::catalog::Catalog;
use super::loaded_dimension::{needs_history, parse_time, zone_of};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::model::arrays::same_name;
use crate::model::sql_template::{fill, quote};
use crate::model::time::format_micros;
use crate::model::types::timestamp;
use crate::model::{json_sql, relative_time};
use crate::rules::{AddedColumns, FixedTime};

/// The condition that a version in `table` held at `time`. Both are SQL.
pub fn valid_at(added: &AddedColumns, table: &str, time: &str) -> String {
    let valid_from = format!("{table}.{}", quote(&added.valid_from));
    let valid_to = format!("{table}.{}", quote(&added.valid_to));
    let has_no_end = match added.open_end {
        None => format!("{valid_to} IS NULL"),
        Some(FixedTime::Number(number)) => format!("{valid_to} = {number}"),
        Some(FixedTime::Instant(micros)) => format!("{valid_to} = {}", instant_literal(micros)),
    };
    fill(
        include_str!("../../sql/valid_at.sql"),
        &[
            ("valid_from", &valid_from),
            ("valid_to", &valid_to),
            ("has_no_end", &has_no_end),
            ("time", &format!("({time})")),
        ],
    )
}

/// The condition that a row of `table` does not stand for the time after a delete.
pub fn is_alive(added: &AddedColumns, table: &str) -> String {
    match &added.deleted {
        Some(deleted) => format!("(NOT {table}.{})", quote(deleted)),
        None => "true".into(),
    }
}

/// The text of `--where`, checked to be one expression, in a form that can stand within other SQL.
pub fn condition_sql(text: &str) -> Result<String> {
    json_sql::parse_expression(text).map_err(|error| {
        Error::usage(format!("--where {text:?} is no condition: {error}"))
            .with_hint("write it as in SQL, such as --where \"email = 'ann@example.com'\"")
    })?;
    // The line break ends a comment.
    Ok(format!("{text}\n"))
}

fn instant_literal(micros: i64) -> String {
    format!("arrow_cast('{}', 'Timestamp(Microsecond, Some(\"UTC\"))')", format_micros(micros))
}

pub fn expand(statement: &mut Statement, catalog: &Catalog, now: DateTime<Utc>) -> Result<()> {
    let config = &catalog.config;
    match statement.visit(&mut Expander { config, catalog, aliases: Aliases::new(config), now }) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

/// SQL turns an unquoted name into lower case. This gives it the spelling of the column that it means.
pub fn match_case(statement: &mut Statement, columns: &[String]) {
    let _ = visit_expressions_mut(statement, |node| {
        let name = match node {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last_mut(),
            _ => None,
        };
        if let Some(name) = name
            && name.quote_style.is_none()
            && !columns.contains(&name.value.to_lowercase())
            && let Some(column) = columns.iter().find(|column| same_name(column, &name.value))
        {
            *name = Ident::with_quote('"', column);
        }
        ControlFlow::<()>::Continue(())
    });
}

fn two_arguments<'a>(arguments: &'a [FunctionArg], usage: &str) -> Result<[&'a Expr; 2]> {
    match arguments {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(a)), FunctionArg::Unnamed(FunctionArgExpr::Expr(b))] => {
            Ok([a, b])
        }
        _ => Err(Error::new(ErrorKind::Query, "the function takes two arguments")
            .with_hint(format!("write it like {usage}"))),
    }
}

fn parser(sql: &str) -> Result<Parser<'static>> {
    Parser::new(&GenericDialect).try_with_sql(sql).map_err(syntax_error)
}

fn syntax_error(error: impl ToString) -> Error {
    Error::new(ErrorKind::Query, error.to_string())
}

fn string_in(expression: &Expr) -> Option<String> {
    if let Expr::Value(value) = expression { value.value.clone().into_string() } else { None }
}

struct Expander<'a> {
    config: &'a Config,
    catalog: &'a Catalog,
    aliases: Aliases<'a>,
    now: DateTime<Utc>,
}

impl Expander<'_> {
    fn as_of(&self, arguments: &[FunctionArg], alias: Option<TableAlias>) -> Result<TableFactor> {
        let [name, time] = two_arguments(arguments, "as_of('dim_customer', '2026-03-01')")?;
        let name = string_in(name).unwrap_or_else(|| name.to_string());
        let (name, _) = self.config.dimension(&name)?;
        needs_history(self.config, name)?;
        let table = quote(name);
        let condition = valid_at(&self.catalog.added_columns(name)?, "version", &self.time(time, &[name])?);
        let alias = match alias {
            Some(alias) => alias.to_string(),
            None => table.clone(),
        };
        let sql = format!("(SELECT * FROM {table} AS version WHERE {condition}) {alias}");
        parser(&sql)?.parse_table_factor().map_err(syntax_error)
    }

    fn valid_at(&self, arguments: &[FunctionArg]) -> Result<Expr> {
        let usage = "valid_at(d, o.ordered_at), where d is the dimension's alias";
        let [alias, time] = two_arguments(arguments, usage)?;
        // The alias could stand for any dimension, so all must agree on what the time means.
        let dimensions = self.config.dimensions.iter().filter(|(_, table)| !table.is_fact());
        let dimensions: Vec<_> = dimensions.map(|(name, _)| name).collect();
        let sql = self.condition_for(alias, &self.time(time, &dimensions)?)?;
        parser(&sql)?.parse_expr().map_err(syntax_error)
    }

    /// In the names of the dimension that `alias` stands for. Any other table is taken to have the usual ones.
    fn condition_for(&self, alias: &Expr, time: &str) -> Result<String> {
        let table = alias.to_string();
        let name = match alias {
            Expr::Identifier(name) => &name.value,
            Expr::CompoundIdentifier(parts) => parts.last().map_or(&table, |name| &name.value),
            _ => &table,
        };
        let mut conditions = BTreeSet::new();
        for dimension in self.aliases.dimensions_behind(name) {
            let added = self.catalog.added_columns(&dimension)?;
            if added.keeps_history {
                conditions.insert(valid_at(&added, &table, time));
            }
        }
        if conditions.len() > 1 {
            let message = format!("`{table}` reads dimensions that differ in `names` or `open_end`");
            return Err(Error::new(ErrorKind::Query, message)
                .with_hint("call valid_at on the alias of one dimension, or write the condition out"));
        }
        Ok(conditions.pop_first().unwrap_or_else(|| valid_at(&AddedColumns::default(), &table, time)))
    }

    /// SQL for `time` as the feeds of the `dimensions` would read it.
    fn time(&self, time: &Expr, dimensions: &[&String]) -> Result<String> {
        if !matches!(time, Expr::Value(_)) {
            return self.computed_time(time, dimensions);
        }
        match string_in(time) {
            Some(text) if text.parse::<i64>().is_err() => self.quoted_time(&text, dimensions),
            // A number stays one, since validity may be counted in a feed's sequence.
            _ => Ok(time.to_string()),
        }
    }

    fn computed_time(&self, time: &Expr, dimensions: &[&String]) -> Result<String> {
        let mut zones = BTreeSet::new();
        for name in dimensions {
            zones.insert(zone_of(self.config, name)?.name());
        }
        let zone = zones.into_iter().exactly_one().unwrap_or("");
        Ok(format!("scd_instant({time}, '{zone}')"))
    }

    /// It is read like a time on the command line.
    fn quoted_time(&self, text: &str, dimensions: &[&String]) -> Result<String> {
        let mut instants = BTreeSet::new();
        for name in dimensions {
            let text = relative_time::resolve(text, self.now, zone_of(self.config, name)?);
            instants.insert(parse_time(self.config, name, &text, &timestamp())?);
        }
        let Ok(instant) = instants.into_iter().exactly_one() else {
            let message = format!("{text:?} names no zone, and the feeds have different ones");
            return Err(Error::new(ErrorKind::Query, message).with_hint("add one, such as Z or +01:00"));
        };
        Ok(instant_literal(instant))
    }
}

fn replace<T>(node: &mut T, expanded: Result<T>) -> ControlFlow<Error> {
    match expanded {
        Ok(expanded) => {
            *node = expanded;
            ControlFlow::Continue(())
        }
        Err(error) => ControlFlow::Break(error),
    }
}

impl VisitorMut for Expander<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.aliases.enter_query(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.aliases.leave();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        // DataFusion would give no columns for a bare `FROM dim`.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        self.aliases.enter_select(select);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.aliases.leave();
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, node: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { name, args: Some(arguments), alias, .. } = node
            && name.to_string().eq_ignore_ascii_case("as_of")
        {
            let expanded = self.as_of(&arguments.args, alias.take());
            return replace(node, expanded);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, node: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Function(function) = node
            && let FunctionArguments::List(arguments) = &function.args
            && function.name.to_string().eq_ignore_ascii_case("valid_at")
        {
            let expanded = self.valid_at(&arguments.args);
            return replace(node, expanded);
        }
        ControlFlow::Continue(())
    }
}
