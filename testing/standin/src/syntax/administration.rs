//! Statements about the server and whole databases.

use super::ast::{Administration, DatabaseChange, Expr, Options};
use super::parser::Parser;
use crate::error::Result;

impl Parser<'_> {
    /// `None` if the next statement is of another sort.
    pub fn administration(&mut self) -> Result<Option<Administration>> {
        let forms = [
            "CREATE DATABASE",
            "DROP DATABASE",
            "ALTER DATABASE",
            "CREATE LOGIN",
            "DROP LOGIN",
            "ALTER SERVER ROLE",
            "ALTER AVAILABILITY GROUP",
            "BACKUP DATABASE",
            "BACKUP LOG",
            "RESTORE DATABASE",
            "DBCC",
            "CHECKPOINT",
            "RECONFIGURE",
            "KILL",
        ];
        let Some(form) = self.eat_any(&forms) else { return Ok(None) };
        Ok(Some(match form {
            "CREATE DATABASE" => {
                Administration::CreateDatabase(self.identifier()?, self.after("COLLATE", Self::collation)?.flatten())
            }
            "DROP DATABASE" => {
                let if_exists = self.eat("IF EXISTS");
                Administration::DropDatabase(self.identifier()?, if_exists)
            }
            "ALTER DATABASE" => {
                let name = if self.eat("CURRENT") { None } else { Some(self.identifier()?) };
                Administration::AlterDatabase(name, self.database_change()?)
            }
            "CREATE LOGIN" => {
                let name = self.identifier()?;
                if self.eat("FROM EXTERNAL PROVIDER") {
                    return Ok(Some(Administration::CreateLogin(name, None)));
                }
                let password = self.then("WITH PASSWORD =", Self::string)?;
                self.after(",", Self::options)?;
                Administration::CreateLogin(name, Some(password))
            }
            "DROP LOGIN" => Administration::DropLogin(self.identifier()?),
            "ALTER SERVER ROLE" => {
                let (role, member, add) = self.membership()?;
                Administration::ServerMembership { role, member, add }
            }
            "ALTER AVAILABILITY GROUP" => {
                let group = self.identifier()?;
                match self.eat_any(&["FAILOVER", "FORCE_FAILOVER_ALLOW_DATA_LOSS"]) {
                    Some(word) => Administration::FailOver { group, allow_loss: word != "FAILOVER" },
                    None => {
                        Administration::RemoveReplica { group, node: self.then("REMOVE REPLICA ON", Self::string)? }
                    }
                }
            }
            "RESTORE DATABASE" => {
                let (database, path) = (self.constant()?, self.then("FROM DISK =", Self::constant)?);
                Administration::Restore { database, path, options: self.flags()? }
            }
            "BACKUP DATABASE" | "BACKUP LOG" => {
                let (database, path) = (self.constant()?, self.then("TO DISK =", Self::constant)?);
                Administration::Backup { database, path, log: form == "BACKUP LOG", options: self.flags()? }
            }
            "DBCC" => {
                let (command, arguments): (_, Vec<Expr>) = (self.word()?, self.enclosed_list(Self::constant)?);
                self.flags()?;
                Administration::Dbcc(command.to_uppercase(), arguments)
            }
            "CHECKPOINT" => Administration::Checkpoint,
            "KILL" => Administration::Kill(self.integer()?),
            _ => {
                self.eat("WITH OVERRIDE");
                Administration::Reconfigure
            }
        }))
    }

    /// The words after `WITH`, without their values.
    fn flags(&mut self) -> Result<Vec<String>> {
        let flag = |parser: &mut Self| {
            let word = parser.word()?.to_uppercase();
            parser.after("=", Self::constant).map(|_| word)
        };
        Ok(self.after("WITH", |parser| parser.list(flag))?.unwrap_or_default())
    }

    fn database_change(&mut self) -> Result<DatabaseChange> {
        let forms = ["SET", "ADD LOG FILE", "MODIFY FILE", "REMOVE FILE", "ADD FILEGROUP", "MODIFY"];
        Ok(match self.eat_any(&forms).ok_or_else(|| self.unexpected())? {
            "SET" => {
                let options = self.options()?;
                self.eat_any(&["WITH ROLLBACK IMMEDIATE", "WITH NO_WAIT"]);
                DatabaseChange::Set(options)
            }
            "ADD LOG FILE" => DatabaseChange::AddLogFile(self.enclosed(Self::options)?),
            "MODIFY FILE" => DatabaseChange::ModifyFile(self.enclosed(Self::options)?),
            "REMOVE FILE" => DatabaseChange::RemoveFile(self.identifier()?),
            "ADD FILEGROUP" => DatabaseChange::AddFilegroup(self.identifier()?),
            _ => DatabaseChange::Modify(self.enclosed(Self::options)?),
        })
    }

    /// Options in parentheses after another option join the same list.
    fn options(&mut self) -> Result<Options> {
        let mut options = Options::new();
        self.list(|parser| {
            let name = parser.word()?.to_uppercase();
            parser.eat("=");
            let alone = ["ONLINE", "OFFLINE", "READ_ONLY", "READ_WRITE", "SINGLE_USER", "MULTI_USER"];
            let value = if alone.contains(&name.as_str()) || parser.sees("(") {
                String::new()
            } else if let Ok(number) = parser.integer() {
                format!(
                    "{number} {}",
                    parser.eat_any(&["KB", "MB", "GB", "TB", "%", "MINUTES", "HOURS", "DAYS"]).unwrap_or("")
                )
            } else {
                parser.string().or_else(|_| parser.word())?
            };
            options.push((name, value));
            if parser.sees("(") {
                options.extend(parser.enclosed(|parser| parser.nested(Self::options))?);
            }
            Ok(())
        })?;
        Ok(options)
    }
}
