//! `SELECT`, `VALUES` and set operations.

use std::cmp::Ordering;
use std::rc::Rc;

use super::aggregate::project;
use super::expression::unify;
use super::{Binder, Loop, Relation, Scope, Slot, Typed, evaluate, feed, read};
use crate::error::Result;
use crate::syntax::ast::{Body, Expr, Item, Order, Query, Select, SetOperator};
use crate::types::{Field, Row, Type, Value, convert, same};

#[derive(Clone)]
pub struct SortKey<'a> {
    pub value: Typed<'a>,
    pub descending: bool,
}

pub fn order_of(keys: &[SortKey], a: &[Value], b: &[Value]) -> Ordering {
    for ((key, a), b) in keys.iter().zip(a).zip(b) {
        let order = a.compare(b, key.value.ty.collation());
        if order.is_ne() {
            return if key.descending { order.reverse() } else { order };
        }
    }
    Ordering::Equal
}

fn compare_rows(fields: &[Field], a: &Row, b: &Row) -> Ordering {
    let orders = fields.iter().enumerate().map(|(at, field)| a[at].compare(&b[at], field.ty.collation()));
    orders.fold(Ordering::Equal, Ordering::then)
}

fn distinct(fields: &[Field], mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by(|a, b| compare_rows(fields, a, b));
    rows.dedup_by(|a, b| compare_rows(fields, a, b).is_eq());
    rows
}

/// Rows to skip and to return.
struct Limit<'a> {
    offset: Option<Typed<'a>>,
    count: Option<Typed<'a>>,
    with_ties: bool,
}

impl Limit<'_> {
    fn bounds(&self) -> Result<(usize, usize)> {
        let number = |value: &Option<Typed>, default: usize| match value {
            Some(value) => {
                let number = value.get()?.int().and_then(|number| usize::try_from(number).ok());
                number.ok_or_else(|| error!(1014, "A TOP, OFFSET or FETCH clause contains an invalid value."))
            }
            None => Ok(default),
        };
        let skip = number(&self.offset, 0)?;
        Ok((skip, skip.saturating_add(number(&self.count, usize::MAX)?)))
    }
}

/// Projects, sorts unless the input is `sorted` already, and limits.
fn finish<'a>(
    input: Loop<'a>,
    (fields, values): (Vec<Field>, Vec<Typed<'a>>),
    keys: Vec<SortKey<'a>>,
    sorted: bool,
    unique: bool,
    limit: Limit<'a>,
) -> Relation<'a> {
    Relation::new(fields.clone(), move |sink| {
        let (skip, end) = limit.bounds()?;
        let key = || keys.iter().map(|key| key.value.get()).collect::<Result<Vec<_>>>();
        if end == 0 {
            return Ok(true);
        }
        if (sorted || keys.is_empty()) && !unique {
            let (mut seen, mut wanted, mut last) = (0, true, Vec::new());
            input(&mut || {
                seen += 1;
                if limit.with_ties && seen == end {
                    last = key()?;
                } else if seen > end && order_of(&keys, &last, &key()?).is_ne() {
                    return Ok(false);
                }
                wanted = seen <= skip || sink(project(&values)?)?;
                Ok(wanted && (seen < end || limit.with_ties))
            })?;
            return Ok(wanted);
        }
        let mut rows = Vec::new();
        input(&mut || {
            rows.push((key()?, project(&values)?));
            Ok(true)
        })?;
        if unique {
            rows.sort_by(|a, b| compare_rows(&fields, &a.1, &b.1));
            rows.dedup_by(|a, b| compare_rows(&fields, &a.1, &b.1).is_eq());
        }
        rows.sort_by(|a, b| order_of(&keys, &a.0, &b.0));
        let ties = rows
            .iter()
            .skip(end)
            .take_while(|row| limit.with_ties && order_of(&keys, &rows[end - 1].0, &row.0).is_eq());
        let end = end + ties.count();
        feed(rows.into_iter().take(end).skip(skip).map(|row| row.1), sink)
    })
}

