//! Waiting for a game to load its match, as a hub and an agent's own API both do.
//!
//! A member answers as soon as the claim is stored, and says if the game is still loading. The
//! caller's attempt then stays undisclosed while [`Waits::until_loaded`] asks again, so it is revoked like
//! any other if the caller leaves. The wait holds no permit, and no place at the front of a line.

use std::future::pending;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::allocation::{self, Allocation, Attempt, Earlier, Key, Operation, Reason};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::member::{Error, Member};

/// A member answers a get within this time, even if the game is still loading. An agent that hands
/// over its Lease waits for such calls, so it is short.
pub const POLL: Duration = Duration::from_millis(500);
/// The wait ends if the member has not said for this long that the game is loading.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// Two gets start at least this far apart.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

tokio::task_local! {
    /// This belongs to the caller's task, so the layers in between need not pass it along.
    static CALL: CallState;
}

struct CallState {
    latest: Instant,
    /// The load timeout of the first server that the call waited for. Each wait marks it changed.
    extension: watch::Sender<Option<Duration>>,
}

/// Runs a call whose deadline a load may move, up to `latest`.
pub fn scope<F: Future>(latest: Instant, call: F) -> impl Future<Output = F::Output> {
    let extension = watch::Sender::default();
    CALL.scope(CallState { latest, extension }, call)
}

/// Notes that the current call has a server, and will wait for its game.
pub fn begin(load_timeout: Duration) {
    let _ = CALL.try_with(|call| {
        (call.extension).send_modify(|first| *first = first.or(Some(load_timeout)));
    });
}

/// Returns when the current call next begins to wait for a game.
pub async fn begun() {
    match CALL.try_with(|call| call.extension.subscribe()) {
        Ok(mut changes) => drop(changes.changed().await),
        Err(_) => pending().await,
    }
}

/// Gives the load timeout of the first game that the current call has waited for.
pub fn load_timeout() -> Option<Duration> {
    CALL.try_with(|call| *call.extension.borrow()).ok()?
}

/// Gives the current call's deadline, from the one that it began with. A caller who set no timeout
/// gets the load timeout on top, once.
pub fn deadline(first: Instant) -> Instant {
    let extended = CALL.try_with(|call| {
        let extension = call.extension.borrow().unwrap_or_default();
        first + extension.min(call.latest.saturating_duration_since(first))
    });
    extended.unwrap_or(first)
}

/// Runs `work` until `grace` after the current call's [`deadline`].
pub async fn within_deadline<F: Future>(
    first: Instant,
    grace: Duration,
    work: F,
) -> Option<F::Output> {
    let (mut work, mut end) = (std::pin::pin!(work), first);
    loop {
        match timeout_at(end + grace, &mut work).await {
            Ok(output) => return Some(output),
            Err(_) if deadline(first) > end => end = deadline(first),
            Err(_) => return None,
        }
    }
}

/// Waits for `turn`, which an earlier call with the request id holds up, until the current call's
/// [`deadline`]. If `earlier_load` finds that call waiting for a game, this one gets the same time.
pub async fn behind_earlier_call<F: Future, L: Future<Output = Option<Duration>>>(
    first: Instant,
    turn: F,
    earlier_load: impl Fn() -> L,
) -> Option<F::Output> {
    let extend = async {
        while load_timeout().is_none() {
            sleep(POLL).await;
            earlier_load().await.into_iter().for_each(begin);
        }
        pending().await
    };
    tokio::select! {
        biased;
        output = within_deadline(first, Duration::ZERO, turn) => output,
        never = extend => never,
    }
}

async fn poll(
    member: &dyn Member,
    key: &Key,
    attempt: &Attempt,
    game_server: &str,
) -> Result<Option<Allocation>, String> {
    let claim = Earlier {
        game_server: Some(game_server.to_owned()),
        attempt: match &attempt.repeats {
            Some(earlier) => earlier.attempt.clone(),
            None => Some(attempt.id.clone()),
        },
    };
    let mut give_up = Instant::now() + MAX_SILENCE;
    loop {
        let repeat = Attempt {
            expires: Timestamp::now() + MAX_SILENCE,
            deadline: Some(give_up),
            repeats: Some(claim.clone()),
            ..attempt.clone()
        };
        let pause = Instant::now() + MIN_INTERVAL;
        let get = member.perform(Operation::Get(key.clone()), repeat);
        match timeout_at(give_up, get).await {
            Ok(Ok(it)) if it.game_server != game_server => return Ok(None),
            Ok(Ok(it)) if it.loading.is_none() => return Ok(Some(it)),
            Ok(Ok(_)) => give_up = Instant::now() + MAX_SILENCE,
            Ok(Err(Error::Refused(it))) if it.reason == Reason::NotFound => return Ok(None),
            // The agent's leader may be changing, and its successor can answer.
            Ok(Err(_)) if pause < give_up => {}
            Ok(Err(error)) => return Err(error.to_string()),
            Err(_) => return Err("the member fell silent while the game was loading".into()),
        }
        sleep_until(pause).await;
    }
}

/// One call's waits for games. If the call fails, they are part of the reason.
#[derive(Default)]
pub struct Waits {
    /// The server of a wait that was cut short.
    loading: Option<String>,
    /// The last server that ended before it had loaded.
    not_loaded: Option<String>,
}

impl Waits {
    /// Waits for the game on `game_server`, which `attempt` has just found loading. Returns `None`
    /// if the claim ends first, as when the game stays silent. An error says why the member was
    /// given up.
    pub async fn until_loaded(
        &mut self,
        member: &dyn Member,
        key: &Key,
        attempt: &Attempt,
        game_server: String,
    ) -> Result<Option<Allocation>, String> {
        let outcome = poll(member, key, attempt, self.loading.insert(game_server)).await;
        let game_server = self.loading.take();
        if outcome == Ok(None) {
            self.not_loaded = game_server;
        }
        outcome
    }

    pub fn explain(&self, mut error: allocation::Error) -> allocation::Error {
        if let Some(server) = &self.not_loaded {
            error.message += &format!("; {server} ended before its game had loaded the match");
        }
        if let (Some(server), Reason::Deadline) = (&self.loading, error.reason) {
            error.message += &format!("; the game on {server} was still loading the match");
        }
        error
    }
}
