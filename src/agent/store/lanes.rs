//! Keeps the writes that callers wait for ahead of those of games, refills and rollouts.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::strain::Strain;
use crate::resources::game_server::{GameServer, State};

/// Each open request takes a connection. Unbounded, a burst starts with hundreds of TLS handshakes,
/// and the pulse waits behind them until the hub takes this member for dead.
pub const MOST_FOR_CALLERS: usize = 32;
const MOST_FOR_GAMES: usize = 32;
const MOST_FOR_UPKEEP: usize = 16;
/// Games whose changes to metadata, counters and lists are on their way at once. The others wait
/// before their changes are queued, or a caller's write to the same server would wait with them.
const MOST_GAMES_AT_ONCE: usize = 16;
/// A slower game no longer counts among those, so that a webhook that hangs for one stops no other.
const LONGEST_GAME_TURN: Duration = Duration::from_secs(1);
/// Requests of upkeep that the API server gets at once while matches are being made.
const MOST_BESIDE_MATCHES: usize = 4;
/// How long a write for a match has that effect.
const MATCH_MEMORY: Duration = Duration::from_secs(1);
/// A slower request no longer counts among those few, so that a distant API server still gets 160
/// requests a second, and a webhook that hangs for one fleet does not stop the others. A turn lasts
/// longer while the API server is slowed by load, which more requests would only add to.
const LONGEST_TURN: Duration = Duration::from_millis(25);
const LONGEST_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// A request takes the server, or seats on it.
    Match,
    /// Somebody may be waiting, or may choose the server at any moment.
    Prompt,
    /// Only the game has asked for it.
    Game,
    /// The server is still starting, or ends unused.
    Upkeep,
}

impl Lane {
    pub fn of(before: &GameServer, after: &GameServer) -> Self {
        let is_unusable = after.state() == State::Starting || after.state().is_final();
        if after.live_claims().len() > before.live_claims().len() {
            Self::Match
        } else if before.state().is_idle() && is_unusable {
            Self::Upkeep
        } else if after.status().sdk_sequence != before.status().sdk_sequence
            && after.live_claims() == before.live_claims()
        {
            Self::Game
        } else {
            Self::Prompt
        }
    }
}

pub struct Lanes {
    prompt: Semaphore,
    games: Semaphore,
    game_turns: Semaphore,
    upkeep: Semaphore,
    beside_matches: Semaphore,
    strain: Mutex<Strain>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            prompt: Semaphore::new(MOST_FOR_CALLERS),
            games: Semaphore::new(MOST_FOR_GAMES),
            game_turns: Semaphore::new(MOST_GAMES_AT_ONCE),
            upkeep: Semaphore::new(MOST_FOR_UPKEEP),
            beside_matches: Semaphore::new(MOST_BESIDE_MATCHES),
            strain: Mutex::default(),
        }
    }
}

impl Lanes {
    /// Only a stored write says how quick the API server is: a refusal may take no time at all.
    pub async fn send<T>(
        &self,
        lane: Lane,
        request: impl Future<Output = T>,
        is_stored: impl FnOnce(&T) -> bool,
    ) -> T {
        if lane == Lane::Upkeep {
            let _turn = self.upkeep.acquire().await;
            return self.give_way(request).await;
        }
        if lane == Lane::Game {
            let _turn = self.games.acquire().await;
            return request.await;
        }
        let _turn = self.prompt.acquire().await;
        if lane == Lane::Prompt {
            return request.await;
        }
        let sent = Instant::now();
        self.strain.lock().note_sent(sent);
        let answer = request.await;
        if is_stored(&answer) {
            let now = Instant::now();
            self.strain.lock().note_answered(now - sent, now);
        }
        answer
    }

    pub fn rollout_pause(&self) -> Option<Duration> {
        self.strain.lock().rollout_pause(Instant::now())
    }

    /// Whether load has lately slowed the writes that make matches.
    pub fn is_strained(&self) -> bool {
        let strain = self.strain.lock();
        strain.rollout_pause(Instant::now()).is_some() && strain.excess() > LONGEST_TURN / 2
    }

    pub async fn game_turn<T>(&self, change: impl Future<Output = T>) -> T {
        self.let_match_finish().await;
        take_turn(&self.game_turns, LONGEST_GAME_TURN, change).await
    }

    pub async fn give_way<T>(&self, request: impl Future<Output = T>) -> T {
        // A match sets off its server's replacement, which would otherwise race it.
        match self.let_match_finish().await {
            true => {
                let delay = (self.strain.lock().excess() * 2).min(LONGEST_DELAY);
                let longest = LONGEST_TURN + delay;
                take_turn(&self.beside_matches, longest, request).await
            }
            false => request.await,
        }
    }

