//! Prints the product's log with the simulation's time.
//!
//! tracing-subscriber would make hash maps, and that changes the order of every later one. A run
//! with a log would then differ from the run without.

use std::fmt::{Debug, Write};

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use super::clock;

static RUNNING: Mutex<&str> = Mutex::new("");

/// Without any subscriber, tracing would take time to offer each span to the `log` crate.
pub fn start(prints: bool) -> anyhow::Result<()> {
    Ok(tracing::subscriber::set_global_default(Log { prints })?)
}

/// Puts the name on each line that `run` logs.
pub fn as_process<T>(name: &'static str, run: impl FnOnce() -> T) -> T {
    *RUNNING.lock() = name;
    let outcome = run();
    *RUNNING.lock() = "";
    outcome
}

struct Log {
    prints: bool,
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.prints
            && metadata.is_event()
            && *metadata.level() <= Level::INFO
            && metadata.target().starts_with("roadstead")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = format!("{:>6} {:<7}", clock::now(), RUNNING.lock());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        eprintln!("{line}");
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
