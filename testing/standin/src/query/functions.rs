//! Built-in functions on values. Those that read the catalog are in `catalog::functions`.

use jiff::tz::TimeZone;

use super::expression::{compare, unify};
use super::{Binder, Context, Typed, aggregate, evaluate};
use crate::error::{Result, SqlError};
use crate::store::World;
use crate::syntax::ast::{Call, Comparison};
use crate::types::temporal::{self, DAY, HOUR, MINUTE, SECOND};
use crate::types::{Family, Kind, MAX, Type, Value, convert, display, hierarchy, rescale, spatial};
use crate::{catalog, cdc, server};

/// A function with fixed types, which gives NULL if an argument is NULL or if it finds no answer.
pub struct Function {
    pub names: &'static [&'static str],
    /// A letter for each argument: `s`tring, `i`nteger, `f`loat, `b`ytes, `l`SN or `t`ime. A capital one may be NULL or
    /// left out.
    pub arguments: &'static str,
    pub returns: Type,
    pub run: fn(Context, &[Value]) -> Option<Value>,
}

impl Function {
    pub const fn new(
        names: &'static [&'static str],
        arguments: &'static str,
        returns: Type,
        run: fn(Context, &[Value]) -> Option<Value>,
    ) -> Self {
        Self { names, arguments, returns, run }
    }

    fn bind<'a>(&'static self, cx: Context<'a>, arguments: Vec<Typed<'a>>) -> Result<Typed<'a>> {
        let fits =
            (self.arguments.matches(char::is_lowercase).count()..=self.arguments.len()).contains(&arguments.len());
        ensure!(fits, 174, "The {} function has the wrong number of arguments.", self.names[0]);
        let long = self.returns == Type::STRING && arguments.first().is_some_and(|first| first.ty.length == MAX);
        let typed = arguments.into_iter().zip(self.arguments.chars()).map(|(argument, letter)| {
            argument.to(match letter.to_ascii_lowercase() {
                's' => Type::LONG_STRING,
                'i' => Type::BIGINT,
                'f' => Type::FLOAT,
                'b' => Type::LONG_BYTES,
                'l' => Type::LSN,
                _ => Type::of(Kind::DateTime2),
            })
        });
        let (arguments, returns): (Vec<_>, _) = (typed.collect(), if long { Type::LONG_STRING } else { self.returns });
        Ok(Typed::new(returns, move || {
            let mut values = evaluate(&arguments)?;
            values.resize(self.arguments.len(), Value::Null);
            let missing = values
                .iter()
                .zip(self.arguments.chars())
                .any(|(value, letter)| value.is_null() && letter.is_lowercase());
            convert(if missing { Value::Null } else { (self.run)(cx, &values).into() }, returns, returns, None)
        }))
    }
}

const TEXT: Type = Type::STRING;
const MOMENT: Type = Type::of(Kind::DateTime2);
const ZONED: Type = Type::of(Kind::DateTimeOffset);

fn count(value: &Value) -> Option<usize> {
    usize::try_from(value.int()?).ok()
}

fn letters(text: &Value, skip: usize, take: usize) -> Option<String> {
    Some(text.text()?.chars().skip(skip).take(take).collect())
}

