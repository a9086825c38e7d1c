//! Kafka, at least once.
//!
//! Invariant: a send returns only when the brokers have acknowledged all of it, and what a partition holds of a send
//! that failed is a prefix. The producer is idempotent and never gives up on a record, or else gives up on all
//! that follow it (`enable.gapless.guarantee`). So sending again from the first unacknowledged event keeps order.

use std::{
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use rdkafka::{
    ClientConfig, ClientContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use tokio::sync::Notify;
use wakeline_core::{Error, Op, Result};
use wakeline_relay::{
    Address, PipelineSettings,
    event::Events,
    sinks::{Destination, Outcome, Receipt, Resume, Sink, durable},
};

use crate::{
    fields::Authority,
    topic::{self, Topics},
};

/// The invariant rests on these, so `properties` cannot change them.
const FIXED: [(&str, &str); 5] = [
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("acks", "all"),
    ("message.timeout.ms", "0"),
    ("delivery.report.only.error", "false"),
];
const ALSO_FIXED: [&str; 3] = ["request.required.acks", "delivery.timeout.ms", "transactional.id"];

const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "wakeline"),
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    ("socket.nagle.disable", "true"),
    // One send is in the queue at a time, and that bounds it.
    ("queue.buffering.max.messages", "0"),
    ("topic.metadata.propagation.max.ms", "10000"),
];

/// How long a send may go with no acknowledgement: in all, and once a connection has failed.
const STALL: Duration = Duration::from_secs(30);
const STALL_IN_TROUBLE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Kafka {
    address: Address,
    config: ClientConfig,
    topics: Topics,
    has_tombstones: bool,
}

impl Kafka {
    pub fn new(address: &Address, settings: &PipelineSettings, folder: &Path) -> Result<Self> {
        let Authority { login, hosts, path } = Authority::new(address.rest());
        let topics = Topics::new(path, settings, Some("{source}.{schema}.{table}"))?;
        if hosts.is_empty() || hosts.contains([';', '?']) {
            return Err(Error::usage(format!("{address} is not a list of brokers"))
                .with_fix("write it like kafka://host1:9092,host2:9092"));
        }
        if !topics.example().chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(Error::usage("the topic has a character that Kafka does not allow")
                .with_fix("use only letters, digits, `.`, `_` and `-`"));
        }
        let mut config = ClientConfig::new();
        config.extend(DEFAULTS.into_iter().chain(FIXED).map(|(name, value)| (name.to_owned(), value.to_owned())));
        let transport = if address.scheme() == "kafkas" { "ssl" } else { "plaintext" };
        config.set("bootstrap.servers", hosts).set("security.protocol", transport);
        if let Some((user, password)) = login {
            config.set("security.protocol", format!("sasl_{transport}")).set("sasl.mechanism", "PLAIN");
            config.set("sasl.username", user).set("sasl.password", password);
        }
        let kafka = settings.kafka.clone().unwrap_or_default();
        for (name, value) in &kafka.properties {
            if FIXED.iter().any(|(fixed, _)| fixed == name) || ALSO_FIXED.contains(&&**name) {
                return Err(Error::usage(format!("Kafka property {name} is fixed, so that no event is lost"))
                    .with_fix("remove it"));
            }
            let value = value.expose();
            // Two names for one property would be applied in no set order.
            let name = name.replace("sasl.mechanisms", "sasl.mechanism").replace("queue.buffering.max.ms", "linger.ms");
            match name.ends_with(".location") && value != "probe" {
                true => config.set(name, folder.join(value).to_string_lossy()),
                false => config.set(name, value),
            };
        }
        config.create_native_config().map_err(misconfigured)?;
        Ok(Self { address: address.clone(), config, topics, has_tombstones: kafka.tombstones.unwrap_or(true) })
    }
}

fn misconfigured(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, why, name, value) => {
            Error::usage(format!("Kafka property {name}: {}", why.replace(&format!("\"{value}\""), "(hidden)")))
        }
        error => Error::usage(format!("Kafka's properties: {error}")),
    }
}

#[async_trait]
impl Destination for Kafka {
    async fn open(&self, _: Resume) -> Result<Box<dyn Sink>> {
        let mut sink = KafkaSink { kafka: self.clone(), producer: None };
        sink.connect()?;
        Ok(Box::new(sink))
    }
}

/// What the producer's thread has heard about the send in hand.
#[derive(Default)]
struct Reports {
    ledger: Mutex<Ledger>,
    done: Notify,
}

#[derive(Default)]
struct Ledger {
    /// By event: how many of its records are unacknowledged.
    owed: Vec<u8>,
    outstanding: usize,
    failure: Option<(usize, Code)>,
    /// Trouble with a connection since the last acknowledgement.
    complaint: Option<String>,
}

