//! Calling procedures: users', the system's and dynamic SQL.

use super::{Runner, Variable};
use crate::error::Result;
use crate::query::Binder;
use crate::syntax::ast::{Execute, Expr, Module, Name, Parameter};
use crate::types::{Type, Value, convert, same};
use crate::{cdc, server, syntax};

/// A system procedure.
pub struct Procedure {
    /// `sys.name`, `standin.name`, or `database.dbo.name` for one that lives in one database.
    pub name: &'static str,
    pub parameters: &'static str,
    /// Gives the return code.
    pub run: fn(&mut Runner, &Arguments) -> Result<i32>,
}

impl Procedure {
    pub const fn new(
        name: &'static str,
        parameters: &'static str,
        run: fn(&mut Runner, &Arguments) -> Result<i32>,
    ) -> Self {
        Self { name, parameters, run }
    }

    pub fn find(database: &str, name: &Name) -> Option<&'static Self> {
        let schema = if name.schema() == "dbo" && name.object.starts_with("sp_") { "sys" } else { name.schema() };
        let wanted = [format!("{schema}.{}", name.object), format!("{database}.{}.{}", name.schema(), name.object)];
        let lists =
            [cdc::procedures::ALL, cdc::jobs::ALL, server::procedures::ALL, server::msdb::ALL, server::controls::ALL];
        lists.into_iter().flatten().find(|procedure| wanted.iter().any(|name| same(name, procedure.name)))
    }
}

/// A system procedure's parameters, by name.
pub struct Arguments(Vec<Variable>);

impl Arguments {
    fn variable(&self, name: &str) -> &Variable {
        self.0.iter().find(|variable| variable.name == name).expect("procedures read only their own parameters")
    }

    pub fn get(&self, name: &str) -> Value {
        self.variable(name).value.borrow().clone()
    }

    pub fn set(&self, name: &str, value: impl Into<Value>) {
        self.variable(name).value.replace(value.into());
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).text().map(str::to_owned)
    }

    pub fn required(&self, name: &str) -> Result<String> {
        let text = self.text(name).filter(|text| !text.is_empty());
        text.ok_or_else(|| error!(22963, "Parameter '{name}' cannot be null or empty."))
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.get(name).int()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name).is_true()
    }
}

/// An argument as a caller passes it. An output's value is replaced by the call.
pub struct Actual {
    pub name: Option<String>,
    pub ty: Type,
    /// `None` asks for the default.
    pub value: Option<Value>,
    pub output: bool,
}

/// Which actual each parameter takes.
fn pair(procedure: &str, parameters: &[Parameter], actuals: &[Actual]) -> Result<Vec<Option<usize>>> {
    let mut taken = vec![None; parameters.len()];
    for (at, actual) in actuals.iter().enumerate() {
        let place = match &actual.name {
            Some(name) => parameters.iter().position(|parameter| same(&parameter.name, name)),
            None => Some(at).filter(|at| *at < parameters.len()),
        };
        let named_before = actuals[..at].iter().any(|earlier| earlier.name.is_some());
        ensure!(
            actual.name.is_some() || !named_before,
            119,
            "Must pass parameter number {} as '@name = value'.",
            at + 1
        );
        match (place, &actual.name) {
            (Some(place), _) => {
                let Parameter { name, output, .. } = &parameters[place];
                ensure!(taken[place].replace(at).is_none(), 8143, "Parameter '{name}' was supplied multiple times.");
                ensure!(
                    *output || !actual.output,
                    8162,
                    "The formal parameter \"{name}\" was not declared as an OUTPUT parameter."
                );
            }
            (_, Some(name)) => fail!(8145, "{name} is not a parameter for procedure {procedure}."),
            _ => fail!(8144, "Procedure or function {procedure} has too many arguments specified."),
        }
    }
    Ok(taken)
}

