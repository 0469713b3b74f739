//! The games of a member in memory, which may take time to load.

use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_api::loading::POLL;
use roadstead_model::allocation::{Allocation, State};
use tokio::time::Instant;

#[derive(Default)]
pub struct Games {
    pub load_time: Duration,
    pub load_timeout: Duration,
    /// When each server was given its match.
    began: BTreeMap<String, Instant>,
}

impl Games {
    /// Says how long an agent would hold this answer back, and what it would then be. An error
    /// names a server that has stayed silent for too long.
    pub fn answer(
        &mut self,
        answer: Allocation,
        is_get: bool,
    ) -> (Duration, Result<Allocation, String>) {
        if self.load_time.is_zero() || answer.state != State::Allocated {
            return (Duration::ZERO, Ok(answer));
        }
        let began = (self.began.entry(answer.game_server.clone())).or_insert_with(Instant::now);
        let left = (self.load_time.min(self.load_timeout)).saturating_sub(began.elapsed());
        let pause = left.min(if is_get { POLL } else { Duration::ZERO });
        let loading = (pause < left).then_some(self.load_timeout);
        match loading.is_none() && self.load_time > self.load_timeout {
            true => (pause, Err(answer.game_server)),
            false => (pause, Ok(Allocation { loading, ..answer })),
        }
    }
}