    /// False if no matches are being made.
    async fn let_match_finish(&self) -> bool {
        let latest_match = (self.strain.lock()).latest_match(MATCH_MEMORY, Instant::now());
        if let Some(left) = latest_match.filter(|left| !left.is_zero()) {
            sleep(left.min(LONGEST_TURN)).await;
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

    use super::*;
    use crate::agent::fixtures::server;
    use crate::resources::game_server::Claim;

    #[test]
    fn only_what_nobody_waits_for_is_upkeep() {
        use State::*;
        for (before, after, lane) in [
            (Ready, Allocated, Lane::Match),
            (Ready, Held, Lane::Match),
            (Held, Allocated, Lane::Prompt),
            (Allocated, Shutdown, Lane::Prompt),
            (Starting, Ready, Lane::Prompt),
            (Ready, Reserved, Lane::Prompt),
            (Starting, Starting, Lane::Upkeep),
            (Ready, Shutdown, Lane::Upkeep),
        ] {
            let [one, other] = [before, after].map(|state| {
                let mut server = server("a", state);
                server.status_mut().claims = vec![Claim::default()];
                server
            });
            assert_eq!(Lane::of(&one, &other), lane, "{before:?} to {after:?}");
        }
    }

    /// The milliseconds in which the lane gets through 16 requests that each take `each`.
    async fn sixteen(lanes: &Lanes, lane: Lane, each: u64) -> u128 {
        let began = Instant::now();
        let request = async || sleep(Duration::from_millis(each)).await;
        join_all((0..16).map(|_| lanes.send(lane, request(), |()| true))).await;
        began.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn upkeep_slows_while_matches_are_made_and_never_holds_them_up() {
        let lanes = Lanes::default();
        let together = tokio::join!(biased; sixteen(&lanes, Lane::Upkeep, 500), sixteen(&lanes, Lane::Match, 10));
        assert_eq!(together, (500, 10));
        assert_eq!(sixteen(&lanes, Lane::Upkeep, 10).await, 4 * 10);
        assert_eq!(sixteen(&lanes, Lane::Upkeep, 5000).await, 3 * 25 + 5000);
        assert_eq!(sixteen(&lanes, Lane::Upkeep, 10).await, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn an_api_server_that_load_has_slowed_gets_only_a_few_requests_of_upkeep_at_once() {
        let lanes = Lanes::default();
        sixteen(&lanes, Lane::Match, 10).await;
        assert!(!lanes.is_strained());
        sixteen(&lanes, Lane::Match, 100).await;
        assert_eq!(sixteen(&lanes, Lane::Upkeep, 100).await, 25 + 4 * 100);
        assert!(lanes.is_strained());
        sleep(Duration::from_secs(10)).await;
        assert!(!lanes.is_strained());
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_of_games_holds_up_no_match() {
        let (before, lanes) = (server("a", State::Allocated), Lanes::default());
        let mut after = before.clone();
        after.status_mut().sdk_sequence = 1;
        let lane = Lane::of(&before, &after);
        let write = || lanes.send(lane, sleep(Duration::from_secs(5)), |()| true);
        let games = join_all((0..200).map(|_| lanes.game_turn(write())));
        let matches = async {
            sleep(Duration::from_secs(4)).await;
            sixteen(&lanes, Lane::Match, 10).await
        };
        assert_eq!(tokio::join!(games, matches).1, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn games_do_not_share_the_few_turns_of_upkeep() {
        let lanes = Lanes::default();
        sixteen(&lanes, Lane::Match, 10).await;
        sleep(Duration::from_millis(100)).await;
        let began = Instant::now();
        let write = async || sleep(Duration::from_millis(20)).await;
        join_all((0..32).map(|_| lanes.game_turn(write()))).await;
        assert_eq!(began.elapsed().as_millis(), 2 * 20);
    }

    #[tokio::test(start_paused = true)]
    async fn upkeep_lets_the_latest_match_finish_unless_that_takes_long() {
        for (write, head_start) in [(10, 15), (500, 25)] {
            let lanes = Lanes::default();
            sixteen(&lanes, Lane::Match, write).await;
            let together = tokio::join!(biased; sixteen(&lanes, Lane::Match, write), sixteen(&lanes, Lane::Upkeep, 10));
            assert_eq!(together, (write.into(), head_start + 4 * 10));
        }
    }
}
