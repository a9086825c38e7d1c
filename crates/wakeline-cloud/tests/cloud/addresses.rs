//! Mistakes in the configuration, which are found before anything connects.

use serde_json::json;
use wakeline_core::ErrorKind;

use crate::rig::Rig;

#[test]
fn a_mistake_is_named_and_no_secret_is() {
    let bus = "Endpoint=sb://127.0.0.1/;SharedAccessKeyName=send;SharedAccessKey=s3cret";
    let kafka = |name: &str| json!({ "sink": "kafka://127.0.0.1", "kafka": { "properties": { name: "s3cret" } } });
    let account = "AccountName=acme;BlobEndpoint=http://127.0.0.1;TableEndpoint=http://127.0.0.1";
    for (settings, reason) in [
        (json!({ "sink": bus }), "no topic or queue"),
        (json!({ "sink": bus, "topic": "{tabel}" }), "unknown placeholder"),
        (json!({ "sink": format!("{bus};EntityPath=a"), "topic": "b" }), "`topic` names another"),
        (json!({ "sink": format!("{bus};s3cret=s3cret"), "topic": "a" }), "unknown field"),
        (json!({ "sink": bus, "topic": "a", "rotate_every": "1h" }), "does not apply to sb://127.0.0.1"),
        (json!({ "sink": "servicebus://127.0.0.1/a" }), "one way to sign in"),
        (json!({ "sink": "eventhubs://127.0.0.1/a;Identity=s3cret" }), "no usable identity"),
        (json!({ "sink": "amqp://app:s3cret;s3cret@127.0.0.1/a" }), "percent-encoded"),
        (json!({ "sink": "kafka://app:s3cret@" }), "not a list of brokers"),
        (json!({ "sink": "kafka://127.0.0.1", "topic": "a b" }), "does not allow"),
        (kafka("acks"), "is fixed"),
        (kafka("sasl.pasword"), "sasl.pasword"),
        (kafka("compression.type"), "Invalid value"),
        (json!({ "topic": "a" }), "does not apply"),
        (json!({ "sink": "s3://audit;SecretAccessKey=s3cret" }), "one way to sign in"),
        (json!({ "sink": "azblob://audit" }), "no storage account"),
        (json!({ "sink": format!("azblob://audit/../a;{account}") }), "cannot name a folder"),
        (json!({ "checkpoint": format!("azblob://state;{account}") }), "one way to sign in"),
        (json!({ "checkpoint": format!("aztable://state;{account};AccountKey=s3cret!") }), "not base64"),
        (json!({ "checkpoint": format!("aztable://my-state;{account}") }), "cannot name a table"),
        (json!({ "checkpoint": "cosmos://ops;AccountKey=s3cret" }), "no container"),
    ] {
        let Err(error) = Rig::new(&[], 0, settings.clone()).try_pipeline() else { panic!("{settings} was taken") };
        let text = error.to_string();
        assert!(
            error.kind == ErrorKind::Usage && text.contains(reason) && !text.contains("s3cret"),
            "{settings}: {text}"
        );
    }
}