impl Reports {
    fn ledger(&self) -> std::sync::MutexGuard<'_, Ledger> {
        self.ledger.lock().expect("nothing panics under this lock")
    }

    /// Waits until every record is acknowledged, one has failed, or the brokers have gone quiet.
    async fn settle(&self) {
        let (mut before, mut since) = (usize::MAX, Instant::now());
        loop {
            {
                let ledger = self.ledger();
                if ledger.outstanding < std::mem::replace(&mut before, ledger.outstanding) {
                    since = Instant::now();
                }
                let patience = if ledger.complaint.is_some() { STALL_IN_TROUBLE } else { STALL };
                if ledger.outstanding == 0 || ledger.failure.is_some() || since.elapsed() > patience {
                    return;
                }
            }
            tokio::time::timeout(Duration::from_millis(250), self.done.notified()).await.ok();
        }
    }
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut ledger = self.ledger();
        // That all brokers are down says less than why one of them is.
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) || ledger.complaint.is_none() {
            ledger.complaint = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let mut ledger = self.ledger();
        match result {
            Ok(_) => {
                ledger.owed[index] -= 1;
                ledger.outstanding -= 1;
                ledger.complaint = None;
            }
            Err((error, _)) => ledger.fail(index, error),
        }
        if ledger.outstanding == 0 || result.is_err() {
            self.done.notify_one();
        }
    }
}

impl Ledger {
    fn fail(&mut self, index: usize, error: &KafkaError) {
        self.failure.get_or_insert((index, error.rdkafka_error_code().unwrap_or(Code::Unknown)));
    }
}

struct KafkaSink {
    kafka: Kafka,
    /// `None` after a failure, until the next send.
    producer: Option<ThreadedProducer<Reports>>,
}

/// Why a send stopped at an event.
enum Stop {
    /// The client will not take it.
    Unfit(String),
    /// A broker refused a batch, for the sake of this event or of a later one.
    Suspect(String),
    Outage(String),
}

impl KafkaSink {
    fn connect(&mut self) -> Result<()> {
        if self.producer.is_none() {
            self.producer = Some(self.kafka.config.create_with_context(Reports::default()).map_err(misconfigured)?);
        }
        Ok(())
    }

    /// Forgets all that is queued. That waits for the producer's threads, so it happens elsewhere.
    fn disconnect(&mut self) {
        if let Some(producer) = self.producer.take() {
            std::thread::spawn(|| drop(producer));
        }
    }

    async fn produce(&mut self, events: &Events) -> Result<Option<(usize, Stop)>> {
        self.connect()?;
        let Self { kafka, producer: Some(producer) } = self else { unreachable!("it has just connected") };
        let reports = producer.context();
        let records = |op| 1 + u8::from(kafka.has_tombstones && op == Op::Delete);
        let owed: Vec<_> = events.iter().map(|event| if event.key.is_some() { records(event.op) } else { 1 }).collect();
        let total = |owed: &[u8]| owed.iter().map(|&count| usize::from(count)).sum::<usize>();
        {
            let mut ledger = reports.ledger();
            (ledger.outstanding, ledger.owed) = (total(&owed), owed.clone());
        }

        let mut unfit = None;
        'events: for (index, event) in events.iter().enumerate() {
            let (topic, key) = (kafka.topics.of(&event.table.name), topic::key(&event));
            for payload in [Some(event.json), None].into_iter().take(owed[index].into()) {
                let record = BaseRecord { payload, ..BaseRecord::with_opaque_to(topic, index).key(&*key) };
                match producer.send(record).map_err(|(error, _)| error) {
                    Ok(()) => continue,
                    Err(KafkaError::MessageProduction(Code::MessageSizeTooLarge)) => {
                        reports.ledger().outstanding -= total(&owed[index..]);
                        unfit = Some(format!("its {} bytes are over Kafka's message.max.bytes", event.json.len()));
                    }
                    Err(error) => reports.ledger().fail(index, &error),
                }
                break 'events;
            }
        }
        reports.settle().await;

        let (index, stop) = {
            let ledger = reports.ledger();
            let Some(index) = ledger.owed.iter().position(|&count| count > 0) else { return Ok(None) };
            if let Some(reason) = unfit.filter(|_| ledger.outstanding == 0) {
                return Ok(Some((index, Stop::Unfit(reason))));
            }
            let address = &kafka.address;
            let stop = match ledger.failure {
                Some((failed, code)) => {
                    let reason =
                        format!("{address}, topic {}: {code}", kafka.topics.of(&events.get(failed).table.name));
                    match code {
                        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord => {
                            Stop::Suspect(reason)
                        }
                        _ => Stop::Outage(reason),
                    }
                }
                None => Stop::Outage(format!("{address}: {}", ledger.complaint.as_deref().unwrap_or("no answer"))),
            };
            (index, stop)
        };
        self.disconnect();
        Ok(Some((index, stop)))
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn send(&mut self, events: Events) -> Result<Outcome> {
        // Halving finds the event that a broker refuses, or batches small enough for it.
        let (mut start, mut step) = (0, events.len());
        while start < events.len() {
            let part = events.slice(start..events.len().min(start + step));
            let Some((taken, stop)) = self.produce(&part).await? else {
                start += part.len();
                continue;
            };
            let index = start + taken;
            match stop {
                Stop::Suspect(_) if part.len() > 1 => (start, step) = (index, part.len() / 2),
                Stop::Suspect(reason) | Stop::Unfit(reason) => return Ok(Outcome::Refused { index, reason }),
                Stop::Outage(reason) => return Ok(Outcome::Later { index, reason, wait: Duration::ZERO }),
            }
        }
        Ok(Outcome::Taken)
    }

    async fn flush(&mut self, _: &str) -> Result<Receipt> {
        Ok(durable(serde_json::Value::Null))
    }
}

impl Drop for KafkaSink {
    fn drop(&mut self) {
        self.disconnect();
    }
}