static PLAIN: &[Function] = &[
    Function::new(&["len"], "s", Type::INT, |_, a| {
        Some(a[0].text()?.trim_end_matches(' ').encode_utf16().count().into())
    }),
    Function::new(&["upper"], "s", TEXT, |_, a| Some(a[0].text()?.to_uppercase().into())),
    Function::new(&["lower"], "s", TEXT, |_, a| Some(a[0].text()?.to_lowercase().into())),
    Function::new(&["ltrim"], "s", TEXT, |_, a| Some(a[0].text()?.trim_start_matches(' ').into())),
    Function::new(&["rtrim"], "s", TEXT, |_, a| Some(a[0].text()?.trim_end_matches(' ').into())),
    Function::new(&["trim"], "s", TEXT, |_, a| Some(a[0].text()?.trim_matches(' ').into())),
    Function::new(&["reverse"], "s", TEXT, |_, a| Some(String::from_iter(a[0].text()?.chars().rev()).into())),
    Function::new(&["left"], "si", TEXT, |_, a| Some(letters(&a[0], 0, count(&a[1])?)?.into())),
    Function::new(&["right"], "si", TEXT, |_, a| {
        Some(letters(&a[0], a[0].text()?.chars().count().saturating_sub(count(&a[1])?), usize::MAX)?.into())
    }),
    Function::new(&["replace"], "sss", TEXT, |_, a| Some(a[0].text()?.replace(a[1].text()?, a[2].text()?).into())),
    Function::new(&["replicate"], "si", TEXT, |_, a| Some(a[0].text()?.repeat(count(&a[1])?).into())),
    Function::new(&["space"], "i", TEXT, |_, a| Some(" ".repeat(count(&a[0])?.min(4000)).into())),
    Function::new(&["stuff"], "siis", TEXT, |_, a| {
        let start = count(&a[1])?.checked_sub(1)?;
        Some((letters(&a[0], 0, start)? + a[3].text()? + &letters(&a[0], start + count(&a[2])?, usize::MAX)?).into())
    }),
    Function::new(&["charindex"], "ssI", Type::INT, |_, a| {
        let skip = count(&a[2]).unwrap_or(1).saturating_sub(1);
        let text = letters(&a[1], skip, usize::MAX)?.to_lowercase();
        Some(text.find(&a[0].text()?.to_lowercase()).map_or(0, |at| skip + text[..at].chars().count() + 1).into())
    }),
    Function::new(&["char", "nchar"], "i", Type::sized(Kind::NVarChar, 2), |_, a| {
        Some(char::from_u32(a[0].int()?.try_into().ok()?)?.to_string().into())
    }),
    Function::new(&["ascii", "unicode"], "s", Type::INT, |_, a| Some((a[0].text()?.chars().next()? as i32).into())),
    Function::new(&["quotename"], "sS", Type::sized(Kind::NVarChar, 258), |_, a| {
        let (open, close) =
            a[1].text().filter(|quote| !"[]".contains(quote)).map_or(("[", "]"), |quote| (quote, quote));
        let name = a[0].text().filter(|name| name.chars().count() <= 128)?;
        Some(format!("{open}{}{close}", name.replace(close, &close.repeat(2))).into())
    }),
    Function::new(&["parsename"], "si", Type::NAME, |_, a| {
        Some(crate::syntax::parts(a[0].text()?)?.into_iter().rev().nth(count(&a[1])?.checked_sub(1)?)?.into())
    }),
    Function::new(&["sqrt"], "f", Type::FLOAT, |_, a| {
        Some(a[0].float().filter(|number| *number >= 0.0)?.sqrt().into())
    }),
    Function::new(&["rand"], "", Type::FLOAT, |_, _| {
        let Value::Guid([a, b, c, d, ..]) = Value::new_guid() else { return None };
        Some((f64::from(u32::from_le_bytes([a, b, c, d])) / 2f64.powi(32)).into())
    }),
    Function::new(&["newid", "newsequentialid"], "", Type::of(Kind::Guid), |_, _| Some(Value::new_guid())),
    Function::new(&["getdate", "current_timestamp"], "", Type::DATETIME, |cx, _| {
        Some(Value::Moment(cx.world.now(), 0))
    }),
    Function::new(&["getutcdate"], "", Type::DATETIME, |cx, _| Some(Value::Moment(cx.world.utc(), 0))),
    Function::new(&["sysdatetime"], "", MOMENT, |cx, _| Some(Value::Moment(cx.world.now(), 0))),
    Function::new(&["sysutcdatetime"], "", MOMENT, |cx, _| Some(Value::Moment(cx.world.utc(), 0))),
    Function::new(&["sysdatetimeoffset"], "", ZONED, |cx, _| {
        Some(Value::Moment(cx.world.utc(), World::offset_in(&cx.world.zone, cx.world.utc())))
    }),
    Function::new(&["year"], "t", Type::INT, |_, a| Some(temporal::civil(a[0].ticks()?).year().into())),
    Function::new(&["month"], "t", Type::INT, |_, a| Some(i16::from(temporal::civil(a[0].ticks()?).month()).into())),
    Function::new(&["day"], "t", Type::INT, |_, a| Some(i16::from(temporal::civil(a[0].ticks()?).day()).into())),
];

