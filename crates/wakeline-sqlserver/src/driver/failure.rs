//! Sorts the driver's errors into those worth another try and those that need a person.

use mssql_tds::error::Error as TdsError;
use wakeline_core::Error;

/// Locks, failovers, Azure's limits and transport faults, then replicas that changed role, and
/// snapshot transactions that DDL overtook. Last, a server that is paused or upgrading after a patch, a database
/// between two states, a pool's limit, and reads that a secondary or the version store cut short.
const TRANSIENT: &[u32] = &[
    1204, 1205, 1222, 4060, 4221, 40143, 40197, 40540, 40613, 10928, 10929, 40501, 49918, 49919, 49920, 233, 997,
    10053, 10054, 10060, 596, 922, 927, 976, 978, 983, 3906, 6005, 3961, 17142, 18401, 904, 921, 952, 988, 10936, 1219,
    3948, 3949, 3958, 3966,
];

const DENIED: &[u32] = &[229, 230, 262, 297, 300, 916, 15247, 21050, 22902, 22904];

/// An error with the server's numbers for it. `?` turns it into a plain [`Error`].
#[derive(Debug)]
pub struct Failure {
    pub numbers: Vec<u32>,
    pub error: Error,
}

impl Failure {
    pub fn is(&self, numbers: &[u32]) -> bool {
        self.numbers.iter().any(|number| numbers.contains(number))
    }

    /// The login lacks a permission.
    pub fn is_denied(&self) -> bool {
        self.is(DENIED)
    }

    /// Turns a refusal by the server into `None`, for facts that not every login or platform offers.
    pub fn optional<T>(result: Result<T, Self>) -> Result<Option<T>, Error> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(failure) if failure.numbers.is_empty() || failure.error.is_transient() => Err(failure.error),
            Err(_) => Ok(None),
        }
    }
}

impl From<TdsError> for Failure {
    fn from(error: TdsError) -> Self {
        let TdsError::SqlServerError { diagnostics } = &error else {
            return match error {
                TdsError::TlsHandshakeError { .. } | TdsError::TlsError(_) if is_distrust(&error) => {
                    Error::failed(error).with_fix(
                        "add the server's certificate authority to the system store, pin its certificate with \
                         ServerCertificate=FILE, or skip the check with TrustServerCertificate=true",
                    )
                }
                TdsError::Io(_)
                | TdsError::ConnectionError(_)
                | TdsError::ConnectionClosed(_)
                | TdsError::TimeoutError(_)
                | TdsError::TlsError(_)
                | TdsError::TlsHandshakeError { .. }
                | TdsError::SessionNotRecoverable(_)
                | TdsError::SessionRecoveryFailed { .. } => Error::transient(error),
                TdsError::Security(_) => {
                    Error::failed(error).with_fix("get a Kerberos ticket with kinit, and check ServerSPN")
                }
                _ => Error::failed(error),
            }
            .into();
        };
        let texts: Vec<_> =
            diagnostics.errors.iter().map(|error| format!("{} (error {})", error.message, error.number)).collect();
        let numbers = diagnostics.errors.iter().map(|error| error.number).collect();
        let mut failure = Self { numbers, error: Error::failed(texts.join(" ")) };
        if failure.is(TRANSIENT) {
            failure.error = Error::transient(failure.error.message);
        } else if failure.is(&[18456]) {
            failure.error = Error::usage(failure.error.message);
        }
        let fix = match () {
            () if failure.is(&[4060]) => Some("check the database's name, and that the login has a user in it"),
            () if failure.is(&[18456]) => Some("check the login and its password"),
            () if failure.is(&[22117]) => {
                Some("read Change Tracking on the primary, without ApplicationIntent=ReadOnly")
            }
            // A restored database often has an owner that this server cannot resolve. CDC wraps the number in its text.
            () if ["15517", "15404"].iter().any(|number| failure.error.message.contains(&format!("was {number}:"))) => {
                Some("give the database an owner that exists here, with ALTER AUTHORIZATION ON DATABASE")
            }
            () if failure.is_denied() => Some("give the login the grants that docs/sql-server.md lists"),
            () => None,
        };
        failure.error.fix = fix.map(String::from);
        failure
    }
}

/// Whether a handshake failed over the certificate, rather than because the connection dropped.
fn is_distrust(error: &TdsError) -> bool {
    let cause = std::error::Error::source(error).map(ToString::to_string);
    cause.is_some_and(|cause| cause.contains("certificate"))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { numbers: Vec::new(), error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
