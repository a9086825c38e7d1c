//! One server's life: set up, start, crash, follow another, take over.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    io::{Error, Write},
    net::{Ipv4Addr, TcpListener, UdpSocket},
    path::PathBuf,
    process::Command,
};

use crate::{
    Result,
    folder::Folder,
    install::{Install, run},
    wait_for,
};

/// The database that every server starts with.
const DATABASE: &str = "app";

const DEFAULTS: [(&str, &str); 11] = [
    ("listen_addresses", "127.0.0.1"),
    ("unix_socket_directories", ""),
    ("wal_level", "logical"),
    ("hot_standby_feedback", "on"),
    ("max_replication_slots", "100"),
    ("max_wal_senders", "50"),
    ("max_connections", "200"),
    ("shared_buffers", "32MB"),
    ("fsync", "off"),
    ("wal_log_hints", "on"),
    ("dynamic_shared_memory_type", "mmap"),
];

#[derive(Debug, Clone, Default)]
pub struct Builder {
    major: Option<u32>,
    encoding: Option<String>,
    password: Option<String>,
    settings: Vec<(String, String)>,
    files: Vec<(String, Vec<u8>)>,
    hba: String,
}

impl Builder {
    /// Without this, any supported version will do.
    pub fn major(self, major: u32) -> Self {
        Self { major: Some(major), ..self }
    }

    pub fn encoding(self, encoding: &str) -> Self {
        Self { encoding: Some(encoding.to_owned()), ..self }
    }

    /// Gives `postgres` a password, and makes every login need one. It goes into URLs as it is.
    pub fn password(self, password: &str) -> Self {
        Self { password: Some(password.to_owned()), ..self }
    }

    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a line to `pg_hba.conf`, above those that let every user in.
    pub fn hba(self, line: &str) -> Self {
        Self { hba: format!("{}{line}\n", self.hba), ..self }
    }

    /// Adds a file to the data folder.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), contents.into()));
        self
    }

    /// Turns TLS on, with a certificate and key in PEM form.
    pub fn tls(self, certificate: &str, key: &str) -> Self {
        self.file("server.crt", certificate).file("server.key", key).setting("ssl", "on")
    }

    /// Starts a new cluster, with superuser `postgres` and database `app`.
    pub fn start(self) -> Result<Postgres> {
        let server = Postgres::prepare(Install::find(self.major)?, self.password)?;
        let (folder, data) = (&server.folder, server.data());
        let mut initdb = server.tool("initdb");
        initdb.args(["-U", "postgres", "--locale=C", "--no-sync", "-E", self.encoding.as_deref().unwrap_or("UTF8")]);
        match &server.password {
            Some(password) => {
                let file = folder.root().join("password");
                folder.write(&file, password.as_bytes())?;
                initdb.args(["-A", "scram-sha-256", "--pwfile"]).arg(file)
            }
            None => initdb.args(["-A", "trust"]),
        };
        run(&mut initdb, "")?;

        let hba = data.join("pg_hba.conf");
        fs::write(&hba, self.hba + &fs::read_to_string(&hba)?)?;
        for (name, contents) in &self.files {
            folder.write(&data.join(name), contents)?;
        }
        let settings = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        server.configure(&DEFAULTS.into_iter().chain(settings).collect::<Vec<_>>())?;
        server.start()?;
        server.create_database(DATABASE)?;
        Ok(server)
    }
}

pub struct Postgres {
    install: Install,
    password: Option<String>,
    port: u16,
    /// Keeps other sandboxes, in any process, off the port while the server is down.
    _reservation: UdpSocket,
    folder: Folder,
}

impl Postgres {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts a server of one major version, with default settings.
    pub fn new(major: u32) -> Result<Self> {
        Self::builder().major(major).start()
    }

    fn prepare(install: Install, password: Option<String>) -> Result<Self> {
        // These ports lie below those that systems give to outgoing connections.
        let random = RandomState::new();
        let reserve = |port| {
            let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok().then_some((port, reservation))
        };
        let (port, _reservation) = (0..1000)
            .find_map(|attempt| reserve(20_000 + (random.hash_one(attempt) % 12_000) as u16))
            .ok_or_else(|| Error::other("found no free port on 127.0.0.1"))?;
        Ok(Self { folder: Folder::new(&install)?, install, password, port, _reservation })
    }

    pub fn major(&self) -> u32 {
        self.install.major
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The superuser's URL for database `app`.
    pub fn url(&self) -> String {
        self.url_of(DATABASE)
    }

    pub fn url_of(&self, database: &str) -> String {
        let password = self.password.as_ref().map(|password| format!(":{password}")).unwrap_or_default();
        format!("postgres://postgres{password}@127.0.0.1:{}/{database}", self.port)
    }

    pub fn data(&self) -> PathBuf {
        self.folder.data()
    }

    /// What the server has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.log()).unwrap_or_default()).into_owned()
    }

