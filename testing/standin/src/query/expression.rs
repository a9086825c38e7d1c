//! Scalar expressions, and conditions in three-valued logic.

use std::cell::OnceCell;
use std::cmp::Ordering;

use super::arithmetic::arithmetic;
use super::{Binder, Bound, Typed, read};
use crate::error::Result;
use crate::syntax::ast::{Comparison, Expr, Query};
use crate::types::{Collation, Family, Kind, MAX, Row, Type, Value, convert, same};

impl Comparison {
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}

/// Converts one side, if need be, so that the two compare.
pub fn comparable<'a>(left: Typed<'a>, right: Typed<'a>) -> Result<(Typed<'a>, Typed<'a>, &'static Collation)> {
    let (a, b) = (left.ty, right.ty);
    ensure!(
        a.is_comparable() && b.is_comparable(),
        402,
        "The data types {} and {} cannot be compared.",
        a.name(),
        b.name()
    );
    if let (Some(one), Some(other), Some(_), Some(_)) = (a.collation, b.collation, left.column, right.column) {
        ensure!(
            one == other,
            468,
            "Cannot resolve the collation conflict between \"{}\" and \"{}\".",
            one.name,
            other.name
        );
    }
    let ty = a.common(b);
    let collation = if left.column.is_some() { b.collation.or(a.collation) } else { a.collation.or(b.collation) };
    let fit = |side: Typed<'a>| match side.ty.family() {
        family if family == ty.family() && family != Family::Other => side,
        _ => side.to(ty),
    };
    Ok((fit(left), fit(right), collation.unwrap_or(Collation::DEFAULT)))
}

pub fn compare<'a>(comparison: Comparison, left: Typed<'a>, right: Typed<'a>) -> Result<Typed<'a>> {
    let (left, right, collation) = comparable(left, right)?;
    Ok(Typed::new(Type::BIT, move || {
        let (a, b) = (left.get()?, right.get()?);
        Ok(if a.is_null() || b.is_null() { Value::Null } else { comparison.holds(a.compare(&b, collation)).into() })
    }))
}

/// `AND` if one false term decides, `OR` if one true term does.
fn decide(terms: impl Iterator<Item = Result<Value>>, decisive: bool) -> Result<Value> {
    let mut outcome = Value::from(!decisive);
    for term in terms {
        match term? {
            Value::Null => outcome = Value::Null,
            value if value.is_true() == decisive => return Ok(value),
            _ => {}
        }
    }
    Ok(outcome)
}

/// Converts all to the type that holds each.
pub fn unify(values: Vec<Typed<'_>>) -> (Type, Vec<Typed<'_>>) {
    let ty = values.iter().fold(Type::UNTYPED, |ty, value| ty.common(value.ty));
    (ty, values.into_iter().map(|value| value.to(ty)).collect())
}

fn like(text: &[char], pattern: &[char], escape: Option<char>) -> bool {
    let step = |fits: bool, rest: &[char]| fits && like(&text[1..], rest, escape);
    match (pattern, text.first()) {
        ([], _) => text.iter().all(|letter| *letter == ' '),
        ([first, wanted, rest @ ..], letter) if Some(*first) == escape => step(letter == Some(wanted), rest),
        (['%', rest @ ..], _) => (0..=text.len()).any(|skip| like(&text[skip..], rest, escape)),
        (_, None) => false,
        (['[', rest @ ..], Some(letter)) => {
            let Some(end) = rest.iter().position(|symbol| *symbol == ']') else { return false };
            let set = rest[..end].strip_prefix(&['^']).unwrap_or(&rest[..end]);
            let in_range = set.windows(3).any(|range| range[1] == '-' && (range[0]..=range[2]).contains(letter));
            step((in_range || set.contains(letter)) == (set.len() == end), &rest[end + 1..])
        }
        ([wanted, rest @ ..], Some(letter)) => step(*wanted == '_' || wanted == letter, rest),
    }
}

