//! Encryption, sign-in, redirects and retries. Tokens come from mocks on loopback.

use std::{
    env, fs,
    io::{Read, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::mpsc,
    thread,
};

use wakeline_core::Result;
use wakeline_standin::{PASSWORD, Platform, StandIn};

use crate::harness::*;

async fn connect(url: &str) -> Result<()> {
    open(url).catalog(None).await.map(drop)
}

#[tokio::test]
async fn the_certificate_is_verified_unless_the_url_says_otherwise() {
    let (server, folder) = (StandIn::start(), tempfile::tempdir().unwrap());
    let ado =
        format!("Server=tcp:127.0.0.1,{};Initial Catalog=app;User ID=sa;Password={PASSWORD}", server.node(0).port());
    let error = connect(&ado).await.unwrap_err();
    assert!(!error.is_transient() && error.to_string().contains("TrustServerCertificate"), "{error}");

    let pinned = folder.path().join("server.pem");
    fs::write(&pinned, server.certificate_pem()).unwrap();
    for setting in ["TrustServerCertificate=True", &format!("ServerCertificate={}", pinned.display()), "Encrypt=False"]
    {
        connect(&format!("{ado};{setting};MultiSubnetFailover=True")).await.unwrap();
    }
    connect(&format!("{ado};Encrypt=Strict;ServerCertificate={}", pinned.display())).await.unwrap();
}

#[tokio::test]
async fn a_wrong_password_or_database_is_named() {
    let server = StandIn::start();
    let error = connect(&server.node(0).url_as("sa", "hunter2", "app")).await.unwrap_err();
    assert!(
        !error.is_transient() && error.to_string().contains("18456") && !error.to_string().contains("hunter2"),
        "{error}"
    );
    let missing = wakeline_sqlserver::open(&server.url("app")).unwrap().database("missing");
    assert_has(missing.status().await.unwrap_err(), "check the database's name");
}

#[tokio::test]
async fn azures_transient_errors_are_retried_and_lost_connections_replaced() {
    let shop = Shop::on(StandIn::builder().platform(Platform::AzureSqlDatabase).start(), ORDERS);
    shop.sql("EXEC standin.inject_error 40613, 2, 'login'");
    shop.database.catalog(None).await.unwrap();
    shop.sql("EXEC standin.drop_connections");
    let shop = shop.applied(&track(&["orders"])).await;

    let mut follower = shop.follow(wakeline_core::Feed::Track).await;
    for fault in ["EXEC standin.inject_error 40501, 1, 'request'", "EXEC standin.drop_connections"] {
        let mut reader = follower.reader().await;
        shop.sql(fault);
        let error = follower.drain(&mut *reader).await.unwrap_err();
        assert!(error.is_transient(), "{error}");
    }
}

#[tokio::test]
async fn redirects_listeners_and_dead_hosts_lead_to_the_primary() {
    let server = StandIn::builder().nodes(3).start();
    server.sql("app", &format!("{ORDERS}; EXEC standin.create_group 'ag', 'app', 'node1,node2,node3'")).unwrap();
    server.sql("master", "EXEC standin.fail_over 'ag', 'node3'; EXEC standin.stop_node 'node2'").unwrap();
    let is_primary = async |url: &str| open(url).plan_apply(&track(&["orders"])).await.unwrap().problems.is_empty();
    assert!(is_primary(&server.url("app")).await);
    let listener =
        format!("sqlserver://sa:{PASSWORD}@127.0.0.1:{}/app?TrustServerCertificate=true", server.listener("ag"));
    assert!(is_primary(&listener).await);
    let first = server.node(0).url("app");
    assert!(!is_primary(&format!("{first}&ApplicationIntent=ReadOnly")).await);
    server.sql("master", "EXEC standin.redirect 'node3'").unwrap();
    assert!(is_primary(&first).await);
}

/// A self-signed certificate and its key, in PEM.
fn loopback_certificate() -> Result<(Vec<u8>, Vec<u8>), openssl::error::ErrorStack> {
    use openssl::{asn1::Asn1Time, hash::MessageDigest, pkey::PKey, x509::*};
    let (key, mut name, mut builder) = (PKey::ec_gen("prime256v1")?, X509Name::builder()?, X509::builder()?);
    name.append_entry_by_text("CN", "authority")?;
    let name = name.build();
    builder.set_version(2)?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(&name)?;
    builder.set_pubkey(&key)?;
    builder.set_not_before(&*Asn1Time::days_from_now(0)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(1)?)?;
    let address =
        extension::SubjectAlternativeName::new().ip("127.0.0.1").build(&builder.x509v3_context(None, None))?;
    builder.append_extension(address)?;
    builder.sign(&key, MessageDigest::sha256())?;
    Ok((builder.build().to_pem()?, key.private_key_to_pem_pkcs8()?))
}

/// Answers each request with a token, and passes the request on.
fn token_service(tls: Option<native_tls::TlsAcceptor>) -> (u16, mpsc::Receiver<String>) {
    fn answer(mut stream: impl Read + Write) -> String {
        let (mut request, mut byte) = (String::new(), [0]);
        while !request.ends_with("\r\n\r\n") {
            stream.read_exact(&mut byte).unwrap();
            request.push(byte[0].into());
        }
        let length =
            request.lines().find_map(|line| line.strip_prefix("content-length: ")).map_or(0, |it| it.parse().unwrap());
        Read::take(&mut stream, length).read_to_string(&mut request).unwrap();
        let body = r#"{"access_token":"good-token","token_type":"Bearer","expires_in":3600,"ext_expires_in":3600,"expires_on":"4102444800","resource":""}"#;
        write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        request
    }
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().map(|stream| stream.unwrap()) {
            let request = match &tls {
                Some(tls) => answer(tls.accept(stream).unwrap()),
                None => answer(stream),
            };
            sender.send(request).unwrap();
        }
    });
    (port, requests)
}

