//! Keeps the writes that callers wait for ahead of those of games, refills and rollouts.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use roadstead_model::resources::game_server::{GameServer, State};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::latency::WriteLatency;

/// Each open request takes a connection. Without a limit, a burst would start hundreds of TLS
/// handshakes, and the pulse would wait behind them until the hub takes this member for dead.
pub const MAX_FOR_CALLERS: usize = 32;
const MAX_FOR_GAMES: usize = 32;
const MAX_IN_BACKGROUND: usize = 16;
/// At most this many games change their metadata, counters and lists at once. The others wait
/// before their changes are queued, or a caller's write to the same server would wait with them.
const MAX_GAMES_AT_ONCE: usize = 16;
/// A game whose write takes longer gives up its turn, so that a webhook that hangs for one stops no
/// other.
const MAX_GAME_TURN: Duration = Duration::from_secs(1);
/// The API server gets at most this many background requests at once while matches are being made.
const MAX_BACKGROUND_WHILE_ALLOCATING: usize = 4;
/// Matches count as being made for this long after a write for one.
const MATCH_MEMORY: Duration = Duration::from_secs(1);
/// A background request that takes longer gives up its turn, so that a distant API server still
/// gets 160 requests a second, and a webhook that hangs for one fleet does not stop the others. A
/// turn lasts longer while the API server is slowed by load, which more requests would only add to.
const MAX_TURN: Duration = Duration::from_millis(25);
const MAX_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritePriority {
    /// A request takes the server, or seats on it.
    Match,
    /// Somebody may be waiting, or may choose the server at any moment.
    Urgent,
    /// Only the game has asked for it.
    Game,
    /// The server is still starting, or ends unused.
    Background,
}

impl WritePriority {
    pub fn of(before: &GameServer, after: &GameServer) -> Self {
        let is_unusable = after.state() == State::Starting || after.state().is_final();
        if after.live_claims().len() > before.live_claims().len() {
            Self::Match
        } else if before.state().is_idle() && is_unusable {
            Self::Background
        } else if after.status().sdk_sequence != before.status().sdk_sequence
            && after.live_claims() == before.live_claims()
        {
            Self::Game
        } else {
            Self::Urgent
        }
    }
}

pub struct WriteScheduler {
    urgent: Semaphore,
    games: Semaphore,
    game_turns: Semaphore,
    background: Semaphore,
    beside_matches: Semaphore,
    latency: Mutex<WriteLatency>,
}

impl Default for WriteScheduler {
    fn default() -> Self {
        Self {
            urgent: Semaphore::new(MAX_FOR_CALLERS),
            games: Semaphore::new(MAX_FOR_GAMES),
            game_turns: Semaphore::new(MAX_GAMES_AT_ONCE),
            background: Semaphore::new(MAX_IN_BACKGROUND),
            beside_matches: Semaphore::new(MAX_BACKGROUND_WHILE_ALLOCATING),
            latency: Mutex::default(),
        }
    }
}

impl WriteScheduler {
    /// Only a stored write says how quick the API server is: a refusal may take no time at all.
    pub async fn send<T>(
        &self,
        priority: WritePriority,
        request: impl Future<Output = T>,
        is_stored: impl FnOnce(&T) -> bool,
    ) -> T {
        if priority == WritePriority::Background {
            let _turn = self.background.acquire().await;
            return self.run_background_write(request).await;
        }
        if priority == WritePriority::Game {
            let _turn = self.games.acquire().await;
            return request.await;
        }
        let _turn = self.urgent.acquire().await;
        if priority == WritePriority::Urgent {
            return request.await;
        }
        let sent = Instant::now();
        self.latency.lock().note_sent(sent);
        let answer = request.await;
        if is_stored(&answer) {
            let now = Instant::now();
            self.latency.lock().note_answered(now - sent, now);
        }
        answer
    }

    pub fn rollout_pause(&self) -> Option<Duration> {
        self.latency.lock().rollout_pause(Instant::now())
    }

    /// Whether load has lately slowed the writes that make matches.
    pub fn is_api_server_slow(&self) -> bool {
        let latency = self.latency.lock();
        latency.rollout_pause(Instant::now()).is_some() && latency.excess() > MAX_TURN / 2
    }

    pub async fn run_game_write<T>(&self, change: impl Future<Output = T>) -> T {
        self.wait_for_allocation_write().await;
        take_turn(&self.game_turns, MAX_GAME_TURN, change).await
    }

    pub async fn run_background_write<T>(&self, request: impl Future<Output = T>) -> T {
        // A match causes its server to be replaced, and the replacement's writes would otherwise
        // compete with it.
        match self.wait_for_allocation_write().await {
            true => {
                let delay = (self.latency.lock().excess() * 2).min(MAX_DELAY);
                let longest = MAX_TURN + delay;
                take_turn(&self.beside_matches, longest, request).await
            }
            false => request.await,
        }
    }