impl Runner<'_> {
    pub(super) fn execute(&mut self, execute: &Execute) -> Result<()> {
        let mut name = execute.procedure.clone();
        if name.object.starts_with('@') {
            let text = self.text(&Expr::Variable(name.object))?;
            name = syntax::name(&text).ok_or_else(|| error!(203, "The name '{text}' is not a valid identifier."))?;
        }
        let mut actuals = self.read(|cx, _| {
            let actual = |argument: &syntax::ast::Argument| {
                let bound = if let Expr::Default = argument.value {
                    None
                } else {
                    Some(Binder::new(cx).scalar(&argument.value)?)
                };
                let (ty, value) =
                    (bound.as_ref().map_or(Type::UNTYPED, |bound| bound.ty), bound.map(|bound| bound.get()));
                Ok(Actual { name: argument.name.clone(), ty, value: value.transpose()?, output: argument.output })
            };
            execute.arguments.iter().map(actual).collect::<Result<Vec<_>>>()
        })?;
        let status = self.call(&name, &mut actuals);
        if let Some(variable) = &execute.status {
            self.session.variable(variable)?.assign(&(*status.as_ref().unwrap_or(&1)).into(), Type::INT)?;
        }
        for (argument, actual) in execute.arguments.iter().zip(actuals).filter(|pair| pair.1.output && status.is_ok()) {
            let Expr::Variable(variable) = &argument.value else {
                fail!(179, "Cannot use the OUTPUT option with a constant.")
            };
            self.session.variable(variable)?.assign(&actual.value.into(), actual.ty)?;
        }
        status.map(drop)
    }

    /// Calls a procedure in the database that its name picks, and gives its return code.
    pub fn call(&mut self, name: &Name, actuals: &mut [Actual]) -> Result<i32> {
        let database = self.read(|cx, _| Ok(cx.within(&name.database)?.database.name.clone()))?;
        let caller = std::mem::replace(&mut self.session.database, database);
        let status = self.call_here(name, actuals);
        self.session.database = caller;
        status
    }

    fn call_here(&mut self, name: &Name, actuals: &mut [Actual]) -> Result<i32> {
        let module = self.read(|cx, _| {
            let Some(routine) = cx.database.routine(name) else { return Ok(None) };
            cx.require("EXECUTE", &routine.schema, &routine.name, routine.id).map(|()| Some(routine.module.clone()))
        })?;
        if let Some(Module::Procedure(parameters, body)) = module.as_deref() {
            return self.invoke(&name.object, parameters, actuals, |runner, variables| {
                runner.run_frame(body, variables, Some(runner.session.database.clone()), true)
            });
        }
        if let Some(procedure) = Procedure::find(&self.session.database, name) {
            return self.invoke(
                &name.object,
                &syntax::parameters(procedure.parameters)?,
                actuals,
                |runner, variables| {
                    let arguments = Arguments(variables);
                    Ok(((procedure.run)(runner, &arguments)?, arguments.0))
                },
            );
        }
        let value = |actual: &Actual| Value::from(actual.value.clone());
        match (name.object.to_lowercase().as_str(), actuals) {
            ("sp_executesql", [text, rest @ ..]) => {
                let unicode = text.ty.is_unicode() || value(text).is_null();
                ensure!(unicode, 214, "Procedure expects parameter '@statement' of type 'ntext/nchar/nvarchar'.");
                match rest {
                    [parameters, rest @ ..] => self.dynamic(&value(parameters), &value(text), rest),
                    [] => self.dynamic(&Value::Null, &value(text), &mut []),
                }
            }
            (verb @ ("sp_prepare" | "sp_prepexec"), [handle, parameters, text, rest @ ..]) => {
                self.session.prepared.push((value(parameters), value(text)));
                handle.value = Some(self.session.prepared.len().into());
                if verb == "sp_prepare" { Ok(0) } else { self.dynamic(&value(parameters), &value(text), rest) }
            }
            ("sp_execute", [handle, rest @ ..]) => {
                let prepared = value(handle).int().and_then(|handle| self.session.prepared.get((handle - 1) as usize));
                let (parameters, text) =
                    prepared.cloned().ok_or_else(|| error!(8179, "Could not find the prepared statement."))?;
                self.dynamic(&parameters, &text, rest)
            }
            ("sp_unprepare", [_]) => Ok(0),
            _ => fail!(2812, "Could not find stored procedure '{name}'."),
        }
    }

    fn dynamic(&mut self, parameters: &Value, text: &Value, actuals: &mut [Actual]) -> Result<i32> {
        let parameters = syntax::parameters(parameters.text().unwrap_or_default())?;
        let batch = self.parse_nested(text.text().unwrap_or_default())?;
        self.invoke("sp_executesql", &parameters, actuals, |runner, variables| {
            runner.run_frame(&batch, variables, None, true)
        })
    }

    /// Passes arguments in, runs a body, and passes outputs back.
    fn invoke(
        &mut self,
        procedure: &str,
        parameters: &[Parameter],
        actuals: &mut [Actual],
        body: impl FnOnce(&mut Self, Vec<Variable>) -> Result<(i32, Vec<Variable>)>,
    ) -> Result<i32> {
        let (taken, mut variables) = (pair(procedure, parameters, actuals)?, Vec::new());
        for (Parameter { name, ty, default, .. }, taken) in parameters.iter().zip(&taken) {
            let value = match (taken.map(|at| &actuals[at]), default) {
                (Some(Actual { value: Some(value), ty: from, .. }), _) => convert(value.clone(), *from, *ty, None)?,
                (_, Some(default)) => self.value(default, *ty)?,
                _ => fail!(
                    201,
                    "Procedure or function '{procedure}' expects parameter '{name}', which was not supplied."
                ),
            };
            variables.push(Variable::new(name, *ty, value));
        }
        let (status, variables) = body(self, variables)?;
        for (variable, at) in variables.into_iter().zip(taken) {
            if let Some(actual) = at.map(|at| &mut actuals[at]).filter(|actual| actual.output) {
                actual.value = Some(convert(variable.value.into_inner(), variable.ty, actual.ty, None)?);
            }
        }
        Ok(status)
    }
}
