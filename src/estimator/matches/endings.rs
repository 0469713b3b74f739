//! Keeps endings until a hub says that it has stored them.

use std::collections::{HashSet, VecDeque};

use jiff::Timestamp;
use prost::Message;
use roadstead_proto::member::Ending;
use roadstead_proto::v1::Match;

/// Beyond either limit the oldest ending is dropped, and the hub records its match as `UNKNOWN`.
pub(super) const MAX_ENDINGS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;
/// These two are the limits of one reply.
const BATCH_ENDINGS: usize = 200;
const BATCH_BYTES: usize = 1 << 20;

pub struct EndingQueue {
    endings: VecDeque<Ending>,
    bytes: usize,
    /// Ids begin with this, so that a hub cannot acknowledge one of them to a later process.
    started: i128,
    count: u64,
}

impl Default for EndingQueue {
    fn default() -> Self {
        Self {
            endings: VecDeque::new(),
            bytes: 0,
            started: Timestamp::now().as_nanosecond(),
            count: 0,
        }
    }
}

impl EndingQueue {
    pub fn push(&mut self, ended: Match) {
        self.count += 1;
        let ending = Ending {
            id: format!("{:x}-{}", self.started, self.count),
            r#match: Some(ended),
        };
        self.bytes += ending.encoded_len();
        self.endings.push_back(ending);
        while (self.endings.len() > MAX_ENDINGS || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.endings.pop_front()
        {
            self.bytes -= oldest.encoded_len();
        }
    }

    pub fn forget(&mut self, ids: &[String]) {
        let ids: HashSet<_> = ids.iter().collect();
        self.endings.retain(|ending| {
            let is_stored = ids.contains(&ending.id);
            if is_stored {
                self.bytes -= ending.encoded_len();
            }
            !is_stored
        });
    }

    pub fn oldest(&self) -> Vec<Ending> {
        let mut bytes = 0;
        let batch = self.endings.iter().take(BATCH_ENDINGS).take_while(|it| {
            let is_first = bytes == 0;
            bytes += it.encoded_len();
            is_first || bytes <= BATCH_BYTES
        });
        batch.cloned().collect()
    }
}
