//! Functions that read the catalog, the server's properties or the session's state.

use super::object_id;
use crate::error::SqlError;
use crate::query::{Context, Function};
use crate::server::zones;
use crate::store::{Edition, PAGE, Platform, Table};
use crate::syntax;
use crate::types::{Collation, KINDS, Kind, Type, Value, same};

const NAME: Type = Type::NAME;
const INT: Type = Type::INT;

pub fn sid(login: &str) -> Vec<u8> {
    if login == "sa" { vec![1] } else { openssl::sha::sha256(login.to_lowercase().as_bytes())[..16].to_vec() }
}

pub fn principal_id(cx: Context, name: &str) -> Option<usize> {
    cx.database.principals.iter().position(|principal| same(&principal.name, name))
}

fn table<'a>(cx: Context<'a>, id: &Value) -> Option<&'a Table> {
    cx.database.tables.get(&(id.int()? as i32)).map(|table| &**table).filter(|table| cx.sees(&table.schema, table.id))
}

/// An object's schema and name.
fn object<'a>(cx: Context<'a>, id: &Value) -> Option<(&'a String, &'a String)> {
    let routine = cx.database.routines.iter().find(|routine| Some(routine.id.into()) == id.int());
    table(cx, id).map(|table| (&table.schema, &table.name)).or(routine.map(|routine| (&routine.schema, &routine.name)))
}

fn caught(cx: Context<'_>) -> Option<&SqlError> {
    cx.session.caught.last()
}

fn text(value: impl Into<Value>) -> Option<Value> {
    Some(Value::variant(NAME, value))
}

fn number(value: impl Into<Value>) -> Option<Value> {
    Some(Value::variant(INT, value))
}

fn edition(cx: Context) -> (i32, &'static str) {
    match (cx.world.platform, cx.world.edition) {
        (Platform::AzureSqlDatabase, _) => (5, "SQL Azure"),
        (Platform::ManagedInstance, _) => (8, "SQL Azure"),
        (_, Edition::Standard) => (2, "Standard Edition (64-bit)"),
        (_, Edition::Developer) => (3, "Developer Edition (64-bit)"),
        (_, Edition::Express) => (4, "Express Edition (64-bit)"),
    }
}

fn product_version(cx: Context) -> String {
    format!("{}.0.{}.1", cx.world.major_version(), if cx.world.version == 2016 { 6300 } else { 4096 })
}

fn server_property(cx: Context, arguments: &[Value]) -> Option<Value> {
    match arguments[0].text()?.to_lowercase().as_str() {
        "engineedition" => number(edition(cx).0),
        "edition" => text(edition(cx).1),
        "productversion" => text(product_version(cx)),
        "productmajorversion" => text(cx.world.major_version().to_string()),
        "productlevel" => text(if cx.world.version == 2016 { "SP3" } else { "RTM" }),
        "servername" | "machinename" | "computernamephysicalnetbios" => text(&cx.node().name),
        "collation" => text(Collation::DEFAULT.name),
        "ishadrenabled" => number(cx.world.nodes.len() > 1),
        _ => None,
    }
}

fn database_property(cx: Context, arguments: &[Value]) -> Option<Value> {
    let data = &cx.node().hosted(arguments[0].text()?)?.data;
    match arguments[1].text()?.to_lowercase().as_str() {
        "updateability" => {
            text(if cx.world.ensure_writable(cx.session.node, data).is_ok() { "READ_WRITE" } else { "READ_ONLY" })
        }
        "status" => text(if data.option("OFFLINE") == "ON" { "OFFLINE" } else { "ONLINE" }),
        "collation" => text(data.collation.name),
        "recovery" => text(data.option("RECOVERY")),
        "serviceobjective" => text(data.options.get("SERVICE_OBJECTIVE")?),
        "edition" if cx.world.is_azure_database() => {
            text(data.options.get("EDITION").map_or("GeneralPurpose", String::as_str))
        }
        _ => None,
    }
}

fn has_permission(cx: Context, arguments: &[Value]) -> Option<Value> {
    let (name, permission) = (arguments[0].text(), arguments[2].text()?.to_uppercase());
    let held = match arguments[1].text().unwrap_or("SERVER").to_uppercase().as_str() {
        "SERVER" => cx.login().has(&permission),
        "DATABASE" => {
            let name = name.and_then(syntax::name).map(|name| name.object);
            cx.within(&name).is_ok_and(|cx| cx.require_in_database(&permission).is_ok())
        }
        "SCHEMA" => cx.database.permits(cx.login(), &permission, Some(&syntax::name(name?)?.object), None),
        "OBJECT" => {
            let name = syntax::name(name?)?;
            object_id(cx, &name)
                .zip(cx.within(&name.database).ok())
                .is_some_and(|(id, cx)| cx.may(&permission, name.schema(), id))
        }
        _ => return None,
    };
    Some(held.into())
}

