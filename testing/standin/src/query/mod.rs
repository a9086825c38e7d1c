//! Turns queries and expressions into closures that read one snapshot of the world.
//!
//! Each table in a query has a slot that holds its current row. Loops fill the slots and expressions read them, so a
//! correlated subquery needs nothing special.

mod aggregate;
mod arithmetic;
mod context;
mod expression;
mod functions;
mod join;
mod seek;
mod select;
mod source;

use std::cell::RefCell;
use std::rc::Rc;

pub use context::Context;
pub use functions::{Function, format_message};

use crate::error::Result;
use crate::syntax::ast::Cte;
use crate::types::{Field, Row, Type, Value, convert};

pub type Eval<'a> = Rc<dyn Fn() -> Result<Value> + 'a>;
pub type Slot = Rc<RefCell<Option<Row>>>;

/// Takes a row, and says whether it wants more.
pub type Sink<'s> = &'s mut dyn FnMut(Row) -> Result<bool>;

/// Fills slots and calls back for each combination, until told to stop. Says whether it reached the end.
pub type Loop<'a> = Rc<dyn Fn(&mut dyn FnMut() -> Result<bool>) -> Result<bool> + 'a>;

#[derive(Clone)]
pub struct Typed<'a> {
    pub ty: Type,
    pub eval: Eval<'a>,
    /// The source and place, if this is a bare column.
    pub column: Option<(usize, usize)>,
}

impl<'a> Typed<'a> {
    pub fn new(ty: Type, eval: impl Fn() -> Result<Value> + 'a) -> Self {
        Self { ty, eval: Rc::new(eval), column: None }
    }

    pub fn constant(ty: Type, value: impl Into<Value>) -> Self {
        let value = value.into();
        Self::new(ty, move || Ok(value.clone()))
    }

    pub fn get(&self) -> Result<Value> {
        (self.eval)()
    }

    /// Applies a function to every value but NULL.
    pub fn map(self, ty: Type, function: impl Fn(Value) -> Result<Value> + 'a) -> Self {
        Self::new(ty, move || self.get().and_then(|value| if value.is_null() { Ok(value) } else { function(value) }))
    }

    pub fn to(self, ty: Type) -> Self {
        let from = self.ty;
        if from == ty { self } else { self.map(ty, move |value| convert(value, from, ty, None)) }
    }
}

#[derive(Clone)]
pub struct Relation<'a> {
    pub fields: Vec<Field>,
    pub run: Rc<dyn Fn(Sink) -> Result<bool> + 'a>,
}

impl<'a> Relation<'a> {
    pub fn new(fields: Vec<Field>, run: impl Fn(Sink) -> Result<bool> + 'a) -> Self {
        Self { fields, run: Rc::new(run) }
    }

    /// Rows that are computed all at once.
    pub fn computed(fields: Vec<Field>, rows: impl Fn() -> Result<Vec<Row>> + 'a) -> Self {
        Self::new(fields, move |sink| feed(rows()?, sink))
    }

    pub fn rows(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        (self.run)(&mut |row| {
            rows.push(row);
            Ok(true)
        })?;
        Ok(rows)
    }
}

pub fn feed(rows: impl IntoIterator<Item = Row>, sink: Sink) -> Result<bool> {
    for row in rows {
        if !sink(row)? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn evaluate(values: &[Typed]) -> Result<Vec<Value>> {
    let mut row = Vec::with_capacity(values.len());
    for value in values {
        row.push(value.get()?);
    }
    Ok(row)
}

/// A table of a query, under its alias.
#[derive(Clone)]
pub struct Bound {
    pub id: usize,
    pub alias: String,
    pub fields: Vec<Field>,
    pub slot: Slot,
}

/// The names and pending work of one `SELECT`.
#[derive(Default)]
struct Scope<'a> {
    sources: Vec<Bound>,
    aggregates: aggregate::Pending<'a>,
    windows: aggregate::Pending<'a>,
}

pub struct Binder<'a> {
    pub cx: Context<'a>,
    scopes: Vec<Scope<'a>>,
    pub ctes: Vec<Cte>,
    /// The source and place of every column bound so far.
    touched: Vec<(usize, usize)>,
    last_source: usize,
}

impl<'a> Binder<'a> {
    pub fn new(cx: Context<'a>) -> Self {
        Self { cx, scopes: vec![Scope::default()], ctes: Vec::new(), touched: Vec::new(), last_source: 0 }
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a binder keeps its first scope")
    }

    pub fn sources(&mut self) -> &[Bound] {
        &self.scope().sources
    }

    /// Brings a table's columns into scope.
    pub fn expose(&mut self, alias: &str, fields: Vec<Field>) -> Slot {
        self.last_source += 1;
        let bound = Bound { id: self.last_source, alias: alias.to_owned(), fields, slot: Slot::default() };
        self.scope().sources.push(bound.clone());
        bound.slot
    }

    /// Binds something, and lists the sources already in scope that it reads.
    fn watching<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<usize>)> {
        let (start, last) = (self.touched.len(), self.last_source);
        let bound = bind(self)?;
        Ok((bound, self.touched[start..].iter().map(|column| column.0).filter(|id| *id <= last).collect()))
    }
}

fn read<'a>(slot: &Slot, place: usize, ty: Type) -> Typed<'a> {
    let slot = slot.clone();
    Typed::new(ty, move || Ok(slot.borrow().as_ref().map_or(Value::Null, |row| row[place].clone())))
}
