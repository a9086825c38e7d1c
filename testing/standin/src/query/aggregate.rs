//! Aggregates and window functions.

use std::cmp::Ordering;
use std::rc::Rc;

use super::select::{SortKey, order_of};
use super::{Binder, Loop, Slot, Typed, evaluate, read};
use crate::error::Result;
use crate::syntax::ast::Call;
use crate::types::{Family, Kind, Row, Type, Value, convert};

pub const NAMES: [&str; 8] = ["count", "count_big", "sum", "avg", "min", "max", "string_agg", "row_number"];

#[derive(Clone)]
pub struct Aggregate<'a> {
    pub name: String,
    pub arguments: Vec<Typed<'a>>,
    distinct: bool,
    order: Vec<SortKey<'a>>,
    partition: Vec<SortKey<'a>>,
    ty: Type,
}

/// The calls found in one `SELECT`, and the slot that will hold their results.
#[derive(Clone, Default)]
pub struct Pending<'a> {
    pub calls: Vec<Aggregate<'a>>,
    pub slot: Slot,
    /// The stretches of `Binder::touched` that their arguments cover.
    pub spans: Vec<std::ops::Range<usize>>,
}

/// The rows in some slots at one moment.
type Frame = Vec<Option<Row>>;

fn restore(slots: &[Slot], frame: &Frame) {
    for (slot, row) in slots.iter().zip(frame) {
        slot.replace(row.clone());
    }
}

fn gather(input: &Loop, slots: &[Slot]) -> Result<Vec<Frame>> {
    let mut frames = Vec::new();
    input(&mut || {
        frames.push(slots.iter().map(|slot| slot.borrow().clone()).collect());
        Ok(true)
    })?;
    Ok(frames)
}

/// Sorts the chosen frames, and splits them where the keys differ.
fn split(slots: &[Slot], frames: &[Frame], chosen: Vec<usize>, keys: &[SortKey]) -> Result<Vec<Vec<usize>>> {
    if keys.is_empty() {
        return Ok(vec![chosen]);
    }
    let key_of = |at: usize| {
        restore(slots, &frames[at]);
        Ok((keys.iter().map(|key| key.value.get()).collect::<Result<Vec<_>>>()?, at))
    };
    let mut keyed = chosen.into_iter().map(key_of).collect::<Result<Vec<_>>>()?;
    keyed.sort_by(|a, b| order_of(keys, &a.0, &b.0));
    let runs = keyed.chunk_by(|a, b| order_of(keys, &a.0, &b.0).is_eq());
    Ok(runs.map(|run| run.iter().map(|entry| entry.1).collect()).collect())
}

impl Aggregate<'_> {
    fn over(&self, slots: &[Slot], frames: &[Frame], group: &[usize]) -> Result<Value> {
        let (argument, mut values) = (&self.arguments[0], Vec::new());
        for at in split(slots, frames, group.to_vec(), &self.order)?.concat() {
            restore(slots, &frames[at]);
            values.extend(Some(argument.get()?).filter(|value| !value.is_null()));
        }
        let order = |a: &Value, b: &Value| -> Ordering { a.compare(b, argument.ty.collation()) };
        if self.distinct {
            values.sort_by(order);
            values.dedup_by(|a, b| order(a, b).is_eq());
        }
        let divisor = if self.name == "avg" { values.len() } else { 1 };
        let value = match self.name.as_str() {
            "count" | "count_big" => values.len().into(),
            _ if values.is_empty() => Value::Null,
            "min" => values.into_iter().min_by(order).into(),
            "max" => values.into_iter().max_by(order).into(),
            "string_agg" => {
                let separator = self.arguments[1].get()?;
                values.iter().filter_map(Value::text).collect::<Vec<_>>().join(separator.text().unwrap_or("")).into()
            }
            _ if self.ty.kind == Kind::Float => {
                (values.iter().filter_map(Value::float).sum::<f64>() / divisor as f64).into()
            }
            _ => {
                let total =
                    values.iter().filter_map(Value::exact).try_fold(0i128, |sum, value| sum.checked_add(value.0));
                let total = total.ok_or_else(|| error!(8115, "Arithmetic overflow error in {}.", self.name))?;
                Value::decimal(total / divisor as i128, self.ty.scale)
            }
        };
        convert(value, self.ty, self.ty, None)
    }
}