/// A date part: a number of ticks, or of months.
#[derive(Clone, Copy)]
enum Part {
    Ticks(i64),
    Months(i64),
}

fn part(name: &str) -> Result<Part> {
    Ok(match name {
        "year" | "yy" | "yyyy" => Part::Months(12),
        "month" | "mm" | "m" => Part::Months(1),
        "day" | "dd" | "d" => Part::Ticks(DAY),
        "hour" | "hh" => Part::Ticks(HOUR),
        "minute" | "mi" | "n" => Part::Ticks(MINUTE),
        "second" | "ss" | "s" => Part::Ticks(SECOND),
        "millisecond" | "ms" => Part::Ticks(SECOND / 1000),
        "microsecond" | "mcs" => Part::Ticks(10),
        _ => unsupported!("the date part {name}"),
    })
}

impl Part {
    /// The boundaries between the year 1 and that time.
    fn count(self, ticks: i64) -> i64 {
        let civil = temporal::civil(ticks);
        match self {
            Self::Ticks(unit) => ticks / unit,
            Self::Months(unit) => (i64::from(civil.year()) * 12 + i64::from(civil.month()) - 1) / unit,
        }
    }

    fn add(self, number: i64, ticks: i64) -> Option<i64> {
        match self {
            Self::Ticks(unit) => ticks.checked_add(number.checked_mul(unit)?),
            Self::Months(unit) => {
                let months = jiff::Span::new().try_months(number * unit).ok()?;
                temporal::civil(ticks).checked_add(months).ok().map(temporal::ticks)
            }
        }
    }
}

/// A local time and its offset.
fn local(value: &Value) -> (i64, i16) {
    if let Value::Moment(utc, offset) = value { (utc + i64::from(*offset) * MINUTE, *offset) } else { (0, 0) }
}

/// Fills in `%s` and `%d` as `RAISERROR` does.
pub fn format_message(template: &str, arguments: &[Value]) -> String {
    let (mut text, mut rest, mut arguments) = (String::new(), template, arguments.iter());
    while let Some((before, after)) = rest.split_once('%') {
        let end = after.find(['s', 'd', 'i', 'u', '%']).map_or(after.len(), |at| at + 1);
        let filled = if after.starts_with('%') {
            Some("%".into())
        } else {
            arguments.next().and_then(|value| display(value, TEXT))
        };
        text.extend([before, filled.as_deref().unwrap_or("(null)")]);
        rest = &after[end..];
    }
    text + rest
}

/// A function that gives NULL if any argument is NULL.
fn strict<'a>(ty: Type, arguments: Vec<Typed<'a>>, run: impl Fn(&[Value]) -> Result<Value> + 'a) -> Typed<'a> {
    Typed::new(ty, move || {
        let values = evaluate(&arguments)?;
        if values.iter().any(Value::is_null) { Ok(Value::Null) } else { convert(run(&values)?, ty, ty, None) }
    })
}

fn first_value<'a>(ty: Type, values: Vec<Typed<'a>>) -> Typed<'a> {
    Typed::new(ty, move || {
        values.iter().map(Typed::get).find(|value| value != &Ok(Value::Null)).unwrap_or(Ok(Value::Null))
    })
}

impl<'a> Binder<'a> {
    pub(super) fn call(&mut self, call: &Call) -> Result<Typed<'a>> {
        let name = call.name.as_str();
        if aggregate::NAMES.contains(&name) {
            return self.aggregate(call);
        }
        let (cx, arguments) = (self.cx.within(&call.database)?, self.scalars(&call.arguments)?);
        let known = name != "current_timezone_id" || cx.world.version >= 2022;
        ensure!(known, 195, "'{name}' is not a recognized built-in function name.");
        let mut fixed = [PLAIN, catalog::FUNCTIONS, cdc::FUNCTIONS, server::tracking::FUNCTIONS].into_iter().flatten();
        match fixed.find(|function| function.names.contains(&name)) {
            Some(function) => function.bind(cx, arguments),
            None => generic(name, arguments),
        }
    }
}

