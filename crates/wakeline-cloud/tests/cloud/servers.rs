//! The servers that `scripts/setup/cloud.sh` installs. Each listens on loopback, and ends with this process.

use std::{
    env, fs,
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The key of every test account. It is base64, with the signs that a careless parser would lose.
pub const KEY: &str = "s3cret+/s3cret+/s3cretAAAA==";

pub struct Server {
    pub port: u16,
    folder: TempDir,
    keeper: Option<Child>,
}

fn tool(path: &str) -> String {
    let tools = env::var_os("WAKELINE_TOOLS").map_or_else(|| env::temp_dir().join("wakeline-tools"), PathBuf::from);
    assert!(tools.join(path).exists(), "{path} is not in {}; scripts/test installs it", tools.display());
    tools.join(path).display().to_string()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn unique(stem: &str) -> String {
    format!("{stem}{:08x}", rand::random::<u32>())
}

impl Server {
    fn new() -> Self {
        Self { port: free_port(), folder: TempDir::with_prefix("wakeline-server-").unwrap(), keeper: None }
    }

    /// Runs a shell script in the server's folder, with `$PORT` set.
    fn run(mut self, script: &str) -> Self {
        // `read` returns when the pipe closes, which it does however this process ends.
        const KEEP: &str =
            r#"set -m; (eval "$1") </dev/null >>out 2>>log & read -r _; kill -9 -- -$!; wait; rm -rf "$2""#;
        let mut keeper = Command::new("bash");
        keeper.args(["-c", KEEP, "bash", script]).arg(self.folder.path()).current_dir(self.folder.path());
        keeper.env("PORT", self.port.to_string()).env("HOME", self.folder.path()).process_group(0);
        self.keeper = Some(keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        self
    }

    fn wait_until(self, is_ready: impl Fn(&Self) -> bool) -> Self {
        let waited = wakeline_sandbox::wait_for("a server", || is_ready(&self));
        assert!(waited.is_ok(), "a server did not start: {}{}", self.read("out"), self.read("log"));
        self
    }

    fn listening(self) -> Self {
        self.wait_until(|server| TcpStream::connect(("127.0.0.1", server.port)).is_ok())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    /// The JSON lines that it has printed.
    pub fn output(&self) -> Vec<Value> {
        let out = self.read("out");
        let finished = out.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        finished.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Runs a program of `peers/`, under the Python that the system's Qpid Proton belongs to.
    fn python(self, source: &str, arguments: &str) -> Self {
        fs::write(self.path("peer.py"), source).unwrap();
        self.run(&format!("/usr/bin/python3 -u peer.py {arguments}"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprint!("{}", self.read("log"));
        }
        // Waiting closes the keeper's pipe first.
        self.keeper.as_mut().map(Child::wait);
    }
}

/// A certificate for 127.0.0.1 that is its own authority, followed by its key.
pub fn certificate() -> PathBuf {
    const MAKE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1 \
        -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert && cat cert key >all && mv all tls.pem";
    static MADE: LazyLock<Server> =
        LazyLock::new(|| Server::new().run(MAKE).wait_until(|made| made.path("tls.pem").exists()));
    env::var_os("WAKELINE_TEST_CERTIFICATE").map_or_else(|| MADE.path("tls.pem"), PathBuf::from)
}

pub struct Azurite {
    pub blob: Server,
    pub table_port: u16,
    scheme: &'static str,
}

pub static AZURITE: LazyLock<Azurite> = LazyLock::new(|| Azurite::start(None));

impl Azurite {
    /// With a certificate, it speaks HTTPS and takes Entra ID tokens.
    pub fn start(certificate: Option<&Path>) -> Self {
        let (table_port, queue_port) = (free_port(), free_port());
        let tls = certificate.map(|file| format!("--oauth basic --cert '{0}' --key '{0}'", file.display()));
        let script = format!(
            "AZURITE_ACCOUNTS=acme:{KEY} '{}' --disableTelemetry --skipApiVersionCheck --inMemoryPersistence --silent \
            --blobHost 127.0.0.1 --blobPort $PORT --tableHost 127.0.0.1 --tablePort {table_port} \
            --queueHost 127.0.0.1 --queuePort {queue_port} {}",
            tool("azure/node_modules/.bin/azurite"),
            tls.as_deref().unwrap_or_default(),
        );
        let blob = Server::new().run(&script).wait_until(|server| server.read("out").contains("Table service is succ"));
        Self { blob, table_port, scheme: if tls.is_some() { "https" } else { "http" } }
    }

    /// The fields that say where the account is, with no way to sign in.
    pub fn endpoints(&self, blob_port: u16, table_port: u16) -> String {
        let url = |port| format!("{}://127.0.0.1:{port}/acme", self.scheme);
        format!("AccountName=acme;BlobEndpoint={};TableEndpoint={}", url(blob_port), url(table_port))
    }

    pub fn connection_string(&self) -> String {
        format!("DefaultEndpointsProtocol=http;AccountKey={KEY};{};", self.endpoints(self.blob.port, self.table_port))
    }

    /// A shared access signature for the whole account.
    pub fn signature() -> String {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&BASE64_STANDARD.decode(KEY).unwrap()).unwrap();
        let mac = mac.chain_update("acme\nrwdlacu\nbt\nsco\n\n2099-01-01T00:00:00Z\n\n\n2019-02-02\n").finalize();
        let signature = BASE64_STANDARD.encode(mac.into_bytes());
        let signature = percent_encoding::utf8_percent_encode(&signature, percent_encoding::NON_ALPHANUMERIC);
        format!("sv=2019-02-02&ss=bt&srt=sco&sp=rwdlacu&se=2099-01-01T00:00:00Z&sig={signature}")
    }

    pub async fn create_container(&self, name: &str) {
        let (scheme, port) = (self.scheme, self.blob.port);
        let url = format!("{scheme}://127.0.0.1:{port}/acme/{name}?restype=container&{}", Self::signature());
        let status = reqwest::Client::new().put(url).header("content-length", 0).send().await.unwrap().status();
        assert!(matches!(status.as_u16(), 201 | 409), "{status}");
    }
}

/// It has the buckets `audit` and `checkpoints`.
pub static MINIO: LazyLock<Server> = LazyLock::new(|| {
    let script = format!(
        "mkdir -p data/audit data/checkpoints; MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off MINIO_BROWSER=off \
        MINIO_ROOT_USER=wakeline MINIO_ROOT_PASSWORD={KEY} '{}' server data --address 127.0.0.1:$PORT",
        tool("minio/bin/minio")
    );
    Server::new().run(&script).wait_until(|server| (server.read("out") + &server.read("log")).contains("API:"))
});

pub fn s3_fields(port: u16) -> String {
    format!("AccessKeyId=wakeline;SecretAccessKey={KEY};Endpoint=http://127.0.0.1:{port}")
}

pub static COSMOS: LazyLock<Server> = LazyLock::new(|| {
    let server = Server::new();
    fs::write(server.path("peer.js"), include_str!("peers/cosmos.js")).unwrap();
    server.run(&format!("node peer.js '{}'", tool("azure/node_modules/@vercel/cosmosdb-server"))).listening()
});

pub fn cosmos_fields(port: u16) -> String {
    format!("AccountEndpoint=http://127.0.0.1:{port}/;AccountKey={KEY};")
}

pub async fn create_cosmos_container(database: &str, name: &str, partition_key: &str) {
    let container = json!({ "id": name, "partitionKey": { "paths": [partition_key], "kind": "Hash" } });
    for (path, body) in [("dbs".to_owned(), json!({ "id": database })), (format!("dbs/{database}/colls"), container)] {
        let request = reqwest::Client::new().post(format!("http://127.0.0.1:{}/{path}", COSMOS.port));
        request.body(body.to_string()).send().await.unwrap().error_for_status().unwrap();
    }
}

pub struct RabbitMq {
    pub server: Server,
    pub tls_port: u16,
}

impl RabbitMq {
    /// The user is `app`, with the password `p@ss;word`. Each queue gets what `amq.topic` gets under its own name.
    pub fn start(queues: &[&str]) -> Self {
        let (server, tls_port, pem) = (Server::new(), free_port(), certificate());
        let bind = |name| {
            json!({ "vhost": "/", "source": "amq.topic", "destination": name, "destination_type": "queue",
            "routing_key": format!("{name}.#"), "arguments": {} })
        };
        let declare =
            |name| json!({ "vhost": "/", "name": name, "durable": true, "auto_delete": false, "arguments": {} });
        let definitions = json!({
            "vhosts": [{ "name": "/" }],
            "users": [{ "name": "app", "password": "p@ss;word", "tags": [] }],
            "permissions": [{ "user": "app", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*" }],
            "queues": Vec::from_iter(queues.iter().map(declare)),
            "bindings": Vec::from_iter(queues.iter().map(bind)),
        });
        fs::write(server.path("definitions.json"), definitions.to_string()).unwrap();
        let (port, pem, definitions) = (server.port, pem.display(), server.path("definitions.json"));
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\nssl_options.certfile = {pem}\n\
            ssl_options.keyfile = {pem}\nssl_options.verify = verify_none\nssl_options.fail_if_no_peer_cert = false\n\
            distribution.listener.interface = 127.0.0.1\nmax_message_size = 100000\nload_definitions = {}\n",
            definitions.display()
        );
        fs::write(server.path("rabbitmq.conf"), settings).unwrap();
        let script = format!(
            "export PATH='{}':$PATH ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT={} RABBITMQ_DIST_PORT={} \
            ERL_AFLAGS='-start_epmd false -kernel inet_dist_use_interface {{127,0,0,1}} +sbwt none +sbwtdcpu none +sbwtdio none' \
            RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf RABBITMQ_LOGS=- \
            RABBITMQ_MNESIA_BASE=$PWD RABBITMQ_LOG_BASE=$PWD RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins; \
            epmd & '{}'",
            tool("rabbitmq/bin"),
            free_port(),
            free_port(),
            tool("rabbitmq/lib/rabbitmq/sbin/rabbitmq-server"),
        );
        Self {
            server: server.run(&script).wait_until(|server| server.read("out").contains("startup complete")),
            tls_port,
        }
    }

    /// Qpid Proton, which prints each message of a queue.
    pub fn reader(&self, queue: &str) -> Server {
        Server::new().python(AMQP_PEER, &format!("read {} /queues/{queue}", self.server.port))
    }
}

const AMQP_PEER: &str = include_str!("peers/amqp.py");

/// Answers as Service Bus and Event Hubs do, and prints each token and message that it accepts.
pub fn azure_broker() -> Server {
    Server::new().python(AMQP_PEER, &format!("azure $PORT {KEY}")).listening()
}

pub fn azure_broker_fields(port: u16) -> String {
    format!(
        "Endpoint=sb://127.0.0.1:{port}/;SharedAccessKeyName=send;SharedAccessKey={KEY};UseDevelopmentEmulator=true"
    )
}

/// Gives the service principal `app`, whose secret is [`KEY`], tokens that last `seconds`.
pub fn token_service(seconds: u32) -> Server {
    let arguments = format!("$PORT '{}' {KEY} {seconds}", certificate().display());
    Server::new().python(include_str!("peers/entra.py"), &arguments).listening()
}

/// Puts TLS, and SASL for the user `app` with the password [`KEY`], in front of a Kafka broker.
pub fn kafka_front(broker_port: u16) -> Server {
    let arguments = format!("$PORT {broker_port} '{}' {KEY}", certificate().display());
    Server::new().python(include_str!("peers/kafka_front.py"), &arguments).listening()
}
