//! What one session sees of the world, and what it may touch.

use std::sync::Arc;

use super::Binder;
use crate::error::Result;
use crate::session::Session;
use crate::store::{Database, Hosted, Login, Node, Table, World};
use crate::syntax::ast::{Expr, Name};
use crate::types::{Type, Value, same};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub world: &'a World,
    pub session: &'a Session,
    /// The database that unqualified names belong to.
    pub database: &'a Database,
}

impl<'a> Context<'a> {
    pub fn new(world: &'a World, session: &'a Session) -> Result<Self> {
        let name = &session.database;
        let database = session.view(world, name).ok_or_else(|| error!(911, "Database '{name}' does not exist."))?;
        Ok(Self { world, session, database })
    }

    pub fn node(self) -> &'a Node {
        &self.world.nodes[self.session.node]
    }

    pub fn hosted(self) -> &'a Hosted {
        self.node().hosted(&self.database.name).expect("a context's database is on its node")
    }

    pub fn login(self) -> &'a Login {
        self.node().login(&self.session.login).unwrap_or(&self.session.nobody)
    }

    pub fn user(self) -> &'a str {
        self.database.user_of(self.login()).unwrap_or("guest")
    }

    pub fn is_owner(self) -> bool {
        self.database.is_member(self.user(), "db_owner")
    }

    /// The same session in another database, if it may enter.
    pub fn enter(self, name: &str) -> Result<Self> {
        let database = self.session.view(self.world, name);
        let database = database.ok_or_else(|| error!(911, "Database '{name}' does not exist."))?;
        ensure!(database.option("OFFLINE") != "ON", 942, "Database '{name}' cannot be opened because it is offline.");
        self.world.ensure_readable(self.session.node, name, self.session.read_only_intent)?;
        ensure!(
            database.user_of(self.login()).is_some(),
            916,
            "The server principal \"{}\" is not able to access the database \"{name}\" under the current security context.",
            self.session.login
        );
        Ok(Self { database, ..self })
    }

    /// The database that a name's first part picks.
    pub fn within(self, database: &Option<String>) -> Result<Self> {
        match database {
            Some(name) if !same(name, &self.database.name) => {
                ensure!(
                    !self.world.is_azure_database() || same(name, "tempdb"),
                    40515,
                    "Reference to database and/or server name in '{name}' is not supported in this version of SQL Server."
                );
                self.enter(name)
            }
            _ => Ok(self),
        }
    }

    /// A table, with the context of its database.
    pub fn table(self, name: &Name) -> Result<(Self, &'a Arc<Table>)> {
        let cx = self.within(&name.database)?;
        let table = if name.is_local() { self.session.local_table(&name.object) } else { cx.database.table(name) };
        Ok((cx, table.ok_or_else(|| error!(208, "Invalid object name '{name}'."))?))
    }

    pub fn may(self, permission: &str, schema: &str, object: i32) -> bool {
        self.database.permits(self.login(), permission, Some(schema), Some(object))
    }

    /// Whether the catalog shows an object to this session.
    pub fn sees(self, schema: &str, object: i32) -> bool {
        self.may("ANY", schema, object) || self.login().has("VIEW DEFINITION")
    }

    pub fn tables(self) -> impl Iterator<Item = &'a Table> {
        self.database.tables.values().map(Arc::as_ref).filter(move |table| self.sees(&table.schema, table.id))
    }

    /// Checks a permission on an object. A procedure's own statements need none in its database.
    pub fn require(self, permission: &str, schema: &str, name: &str, object: i32) -> Result<()> {
        let database = &self.database.name;
        let chained = permission != "ALTER" && self.session.frame().owner.as_ref() == Some(database);
        ensure!(
            chained || name.starts_with(['#', '@']) || self.may(permission, schema, object),
            229,
            "The {permission} permission was denied on the object '{name}', database '{database}', schema '{schema}'."
        );
        Ok(())
    }

    pub fn require_in_database(self, permission: &str) -> Result<()> {
        let held = self.database.permits(self.login(), permission, None, None);
        ensure!(held, 262, "{permission} permission denied in database '{}'.", self.database.name);
        Ok(())
    }

    pub fn require_on_server(self, permission: &str) -> Result<()> {
        ensure!(
            self.login().has(permission),
            300,
            "{permission} permission was denied on object 'server', database 'master'."
        );
        Ok(())
    }

    /// Evaluates an expression that reads no table's row.
    pub fn value(self, expr: &Expr, ty: Type) -> Result<Value> {
        Binder::new(self).scalar(expr)?.to(ty).get()
    }

    pub fn text(self, expr: &Expr) -> Result<String> {
        Ok(self.value(expr, Type::LONG_STRING)?.text().unwrap_or_default().to_owned())
    }
}