/// Functions whose types follow their arguments.
fn generic<'a>(name: &str, arguments: Vec<Typed<'a>>) -> Result<Typed<'a>> {
    let ty = arguments.first().map_or(Type::UNTYPED, |first| first.ty);
    let at = |place: usize, ty: Type| arguments[place].clone().to(ty);
    let own = || arguments[0].clone();
    let bytes = |value: &Value| value.bytes().unwrap_or_default().to_vec();
    Ok(match (name, arguments.len()) {
        ("isnull", 2) if ty.kind != Kind::Untyped => first_value(ty, vec![own(), at(1, ty)]),
        ("isnull", 2) | ("coalesce", 2..) => {
            let (ty, values) = unify(arguments);
            first_value(ty, values)
        }
        ("nullif", 2) => {
            let (value, equal) = (own(), compare(Comparison::Equal, own(), arguments[1].clone())?);
            Typed::new(ty, move || if equal.get()?.is_true() { Ok(Value::Null) } else { value.get() })
        }
        ("concat", 2..) => {
            let ty = if arguments.iter().any(|part| part.ty.length == MAX) { Type::LONG_STRING } else { TEXT };
            let parts: Vec<_> = arguments.into_iter().map(|part| part.to(Type::LONG_STRING)).collect();
            Typed::new(ty, move || Ok(String::from_iter(evaluate(&parts)?.iter().filter_map(Value::text)).into()))
        }
        ("formatmessage", 1..) => Typed::new(TEXT, move || {
            let values = evaluate(&arguments)?;
            Ok(values[0].text().map(|template| format_message(template, &values[1..])).into())
        }),
        ("substring", 3) => {
            let result = if ty.family() == Family::Bytes { Type::LONG_BYTES } else { Type::LONG_STRING };
            strict(result, vec![at(0, result), at(1, Type::BIGINT), at(2, Type::BIGINT)], |a| {
                let (start, length) = (a[1].int().unwrap_or(0) - 1, a[2].int().unwrap_or(0));
                ensure!(length >= 0, 537, "Invalid length parameter passed to the LEFT or SUBSTRING function.");
                let (skip, take) = (start.max(0) as usize, (length + start.min(0)).max(0) as usize);
                Ok(match a[0].bytes() {
                    Some(bytes) => Vec::from_iter(bytes.iter().copied().skip(skip).take(take)).into(),
                    None => letters(&a[0], skip, take).into(),
                })
            })
        }
        ("datalength", 1) => own().map(if ty.is_max() { Type::BIGINT } else { Type::INT }, move |value| {
            Ok(match value {
                Value::Text(_) | Value::Bytes(_) => convert(value, ty, Type::LONG_BYTES, None)?.size().into(),
                _ => ty.max_length().into(),
            })
        }),
        ("hashbytes", 2) => {
            strict(Type::sized(Kind::VarBinary, 8000), vec![at(0, TEXT), at(1, Type::LONG_BYTES)], move |a| {
                let algorithm = a[0].text().unwrap_or_default().to_uppercase().replace("2_", "");
                let digest = openssl::hash::MessageDigest::from_name(&algorithm);
                Ok(digest
                    .and_then(|digest| openssl::hash::hash(digest, &bytes(&a[1])).ok())
                    .map(|hash| hash.to_vec())
                    .into())
            })
        }
        ("~", 1) if ty.kind == Kind::Bit => own().map(ty, |value| Ok((!value.is_true()).into())),
        ("~", 1) if ty.is_integer() => own().map(ty, |value| Ok(value.int().map(|number| !number).into())),
        ("power", 2) => strict(ty, vec![at(0, Type::FLOAT), at(1, Type::FLOAT)], |a| {
            Ok(a[0].float().zip(a[1].float()).map(|(base, power)| base.powf(power)).into())
        }),
        ("abs" | "floor" | "ceiling", 1) | ("round", 2) if ty.family() == Family::Number => rounding(name, arguments),
        ("sql_variant_property", 2) => strict(Type::VARIANT, vec![at(0, Type::VARIANT), at(1, TEXT)], |a| {
            let Value::Variant(inner) = &a[0] else { return Ok(Value::Null) };
            Ok(match a[1].text().unwrap_or_default().to_lowercase().as_str() {
                "basetype" => Value::variant(Type::NAME, inner.0.name()),
                "precision" => Value::variant(Type::INT, inner.0.catalog_precision()),
                "scale" => Value::variant(Type::INT, inner.0.scale),
                "maxlength" => Value::variant(Type::INT, inner.0.max_length()),
                other => unsupported!("the sql_variant property {other}"),
            })
        }),
        (".tostring" | ".astextzm", 1) if ty.is_clr() => at(0, Type::LONG_STRING),
        (".stastext", 1) if ty.kind >= Kind::Geometry => {
            own().map(Type::LONG_STRING, move |value| spatial::text(&bytes(&value), ty.kind, false).map(Value::from))
        }
        (".stsrid", 1) if ty.kind >= Kind::Geometry => own()
            .map(Type::INT, move |value| Ok(bytes(&value).first_chunk().map(|srid| i32::from_le_bytes(*srid)).into())),
        (".getlevel", 1) if ty.kind == Kind::HierarchyId => own().map(Type::of(Kind::SmallInt), move |value| {
            Ok((hierarchy::text(&bytes(&value))?.matches('/').count() - 1).into())
        }),
        ("hierarchyid::getroot", 0) => Typed::constant(Type::of(Kind::HierarchyId), Vec::new()),
        ("hierarchyid::parse", 1) => at(0, Type::of(Kind::HierarchyId)),
        ("geometry::parse", 1) => at(0, Type::of(Kind::Geometry)),
        ("geography::parse", 1) => at(0, Type::of(Kind::Geography)),
        ("geometry::stgeomfromtext" | "geography::stgeomfromtext", 2) | ("geometry::point" | "geography::point", 3) => {
            let kind = if name.starts_with("geometry") { Kind::Geometry } else { Kind::Geography };
            strict(Type::of(kind), arguments, move |a| {
                let number = |place: usize| display(&a[place], Type::FLOAT).unwrap_or_default();
                let text = match a.len() {
                    2 => number(0),
                    _ if kind == Kind::Geometry => format!("POINT ({} {})", number(0), number(1)),
                    _ => format!("POINT ({} {})", number(1), number(0)),
                };
                spatial::parse(&text, a[a.len() - 1].int().unwrap_or(0) as i32, kind).map(Value::from)
            })
        }
        _ => return dated(name, arguments),
    })
}

