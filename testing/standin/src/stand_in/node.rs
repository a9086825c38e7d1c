//! Driving one node from Rust. Each control runs the `standin.*` procedure of its name, and panics if that fails.

use std::sync::Arc;

use super::PASSWORD;
use crate::error::SqlError;
use crate::session::{Session, Shared};
use crate::types::display;

/// Values as text, with `None` for NULL.
pub type Rows = Vec<Vec<Option<String>>>;

#[derive(Clone)]
pub struct Node {
    shared: Arc<Shared>,
    index: usize,
}

pub(super) fn url(login: &str, password: &str, ports: impl Iterator<Item = u16>, database: &str) -> String {
    let escape = |text: &str| -> String {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        text.bytes()
            .map(|byte| if plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
            .collect()
    };
    let hosts = Vec::from_iter(ports.map(|port| format!("127.0.0.1:{port}"))).join(",");
    format!(
        "sqlserver://{}:{}@{hosts}/{}?TrustServerCertificate=true",
        escape(login),
        escape(password),
        escape(database)
    )
}

impl Node {
    pub(super) fn new(shared: Arc<Shared>, index: usize) -> Self {
        Self { shared, index }
    }

    pub fn name(&self) -> String {
        self.shared.snapshot().nodes[self.index].name.clone()
    }

    pub fn port(&self) -> u16 {
        self.shared.snapshot().nodes[self.index].port
    }

    pub fn url(&self, database: &str) -> String {
        self.url_as("sa", PASSWORD, database)
    }

    pub fn url_as(&self, login: &str, password: &str, database: &str) -> String {
        url(login, password, [self.port()].into_iter(), database)
    }

    /// Runs a script as `sa` in a new session, with no network. `GO` lines separate batches. Gives the last result set.
    pub fn sql(&self, database: &str, script: &str) -> Result<Rows, SqlError> {
        let lines: Vec<&str> = script.split('\n').collect();
        let batches: Vec<String> =
            lines.split(|line| line.trim().eq_ignore_ascii_case("GO")).map(|batch| batch.join("\n")).collect();
        let run = || Session::run_locally(&self.shared, self.index, "standin", database, &batches);
        let outcome = std::thread::scope(|scope| {
            super::thread().spawn_scoped(scope, run).expect("a thread can be started").join()
        });
        let (fields, rows) =
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?.results.pop().unwrap_or_default();
        Ok(rows
            .iter()
            .map(|row| row.iter().zip(&fields).map(|(value, field)| display(value, field.ty)).collect())
            .collect())
    }

    /// The first value of a script's last result set.
    ///
    /// # Panics
    /// If the script fails.
    #[track_caller]
    pub fn value(&self, database: &str, script: &str) -> Option<String> {
        match self.sql(database, script) {
            Ok(rows) => rows.into_iter().next()?.swap_remove(0),
            Err(error) => panic!("{error}\nin: {script}"),
        }
    }

    #[track_caller]
    fn control(&self, name: &str, arguments: &[&dyn ToString]) {
        let arguments = arguments.iter().map(|argument| format!("N'{}'", argument.to_string().replace('\'', "''")));
        self.value("master", &format!("EXEC standin.{name} {}", Vec::from_iter(arguments).join(", ")));
    }

    /// Moves every node's clock, and returns when the jobs that fell due have run.
    pub fn advance_clock(&self, seconds: i64) {
        self.control("advance_clock", &[&seconds]);
    }

    pub fn set_time_zone(&self, zone: &str) {
        self.control("set_time_zone", &[&zone]);
    }

    /// Drains a database's log now, whatever its capture job is doing.
    pub fn run_capture(&self, database: &str) {
        self.value(database, "EXEC standin.run_capture");
    }

    pub fn run_cleanup(&self, database: &str) {
        self.value(database, "EXEC standin.run_cleanup");
    }

    /// Makes an Availability Group of synchronous replicas, with this node as its primary.
    pub fn create_group(&self, name: &str, databases: &[&str], nodes: &[&str]) {
        self.control("create_group", &[&name, &databases.join(","), &nodes.join(",")]);
    }

    /// Whatever that node lacks is lost.
    pub fn fail_over(&self, group: &str, node: &str) {
        self.control("fail_over", &[&group, &node]);
    }

    pub fn suspend_replica(&self, group: &str, node: &str) {
        self.control("suspend_replica", &[&group, &node]);
    }

    pub fn resume_replica(&self, group: &str, node: &str) {
        self.control("resume_replica", &[&group, &node]);
    }

    pub fn stop_node(&self, node: &str) {
        self.control("stop_node", &[&node]);
    }

    pub fn start_node(&self, node: &str) {
        self.control("start_node", &[&node]);
    }

    pub fn stop_agent(&self) {
        self.control("stop_agent", &[]);
    }

    pub fn start_agent(&self) {
        self.control("start_agent", &[]);
    }

    pub fn drop_connections(&self) {
        self.control("drop_connections", &[]);
    }

    /// Fails the next few of `"login"`, `"request"` or `"capture"`. Zero times withdraws what is pending.
    pub fn inject_error(&self, number: i32, times: u32, on: &str) {
        self.control("inject_error", &[&number, &times, &on]);
    }

    /// Accepts an Entra access token as that login, which is made if need be.
    pub fn add_token(&self, token: &str, login: &str) {
        self.control("add_token", &[&token, &login]);
    }

    /// Sends this node's logins on to another node, as Azure's gateway does. Its own name ends that.
    pub fn redirect(&self, node: &str) {
        self.control("redirect", &[&node]);
    }

    pub fn set_switch(&self, name: &str, on: bool) {
        self.control("set_switch", &[&name, &on]);
    }

    pub fn set_volume(&self, mount: &str, bytes: u64) {
        self.control("set_volume", &[&mount, &bytes]);
    }
}