/// The identity library takes its endpoints from the environment, so each sign-in runs this test again
/// in a process whose environment names only the mocks.
#[tokio::test]
async fn entra_identities_sign_in() {
    if let Ok(url) = env::var("SIGN_IN_URL") {
        return connect(&url).await.unwrap();
    }
    let (server, folder) =
        (StandIn::builder().platform(Platform::AzureSqlDatabase).start(), tempfile::tempdir().unwrap());
    server.sql("master", "EXEC standin.add_token 'good-token', 'sa'").unwrap();
    let (certificate, key) = loopback_certificate().unwrap();
    let identity = native_tls::Identity::from_pkcs8(&certificate, &key);
    let (authority, principal_requests) = token_service(Some(native_tls::TlsAcceptor::new(identity.unwrap()).unwrap()));
    let (endpoint, managed_requests) = token_service(None);
    let (trusted, az) = (folder.path().join("authority.pem"), folder.path().join("az"));
    fs::write(&trusted, certificate).unwrap();
    fs::write(
        &az,
        "#!/bin/sh\necho '{\"accessToken\":\"good-token\",\"expires_on\":4102444800,\"tokenType\":\"Bearer\"}'",
    )
    .unwrap();
    fs::set_permissions(&az, fs::Permissions::from_mode(0o755)).unwrap();

    let sign_in = |settings: &str| {
        let url =
            format!("Server=127.0.0.1,{};TrustServerCertificate=True;Authentication={settings}", server.node(0).port());
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", "connect::entra_identities_sign_in"])
            .env_clear()
            .envs([("PATH", folder.path()), ("SSL_CERT_FILE", &trusted)])
            .env("AZURE_AUTHORITY_HOST", format!("https://127.0.0.1:{authority}"))
            .envs([
                ("IDENTITY_ENDPOINT", format!("http://127.0.0.1:{endpoint}/token")),
                ("IDENTITY_HEADER", "proof".into()),
            ])
            .env("SIGN_IN_URL", url)
            .output()
            .unwrap();
        assert_has(String::from_utf8_lossy(&output.stdout), "1 passed");
    };
    sign_in("Active Directory Managed Identity;User ID=client-7");
    let request = managed_requests.recv().unwrap();
    ["client_id=client-7", "database.windows.net", "proof"].into_iter().for_each(|part| assert_has(&request, part));
    sign_in("\"Active Directory Default\"");
    assert!(!managed_requests.recv().unwrap().contains("client_id"));
    sign_in("Active Directory Service Principal;User ID=app-1;Password=shh;Tenant ID=contoso");
    let request = principal_requests.recv().unwrap();
    ["/contoso/oauth2", "client_id=app-1", "client_secret=shh"].into_iter().for_each(|part| assert_has(&request, part));
    sign_in("Active Directory Service Principal;User ID=app-2;Password=shh");
    assert_has(principal_requests.recv().unwrap(), "client_id=app-2");
    sign_in("Active Directory Azure CLI");
    assert!(managed_requests.try_recv().is_err());
}
