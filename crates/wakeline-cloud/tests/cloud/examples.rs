//! The manual's examples, as settings for the other tests to run.

use serde_json::Value;

const PAGES: [&str; 3] = [
    include_str!("../../../../docs/brokers.md"),
    include_str!("../../../../docs/object-storage.md"),
    include_str!("../../../../docs/checkpoints.md"),
];

/// The example pipeline called `name`, with its variables filled in.
pub fn example(name: &str, variables: &[(&str, &str)]) -> Value {
    let blocks = PAGES.iter().flat_map(|page| page.split("```toml\n").skip(1));
    let mut blocks = blocks.map(|block| block.split("```").next().unwrap());
    let block = blocks.find(|block| block.contains(&format!("[pipeline.{name}]"))).unwrap().to_owned();
    let block = variables.iter().fold(block, |block, (name, value)| block.replace(&format!("${{{name}}}"), value));
    assert!(!block.contains("${"), "a variable is left in {block}");
    toml::from_str::<Value>(&block).unwrap()["pipeline"][name].take()
}

/// Points an address of an example at a test server. The last field of a name counts.
pub fn redirected(mut settings: Value, key: &str, fields: &str) -> Value {
    settings[key] = format!("{};{fields}", settings[key].as_str().unwrap()).into();
    settings
}