fn rounding<'a>(name: &str, arguments: Vec<Typed<'a>>) -> Typed<'a> {
    let (name, ty) = (name.to_owned(), arguments[0].ty);
    let whole = ty.is_decimal() && matches!(name.as_str(), "floor" | "ceiling");
    strict(if whole { Type::decimal(ty.precision, 0) } else { ty }, arguments, move |a| {
        let digits = a.get(1).and_then(Value::int).unwrap_or(0).clamp(0, 38) as u8;
        let (float, power) = (a[0].float().unwrap_or(0.0), 10f64.powi(digits.into()));
        Ok(match (name.as_str(), a[0].exact()) {
            ("abs", Some((units, scale))) => Value::decimal(units.abs(), scale),
            ("floor", Some((units, scale))) => Value::decimal(units.div_euclid(10i128.pow(scale.into())), 0),
            ("ceiling", Some((units, scale))) => Value::decimal(-(-units).div_euclid(10i128.pow(scale.into())), 0),
            (_, Some((units, scale))) => {
                rescale(units, scale, digits).map_or(a[0].clone(), |units| Value::decimal(units, digits))
            }
            ("abs", _) => float.abs().into(),
            ("floor", _) => float.floor().into(),
            ("ceiling", _) => float.ceil().into(),
            _ => ((float * power).round() / power).into(),
        })
    })
}

