//! Batches and control of flow.

use super::ast::{Argument, Batch, CursorAction, Execute, Expr, Statement, TransactionAction};
use super::lexer::Token;
use super::parser::Parser;
use crate::error::Result;

impl Parser<'_> {
    pub fn batch(&mut self) -> Result<Batch> {
        let statements = self.statements()?;
        Ok(Batch {
            statements,
            variables: std::mem::take(&mut self.variables),
            parameters: std::mem::take(&mut self.undeclared),
        })
    }

    fn statements(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            while self.eat(";") {}
            if self.sees("END") || self.peek() == &Token::End {
                return Ok(statements);
            }
            statements.push(self.statement()?);
        }
    }

    fn block(&mut self, end: &str) -> Result<Vec<Statement>> {
        let statements = self.statements()?;
        self.then(end, |_| Ok(statements))
    }

    pub fn statement(&mut self) -> Result<Statement> {
        self.nested(Self::any_statement)
    }

    fn any_statement(&mut self) -> Result<Statement> {
        let start = self.at;
        if self.sees("SELECT") || self.sees("(") {
            return Ok(Statement::Select(self.query()?));
        }
        let keyword = self.word()?.to_uppercase();
        Ok(match keyword.as_str() {
            "BEGIN" if self.eat("TRY") => {
                Statement::Try(self.block("END TRY")?, self.then("BEGIN CATCH", |parser| parser.block("END CATCH"))?)
            }
            "BEGIN" if self.sees("TRAN") || self.sees("TRANSACTION") => self.transaction(TransactionAction::Begin)?,
            "BEGIN" => Statement::Block(self.block("END")?),
            "COMMIT" => self.transaction(TransactionAction::Commit)?,
            "ROLLBACK" => self.transaction(TransactionAction::Rollback)?,
            "SAVE" => self.transaction(TransactionAction::Save)?,
            "IF" => {
                let (test, then) = (self.condition()?, Box::new(self.statement()?));
                self.eat(";");
                Statement::If(test, then, self.after("ELSE", Self::statement)?.map(Box::new))
            }
            "WHILE" => Statement::While(self.condition()?, Box::new(self.statement()?)),
            "BREAK" => Statement::Break,
            "CONTINUE" => Statement::Continue,
            "RETURN" if self.sees_value() => Statement::Return(Some(self.expression()?)),
            "RETURN" => Statement::Return(None),
            "THROW" if self.sees_value() => Statement::Throw(self.list(Self::constant)?),
            "THROW" => Statement::Throw(Vec::new()),
            "RAISERROR" => {
                let arguments = self.enclosed_list(Self::constant)?;
                self.after("WITH", |parser| parser.list(Self::word))?;
                Statement::RaiseError(arguments)
            }
            "PRINT" => Statement::Print(self.expression()?),
            "WAITFOR" => Statement::WaitFor(self.then("DELAY", Self::constant)?),
            "USE" => Statement::Use(self.identifier()?),
            "DECLARE" if self.sees_variable() => Statement::Block(self.list(Self::declaration)?),
            "DECLARE" | "OPEN" | "FETCH" | "CLOSE" | "DEALLOCATE" => self.cursor(&keyword)?,
            "SET" => self.set()?,
            "EXEC" | "EXECUTE" if self.sees("(") => Statement::ExecuteText(self.enclosed(Self::expression)?),
            "EXEC" | "EXECUTE" => self.execute()?,
            "WITH" => {
                let context = self.after("CHANGE_TRACKING_CONTEXT", |parser| parser.enclosed(Self::constant))?;
                let with = if context.is_none() || self.eat(",") { self.ctes()? } else { Vec::new() };
                match self.sees("SELECT") {
                    true => Statement::Select(self.query_with(with)?),
                    false => Statement::Write(Box::new(self.write(with, context)?)),
                }
            }
            _ => {
                self.at = start;
                if matches!(keyword.as_str(), "INSERT" | "UPDATE" | "DELETE" | "MERGE") {
                    Statement::Write(Box::new(self.write(Vec::new(), None)?))
                } else if let Some(administration) = self.administration()? {
                    Statement::Administer(Box::new(administration))
                } else if start == 0 && self.sees_identifier() {
                    self.execute()?
                } else {
                    Statement::Define(Box::new(self.definition()?), self.text_since(start).to_owned())
                }
            }
        })
    }

    fn sees_value(&self) -> bool {
        matches!(self.peek(), Token::Literal(..) | Token::Variable(_) | Token::Symbol("(" | "-"))
    }

    fn transaction(&mut self, action: TransactionAction) -> Result<Statement> {
        let named = self.eat_any(&["TRANSACTION", "TRAN"]).is_some() && self.sees_identifier();
        Ok(Statement::Transaction(action, if named { Some(self.identifier()?) } else { None }))
    }

    fn declaration(&mut self) -> Result<Statement> {
        let name = self.variable()?;
        self.eat("AS");
        if self.eat("TABLE") {
            return Ok(Statement::DeclareTable(name, self.enclosed(Self::elements)?));
        }
        let ty = self.data_type(1)?;
        self.declare(&name, ty)?;
        Ok(self
            .after("=", Self::expression)?
            .map_or(Statement::Block(Vec::new()), |value| Statement::Assign(name, value)))
    }

    fn cursor(&mut self, verb: &str) -> Result<Statement> {
        self.eat_any(&["NEXT FROM", "FROM"]);
        let name = self.identifier()?;
        let action = match verb {
            "DECLARE" => {
                self.expect("CURSOR")?;
                while self.eat_any(&["LOCAL", "FAST_FORWARD", "FORWARD_ONLY", "STATIC", "READ_ONLY"]).is_some() {}
                CursorAction::Declare(self.then("FOR", Self::query)?)
            }
            "OPEN" => CursorAction::Open,
            "FETCH" => CursorAction::Fetch(self.then("INTO", |parser| parser.list(Self::variable))?),
            "CLOSE" => CursorAction::Close,
            _ => CursorAction::Deallocate,
        };
        Ok(Statement::Cursor(name, action))
    }

    fn set(&mut self) -> Result<Statement> {
        if self.sees_variable() {
            let name = self.variable()?;
            return Ok(Statement::Assign(name.clone(), self.assigned(Expr::Variable(name))?));
        }
        if self.eat("TRANSACTION ISOLATION LEVEL") {
            let levels = ["READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SNAPSHOT", "SERIALIZABLE"];
            let level = self.eat_any(&levels).ok_or_else(|| self.unexpected())?;
            return Ok(Statement::Set("ISOLATION".into(), level.into()));
        }
        if self.eat("IDENTITY_INSERT") {
            let (table, on) = (self.name()?.object, self.on_or_off()?);
            return Ok(Statement::Set("IDENTITY_INSERT".into(), if on { table } else { String::new() }));
        }
        let options = self.list(Self::word)?;
        let value = self.word().or_else(|_| self.string()).or_else(|_| self.integer().map(|n| n.to_string()))?;
        let set = |option: String| Statement::Set(option.to_uppercase(), value.to_uppercase());
        Ok(Statement::Block(options.into_iter().map(set).collect()))
    }

    pub fn on_or_off(&mut self) -> Result<bool> {
        Ok(self.eat_any(&["ON", "OFF"]).ok_or_else(|| self.unexpected())? == "ON")
    }

    /// `@name =`, if it comes next.
    fn label(&mut self) -> Result<Option<String>> {
        if !self.sees_variable() || self.ahead(1) != &Token::Symbol("=") {
            return Ok(None);
        }
        let name = self.variable()?;
        self.then("=", |_| Ok(Some(name)))
    }

    fn execute(&mut self) -> Result<Statement> {
        let (status, procedure) = (self.label()?, self.name()?);
        let argument = |parser: &mut Self| {
            let (name, value) = (parser.label()?, parser.constant()?);
            Ok(Argument { name, value, output: parser.eat_any(&["OUTPUT", "OUT"]).is_some() })
        };
        let any = self.sees_value() || self.sees("NULL") || self.sees("DEFAULT") || self.sees_identifier();
        Ok(Statement::Execute(Execute {
            status,
            procedure,
            arguments: if any { self.list(argument)? } else { Vec::new() },
        }))
    }
}
