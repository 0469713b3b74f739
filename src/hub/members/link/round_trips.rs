//! Times a connection's pings, to learn whether a short silence there means anything.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Over a longer way, TCP needs more than a short silence to make up for one lost packet.
const QUICK: Duration = Duration::from_millis(25);
/// A member or a network that has been slow once is given the benefit of the doubt for this long.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RoundTrips(Mutex<State>);

#[derive(Default)]
struct State {
    unanswered: u32,
    last_ping: Option<Instant>,
    /// The first and the last of an unbroken run of quick pongs.
    quick: Option<(Instant, Instant)>,
}

impl RoundTrips {
    pub fn note_ping(&self) {
        let mut state = self.0.lock();
        state.unanswered = state.unanswered.saturating_add(1);
        state.last_ping = Some(Instant::now());
    }

    pub fn note_pong(&self) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.unanswered = state.unanswered.saturating_sub(1);
        let is_quick = state.unanswered == 0 && state.last_ping.is_some_and(|at| now - at <= QUICK);
        let first = state.quick.map_or(now, |(first, _)| first);
        state.quick = is_quick.then_some((first, now));
    }

    /// Whether every pong was quick for a long time, up to the last one.
    pub fn were_steady(&self) -> bool {
        (self.0.lock().quick).is_some_and(|(first, last)| last - first >= MEMORY)
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::members::link::pulse::PING;

    #[tokio::test(start_paused = true)]
    async fn only_a_near_member_that_has_long_been_quick_is_steady() {
        // Each run is a number of pings, and the milliseconds that each pong takes.
        for (name, runs, expected) in [
            ("near", &[(602, 20)][..], true),
            ("new", &[(500, 1)], false),
            ("far", &[(700, 60)], false),
            ("as far as a ping's period", &[(700, 110)], false),
            ("busy lately", &[(700, 1), (1, 80), (500, 1)], false),
            ("busy long ago", &[(1, 80), (602, 1)], true),
        ] {
            let round_trips = RoundTrips::default();
            let delays = runs.iter().flat_map(|&(count, took)| vec![took; count]);
            let exchange = async |(number, took): (u32, u64)| {
                sleep(PING * number).await;
                round_trips.note_ping();
                sleep(Duration::from_millis(took)).await;
                round_trips.note_pong();
            };
            join_all((0..).zip(delays).map(exchange)).await;
            assert_eq!(round_trips.were_steady(), expected, "{name}");
        }
    }
}