fn dated<'a>(name: &str, arguments: Vec<Typed<'a>>) -> Result<Typed<'a>> {
    let moment = |place: usize| match arguments[place].clone() {
        value if value.ty.family() == Family::Moment => value,
        value => value.to(Type::DATETIME),
    };
    let word = || Ok::<_, SqlError>(arguments[0].get()?.text().unwrap_or_default().to_owned());
    let zoned = || Type { scale: moment(0).ty.scale, ..ZONED };
    Ok(match (name, arguments.len()) {
        ("dateadd", 3) => {
            let (part, ty) = (part(&word()?)?, moment(2).ty);
            strict(ty, vec![arguments[1].clone().to(Type::INT), moment(2)], move |a| {
                let (ticks, offset) = local(&a[1]);
                temporal::fit(a[0].int().and_then(|number| part.add(number, ticks)).unwrap_or(-1), offset, ty)
            })
        }
        ("datediff" | "datediff_big", 3) => {
            let (part, ty) = (part(&word()?)?, if name == "datediff" { Type::INT } else { Type::BIGINT });
            let ends = [1, 2].map(|place| {
                if arguments[place].ty.family() == Family::Text {
                    arguments[place].clone().to(ZONED)
                } else {
                    moment(place)
                }
            });
            strict(ty, ends.into(), move |a| {
                Ok(a[0].ticks().zip(a[1].ticks()).map(|(from, to)| part.count(to) - part.count(from)).into())
            })
        }
        ("datepart", 2) if matches!(word()?.as_str(), "tzoffset" | "tz") => {
            moment(1).map(Type::INT, |value| Ok(local(&value).1.into()))
        }
        ("datepart", 2) if matches!(word()?.as_str(), "nanosecond" | "ns") => {
            moment(1).map(Type::INT, |value| Ok(Value::Int(local(&value).0 % SECOND * 100)))
        }
        ("datepart", 2) => {
            let part = part(&word()?)?;
            moment(1).map(Type::INT, move |value| {
                let (ticks, count) = (local(&value).0, part.count(local(&value).0));
                Ok(Value::Int(match part {
                    Part::Months(1) => count % 12 + 1,
                    Part::Months(_) => count,
                    Part::Ticks(DAY) => temporal::civil(ticks).day().into(),
                    Part::Ticks(HOUR) => count % 24,
                    Part::Ticks(unit) => count % if unit < SECOND { SECOND / unit } else { 60 },
                }))
            })
        }
        ("switchoffset" | "todatetimeoffset", 2) => {
            let keeps_instant = name == "switchoffset";
            strict(zoned(), vec![moment(0), arguments[1].clone()], move |a| {
                let offset = a[1].int().map(|minutes| minutes as i16).or(a[1].text().and_then(temporal::parse_offset));
                let offset = offset.ok_or_else(|| error!(9812, "The timezone provided is invalid."))?;
                let utc = if keeps_instant { a[0].ticks() } else { Some(local(&a[0]).0 - i64::from(offset) * MINUTE) };
                Ok(utc.map(|utc| Value::Moment(utc, offset)).into())
            })
        }
        ("at time zone", 2) => {
            let has_offset = arguments[0].ty.kind == Kind::DateTimeOffset;
            strict(zoned(), vec![moment(0), arguments[1].clone()], move |a| {
                let zone: TimeZone = server::zones::named(a[1].text().unwrap_or_default())?;
                let ticks = a[0].ticks().unwrap_or(0);
                let placed = zone.to_timestamp(temporal::civil(ticks)).ok().filter(|_| !has_offset);
                let utc = placed.map_or(ticks, |moment| temporal::YEAR_1970 + (moment.as_nanosecond() / 100) as i64);
                Ok(Value::Moment(utc, World::offset_in(&zone, utc)))
            })
        }
        (_, count) => unsupported!("the function {name} with {count} argument(s)"),
    })
}