    /// Returns false if no matches are being made.
    async fn wait_for_allocation_write(&self) -> bool {
        let latest_match = (self.latency.lock()).latest_match(MATCH_MEMORY, Instant::now());
        if let Some(left) = latest_match.filter(|left| !left.is_zero()) {
            sleep(left.min(MAX_TURN)).await;
        }
        latest_match.is_some()
    }
}

/// Work that takes over `longest` goes on, but gives up its turn.
async fn take_turn<T>(turns: &Semaphore, longest: Duration, work: impl Future<Output = T>) -> T {
    let (mut work, turn) = (pin!(work), turns.acquire().await);
    if let Ok(answer) = timeout(longest, &mut work).await {
        return answer;
    }
    drop(turn);
    work.await
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::game_server::Claim;

    use super::*;

    #[test]
    fn only_what_nobody_waits_for_goes_in_the_background() {
        use State::*;
        for (before, after, priority) in [
            (Ready, Allocated, WritePriority::Match),
            (Ready, Held, WritePriority::Match),
            (Held, Allocated, WritePriority::Urgent),
            (Allocated, Shutdown, WritePriority::Urgent),
            (Starting, Ready, WritePriority::Urgent),
            (Ready, Reserved, WritePriority::Urgent),
            (Starting, Starting, WritePriority::Background),
            (Ready, Shutdown, WritePriority::Background),
        ] {
            let [one, other] = [before, after].map(|state| {
                let mut server = server("a", state);
                server.status_mut().claims = vec![Claim::default()];
                server
            });
            assert_eq!(
                WritePriority::of(&one, &other),
                priority,
                "{before:?} to {after:?}"
            );
        }
    }

    /// Measures the milliseconds that 16 requests of that priority need, if each takes `each`.
    async fn sixteen(scheduler: &WriteScheduler, priority: WritePriority, each: u64) -> u128 {
        let began = Instant::now();
        let request = async || sleep(Duration::from_millis(each)).await;
        join_all((0..16).map(|_| scheduler.send(priority, request(), |()| true))).await;
        began.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn background_work_slows_while_matches_are_made_and_never_holds_them_up() {
        let scheduler = WriteScheduler::default();
        let together = tokio::join!(biased; sixteen(&scheduler, WritePriority::Background, 500), sixteen(&scheduler, WritePriority::Match, 10));
        assert_eq!(together, (500, 10));
        assert_eq!(
            sixteen(&scheduler, WritePriority::Background, 10).await,
            4 * 10
        );
        assert_eq!(
            sixteen(&scheduler, WritePriority::Background, 5000).await,
            3 * 25 + 5000
        );
        assert_eq!(sixteen(&scheduler, WritePriority::Background, 10).await, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn an_api_server_that_load_has_slowed_gets_only_a_few_background_requests_at_once() {
        let scheduler = WriteScheduler::default();
        sixteen(&scheduler, WritePriority::Match, 10).await;
        assert!(!scheduler.is_api_server_slow());
        sixteen(&scheduler, WritePriority::Match, 100).await;
        assert_eq!(
            sixteen(&scheduler, WritePriority::Background, 100).await,
            25 + 4 * 100
        );
        assert!(scheduler.is_api_server_slow());
        sleep(Duration::from_secs(10)).await;
        assert!(!scheduler.is_api_server_slow());
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_of_games_holds_up_no_match() {
        let (before, scheduler) = (server("a", State::Allocated), WriteScheduler::default());
        let mut after = before.clone();
        after.status_mut().sdk_sequence = 1;
        let priority = WritePriority::of(&before, &after);
        let write = || scheduler.send(priority, sleep(Duration::from_secs(5)), |()| true);
        let games = join_all((0..200).map(|_| scheduler.run_game_write(write())));
        let matches = async {
            sleep(Duration::from_secs(4)).await;
            sixteen(&scheduler, WritePriority::Match, 10).await
        };
        assert_eq!(tokio::join!(games, matches).1, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn games_do_not_share_the_few_background_turns() {
        let scheduler = WriteScheduler::default();
        sixteen(&scheduler, WritePriority::Match, 10).await;
        sleep(Duration::from_millis(100)).await;
        let began = Instant::now();
        let write = async || sleep(Duration::from_millis(20)).await;
        join_all((0..32).map(|_| scheduler.run_game_write(write()))).await;
        assert_eq!(began.elapsed().as_millis(), 2 * 20);
    }

    #[tokio::test(start_paused = true)]
    async fn background_work_lets_the_latest_match_finish_unless_that_takes_long() {
        for (write, head_start) in [(10, 15), (500, 25)] {
            let scheduler = WriteScheduler::default();
            sixteen(&scheduler, WritePriority::Match, write).await;
            let together = tokio::join!(biased; sixteen(&scheduler, WritePriority::Match, write), sixteen(&scheduler, WritePriority::Background, 10));
            assert_eq!(together, (write.into(), head_start + 4 * 10));
        }
    }
}
