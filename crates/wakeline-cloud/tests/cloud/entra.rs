//! Signing in as a service principal, at a token service on loopback.

use std::{env, process::Command};

use serde_json::{Value, json};

use crate::{
    amqp::events,
    rig::{Rig, wait_for},
    servers::{Azurite, KEY, azure_broker, certificate, token_service},
    stores::assert_resumes,
};

/// Only variables can name the token service and have it trusted, so the test runs again in a process that has them.
/// Returns the fields of an address in that process, and `None` in this one once that has passed.
fn identity(test: &str, token_seconds: u32) -> Option<String> {
    if env::var_os("WAKELINE_TEST_CERTIFICATE").is_some() {
        return Some(format!("Identity=service-principal;TenantId=t;ClientId=app;ClientSecret={KEY}"));
    }
    let service = token_service(token_seconds);
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", test]).env("AZURE_AUTHORITY_HOST", format!("https://127.0.0.1:{}", service.port));
    let output = again.env("SSL_CERT_FILE", certificate()).env("WAKELINE_TEST_CERTIFICATE", certificate()).output();
    let output = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
    None
}

#[tokio::test]
async fn a_brokers_token_is_renewed_on_the_same_connection() {
    let Some(identity) = identity("entra::a_brokers_token_is_renewed_on_the_same_connection", 3) else { return };
    let peer = azure_broker();
    let sink = |scheme| format!("{scheme}://127.0.0.1:{}/all;UseDevelopmentEmulator=true;{identity}", peer.port);
    let scopes =
        || Vec::from_iter(peer.output().into_iter().filter_map(|mut line| line.get_mut("scope").map(Value::take)));

    let rig = Rig::new(&["orders"], 1, json!({ "sink": sink("servicebus") }));
    let (running, mut id) = (rig.follow(), 1);
    wait_for("the first token's life to pass", async || {
        id += 1;
        rig.db.put("orders", id, "new");
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        scopes().len() >= 4
    })
    .await;
    running.stop().await;
    assert!(peer.output().iter().all(|line| line["detached"].is_null()), "a token expired");
    assert!(scopes().iter().all(|scope| scope == "https://servicebus.azure.net/"));
    rig.once().await.unwrap();
    assert!(crate::rig::replay(&events(&peer), "orders") == rig.db.rows("orders"));

    Rig::new(&["orders"], 1, json!({ "sink": sink("eventhubs") })).once().await.unwrap();
    assert_eq!(scopes().last().unwrap(), "https://eventhubs.azure.net/");
    let wrong = Rig::new(&["orders"], 1, json!({ "sink": sink("eventhubs") + ";ClientSecret=s3cret" }));
    let error = wrong.once().await.unwrap_err().to_string();
    assert!(error.contains("AADSTS7000215") && !error.contains("s3cret"), "{error}");
}

#[tokio::test]
async fn storage_takes_a_token() {
    let Some(identity) = identity("entra::storage_takes_a_token", 3600) else { return };
    let azurite = Azurite::start(Some(&certificate()));
    azurite.create_container("audit").await;
    let account = format!("{};{identity}", azurite.endpoints(azurite.blob.port, azurite.table_port));
    let (sink, checkpoint) = (format!("azblob://audit;{account}"), format!("aztable://state;{account}"));
    assert_resumes(json!({ "sink": sink, "checkpoint": checkpoint })).await;
}
