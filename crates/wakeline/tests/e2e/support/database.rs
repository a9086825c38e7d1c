//! An empty database on either engine. This is all that the shared scenarios know about engines.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering},
};

use serde_json::Value;
use wakeline_sandbox::Postgres;

use super::sqlserver::SqlServer;

pub enum Database {
    Postgres { server: Arc<Postgres>, name: String, user: &'static str },
    SqlServer(SqlServer),
}

fn shared(major: u32) -> Arc<Postgres> {
    let server = Postgres::builder().major(major).setting("deadlock_timeout", "20ms").start().unwrap();
    server.sql("CREATE ROLE app LOGIN REPLICATION").unwrap();
    Arc::new(server)
}

impl Database {
    /// As its owner, who is no superuser. So it is on managed services, and there are no event triggers.
    pub fn postgres14() -> Self {
        static SERVER: LazyLock<Arc<Postgres>> = LazyLock::new(|| shared(14));
        Self::on(SERVER.clone(), "app")
    }

    pub fn postgres18() -> Self {
        static SERVER: LazyLock<Arc<Postgres>> = LazyLock::new(|| shared(18));
        Self::on(SERVER.clone(), "postgres")
    }

    pub fn sqlserver() -> Self {
        Self::SqlServer(SqlServer::new())
    }

    pub fn on(server: Arc<Postgres>, user: &'static str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("shop{}", COUNT.fetch_add(1, Ordering::Relaxed));
        server.sql(&format!("CREATE DATABASE {name} OWNER {user}")).unwrap();
        Self::Postgres { server, name, user }
    }

    pub fn pick<T>(&self, postgres: T, sqlserver: T) -> T {
        if matches!(self, Self::Postgres { .. }) { postgres } else { sqlserver }
    }

    pub fn schema(&self) -> &'static str {
        self.pick("public", "dbo")
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Postgres { name, .. } => name,
            Self::SqlServer(server) => &server.name,
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Postgres { server, name, user } => {
                server.url_of(name).replacen("//postgres", &format!("//{user}"), 1)
            }
            Self::SqlServer(server) => server.url.clone(),
        }
    }

    /// On PostgreSQL it returns the rows, as psql prints them.
    pub fn try_sql(&self, script: &str) -> Result<String, String> {
        match self {
            Self::Postgres { server, name, user } => server
                .sql_in(name, &format!("SET SESSION AUTHORIZATION {user};\n{script}"))
                .map_err(|error| error.to_string()),
            Self::SqlServer(server) => server.run(script).map(|()| String::new()),
        }
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        match self.try_sql(script) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {script}"),
        }
    }

    pub fn transaction(&self, statements: &str) {
        self.sql(&format!("BEGIN TRANSACTION; {statements}; COMMIT;"));
    }

    /// Runs one statement in a transaction that is tagged with `context`.
    pub fn tagged(&self, context: &str, statement: &str) {
        self.transaction(&self.pick(
            format!("SELECT cdc.set_change_context('{context}'); {statement}"),
            format!(
                "DECLARE @context varbinary(128) = CAST('{context}' AS varbinary(128));
                 WITH CHANGE_TRACKING_CONTEXT (@context) {statement}"
            ),
        ));
    }

    /// The rows of a table, as JSON objects.
    pub fn rows(&self, table: &str) -> Vec<Value> {
        match self {
            Self::Postgres { .. } => super::parse_lines(&self.sql(&format!("SELECT to_jsonb(t) FROM {table} t"))),
            Self::SqlServer(server) => server.rows(&format!("SELECT * FROM {table} t")),
        }
    }

    /// Deletes all of a table's history but the last transaction, as an impatient DBA might.
    pub fn purge(&self, table: &str) {
        self.sql(&self.pick(
            format!("CALL cdc.sp_cdc_cleanup_change_table('public_{table}', cdc.fn_cdc_get_max_lsn(), force => true)"),
            format!(
                "DECLARE @mark binary(10) = sys.fn_cdc_get_max_lsn();
                 EXEC sys.sp_cdc_cleanup_change_table @capture_instance = N'dbo_{table}', @low_water_mark = @mark"
            ),
        ));
    }
}
