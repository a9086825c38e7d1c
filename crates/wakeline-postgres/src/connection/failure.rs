//! Errors, sorted by what the caller should do about them.

use wakeline_core::Error;

use crate::wire::{Input, Malformed};

/// An error, with the server's SQLSTATE if it came from there.
#[derive(Debug)]
pub struct Failure {
    pub code: String,
    pub error: Error,
}

impl Failure {
    /// Whether the SQLSTATE is `code`, or is in that class.
    pub fn is(&self, code: &str) -> bool {
        self.code.starts_with(code)
    }

    /// Reads an ErrorResponse. Its detail is left out, since that can quote row data.
    pub fn from_server(body: &[u8]) -> Self {
        let (mut code, mut message, mut hint) = (String::new(), String::new(), None);
        let mut input = Input(body);
        while let (Ok(field @ 1..), Ok(text)) = (input.u8(), input.text()) {
            match field {
                b'C' => code = text,
                b'M' => message = text,
                b'H' => hint = Some(text),
                _ => {}
            }
        }
        let error = match (code.get(..2).unwrap_or_default(), &*code) {
            (_, "28P01") => {
                Error::usage(message).with_fix("check the user and password in the URL, PGPASSWORD or ~/.pgpass")
            }
            ("28", _) => Error::usage(message).with_fix("check the user in the URL, and the server's pg_hba.conf"),
            (_, "3D000") => Error::usage(message).with_fix("check the database name in the URL"),
            (_, "3F000") if message.contains("wakeline") || message.contains("cdc") => not_set_up(),
            (_, "42P01") if message.contains("wakeline.capture") || message.contains("wakeline.instances") => {
                not_set_up()
            }
            // Lost connections, deadlocks, shutdowns; a demoted server; too many connections; a busy lock or slot.
            ("08" | "40" | "57", _) | (_, "25006" | "53300" | "55P03" | "55006") => Error::transient(message),
            _ => Error { fix: hint, ..Error::failed(message) },
        };
        Self { code, error }
    }

    /// For a statement that names a user's table or columns: they changed since it was put together.
    pub fn or_outdated(self) -> Error {
        let is_outdated = ["42P01", "42703", "42846", "42883"].iter().any(|code| self.is(code));
        if is_outdated { Error::transient(self.error.message) } else { self.error }
    }
}

fn not_set_up() -> Error {
    Error::usage("change data capture is not set up in this database").with_fix("run `wakeline apply`")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: String::new(), error }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::InvalidInput => Error::usage(error),
            _ => Error::transient(error),
        }
        .into()
    }
}

impl From<Malformed> for Failure {
    fn from(malformed: Malformed) -> Self {
        Error::from(malformed).into()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
