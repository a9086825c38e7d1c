//! Signing in: SCRAM, `.pgpass`, client certificates, and every `sslmode`.

use std::{fs, os::unix::fs::PermissionsExt, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use wakeline_core::Result;
use wakeline_sandbox::Postgres;

use crate::harness::*;

on_each_version!(every_sslmode, a_server_without_tls);

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key.
fn issue(authority: &CertifiedIssuer<KeyPair>, name: &str) -> (String, String) {
    let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

fn connect(url: &str) -> Result<()> {
    block_on(wakeline_postgres::open(url)?.database("app").status()).map(drop)
}

fn every_sslmode(major: u32) {
    let (ours, folder) = (authority("ours"), tempfile::tempdir().unwrap());
    let ((certificate, key), (client_certificate, client_key)) = (issue(&ours, "localhost"), issue(&ours, "holder"));
    let server = Postgres::builder()
        .major(major)
        .tls(&certificate, &key)
        .file("ca.crt", ours.pem())
        .setting("ssl_ca_file", "ca.crt");
    let rules = [
        "hostssl all secure 127.0.0.1/32 scram-sha-256",
        "hostnossl all plain 127.0.0.1/32 md5",
        "hostssl all holder 127.0.0.1/32 cert",
        "host all secure,plain,holder all reject",
    ];
    let server = Arc::new(rules.iter().fold(server, |server, rule| server.hba(rule)).start().unwrap());
    server.sql("CREATE ROLE secure LOGIN SUPERUSER PASSWORD 'p@ss:hunter2'; CREATE ROLE holder LOGIN;
                SET password_encryption = md5; CREATE ROLE plain LOGIN PASSWORD 'p@ss:hunter2'; CREATE TABLE t (id int)").unwrap();
    let file = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::write(&path, text).and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o600))).unwrap();
        path.display().to_string()
    };
    let (root, other_root) = (file("root.crt", &ours.pem()), file("other.crt", &authority("theirs").pem()));
    let url = |login: &str, host: &str, query: &str| {
        format!("postgres://{login}@{host}:{}/app?hostaddr=127.0.0.1&{query}", server.port())
    };
    let (secure, plain) = ("secure:p@ss:hunter2", "plain:p@ss:hunter2");
    let passfile =
        file("pgpass", &format!("# note\r\nother:*:*:*:no\r\nlocalhost:{}:*:secure:p@ss\\:hunter2\r\n", server.port()));
    let identity =
        format!("sslcert={}&sslkey={}", file("client.crt", &client_certificate), file("client.key", &client_key));
    for (login, host, query, refusal) in [
        (plain, "localhost", "sslmode=disable", None),
        (secure, "localhost", "sslmode=disable", Some("pg_hba.conf")),
        (secure, "localhost", "sslmode=allow", None),
        (plain, "localhost", "sslmode=prefer", None),
        (plain, "localhost", "sslmode=require", Some("pg_hba.conf")),
        (secure, "localhost", "sslmode=require&channel_binding=require", None),
        (plain, "localhost", "sslmode=disable&channel_binding=require", Some("channel_binding")),
        (secure, "localhost", &format!("sslmode=require&sslrootcert={other_root}"), Some("certificate")),
        (secure, "127.0.0.1", &format!("sslmode=verify-ca&sslrootcert={root}"), None),
        (secure, "localhost", &format!("sslmode=verify-ca&sslrootcert={other_root}"), Some("certificate")),
        (secure, "localhost", "sslmode=verify-ca&sslrootcert=/nowhere", Some("/nowhere")),
        (secure, "localhost", &format!("sslmode=verify-full&sslrootcert={root}"), None),
        (secure, "127.0.0.1", &format!("sslmode=verify-full&sslrootcert={root}"), Some("certificate")),
        (secure, "localhost", "sslrootcert=system", Some("certificate")),
        ("secure:not-hunter2", "localhost", "", Some("password authentication failed")),
        ("secure", "localhost", &format!("passfile={passfile}"), None),
        ("secure", "127.0.0.1", &format!("passfile={passfile}"), Some("wants a password")),
        ("holder", "localhost", &identity, None),
    ] {
        let message = connect(&url(login, host, query)).err().map(|error| error.to_string());
        let is_right = |(message, refusal): (&String, &str)| message.contains(refusal) && !message.contains("hunter2");
        assert!(
            message.as_ref().zip(refusal).map_or(message.is_none() == refusal.is_none(), is_right),
            "{login} {host} {query}: {message:?}"
        );
    }

    // The replication connection signs in the same way.
    let mut db = Db::existing(server.clone(), "app", "postgres");
    db.engine = wakeline_postgres::open(&url(secure, "localhost", &format!("sslmode=verify-full&sslrootcert={root}")))
        .unwrap()
        .database("app");
    db.apply(&spec(&["t"]));
    db.start();
    db.sql("INSERT INTO t SELECT generate_series(1, 20000)");
    assert_eq!(db.captured("SELECT count(*) FROM cdc.public_t_ct"), "20000");
    wait_for("a stream over TLS", || db.sql("SELECT ssl FROM pg_stat_replication JOIN pg_stat_ssl USING (pid)") == "t");
}

fn a_server_without_tls(major: u32) {
    let url = shared(major).url();
    connect(&format!("{url}?sslmode=prefer")).unwrap();
    assert!(connect(&format!("{url}?sslmode=require")).unwrap_err().message.contains("does not offer TLS"));
}