impl<'a> Binder<'a> {
    pub fn query(&mut self, query: &Query) -> Result<Relation<'a>> {
        ensure!(self.scopes.len() < 64, 217, "Maximum view or subquery nesting level exceeded.");
        let ctes = self.ctes.len();
        self.ctes.extend(query.with.iter().cloned());
        self.scopes.push(Scope::default());
        let relation = match &query.body {
            Body::Select(select) => self.select(select, query),
            body if query.order.is_empty() => self.body(body),
            body => self.ordered(body, query),
        };
        self.scopes.pop();
        self.ctes.truncate(ctes);
        relation
    }

    fn limit(&mut self, query: &Query, top: Option<&Expr>, with_ties: bool) -> Result<Limit<'a>> {
        let mut number = |expr: Option<&Expr>| expr.map(|expr| Ok(self.scalar(expr)?.to(Type::BIGINT))).transpose();
        Ok(Limit { offset: number(query.offset.as_ref())?, count: number(top.or(query.fetch.as_ref()))?, with_ties })
    }

    /// A set operation with `ORDER BY`.
    fn ordered(&mut self, body: &Body, query: &Query) -> Result<Relation<'a>> {
        let (relation, limit, slot) = (self.body(body)?, self.limit(query, None, false)?, Slot::default());
        let values = relation.fields.iter().enumerate().map(|(place, field)| read(&slot, place, field.ty)).collect();
        let items = (relation.fields.clone(), values);
        let keys = self.result_keys(&query.order, &items)?;
        let input: Loop = Rc::new(move |next| {
            (relation.run)(&mut |row| {
                slot.replace(Some(row));
                next()
            })
        });
        Ok(finish(input, items, keys, false, false, limit))
    }

    fn body(&mut self, body: &Body) -> Result<Relation<'a>> {
        match body {
            Body::Nested(query) => self.query(query),
            Body::Select(_) => self.query(&Query {
                with: Vec::new(),
                body: body.clone(),
                order: Vec::new(),
                offset: None,
                fetch: None,
            }),
            Body::Values(rows) => {
                let even = rows.iter().all(|row| row.len() == rows[0].len());
                ensure!(
                    even,
                    10709,
                    "The number of columns for each row in a table value constructor must be the same."
                );
                let (mut fields, mut bound) = (Vec::new(), vec![Vec::new(); rows.len()]);
                for place in 0..rows[0].len() {
                    let (ty, values) = unify(rows.iter().map(|row| self.scalar(&row[place])).collect::<Result<_>>()?);
                    fields.push(Field::new("", ty));
                    bound.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
                }
                Ok(Relation::computed(fields, move || bound.iter().map(|row| project(row)).collect()))
            }
            Body::Set(operands) => self.set(operands),
        }
    }

    fn set(&mut self, operands: &[(SetOperator, Body)]) -> Result<Relation<'a>> {
        let parts =
            operands.iter().map(|(operator, body)| Ok((*operator, self.body(body)?))).collect::<Result<Vec<_>>>()?;
        let mut fields = parts[0].1.fields.clone();
        for (_, part) in &parts {
            ensure!(
                part.fields.len() == fields.len(),
                205,
                "All combined queries must have an equal number of expressions."
            );
            fields.iter_mut().zip(&part.fields).for_each(|(field, other)| field.ty = field.ty.common(other.ty));
        }
        let fit = |(operator, part): (SetOperator, Relation<'a>)| {
            let types: Vec<_> = part.fields.iter().zip(&fields).map(|(from, to)| (from.ty, to.ty)).collect();
            if types.iter().all(|(from, to)| from == to) {
                return (operator, part);
            }
            let fit = move |row: Row| -> Result<Row> {
                row.iter().zip(&types).map(|(value, (from, to))| convert(value.clone(), *from, *to, None)).collect()
            };
            (operator, Relation::new(Vec::new(), move |sink| (part.run)(&mut |row| sink(fit(row)?))))
        };
        let parts: Vec<_> = parts.into_iter().map(fit).collect();
        if parts.iter().all(|part| part.0 == SetOperator::UnionAll) {
            let run =
                move |sink: super::Sink| parts.iter().try_fold(true, |more, part| Ok(more && (part.1.run)(sink)?));
            return Ok(Relation::new(fields, run));
        }
        Ok(Relation::computed(fields.clone(), move || {
            parts.iter().try_fold(Vec::new(), |mut rows, (operator, part)| {
                if matches!(operator, SetOperator::Except | SetOperator::Intersect) {
                    let others = distinct(&fields, part.rows()?);
                    let shared = |row: &Row| others.binary_search_by(|other| compare_rows(&fields, other, row)).is_ok();
                    rows.retain(|row| shared(row) == (*operator == SetOperator::Intersect));
                } else {
                    rows.extend(part.rows()?);
                }
                Ok(if *operator == SetOperator::UnionAll { rows } else { distinct(&fields, rows) })
            })
        }))
    }

    pub fn items(&mut self, items: &[Item]) -> Result<(Vec<Field>, Vec<Typed<'a>>)> {
        let mut named = Vec::new();
        for item in items {
            match item {
                Item::All(table) => {
                    let mut sources = self.sources().to_vec();
                    sources.retain(|source| table.as_ref().is_none_or(|table| same(table, &source.alias)));
                    ensure!(!sources.is_empty(), 107, "The column prefix does not match a table of the query.");
                    for source in &sources {
                        let fields = source.fields.iter().enumerate();
                        named.extend(fields.map(|(place, field)| (field.name.clone(), self.field(source, place))));
                    }
                }
                Item::Value(value, alias) => {
                    let own = if let Expr::Column(parts) = value { parts.last() } else { None };
                    named.push((alias.as_ref().or(own).cloned().unwrap_or_default(), self.scalar(value)?));
                }
                Item::Assign(name, value) => named.push((name.clone(), self.scalar(value)?)),
            }
        }
        Ok(named.into_iter().map(|(name, value)| (Field::new(name, value.ty), value)).unzip())
    }

    fn sort_key(&mut self, key: &Expr, descending: bool) -> Result<SortKey<'a>> {
        let value = self.scalar(key)?;
        ensure!(value.ty.is_comparable(), 306, "The {} data type cannot be compared or sorted.", value.ty.name());
        Ok(SortKey { value, descending })
    }

    pub(super) fn sort_keys(&mut self, order: &[Order]) -> Result<Vec<SortKey<'a>>> {
        order.iter().map(|order| self.sort_key(&order.key, order.descending)).collect()
    }

    pub(super) fn group_keys(&mut self, keys: &[Expr]) -> Result<Vec<SortKey<'a>>> {
        keys.iter().map(|key| self.sort_key(key, false)).collect()
    }

    /// `ORDER BY`, where a name or a number means a result column first.
    fn result_keys(
        &mut self,
        order: &[Order],
        (fields, values): &(Vec<Field>, Vec<Typed<'a>>),
    ) -> Result<Vec<SortKey<'a>>> {
        let key = |order: &Order| {
            let place = match &order.key {
                Expr::Column(parts) if parts.len() == 1 => fields.iter().position(|field| same(&field.name, &parts[0])),
                Expr::Literal(Value::Int(number), _) => (*number as usize).checked_sub(1),
                _ => None,
            };
            match place.and_then(|place| values.get(place)) {
                Some(value) => Ok(SortKey { value: value.clone(), descending: order.descending }),
                None => self.sort_key(&order.key, order.descending),
            }
        };
        order.iter().map(key).collect()
    }

    fn select(&mut self, select: &Select, query: &Query) -> Result<Relation<'a>> {
        let limit = self.limit(query, select.top.as_ref(), select.with_ties)?;
        let mut joined = self.join(&select.from, select.filter.as_ref())?;
        ensure!(self.scope().aggregates.calls.is_empty(), 147, "An aggregate may not appear in the WHERE clause.");
        let before_groups = self.touched.len();
        let groups = self.group_keys(&select.group)?;
        let after_groups = self.touched.len();
        let items = self.items(&select.items)?;
        let having = select.having.as_ref().map(|having| self.condition(having)).transpose()?;
        let keys = self.result_keys(&query.order, &items)?;
        let Scope { sources, aggregates, windows } = std::mem::take(self.scope());
        let mut slots: Vec<Slot> = sources.iter().map(|source| source.slot.clone()).collect();

        let is_grouped = !aggregates.calls.is_empty() || !groups.is_empty() || having.is_some();
        let sorted = !is_grouped && windows.calls.is_empty() && joined.order_by(&keys);
        let mut input = if is_grouped {
            for at in
                (after_groups..self.touched.len()).filter(|at| !aggregates.spans.iter().any(|span| span.contains(at)))
            {
                let (id, place) = self.touched[at];
                if let Some(source) = sources.iter().find(|source| source.id == id) {
                    let grouped = self.touched[before_groups..after_groups].contains(&(id, place));
                    let name = &source.fields[place].name;
                    ensure!(
                        grouped,
                        8120,
                        "Column '{name}' is in neither an aggregate function nor the GROUP BY clause."
                    );
                }
            }
            // A lone MIN or MAX of the key needs only the first row that has a value.
            let extreme = match aggregates.calls.as_slice() {
                [call] if groups.is_empty() && matches!(call.name.as_str(), "min" | "max") => {
                    Some([SortKey { value: call.arguments[0].clone(), descending: call.name == "max" }])
                }
                _ => None,
            };
            let rows: Loop = match extreme.filter(|key| joined.order_by(key)) {
                Some([key]) => {
                    let rows = joined.into_loop();
                    Rc::new(move |next| rows(&mut || Ok(next()? && key.value.get()?.is_null())))
                }
                None => joined.into_loop(),
            };
            let (results, grouped) = (aggregates.slot.clone(), aggregates.grouped(rows, slots.clone(), groups));
            slots.push(results);
            grouped
        } else {
            joined.into_loop()
        };
        if let Some(having) = having {
            input = Rc::new(move |next| input(&mut || Ok(!having.get()?.is_true() || next()?)));
        }
        if !windows.calls.is_empty() {
            input = windows.windowed(input, slots);
        }
        Ok(finish(input, items, keys, sorted, select.distinct, limit))
    }
}

/// Evaluates arguments and hands them to a function that makes rows.
pub fn from_arguments<'a>(
    fields: Vec<Field>,
    arguments: Vec<Typed<'a>>,
    rows: impl Fn(&[Value]) -> Result<Vec<Row>> + 'a,
) -> Relation<'a> {
    Relation::computed(fields, move || rows(&evaluate(&arguments)?))
}
