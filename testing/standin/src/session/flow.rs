//! Batches, control of flow and what an error ends.

use std::cell::RefCell;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{Cursor, Event, Frame, Runner, Variable};
use crate::error::{Reach, Result, SqlError};
use crate::query::{Binder, Context, Relation, evaluate, format_message};
use crate::syntax::ast::{Batch, Body, CursorAction, Definition, Expr, Item, Query, Statement};
use crate::types::{Field, Kind, Row, Type, Value, convert, same, temporal};
use crate::{server, syntax};

enum Flow {
    Next,
    Break,
    Continue,
    Return(i32),
}

/// Options that are accepted only at the value that the stand-in always behaves by.
const ALWAYS_ON: [&str; 7] = [
    "ANSI_NULLS",
    "ANSI_PADDING",
    "ANSI_WARNINGS",
    "ANSI_NULL_DFLT_ON",
    "ARITHABORT",
    "CONCAT_NULL_YIELDS_NULL",
    "QUOTED_IDENTIFIER",
];

impl Variable {
    pub(super) fn new(name: &str, ty: Type, value: Value) -> Self {
        Self { name: name.to_owned(), ty, value: RefCell::new(value) }
    }

    pub(super) fn assign(&self, value: &Value, from: Type) -> Result<()> {
        self.value.replace(convert(value.clone(), from, self.ty, None)?);
        Ok(())
    }
}