    /// Makes an empty folder that the server can use, as for a tablespace.
    pub fn make_folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.root().join(name);
        fs::create_dir(&path)?;
        self.folder.hand_over(&path, 0o700)?;
        Ok(path)
    }

    /// A client program such as `psql` or `pgbench`, set to reach database `app` as the superuser.
    pub fn client(&self, tool: &str) -> Command {
        let mut command = self.install.command(tool);
        command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGDATABASE", DATABASE)]);
        command.env("PGPORT", self.port.to_string()).envs(self.password.iter().map(|value| ("PGPASSWORD", value)));
        command
    }

    /// Runs a psql script in `app`, up to its first error. Returns a line a row, with `|` between values.
    pub fn sql(&self, script: &str) -> Result<String> {
        self.sql_in(DATABASE, script)
    }

    pub fn sql_in(&self, database: &str, script: &str) -> Result<String> {
        run(self.client("psql").env("PGDATABASE", database).args(["-XqAtw", "-v", "ON_ERROR_STOP=1"]), script)
    }

    /// Returns the new database's URL.
    pub fn create_database(&self, name: &str) -> Result<String> {
        run(self.client("createdb").args(["-w", "--", name]), "")?;
        Ok(self.url_of(name))
    }

    /// Adds settings to `postgresql.conf`, for the next start or reload.
    pub fn configure(&self, settings: &[(&str, &str)]) -> Result<()> {
        let mut file = fs::File::options().append(true).open(self.data().join("postgresql.conf"))?;
        settings.iter().try_for_each(|(name, value)| writeln!(file, "{name} = '{}'", value.replace('\'', "''")))
    }

    /// Starts the server again after [`stop`](Self::stop) or [`crash`](Self::crash).
    pub fn start(&self) -> Result<()> {
        let mut start = self.tool("pg_ctl");
        start.args(["start", "-t", "120", "-o", &format!("-p {}", self.port), "-l"]).arg(self.folder.log());
        run(&mut start, "").map(drop).map_err(|error| Error::other(format!("{error}\n{}", self.log())))
    }

    /// A fast shutdown. Fails if something holds it up for a minute.
    pub fn stop(&self) -> Result<()> {
        self.control(&["stop", "-m", "fast"])
    }

    /// Stops at once with no checkpoint, so that the next start has to recover.
    pub fn crash(&self) -> Result<()> {
        self.control(&["stop", "-m", "immediate"])
    }

    pub fn restart(&self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// Starts a copy with the same settings that follows this server through a physical slot.
    pub fn standby(&self) -> Result<Self> {
        let standby = Self::prepare(self.install.clone(), self.password.clone())?;
        let mut backup = standby.tool("pg_basebackup");
        run(backup.args(["-d", &self.url(), "-c", "fast", "--no-sync", "-C", "-S", &standby.name()]), "")?;
        standby.follow(self)?;
        Ok(standby)
    }

    /// As a standby, the server's `application_name` and the name of its physical slot.
    pub fn name(&self) -> String {
        format!("standby_{}", self.port)
    }

    pub fn promote(&self) -> Result<()> {
        self.control(&["promote"])
    }

    /// Rewinds this stopped or crashed server to where `primary` left its history, and starts it as a standby.
    /// As always with `pg_rewind`, it loses its slots and takes on the primary's settings.
    pub fn rewind(&self, primary: &Self) -> Result<()> {
        // Recovering now, with WAL kept, leaves the segments that `pg_rewind` has to read.
        self.configure(&[("wal_keep_size", "1GB")])?;
        primary.sql(&format!("SELECT pg_create_physical_replication_slot('{}', true); CHECKPOINT", self.name()))?;
        run(self.tool("pg_rewind").args(["--no-sync", "--source-server", &primary.url()]), "")?;
        self.follow(primary)
    }

    /// Starts this stopped server as a standby of `primary`, which must have a physical slot of its [`name`](Self::name).
    pub fn follow(&self, primary: &Self) -> Result<()> {
        let name = self.name();
        let address = format!("{}?application_name={name}", primary.url());
        self.configure(&[("primary_conninfo", &address), ("primary_slot_name", &name)])?;
        self.folder.write(&self.data().join("standby.signal"), b"")?;
        self.start()
    }

    /// Waits until this standby has replayed all that `primary` has flushed.
    pub fn catch_up(&self, primary: &Self) -> Result<()> {
        let query =
            format!("SELECT pg_last_wal_replay_lsn() >= '{}'", primary.sql("SELECT pg_current_wal_flush_lsn()")?);
        wait_for("the standby to catch up", || self.sql(&query).is_ok_and(|reached| reached == "t"))
    }

    fn control(&self, arguments: &[&str]) -> Result<()> {
        run(self.tool("pg_ctl").args(arguments), "").map(drop)
    }

    /// A program that works on the data folder.
    fn tool(&self, name: &str) -> Command {
        let mut command = self.folder.as_owner(self.install.command(name));
        command.arg("-D").arg(self.data());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // It fails if the server is down already.
        let _ = self.crash();
    }
}
