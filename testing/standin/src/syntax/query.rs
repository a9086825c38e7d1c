//! Queries, and the statements that write rows.

use std::sync::Arc;

use super::ast::{Body, Cte, Expr, Item, Join, Order, Query, Select, SetOperator, Source, Write, WriteAction};
use super::lexer::Token;
use super::parser::Parser;
use crate::error::Result;

const SET_OPERATORS: [(&str, SetOperator); 4] = [
    ("UNION ALL", SetOperator::UnionAll),
    ("UNION", SetOperator::Union),
    ("EXCEPT", SetOperator::Except),
    ("INTERSECT", SetOperator::Intersect),
];

impl Parser<'_> {
    pub fn ctes(&mut self) -> Result<Vec<Cte>> {
        self.list(|parser| {
            let (name, columns) = (parser.identifier()?, parser.column_names()?);
            Ok(Cte { name, columns, query: parser.then("AS", |parser| parser.enclosed(Self::query))? })
        })
    }

    pub fn query(&mut self) -> Result<Arc<Query>> {
        let with = self.after("WITH", Self::ctes)?.unwrap_or_default();
        self.query_with(with)
    }

    pub fn query_with(&mut self, with: Vec<Cte>) -> Result<Arc<Query>> {
        let mut operands = vec![(SetOperator::UnionAll, self.nested(Self::operand)?)];
        while let Some((_, operator)) = SET_OPERATORS.into_iter().find(|entry| self.eat(entry.0)) {
            operands.push((operator, self.nested(Self::operand)?));
        }
        let body = if operands.len() == 1 { operands.remove(0).1 } else { Body::Set(operands) };
        let mut query = Query { with, body, order: self.order_by()?, offset: None, fetch: None };
        if !query.order.is_empty() && self.eat("OFFSET") {
            query.offset = Some(self.expression()?);
            self.eat_any(&["ROWS", "ROW"]);
            if self.eat_any(&["FETCH NEXT", "FETCH FIRST"]).is_some() {
                query.fetch = Some(self.expression()?);
                self.eat_any(&["ROWS ONLY", "ROW ONLY"]);
            }
        }
        if self.sees("FOR XML") || self.sees("FOR JSON") {
            unsupported!("FOR XML and FOR JSON");
        }
        self.after("OPTION", Self::skip_enclosed)?;
        Ok(Arc::new(query))
    }

    pub fn order_by(&mut self) -> Result<Vec<Order>> {
        let order = |parser: &mut Self| {
            Ok(Order { key: parser.expression()?, descending: parser.eat_any(&["ASC", "DESC"]) == Some("DESC") })
        };
        Ok(self.after("ORDER BY", |parser| parser.list(order))?.unwrap_or_default())
    }

    fn operand(&mut self) -> Result<Body> {
        if self.sees("(") {
            return Ok(Body::Nested(self.enclosed(Self::query)?));
        }
        if self.eat("VALUES") {
            return Ok(Body::Values(self.list(|parser| parser.enclosed_list(Self::expression))?));
        }
        self.expect("SELECT")?;
        Ok(Body::Select(Box::new(Select {
            distinct: self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT"),
            top: self.top()?,
            with_ties: self.eat("WITH TIES"),
            items: self.list(Self::item)?,
            into: self.after("INTO", Self::name)?,
            from: self.from()?,
            filter: self.after("WHERE", Self::condition)?,
            group: self.after("GROUP BY", |parser| parser.list(Self::expression))?.unwrap_or_default(),
            having: self.after("HAVING", Self::condition)?,
        })))
    }

    fn top(&mut self) -> Result<Option<Expr>> {
        self.after("TOP", |parser| {
            if parser.sees("(") { parser.enclosed(Self::expression) } else { parser.integer().map(Expr::int) }
        })
    }

    fn alias(&mut self) -> Result<Option<String>> {
        if self.eat("AS") {
            return self.string().or_else(|_| self.identifier()).map(Some);
        }
        if self.sees_identifier() { self.identifier().map(Some) } else { Ok(None) }
    }

    fn item(&mut self) -> Result<Item> {
        let start = self.at;
        if self.eat("*") {
            return Ok(Item::All(None));
        }
        if self.sees_variable() && matches!(self.ahead(1), Token::Symbol("=" | "+=" | "-=" | "|=")) {
            let name = self.variable()?;
            return Ok(Item::Assign(name.clone(), self.assigned(Expr::Variable(name))?));
        }
        if self.sees_identifier() {
            let mut parts = self.dotted()?;
            if self.eat(". *") {
                return Ok(Item::All(parts.pop()));
            }
            if parts.len() == 1 && self.eat("=") {
                return Ok(Item::Value(self.expression()?, parts.pop()));
            }
            self.at = start;
        }
        Ok(Item::Value(self.expression()?, self.alias()?))
    }

    fn from(&mut self) -> Result<Vec<Join>> {
        let mut joins = Vec::from_iter(self.after("FROM", Self::source)?);
        let forms = [
            ",",
            "CROSS JOIN",
            "CROSS APPLY",
            "OUTER APPLY",
            "JOIN",
            "INNER JOIN",
            "INNER LOOP JOIN",
            "LEFT JOIN",
            "LEFT LOOP JOIN",
            "LEFT OUTER JOIN",
            "LEFT OUTER LOOP JOIN",
        ];
        while !joins.is_empty()
            && let Some(form) = self.eat_any(&forms)
        {
            let mut join = self.source()?;
            join.outer = form.starts_with("LEFT") || form.starts_with("OUTER");
            if form.ends_with("JOIN") && form != "CROSS JOIN" {
                join.on = Some(self.then("ON", Self::condition)?);
            }
            joins.push(join);
        }
        if self.sees("RIGHT") || self.sees("FULL") {
            unsupported!("RIGHT and FULL joins");
        }
        Ok(joins)
    }

    fn hints(&mut self) -> Result<Vec<String>> {
        let hint = |parser: &mut Self| {
            let word = parser.word()?.to_uppercase();
            if parser.sees("(") {
                parser.skip_enclosed()?;
            }
            Ok(word)
        };
        if self.sees("WITH (") { self.then("WITH", |parser| parser.enclosed_list(hint)) } else { Ok(Vec::new()) }
    }

    fn source(&mut self) -> Result<Join> {
        let mut source = if self.sees("(") {
            Source::Derived(self.enclosed(Self::query)?)
        } else if self.eat("CHANGETABLE ( CHANGES") {
            let source = Source::Changes(self.name()?, self.then(",", Self::constant)?);
            self.eat(", FORCESEEK");
            self.then(")", |_| Ok(source))?
        } else if self.eat("CHANGETABLE ( VERSION") {
            let (name, columns) = (self.name()?, self.then(",", Self::column_names)?);
            let values = self.then(",", |parser| parser.enclosed_list(Self::expression))?;
            self.then(")", |_| Ok(Source::RowVersion(name, columns, values)))?
        } else {
            let name = self.name()?;
            if self.eat("( )") {
                Source::Function(name, Vec::new())
            } else if self.sees("(") {
                Source::Function(name, self.enclosed_list(Self::expression)?)
            } else {
                Source::Table(name, Vec::new())
            }
        };
        let (alias, mut columns) = (self.alias()?, Vec::new());
        match &mut source {
            Source::Table(_, hints) => *hints = self.hints()?,
            Source::Function(..) => columns = self.column_names()?,
            _ if alias.is_none() => return Err(self.unexpected()),
            _ => columns = self.column_names()?,
        }
        Ok(Join { source, alias, columns, outer: false, on: None })
    }

    /// `INSERT`, `UPDATE` or `DELETE`.
    pub fn write(&mut self, with: Vec<Cte>, context: Option<Expr>) -> Result<Write> {
        if self.sees("MERGE") {
            unsupported!("MERGE");
        }
        let verb = self.eat_any(&["INSERT", "UPDATE", "DELETE"]).ok_or_else(|| self.unexpected())?;
        let top = self.top()?;
        self.eat_any(&["INTO", "FROM"]);
        let target = self.name()?;
        self.hints()?;
        let columns = if verb == "INSERT" { self.column_names()? } else { Vec::new() };
        let assignment = |parser: &mut Self| {
            let column = parser.dotted()?;
            Ok((column[column.len() - 1].clone(), parser.assigned(Expr::Column(column))?))
        };
        let assignments =
            if verb == "UPDATE" { self.then("SET", |parser| parser.list(assignment))? } else { Vec::new() };
        let output = self.after("OUTPUT", |parser| parser.list(Self::item))?.unwrap_or_default();
        let output_into = self.after("INTO", |parser| Ok((parser.name()?, parser.column_names()?)))?;
        let action = match verb {
            "UPDATE" => WriteAction::Update(assignments),
            "DELETE" => WriteAction::Delete,
            _ if self.eat("DEFAULT VALUES") => WriteAction::InsertDefaults,
            _ if self.sees("EXEC") || self.sees("EXECUTE") => {
                WriteAction::InsertResults(columns, Box::new(self.statement()?))
            }
            _ => WriteAction::Insert(columns, self.query_with(Vec::new())?),
        };
        let (from, filter) = match verb {
            "INSERT" => (Vec::new(), None),
            _ => (self.from()?, self.after("WHERE", Self::condition)?),
        };
        self.after("OPTION", Self::skip_enclosed)?;
        Ok(Write { with, context, top, target, action, from, filter, output, output_into })
    }
}