impl Runner<'_> {
    /// Runs one request of a client, and reports the error that ends it, if one does.
    pub fn request(&mut self, run: impl FnOnce(&mut Self) -> Result<()>) {
        let outcome = run(self).err();
        let aborts = |error: &SqlError| error.reach == Reach::Transaction || self.session.settings.abort_on_error;
        let doomed = self.session.transaction.as_ref().is_some_and(|transaction| transaction.doomed);
        let rolls_back = doomed || outcome.as_ref().is_some_and(aborts);
        let leftover = doomed.then(|| error!(3998, "Uncommittable transaction is detected at the end of the batch."));
        // Sending fails only when the client has gone, which the connection finds out for itself.
        if let Some(error) = outcome.or(leftover).filter(|error| error.number != 0) {
            let _ = self.out.send(Event::Message(&error));
        }
        if rolls_back {
            let _ = self.end(false);
        }
    }

    pub fn batch(&mut self, text: &str) -> Result<()> {
        let batch = self.parse(text)?;
        self.run_frame(&batch, Vec::new(), None, false).map(drop)
    }

    pub(super) fn parse(&self, text: &str) -> Result<Batch> {
        self.shared.record(&self.session.program, text)?;
        syntax::batch(text)
    }

    /// Runs statements with variables of their own. A `nested` frame's settings and temporary tables end with it.
    pub(super) fn run_frame(
        &mut self,
        batch: &Batch,
        mut variables: Vec<Variable>,
        owner: Option<String>,
        nested: bool,
    ) -> Result<(i32, Vec<Variable>)> {
        ensure!(self.session.frames.len() <= 33, 217, "Maximum stored procedure nesting level exceeded (limit 32).");
        for name in &batch.parameters {
            ensure!(
                variables.iter().any(|own| same(&own.name, name)),
                137,
                "Must declare the scalar variable \"{name}\"."
            );
        }
        variables.extend(batch.variables.iter().map(|(name, ty)| Variable::new(name, *ty, Value::Null)));
        let since = self.shared.snapshot().last_object_id.load(Ordering::Relaxed) - 1;
        let depth = |runner: &Self| runner.session.transaction.as_ref().map_or(0, |transaction| transaction.depth);
        let (settings, database, before) = (self.session.settings.clone(), self.session.database.clone(), depth(self));
        self.session.frames.push(Frame { variables, cursors: Vec::new(), owner, since });
        let flow = self.block(&batch.statements);
        let frame = self.session.frames.pop().unwrap_or_default();
        self.session.scratch.tables.retain(|id, table| *id <= since || (!nested && table.name.starts_with('#')));
        let aborts = self.session.settings.abort_on_error;
        if nested {
            (self.session.settings, self.session.database) = (settings, database);
        }
        let flow = flow.map_err(|error| match error.reach {
            Reach::Request | Reach::Report => error,
            _ if aborts => SqlError { reach: Reach::Transaction, ..error },
            Reach::Scope => SqlError { reach: Reach::Statement, ..error },
            _ => error,
        })?;
        if nested && depth(self) != before && !self.session.settings.implicit_transactions {
            let message =
                "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT statements.";
            return Err(SqlError { reach: Reach::Report, ..SqlError::new(266, message) });
        }
        Ok((if let Flow::Return(status) = flow { status } else { 0 }, frame.variables))
    }

    fn block(&mut self, statements: &[Statement]) -> Result<Flow> {
        for statement in statements {
            match self.step(statement)? {
                Flow::Next => {}
                other => return Ok(other),
            }
        }
        Ok(Flow::Next)
    }

    pub(super) fn run_statement(&mut self, statement: &Statement) -> Result<()> {
        self.statement(statement).map(drop)
    }

    fn step(&mut self, statement: &Statement) -> Result<Flow> {
        let error = match self.statement(statement) {
            Err(error) => error,
            flow if matches!(statement, Statement::Block(_) | Statement::If(..)) => return flow,
            flow => {
                self.session.last_error = 0;
                return flow;
            }
        };
        (self.session.last_error, self.session.row_count) = (error.number, 0);
        let fatal =
            error.reach == Reach::Transaction || (self.session.settings.abort_on_error && error.reach != Reach::Report);
        if let Some(transaction) = &mut self.session.transaction {
            transaction.doomed |= fatal;
        }
        if fatal || self.session.try_depth > 0 || !matches!(error.reach, Reach::Report | Reach::Statement) {
            return Err(error);
        }
        self.out.send(Event::Message(&error)).map(|()| Flow::Next)
    }

    pub fn value(&mut self, expr: &Expr, ty: Type) -> Result<Value> {
        self.read(|cx, _| cx.value(expr, ty))
    }

    pub fn text(&mut self, expr: &Expr) -> Result<String> {
        self.read(|cx, _| cx.text(expr))
    }

    fn test(&mut self, condition: &Expr) -> Result<bool> {
        let holds = self.read(|cx, _| Ok(Binder::new(cx).condition(condition)?.get()?.is_true()))?;
        (self.session.row_count, self.session.last_error) = (0, 0);
        Ok(holds)
    }

    pub fn inform(&mut self, number: i32, message: impl Into<String>) -> Result<()> {
        self.out.send(Event::Message(&SqlError::info(number, message)))
    }

    pub(super) fn done(&mut self, rows: usize) -> Result<()> {
        self.session.row_count = rows as i64;
        self.out.send(Event::Done((!self.session.settings.no_count).then_some(rows as u64)))
    }

    pub fn send_rows(&mut self, fields: &[Field], rows: Vec<Row>) -> Result<()> {
        let count = rows.len();
        self.out.send(Event::Columns(fields, self.session.settings.text_size))?;
        rows.into_iter().try_for_each(|row| self.out.send(Event::Row(row)))?;
        self.done(count)
    }

    fn statement(&mut self, statement: &Statement) -> Result<Flow> {
        match statement {
            Statement::Block(statements) => return self.block(statements),
            Statement::If(condition, then, otherwise) => {
                let branch = if self.test(condition)? { Some(then) } else { otherwise.as_ref() };
                return branch.map_or(Ok(Flow::Next), |branch| self.step(branch));
            }
            Statement::While(condition, body) => {
                while self.test(condition)? {
                    match self.step(body)? {
                        Flow::Break => break,
                        Flow::Return(status) => return Ok(Flow::Return(status)),
                        _ => self.out.check()?,
                    }
                }
            }
            Statement::Try(body, handler) => return self.attempt(body, handler),
            Statement::Break => return Ok(Flow::Break),
            Statement::Continue => return Ok(Flow::Continue),
            Statement::Return(None) => return Ok(Flow::Return(0)),
            Statement::Return(Some(status)) => {
                return Ok(Flow::Return(self.value(status, Type::INT)?.int().unwrap_or(0) as i32));
            }
            Statement::Throw(arguments) => return Err(SqlError { reach: Reach::Batch, ..self.thrown(arguments)? }),
            Statement::RaiseError(arguments) => self.raise(arguments)?,
            Statement::Print(text) => self.text(text).and_then(|text| self.inform(0, text))?,
            Statement::WaitFor(delay) => {
                let ticks = self.value(delay, Type::of(Kind::Time))?.ticks().unwrap_or(0) % temporal::DAY;
                let end = Instant::now() + Duration::from_nanos(ticks as u64 * 100);
                while let Some(left) = end.checked_duration_since(Instant::now()) {
                    std::thread::sleep(left.min(Duration::from_millis(20)));
                    self.out.check()?;
                }
            }
            Statement::Assign(name, value) => {
                let value = self.value(value, self.session.variable(name)?.ty)?;
                self.session.variable(name)?.value.replace(value);
                self.session.row_count = 1;
            }
            Statement::Set(option, value) => self.set(option, value)?,
            Statement::Use(name) => self.use_database(name)?,
            Statement::Select(query) => self.select(query)?,
            Statement::Write(write) => self.write(write)?,
            Statement::Execute(execute) => self.execute(execute)?,
            Statement::ExecuteText(text) => {
                let batch = self.text(text).and_then(|text| self.parse_nested(&text))?;
                self.run_frame(&batch, Vec::new(), None, true)?;
            }
            Statement::DeclareTable(name, _) if self.session.local_table(name).is_some() => {}
            Statement::DeclareTable(name, elements) => {
                let name = syntax::ast::Name { object: name.clone(), ..Default::default() };
                self.change(|cx| super::tables::create(cx, &name, elements, None))?;
            }
            Statement::Cursor(name, action) => self.cursor(name, action)?,
            Statement::Transaction(action, name) => self.transaction(*action, name.as_deref())?,
            Statement::Define(definition, text) => match &**definition {
                Definition::Permit(permit) if permit.is_on_server() => server::administration::permit(self, permit)?,
                _ => self.change(|cx| super::define::plan(cx, definition, text))?,
            },
            Statement::Administer(command) => server::administration::run(self, command)?,
        }
        Ok(Flow::Next)
    }

    /// A syntax error in dynamic SQL ends only the statement that ran it.
    pub(super) fn parse_nested(&self, text: &str) -> Result<Batch> {
        self.parse(text).map_err(|error| match error.reach {
            Reach::Scope => SqlError { reach: Reach::Statement, ..error },
            _ => error,
        })
    }

    fn attempt(&mut self, body: &[Statement], handler: &[Statement]) -> Result<Flow> {
        self.session.try_depth += 1;
        let outcome = self.block(body);
        self.session.try_depth -= 1;
        match outcome {
            Err(error) if !matches!(error.reach, Reach::Scope | Reach::Request) => {
                self.session.caught.push(error);
                let outcome = self.block(handler);
                self.session.caught.pop();
                outcome
            }
            outcome => outcome,
        }
    }

    fn values(&mut self, exprs: &[Expr]) -> Result<Vec<Value>> {
        self.read(|cx, _| evaluate(&Binder::new(cx).scalars(exprs)?))
    }

    fn thrown(&mut self, arguments: &[Expr]) -> Result<SqlError> {
        match (self.values(arguments)?.as_slice(), self.session.caught.last()) {
            ([], Some(caught)) => Ok(caught.clone()),
            ([Value::Int(number @ 50000..), message, Value::Int(state)], _) => Ok(SqlError {
                state: *state as u8,
                ..SqlError::new(*number as i32, message.text().unwrap_or_default())
            }),
            _ => fail!(35100, "THROW takes a number from 50000, a message and a state, or stands in a CATCH block."),
        }
    }

    fn raise(&mut self, arguments: &[Expr]) -> Result<()> {
        let values = self.values(arguments)?;
        let [Value::Text(template), Value::Int(severity), Value::Int(state), rest @ ..] = values.as_slice() else {
            unsupported!("RAISERROR without a text, a severity and a state")
        };
        let error = SqlError {
            severity: *severity as u8,
            state: *state as u8,
            ..SqlError::info(50000, format_message(template, rest))
        };
        if error.severity > 10 { Err(error) } else { self.out.send(Event::Message(&error)) }
    }

    fn set(&mut self, option: &str, value: &str) -> Result<()> {
        let (settings, on) = (&mut self.session.settings, value == "ON");
        match option {
            "NOCOUNT" => settings.no_count = on,
            "XACT_ABORT" => settings.abort_on_error = on,
            "IMPLICIT_TRANSACTIONS" => settings.implicit_transactions = on,
            "ISOLATION" => settings.snapshot = value == "SNAPSHOT",
            "LOCK_TIMEOUT" => settings.lock_timeout = value.parse().ok().filter(|limit| *limit >= 0),
            "TEXTSIZE" => settings.text_size = value.parse().ok().map(|size| if size == 0 { 4096 } else { size }),
            "IDENTITY_INSERT" => settings.identity_insert = value.to_owned(),
            "DEADLOCK_PRIORITY" | "DATEFORMAT" | "DATEFIRST" | "LANGUAGE" => {}
            "NUMERIC_ROUNDABORT" | "CURSOR_CLOSE_ON_COMMIT" if !on => {}
            _ if on && ALWAYS_ON.contains(&option) => {}
            _ => unsupported!("SET {option} {value}"),
        }
        Ok(())
    }

    fn use_database(&mut self, name: &str) -> Result<()> {
        let (id, announce) = (self.session.id, self.session.frames.len() <= 2);
        let name = self.read(|cx, out| {
            let allowed = !cx.world.is_azure_database() || same(name, &cx.database.name);
            ensure!(allowed, 40508, "USE statement is not supported to switch between databases.");
            let database = cx.enter(name)?.database;
            if announce {
                out.send(Event::Database(&database.name, database.collation))?;
            }
            Ok(database.name.clone())
        });
        self.session.database = name.map_err(|error| SqlError { reach: Reach::Scope, ..error })?;
        if announce {
            self.shared
                .update(|world| world.sessions.get_mut(&id).map(|peer| peer.database = self.session.database.clone()));
        }
        Ok(())
    }

    fn select(&mut self, query: &Query) -> Result<()> {
        let first = if let Body::Select(select) = &query.body { Some(select) } else { None };
        if let Some(name) = first.and_then(|select| select.into.as_ref()) {
            return self.select_into(name, query);
        }
        let assigns = first.is_some_and(|select| matches!(select.items[0], Item::Assign(..)));
        let count = self.read(|cx: Context, out| {
            let (Relation { fields, run }, mut count) = (Binder::new(cx).query(query)?, 0);
            if !assigns {
                out.send(Event::Columns(&fields, cx.session.settings.text_size))?;
            }
            run(&mut |row| {
                count += 1;
                if !assigns {
                    return out.send(Event::Row(row)).map(|()| true);
                }
                for (field, value) in fields.iter().zip(row.iter()) {
                    cx.session.variable(&field.name)?.assign(value, field.ty)?;
                }
                Ok(true)
            })?;
            Ok(count)
        })?;
        self.done(count)
    }

    fn cursor(&mut self, name: &str, action: &CursorAction) -> Result<()> {
        let cursors = &mut self.session.frame_mut().cursors;
        let Some(at) = cursors.iter().position(|cursor| same(&cursor.name, name)) else {
            let CursorAction::Declare(query) = action else {
                fail!(16916, "A cursor with the name '{name}' does not exist.")
            };
            cursors.push(Cursor { name: name.to_owned(), query: query.clone(), open: None });
            return Ok(());
        };
        match (action, &mut cursors[at].open) {
            (CursorAction::Declare(_), _) => fail!(16915, "A cursor with the name '{name}' already exists."),
            (CursorAction::Deallocate, _) => drop(cursors.remove(at)),
            (CursorAction::Open, Some(_)) => fail!(16905, "The cursor is already open."),
            (CursorAction::Open, None) => {
                let query = cursors[at].query.clone();
                let open = self.read(|cx, _| {
                    Binder::new(cx).query(&query).and_then(|own| Ok((own.fields.clone(), own.rows()?.into())))
                })?;
                self.session.frame_mut().cursors[at].open = Some(open);
            }
            (_, None) => fail!(16917, "Cursor is not open."),
            (CursorAction::Close, open) => *open = None,
            (CursorAction::Fetch(names), Some((fields, rows))) => {
                ensure!(
                    names.len() == fields.len(),
                    16924,
                    "The number of variables must match that of selected columns."
                );
                let (fields, row) = (fields.clone(), rows.pop_front());
                self.session.fetch_status = if row.is_some() { 0 } else { -1 };
                for ((name, field), value) in names.iter().zip(fields).zip(row.as_deref().unwrap_or_default()) {
                    self.session.variable(name)?.assign(value, field.ty)?;
                }
            }
        }
        Ok(())
    }
}
