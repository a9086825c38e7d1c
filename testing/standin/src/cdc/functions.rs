//! CDC's scalar functions, and each instance's two query functions.

use super::{Instance, LEADING_COLUMNS};
use crate::error::Result;
use crate::query::{Context, Function, Relation, Typed};
use crate::store::{Lsn, Table};
use crate::syntax::ast::Name;
use crate::types::{Row, Type, Value, same};

fn ordinal(cx: Context, arguments: &[Value]) -> Option<usize> {
    let (instance, name) = (cx.database.cdc.as_ref()?.instance(arguments[0].text()?)?, arguments[1].text()?);
    Some(instance.columns.iter().position(|column| same(&column.name, name))? + 1)
}

fn is_set(ordinal: usize, mask: &Value) -> Option<Value> {
    let bit = ordinal.checked_sub(1)?;
    Some(mask.bytes()?.iter().rev().nth(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1).into())
}

pub static FUNCTIONS: &[Function] = &[
    Function::new(&["sys.fn_cdc_get_max_lsn"], "", Type::LSN, |cx, _| Some(cx.database.max_lsn()?.into())),
    Function::new(&["sys.fn_cdc_get_min_lsn"], "s", Type::LSN, |cx, a| {
        let instance = cx.database.cdc.as_ref().and_then(|cdc| cdc.instance(a[0].text()?));
        Some(instance.filter(|own| own.is_readable(cx)).map_or(Some(Lsn::default()), |own| own.start).into())
    }),
    Function::new(&["sys.fn_cdc_increment_lsn"], "l", Type::LSN, |_, a| Some(Lsn::of(&a[0])?.offset(1).into())),
    Function::new(&["sys.fn_cdc_decrement_lsn"], "l", Type::LSN, |_, a| Some(Lsn::of(&a[0])?.offset(-1).into())),
    Function::new(&["sys.fn_cdc_map_lsn_to_time"], "l", Type::DATETIME, |cx, a| {
        let rows = &cx.database.mapping()?.rows;
        let row = rows.range((0, 0), rows.seek(|row| row[0].bytes() <= a[0].bytes())).next_back()?;
        (row[0] == a[0] || !cx.world.switch("lsn_to_time_needs_exact_match")).then(|| row[2].clone())
    }),
    Function::new(&["sys.fn_cdc_map_time_to_lsn"], "st", Type::LSN, |cx, a| {
        let (relation, rows, time) = (a[0].text()?.to_lowercase(), cx.database.mapping()?.rows.iter(), a[1].ticks());
        let (equal, ended) = (relation.ends_with(" or equal"), |row: &&Row| row[2].ticks());
        let row = match relation.trim_end_matches(" or equal") {
            "largest less than" => {
                rows.filter(|row| ended(row) < time || (equal && ended(row) == time)).max_by_key(ended)
            }
            "smallest greater than" => {
                rows.filter(|row| ended(row) > time || (equal && ended(row) == time)).min_by_key(ended)
            }
            _ => None,
        };
        Some(row?[0].clone())
    }),
    Function::new(&["sys.fn_cdc_get_column_ordinal"], "ss", Type::INT, |cx, a| Some(ordinal(cx, a)?.into())),
    Function::new(&["sys.fn_cdc_is_bit_set"], "ib", Type::BIT, |_, a| is_set(a[0].int()? as usize, &a[1])),
    Function::new(&["sys.fn_cdc_has_column_changed"], "ssb", Type::BIT, |cx, a| is_set(ordinal(cx, a)?, &a[2])),
];

/// `cdc.fn_cdc_get_all_changes_…` or `cdc.fn_cdc_get_net_changes_…`.
pub fn query_function<'a>(cx: Context<'a>, name: &Name, arguments: Vec<Typed<'a>>) -> Result<Relation<'a>> {
    let find = |prefix: &str| {
        cx.database.cdc.as_ref()?.instance(name.object.strip_prefix(prefix).filter(|_| same(name.schema(), "cdc"))?)
    };
    let (instance, net) = match (find("fn_cdc_get_all_changes_"), find("fn_cdc_get_net_changes_")) {
        (Some(instance), _) => (instance, false),
        (_, Some(instance)) if instance.net_changes => (instance, true),
        _ => fail!(208, "Invalid object name '{name}'."),
    };
    ensure!(instance.is_readable(cx), 229, "The SELECT permission was denied on the object '{}'.", name.object);
    let too_few =
        error!(313, "An insufficient number of arguments were supplied for the procedure or function {name} ... .");
    let [from, to, filter] = <[Typed; 3]>::try_from(arguments).map_err(|_| too_few.clone())?;
    let (from, to, filter) = (from.to(Type::LSN), to.to(Type::LSN), filter.to(Type::NAME));
    let table = &cx.database.tables[&instance.table];
    let leading: &[usize] = if net { &[0, 3, 4] } else { &[0, 2, 3, 4] };
    let places: Vec<_> =
        leading.iter().copied().chain(LEADING_COLUMNS..LEADING_COLUMNS + instance.columns.len()).collect();
    let fields = table.fields();
    Ok(Relation::computed(places.iter().map(|place| fields[*place].clone()).collect(), move || {
        let (from, to, filter) = (Lsn::of(&from.get()?), Lsn::of(&to.get()?), filter.get()?);
        let filter = filter.text().unwrap_or_default().trim().to_lowercase();
        let filters: &[&str] =
            if net { &["all", "all with mask", "all with merge"] } else { &["all", "all update old"] };
        let in_range =
            instance.start.is_some() && from >= instance.start && to.is_some() && to <= cx.database.max_lsn();
        if !in_range || !filters.contains(&filter.as_str()) || (from > to && cx.world.switch("reversed_range_fails")) {
            return Err(crate::SqlError { reach: crate::error::Reach::Statement, ..too_few.clone() });
        }
        let (start, end) =
            (table.rows.seek(|row| Lsn::of(&row[0]) < from), table.rows.seek(|row| Lsn::of(&row[0]) <= to));
        let rows =
            table.rows.range(start, end).filter(|row| row[3] != Value::Int(3) || filter == "all update old").cloned();
        let rows = if net { fold(instance, table, rows.collect(), &filter) } else { rows.collect() };
        Ok(rows.iter().map(|row| places.iter().map(|place| row[*place].clone()).collect()).collect())
    }))
}

/// Each key's last row, with its net operation.
fn fold(instance: &Instance, table: &Table, mut rows: Vec<Row>, filter: &str) -> Vec<Row> {
    let key: Vec<usize> = instance.key.iter().map(|ordinal| LEADING_COLUMNS + ordinal).collect();
    rows.sort_by(|a, b| table.compare(&key, a, b));
    let net = |history: &[Row]| {
        let mut row = history.last()?.to_vec();
        let operation = match (history[0][3].int()?, row[3].int()?) {
            (2, 1) => return None,
            (_, 1) => 1,
            _ if filter == "all with merge" => 5,
            (2, _) => 2,
            _ => 4,
        };
        let masks = history.iter().filter_map(|row| row[4].bytes().map(<[u8]>::to_vec));
        let mask = masks.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a | b).collect());
        (row[3], row[4]) = (operation.into(), mask.filter(|_| operation == 4 && filter == "all with mask").into());
        Some(Row::from(row))
    };
    rows.chunk_by(|a, b| table.compare(&key, a, b).is_eq()).filter_map(net).collect()
}
