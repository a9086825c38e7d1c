//! Where a broker gets each table's events, and under which key.

use std::{borrow::Cow, collections::HashMap, fmt::Write};

use wakeline_core::{Error, Result, TableName};
use wakeline_relay::{PipelineSettings, event::Event};

#[derive(Clone)]
pub struct Topics {
    template: String,
    names: HashMap<TableName, String>,
}

impl Topics {
    /// `in_address` is the template that the sink's address gives, if not empty.
    pub fn new(in_address: &str, settings: &PipelineSettings, default: Option<&str>) -> Result<Self> {
        let template = match (Some(in_address).filter(|path| !path.is_empty()), settings.topic.as_deref()) {
            (Some(one), Some(other)) if one != other => {
                return Err(Error::usage("the sink's address names a topic, and `topic` names another")
                    .with_fix("remove `topic`, or use an address with no path and no EntityPath"));
            }
            (one, other) => one.or(other).or(default).filter(|template| !template.is_empty()),
        };
        let template = template.ok_or_else(|| {
            Error::usage("the sink has no topic or queue").with_fix("add topic = \"changes\", or topic = \"{table}\"")
        })?;
        let topics = Self { template: template.replace("{source}", &escape(&settings.source)), names: HashMap::new() };
        if topics.example().contains(['{', '}']) {
            return Err(Error::usage("the topic has an unknown placeholder")
                .with_fix("use only {source}, {schema} and {table}"));
        }
        Ok(topics)
    }

    /// A name that the template gives, to check its fixed parts by.
    pub fn example(&self) -> String {
        fill(&self.template, &TableName::new("s", "t"))
    }

    pub fn of(&mut self, table: &TableName) -> &str {
        if !self.names.contains_key(table) {
            self.names.insert(table.clone(), fill(&self.template, table));
        }
        &self.names[table]
    }
}

fn fill(template: &str, table: &TableName) -> String {
    template.replace("{schema}", &escape(&table.schema)).replace("{table}", &escape(&table.table))
}

/// Leaves only what every broker allows, so that a table's name cannot reach into another part of an address.
fn escape(name: &str) -> String {
    name.chars().fold(String::new(), |mut safe, c| {
        match c {
            c if c.is_ascii_alphanumeric() || c == '-' => safe.push(c),
            c if c.is_ascii() => safe.push('_'),
            c => write!(safe, "_u{:04x}", u32::from(c)).expect("a string grows"),
        }
        safe
    })
}

/// The event's key. Events that have none stay in order under their table's name, as a JSON string.
pub fn key<'a>(event: &Event<'a>) -> Cow<'a, [u8]> {
    let name = || serde_json::Value::from(event.table.name.to_string()).to_string().into_bytes().into();
    event.key.map_or_else(name, Cow::Borrowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_inside_their_placeholder() {
        let settings = PipelineSettings::new("shop", "stdout:");
        let mut topics = Topics::new("/queues/{source}.{schema}.{table}", &settings, None).unwrap();
        assert_eq!(
            topics.of(&TableName::new("{table}", "../Order Lines é")),
            "/queues/shop._table_.___Order_Lines__u00e9"
        );
    }
}