/// The pages in use in a file.
fn file_property(cx: Context, arguments: &[Value]) -> Option<Value> {
    let (name, log) = (
        arguments[0].text().filter(|_| arguments[1].text().is_some_and(|own| same(own, "SpaceUsed")))?,
        &cx.database.log,
    );
    if same(name, &log.data_file.name) {
        let bytes: usize =
            cx.database.tables.values().map(|table| table.rows.len() * (8 + 8 * table.columns.len())).sum();
        return Some(((bytes as u64).min(log.data_file.size) / PAGE).into());
    }
    let at = log.files.iter().position(|file| same(&file.name, name))?;
    let earlier = log.files[..at].iter().map(|file| file.size).sum();
    Some((log.used().saturating_sub(earlier).min(log.files[at].size) / PAGE).into())
}

pub static FUNCTIONS: &[Function] = &[
    Function::new(&["@@rowcount"], "", INT, |cx, _| Some(cx.session.row_count.into())),
    Function::new(&["rowcount_big"], "", Type::BIGINT, |cx, _| Some(cx.session.row_count.into())),
    Function::new(&["@@error"], "", INT, |cx, _| Some(cx.session.last_error.into())),
    Function::new(&["@@fetch_status"], "", INT, |cx, _| Some(cx.session.fetch_status.into())),
    Function::new(&["@@spid"], "", INT, |cx, _| Some(cx.session.id.into())),
    Function::new(&["@@lock_timeout"], "", INT, |cx, _| Some(cx.session.settings.lock_timeout.unwrap_or(-1).into())),
    Function::new(&["@@max_precision"], "", Type::of(Kind::TinyInt), |_, _| Some(38.into())),
    Function::new(&["@@identity", "scope_identity"], "", Type::of(Kind::Numeric), |cx, _| {
        Some(cx.session.last_identity?.into())
    }),
    Function::new(&["@@trancount"], "", INT, |cx, _| {
        Some(cx.session.transaction.as_ref().map_or(0, |own| own.depth).into())
    }),
    Function::new(&["xact_state"], "", INT, |cx, _| {
        Some(cx.session.transaction.as_ref().map_or(0, |own| if own.doomed { -1 } else { 1 }).into())
    }),
    Function::new(&["error_number"], "", INT, |cx, _| Some(caught(cx)?.number.into())),
    Function::new(&["error_severity"], "", INT, |cx, _| Some(caught(cx)?.severity.into())),
    Function::new(&["error_state"], "", INT, |cx, _| Some(caught(cx)?.state.into())),
    Function::new(&["error_message"], "", Type::STRING, |cx, _| Some((&caught(cx)?.message).into())),
    Function::new(&["@@servername"], "", NAME, |cx, _| Some((&cx.node().name).into())),
    Function::new(&["@@version"], "", Type::STRING, |cx, _| {
        Some(format!("Wakeline's stand-in for SQL Server {} - {}", cx.world.version, product_version(cx)).into())
    }),
    Function::new(&["app_name"], "", NAME, |cx, _| Some((&cx.session.program).into())),
    Function::new(&["current_timezone_id"], "", NAME, |cx, _| Some(zones::id(&cx.world.zone).into())),
    Function::new(&["serverproperty"], "s", Type::VARIANT, server_property),
    Function::new(&["databasepropertyex"], "ss", Type::VARIANT, database_property),
    Function::new(&["fileproperty"], "ss", INT, file_property),
    Function::new(&["db_id"], "S", INT, |cx, a| {
        Some(cx.node().hosted(a[0].text().unwrap_or(&cx.database.name))?.id.into())
    }),
    Function::new(&["db_name"], "I", NAME, |cx, a| {
        let id = a[0].int().unwrap_or(cx.hosted().id.into());
        Some((&cx.node().databases.iter().find(|hosted| i64::from(hosted.id) == id)?.data.name).into())
    }),
    Function::new(&["object_id"], "sS", INT, |cx, a| {
        let id = Value::from(object_id(cx, &syntax::name(a[0].text()?)?)?);
        let is_procedure = cx
            .database
            .routines
            .iter()
            .any(|own| id == own.id.into() && matches!(*own.module, syntax::ast::Module::Procedure(..)));
        let wrong_kind =
            a[1].text().is_some_and(|kind| if same(kind, "P") { table(cx, &id).is_some() } else { is_procedure });
        (!wrong_kind).then_some(id)
    }),
    Function::new(&["object_name"], "i", NAME, |cx, a| Some(object(cx, &a[0])?.1.into())),
    Function::new(&["object_schema_name"], "i", NAME, |cx, a| Some(object(cx, &a[0])?.0.into())),
    Function::new(&["schema_id"], "S", INT, |cx, a| Some(cx.database.schema_id(a[0].text().unwrap_or("dbo"))?.into())),
    Function::new(&["schema_name"], "I", NAME, |cx, a| {
        Some((&cx.database.schemas.iter().find(|schema| i64::from(schema.0) == a[0].int().unwrap_or(1))?.1).into())
    }),
    Function::new(&["type_name"], "i", NAME, |_, a| {
        Some(KINDS.iter().find(|entry| Some(entry.2.into()) == a[0].int())?.1.into())
    }),
    Function::new(&["col_name"], "ii", NAME, |cx, a| {
        Some((&table(cx, &a[0])?.columns.iter().find(|column| Some(column.id.into()) == a[1].int())?.name).into())
    }),
    Function::new(&["col_length"], "ss", INT, |cx, a| {
        let (_, table) = cx.table(&syntax::name(a[0].text()?)?).ok()?;
        Some(table.columns[table.place(a[1].text()?).ok()?].ty.max_length().into())
    }),
    Function::new(&["columnproperty"], "iss", INT, |cx, a| {
        let table = table(cx, &a[0])?;
        let column = &table.columns[table.place(a[1].text()?).ok()?];
        match a[2].text()?.to_lowercase().as_str() {
            "columnid" => Some(column.id.into()),
            "allowsnull" => Some(column.nullable.into()),
            "iscomputed" => Some(column.computed.is_some().into()),
            "isidentity" => Some(column.identity.is_some().into()),
            _ => None,
        }
    }),
    Function::new(&["collationproperty"], "ss", Type::VARIANT, |_, a| {
        number(
            Collation::named(a[0].text()?)
                .ok()
                .filter(|_| a[1].text().is_some_and(|name| same(name, "CodePage")))?
                .code_page,
        )
    }),
    Function::new(&["suser_name", "system_user", "original_login"], "", NAME, |cx, _| Some((&cx.session.login).into())),
    Function::new(&["suser_sname"], "B", NAME, |cx, a| match a[0].bytes() {
        Some(wanted) => cx.node().logins.iter().find(|own| sid(&own.name) == wanted).map(|own| (&own.name).into()),
        None => Some((&cx.session.login).into()),
    }),
    Function::new(&["suser_sid"], "S", Type::sized(Kind::VarBinary, 85), |cx, a| {
        Some(sid(&cx.node().login(a[0].text().unwrap_or(&cx.session.login))?.name).into())
    }),
    Function::new(&["user_name", "user", "current_user", "session_user"], "", NAME, |cx, _| Some(cx.user().into())),
    Function::new(&["database_principal_id", "user_id"], "S", INT, |cx, a| {
        Some(principal_id(cx, a[0].text().unwrap_or(cx.user()))?.into())
    }),
    Function::new(&["is_member", "is_rolemember"], "sS", INT, |cx, a| {
        let role = cx.database.principal(a[0].text()?)?;
        Some(cx.database.is_member(a[1].text().unwrap_or(cx.user()), &role.name).into())
    }),
    Function::new(&["is_srvrolemember"], "sS", INT, |cx, a| {
        Some(
            cx.node()
                .login(a[1].text().unwrap_or(&cx.session.login))?
                .rights
                .contains(&a[0].text()?.to_uppercase())
                .into(),
        )
    }),
    Function::new(&["has_dbaccess"], "s", INT, |cx, a| {
        Some(cx.enter(&cx.node().hosted(a[0].text()?)?.data.name).is_ok().into())
    }),
    Function::new(&["has_perms_by_name"], "SSs", INT, has_permission),
    Function::new(&["sys.fn_hadr_is_primary_replica"], "s", Type::BIT, |cx, a| {
        Some(cx.world.is_primary(cx.session.node, a[0].text()?).filter(|_| cx.login().has("VIEW SERVER STATE"))?.into())
    }),
];
