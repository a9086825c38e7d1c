//! Finds the stretch of a table's key order that conditions allow. The conditions are still tested on each row.

use std::cmp::Ordering;

use super::expression::comparable;
use super::{Binder, Typed};
use crate::error::Result;
use crate::store::{Position, Table};
use crate::syntax::ast::{Comparison, Expr};
use crate::types::{Row, Type, Value};

/// More alternatives than this are not worth seeking.
const MAX_ALTERNATIVES: usize = 64;

/// A column against a value that is known before the table is read.
#[derive(Clone)]
pub struct Limit<'a> {
    pub place: usize,
    pub comparison: Comparison,
    pub value: Typed<'a>,
    /// Whether the value comes from an outer row.
    pub varies: bool,
}

/// Conditions that all hold.
#[derive(Clone, Default)]
pub struct Bounds<'a> {
    pub limits: Vec<Limit<'a>>,
    /// Those that do not read the table at all.
    guards: Vec<Typed<'a>>,
}

impl Bounds<'_> {
    pub fn fixes(&self, place: usize) -> bool {
        self.limits.iter().any(|limit| limit.place == place && limit.comparison == Comparison::Equal)
    }

    fn range(&self, table: &Table) -> Result<Option<(Position, Position)>> {
        for guard in &self.guards {
            if !guard.get()?.is_true() {
                return Ok(None);
            }
        }
        let (mut from, mut to, mut prefix) = ((0, 0), table.rows.end(), Vec::<Value>::new());
        for &place in &table.key {
            let mut fixed = None;
            for limit in self.limits.iter().filter(|limit| limit.place == place) {
                let value = limit.value.get()?;
                if value.is_null() {
                    return Ok(None);
                }
                let order = |row: &Row| {
                    let pairs = table.key.iter().zip(prefix.iter().chain([&value]));
                    let mut orders =
                        pairs.map(|(&place, value)| row[place].compare(value, table.columns[place].ty.collation()));
                    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
                };
                let (at, past) =
                    (|| table.rows.seek(|row| order(row).is_lt()), || table.rows.seek(|row| order(row).is_le()));
                match limit.comparison {
                    Comparison::Equal => (from, to) = (from.max(at()), to.min(past())),
                    Comparison::AtLeast => from = from.max(at()),
                    Comparison::Greater => from = from.max(past()),
                    Comparison::AtMost => to = to.min(past()),
                    Comparison::Less => to = to.min(at()),
                    Comparison::NotEqual => {}
                }
                fixed = fixed.or((limit.comparison == Comparison::Equal).then_some(value));
            }
            let Some(value) = fixed else { break };
            prefix.push(value);
        }
        Ok((from < to).then_some((from, to)))
    }
}

/// The smallest stretch that covers every alternative.
pub fn range(table: &Table, alternatives: &[Bounds]) -> Result<(Position, Position)> {
    let mut hull = (table.rows.end(), (0, 0));
    for bounds in alternatives {
        if let Some((from, to)) = bounds.range(table)? {
            hull = (hull.0.min(from), hull.1.max(to));
        }
    }
    Ok(hull)
}

/// The alternatives of `left AND right`.
pub fn both<'a>(left: &[Bounds<'a>], right: &[Bounds<'a>]) -> Vec<Bounds<'a>> {
    if left.len() * right.len() > MAX_ALTERNATIVES {
        return left.to_vec();
    }
    let merge = |a: &Bounds<'a>, b: &Bounds<'a>| Bounds {
        limits: [&*a.limits, &*b.limits].concat(),
        guards: [&*a.guards, &*b.guards].concat(),
    };
    left.iter().flat_map(|a| right.iter().map(move |b| merge(a, b))).collect()
}

fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::AtMost => Comparison::AtLeast,
        Comparison::Greater => Comparison::Less,
        Comparison::AtLeast => Comparison::AtMost,
        same => same,
    }
}

impl<'a> Binder<'a> {
    /// What conditions that all hold say about one source.
    pub(super) fn bounds(&mut self, tests: &[&Expr], source: usize) -> Result<Vec<Bounds<'a>>> {
        tests
            .iter()
            .try_fold(vec![Bounds::default()], |known, test| Ok(both(&known, &self.alternatives(test, source)?)))
    }

    fn alternatives(&mut self, test: &Expr, source: usize) -> Result<Vec<Bounds<'a>>> {
        let mut bounds = Bounds::default();
        match test {
            Expr::And(terms) => return self.bounds(&terms.iter().collect::<Vec<_>>(), source),
            Expr::Or(terms) => {
                return Ok(terms
                    .iter()
                    .map(|term| self.alternatives(term, source))
                    .collect::<Result<Vec<_>>>()?
                    .concat());
            }
            Expr::Compare(comparison, left, right) => {
                for (column, value, comparison) in [(left, right, *comparison), (right, left, mirrored(*comparison))] {
                    let (column, (value, read)) = (self.scalar(column)?, self.watching(|binder| binder.scalar(value))?);
                    let (column, value, collation) = comparable(column, value)?;
                    if let Some((id, place)) = column.column
                        && id == source
                        && !read.contains(&source)
                        && collation == column.ty.collation()
                    {
                        let value = Typed { ty: Type { collation: Some(collation), ..value.ty }, ..value };
                        bounds.limits.push(Limit { place, comparison, value, varies: !read.is_empty() });
                    }
                }
            }
            _ => {}
        }
        let (guard, read) = self.watching(|binder| binder.condition(test))?;
        bounds.guards.extend((!read.contains(&source)).then_some(guard));
        Ok(vec![bounds])
    }
}
