//! Makes up the endings with which a member fills the hub's history.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use roadstead_proto::estimator::Pool;
use roadstead_proto::{member, v1};

const PER_REPLY: usize = 200;
/// A million matches span about three hours, at 100 a second.
const SPAN: Duration = Duration::from_secs(10_000);
const INTERVAL: Duration = Duration::from_millis(10);
const ONE_CRASH_IN: u64 = 50_000;

pub struct Endings {
    numbers: Mutex<Range<u64>>,
    first_start: Duration,
}

impl Endings {
    pub fn new(numbers: Range<u64>) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            numbers: Mutex::new(numbers),
            first_start: now.saturating_sub(SPAN),
        }
    }

    /// Unlike an agent it gives each ending once, so the hub's replicas share the work.
    pub fn take(&self, pool: &Pool) -> member::Endings {
        let ending = |number: u64| {
            let start = self.first_start + INTERVAL * number as u32;
            let mut record = v1::Match {
                request_id: format!("match-{number}"),
                namespace: pool.namespace.clone(),
                state: v1::r#match::State::Ended.into(),
                outcome: ["COMPLETED", "CRASHED"][usize::from(number.is_multiple_of(ONE_CRASH_IN))]
                    .into(),
                fleet: pool.fleet.clone(),
                game_server: format!("s{number}"),
                ..v1::Match::default()
            };
            let time = record.start_time.get_or_insert_default();
            (time.seconds, time.nanos) = (start.as_secs() as i64, start.subsec_nanos() as i32);
            member::Ending {
                id: number.to_string(),
                r#match: Some(record),
            }
        };
        let endings = self
            .numbers
            .lock()
            .by_ref()
            .take(PER_REPLY)
            .map(ending)
            .collect();
        member::Endings { endings }
    }
}