impl<'a> Binder<'a> {
    pub fn scalars(&mut self, exprs: &[Expr]) -> Result<Vec<Typed<'a>>> {
        exprs.iter().map(|expr| self.scalar(expr)).collect()
    }

    pub fn scalar(&mut self, expr: &Expr) -> Result<Typed<'a>> {
        Ok(match expr {
            Expr::Literal(value, ty) if ty.kind == Kind::VarChar => {
                let in_code_page = Type { collation: Some(self.cx.database.collation), length: MAX, ..*ty };
                Typed::constant(*ty, convert(value.clone(), *ty, in_code_page, None)?)
            }
            Expr::Literal(value, ty) => Typed::constant(*ty, value),
            Expr::Variable(name) => {
                let variable = self.cx.session.variable(name)?;
                Typed::new(variable.ty, move || Ok(variable.value.borrow().clone()))
            }
            Expr::Column(parts) => self.column(parts)?,
            Expr::Negate(value) => {
                let value = self.scalar(value)?;
                let ty = if value.ty.kind == Kind::TinyInt { Type::of(Kind::SmallInt) } else { value.ty };
                match ty.kind {
                    // A product would lose digits of a wide decimal.
                    Kind::Decimal | Kind::Numeric => value.map(ty, |value| {
                        Ok(value.exact().map_or(value, |(units, scale)| Value::decimal(-units, scale)))
                    }),
                    _ => arithmetic('*', value, Typed::constant(Type::of(Kind::SmallInt), -1))?.to(ty),
                }
            }
            Expr::Arithmetic(operator, left, right) => arithmetic(*operator, self.scalar(left)?, self.scalar(right)?)?,
            Expr::Case(arms, otherwise) => {
                let tests = arms.iter().map(|arm| self.condition(&arm.0)).collect::<Result<Vec<_>>>()?;
                let values = arms.iter().map(|arm| &arm.1).chain([&**otherwise]).map(|value| self.scalar(value));
                let (ty, values) = unify(values.collect::<Result<_>>()?);
                Typed::new(ty, move || {
                    for (test, value) in tests.iter().zip(&values) {
                        if test.get()?.is_true() {
                            return value.get();
                        }
                    }
                    values[tests.len()].get()
                })
            }
            Expr::Cast { value, ty, style, or_null } => {
                let (value, style, or_null) = (self.scalar(value)?, *style, *or_null);
                let own = Some(self.cx.database.collation).filter(|own| *own != Collation::DEFAULT);
                let collation = value.ty.collation.or(own).filter(|_| ty.family() == Family::Text);
                let (from, ty) = (value.ty, Type { collation, ..*ty });
                value.map(ty, move |value| match convert(value, from, ty, style) {
                    Err(error) if or_null && !matches!(error.number, 529 | crate::UNSUPPORTED) => Ok(Value::Null),
                    outcome => outcome,
                })
            }
            Expr::Collate(value, collation) => {
                let value = self.scalar(value)?;
                let ty = Type { collation: collation.or(Some(self.cx.database.collation)), ..value.ty };
                Typed { column: None, ..value.to(ty) }
            }
            Expr::Call(call) => self.call(call)?,
            Expr::Subquery(query) => {
                let (ty, values) = self.subquery(query, 2, true)?;
                Typed::new(ty, move || {
                    let values = values()?;
                    ensure!(values.len() < 2, 512, "Subquery returned more than 1 value.");
                    Ok(values.first().into())
                })
            }
            _ => fail!(102, "Incorrect syntax: a condition or DEFAULT stands where a value is expected."),
        })
    }

    /// The first values of a query's first column. They are kept if the query reads no outer row.
    fn subquery(
        &mut self,
        query: &Query,
        limit: usize,
        one_column: bool,
    ) -> Result<(Type, impl Fn() -> Result<Row> + use<'a>)> {
        let (relation, outer) = self.watching(|binder| binder.query(query))?;
        ensure!(
            !one_column || relation.fields.len() == 1,
            116,
            "Only one expression can be specified in the select list."
        );
        let kept = OnceCell::new();
        Ok((relation.fields[0].ty, move || {
            if let Some(values) = kept.get() {
                return Ok(Clone::clone(values));
            }
            let mut values = Vec::new();
            (relation.run)(&mut |row| {
                values.push(row[0].clone());
                Ok(values.len() < limit)
            })?;
            let values: Row = values.into();
            Ok(if outer.is_empty() { kept.get_or_init(|| values).clone() } else { values })
        }))
    }

    pub fn condition(&mut self, expr: &Expr) -> Result<Typed<'a>> {
        Ok(match expr {
            Expr::Compare(comparison, left, right) => compare(*comparison, self.scalar(left)?, self.scalar(right)?)?,
            Expr::And(terms) | Expr::Or(terms) => {
                let decisive = matches!(expr, Expr::Or(_));
                let terms = terms.iter().map(|term| self.condition(term)).collect::<Result<Vec<_>>>()?;
                Typed::new(Type::BIT, move || decide(terms.iter().map(Typed::get), decisive))
            }
            Expr::Not(test) => self.condition(test)?.map(Type::BIT, |value| Ok((!value.is_true()).into())),
            Expr::IsNull(value) => {
                let value = self.scalar(value)?;
                Typed::new(Type::BIT, move || Ok(value.get()?.is_null().into()))
            }
            Expr::Like { value, pattern, escape } => {
                let (value, escape) = (self.scalar(value)?, *escape);
                let collation = value.ty.collation();
                let sides = [value, self.scalar(pattern)?].map(|side| side.to(Type::LONG_STRING));
                Typed::new(Type::BIT, move || {
                    let letters = |side: &Typed| -> Result<Option<Vec<char>>> {
                        Ok(side.get()?.text().map(|text| text.chars().map(|letter| collation.fold(letter)).collect()))
                    };
                    let both = letters(&sides[0])?.zip(letters(&sides[1])?);
                    Ok(both.map(|(text, pattern)| like(&text, &pattern, escape)).into())
                })
            }
            Expr::In(value, query) => {
                let (value, (ty, values)) = (self.scalar(value)?, self.subquery(query, usize::MAX, true)?);
                let candidate = super::Slot::default();
                let equal = compare(Comparison::Equal, value, read(&candidate, 0, ty))?;
                Typed::new(Type::BIT, move || {
                    let test = |value: &Value| {
                        candidate.replace(Some(row![value]));
                        equal.get()
                    };
                    decide(values()?.iter().map(test), true)
                })
            }
            Expr::Exists(query) => {
                let (_, values) = self.subquery(query, 1, false)?;
                Typed::new(Type::BIT, move || Ok((!values()?.is_empty()).into()))
            }
            _ => fail!(4145, "An expression of non-boolean type specified in a context where a condition is expected."),
        })
    }

    pub(super) fn field(&mut self, source: &Bound, place: usize) -> Typed<'a> {
        self.touched.push((source.id, place));
        Typed { column: Some((source.id, place)), ..read(&source.slot, place, source.fields[place].ty) }
    }

    fn column(&mut self, parts: &[String]) -> Result<Typed<'a>> {
        let (name, table) = (&parts[parts.len() - 1], parts.iter().rev().nth(1));
        for scope in self.scopes.iter().rev() {
            let sources = scope.sources.iter().filter(|source| table.is_none_or(|table| same(table, &source.alias)));
            let place = |source: &Bound| source.fields.iter().position(|field| same(&field.name, name));
            let mut found = sources.clone().filter_map(|source| Some((source, place(source)?)));
            if let Some((source, place)) = found.next() {
                ensure!(found.next().is_none(), 209, "Ambiguous column name '{name}'.");
                return Ok(self.field(&source.clone(), place));
            }
            ensure!(table.is_none() || sources.count() == 0, 207, "Invalid column name '{name}'.");
        }
        ensure!(table.is_some(), 207, "Invalid column name '{name}'.");
        fail!(4104, "The multi-part identifier \"{}\" could not be bound.", parts.join("."))
    }
}