impl<'a> Pending<'a> {
    /// Yields once for each group, with one of its rows in `slots` and its aggregates in this slot.
    pub fn grouped(self, input: Loop<'a>, slots: Vec<Slot>, keys: Vec<SortKey<'a>>) -> Loop<'a> {
        Rc::new(move |next| {
            let frames = gather(&input, &slots)?;
            for group in split(&slots, &frames, (0..frames.len()).collect(), &keys)? {
                let values = self.calls.iter().map(|call| call.over(&slots, &frames, &group)).collect::<Result<_>>()?;
                self.slot.replace(Some(values));
                group.first().inspect(|first| restore(&slots, &frames[**first]));
                if !next()? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    /// Yields each row, with its window functions in this slot.
    pub fn windowed(self, input: Loop<'a>, slots: Vec<Slot>) -> Loop<'a> {
        Rc::new(move |next| {
            let frames = gather(&input, &slots)?;
            let mut results = vec![Vec::new(); frames.len()];
            for call in &self.calls {
                for group in split(&slots, &frames, (0..frames.len()).collect(), &call.partition)? {
                    let whole =
                        if call.arguments.is_empty() { None } else { Some(call.over(&slots, &frames, &group)?) };
                    for (at, number) in split(&slots, &frames, group, &call.order)?.concat().into_iter().zip(1i64..) {
                        results[at].push(whole.clone().unwrap_or(number.into()));
                    }
                }
            }
            for (frame, values) in frames.iter().zip(results) {
                restore(&slots, frame);
                self.slot.replace(Some(values.into()));
                if !next()? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }
}

impl<'a> Binder<'a> {
    pub(super) fn aggregate(&mut self, call: &Call) -> Result<Typed<'a>> {
        let (name, start) = (call.name.clone(), self.touched.len());
        let mut arguments = self.scalars(&call.arguments)?;
        let wanted =
            [("row_number", 0), ("string_agg", 2)].iter().find(|entry| entry.0 == name).map_or(1, |entry| entry.1);
        ensure!(arguments.len() == wanted, 174, "The {name} function requires {wanted} argument(s).");
        ensure!(
            name != "string_agg" || self.cx.world.version > 2016,
            195,
            "'STRING_AGG' is not a recognized function name."
        );
        if call.window.is_some() && !call.order.is_empty() && name != "row_number" {
            unsupported!("running totals");
        }
        let own = arguments.first().map_or(Type::BIGINT, |argument| argument.ty);
        let ty = match name.as_str() {
            "count" => Type::INT,
            "count_big" | "row_number" => Type::BIGINT,
            "string_agg" => {
                arguments[0] = arguments[0].clone().to(Type::LONG_STRING);
                Type::LONG_STRING
            }
            _ if own.kind == Kind::Bit => fail!(8117, "Operand data type bit is invalid for {name} operator."),
            "min" | "max" => own,
            _ if own.family() != Family::Number => {
                fail!(8117, "Operand data type {} is invalid for {name} operator.", own.name())
            }
            _ if own.is_decimal() => Type::decimal(38, own.scale),
            _ if own.kind >= Kind::Real => Type::FLOAT,
            _ => own.common(Type::INT),
        };
        let (order, partition) =
            (self.sort_keys(&call.order)?, self.group_keys(call.window.as_deref().unwrap_or_default())?);
        let (span, scope) = (start..self.touched.len(), self.scope());
        let pending = if call.window.is_some() { &mut scope.windows } else { &mut scope.aggregates };
        pending.spans.push(span);
        pending.calls.push(Aggregate { name, arguments, distinct: call.distinct, order, partition, ty });
        Ok(read(&pending.slot, pending.calls.len() - 1, ty))
    }
}

/// A row of results, for callers that have their values bound.
pub fn project(values: &[Typed]) -> Result<Row> {
    evaluate(values).map(Row::from)
}
