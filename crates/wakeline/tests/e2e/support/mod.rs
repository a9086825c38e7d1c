mod database;
mod events;
mod sqlserver;
mod wakeline;
mod writer;

pub use database::Database;
pub use events::*;
pub use wakeline::{Process, Wakeline};
pub use writer::Writer;

/// Asserts that a text holds each of some others.
macro_rules! assert_says {
    ($text:expr, $($part:expr),+) => {{
        let text: &str = &$text;
        $(assert!(text.contains(&*$part), "expected {:?} in:\n{text}", $part);)+
    }};
}

#[track_caller]
pub fn wait_for(what: &str, holds: impl FnMut() -> bool) {
    wakeline_sandbox::wait_for(what, holds).unwrap();
}
