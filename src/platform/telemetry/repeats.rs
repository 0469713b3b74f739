//! Summarises log lines that repeat, so that a burst cannot fill a disk or bury everything else.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until};
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// One statement in the code may write this many lines in each period.
const MAX_LINES: u64 = 50;
const PERIOD: Duration = Duration::from_secs(5);

/// Whoever turns on `debug` wants every line of it, so those all pass.
#[derive(Clone, Default)]
pub struct RepeatFilter(Arc<Mutex<HashMap<Identifier, Period>>>);

struct Period {
    ends: Instant,
    lines: u64,
}

impl<S: Subscriber> Layer<S> for RepeatFilter {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if *metadata.level() > Level::INFO || metadata.target() == module_path!() {
            return true;
        }
        let (mut periods, now) = (self.0.lock(), Instant::now());
        let fresh = || Period {
            ends: now + PERIOD,
            lines: 0,
        };
        let period = periods.entry(metadata.callsite()).or_insert_with(fresh);
        // A period that has left lines out is ended by its summary.
        if now >= period.ends && period.lines <= MAX_LINES {
            *period = fresh();
        }
        period.lines += 1;
        if period.lines == MAX_LINES + 1 {
            let Ok(runtime) = Handle::try_current() else {
                period.lines -= 1;
                return true;
            };
            let repeats = self.clone();
            runtime.spawn(repeats.summarise(metadata.callsite(), message(event), period.ends));
        }
        period.lines <= MAX_LINES
    }
}

impl RepeatFilter {
    async fn summarise(self, statement: Identifier, repeated: String, at: Instant) {
        sleep_until(at).await;
        let period = self.0.lock().remove(&statement);
        let count = period.map_or(0, |it| it.lines - MAX_LINES);
        tracing::warn!(repeated, count, "left out repeats of a log line");
    }
}

fn message(event: &Event<'_>) -> String {
    let mut message = String::new();
    event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
        if field.name() == "message" {
            message = format!("{value:?}");
        }
    });
    message
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_one_line_is_counted_and_hides_no_other() {
        let mut file = tempfile::tempfile().unwrap();
        let logs = tracing_subscriber::fmt::layer().json();
        let logs = logs.with_writer(file.try_clone().unwrap());
        let subscriber = tracing_subscriber::registry()
            .with(logs)
            .with(RepeatFilter::default());
        let _logging = tracing::subscriber::set_default(subscriber);
        for lines in [1000, 7] {
            (0..lines).for_each(|_| tracing::warn!("gave up"));
            tracing::info!("something else");
            tokio::time::sleep(PERIOD * 2).await;
        }
        let mut log = String::new();
        file.rewind()
            .and_then(|()| file.read_to_string(&mut log))
            .unwrap();
        let count = |text| log.matches(text).count();
        assert_eq!(count(r#""message":"gave up""#), 57);
        assert_eq!(count(r#""message":"something else""#), 2);
        assert_eq!(count(r#""repeated":"gave up","count":950"#), 1);
        assert_eq!(log.lines().count(), 60);
    }
}
