//! How often a game may write, so that one in a loop cannot slow the API server or fill etcd.

use std::time::Duration;

use kube::ResourceExt;
use moka::sync::Cache;
use roadstead_model::resources::game_server::GameServer;
use tokio::time::Instant;

const MIN_PAUSE: Duration = Duration::from_millis(100);
/// Every write stores the whole server again, however small the change.
const BYTES_PER_SECOND: u32 = 32 * 1024;
/// This stays below the 15 s after which a sidecar gives up on an agent that has not stored its
/// call.
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// A game that has been quiet may get this far ahead of its pace.
const BURST: Duration = Duration::from_secs(2);
const MEMORY: Duration = Duration::from_secs(60);

/// It goes by the server's uid, so that a new stream does not reset the limit. Each value is when
/// the writes so far would have ended, had each taken its pause.
#[derive(Clone)]
pub struct WriteRateLimiter(Cache<Option<String>, Instant>);

impl Default for WriteRateLimiter {
    fn default() -> Self {
        Self(Cache::builder().time_to_live(MEMORY).build())
    }
}

impl WriteRateLimiter {
    /// Books one write, and says when it may be made.
    pub fn next_turn(&self, server: &GameServer) -> Instant {
        let (now, pause) = (Instant::now(), pause(server));
        let booked = self.0.entry(server.uid()).and_upsert_with(|earlier| {
            // The debt is capped, so that turns which a broken stream never used do not count for
            // ever.
            let owed = earlier.map_or(now, |it| it.into_value());
            owed.clamp(now, now + BURST + MAX_PAUSE) + pause
        });
        now + (booked.into_value() - pause - now).saturating_sub(BURST)
    }
}

/// Claims do not count: a game cannot help how many requests have seats with it.
fn pause(server: &GameServer) -> Duration {
    let status = server.status();
    let metadata = server.labels().iter().chain(server.annotations());
    let texts = (metadata.flat_map(|(key, value)| [key, value]))
        .chain(status.lists.values().flat_map(|list| &list.values))
        .chain(&status.players);
    let bytes: usize = texts.map(String::len).sum();
    (Duration::from_secs(bytes as u64) / BYTES_PER_SECOND).clamp(MIN_PAUSE, MAX_PAUSE)
}

#[cfg(test)]
mod tests {
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::game_server::State;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_game_in_a_loop_is_paced_by_the_bytes_that_it_rewrites() {
        for (kibibytes, expected) in [(0, 321), (2, 321), (16, 64), (120, 9), (1000, 4)] {
            let (rate_limiter, mut server) =
                (WriteRateLimiter::default(), server("a", State::Allocated));
            (server.annotations_mut()).insert("state".into(), "x".repeat(kibibytes * 1024));
            let (end, mut writes) = (Instant::now() + Duration::from_secs(30), 0);
            while let Some(turn) = Some(rate_limiter.next_turn(&server)).filter(|turn| *turn <= end)
            {
                tokio::time::sleep_until(turn).await;
                writes += 1;
            }
            assert_eq!(writes, expected, "{kibibytes} KiB");
        }
    }
}
