//! What an attempt asks of a member, and how long it waits.

use std::time::Duration;

use jiff::Timestamp;
use roadstead_model::allocation::{Attempt, Earlier, Key, Operation, Request};
use tokio::time::{Instant, sleep_until};

use super::errors::AttemptFailure;
use crate::members::connection::MemberConnection;
use crate::members::throttle::{CLOCK_SKEW, MAX_ATTEMPT_LIFE};
use crate::request_ids::record::{StoredAttempt, new_attempt_id};

/// A member is stalled when it has finished no call for half the time left, within these bounds.
const MIN_STALL: Duration = Duration::from_secs(1);
const MAX_STALL: Duration = Duration::from_secs(3);

/// What one attempt asks of a member.
#[derive(Clone, Copy)]
pub enum Query<'a> {
    /// Sends the caller's request. If it raises demand, a member that is full counts it as waiting.
    NewServer { raises_demand: bool },
    /// Sends the caller's operation, for the server that this attempt disclosed and no other.
    Repeat(&'a StoredAttempt),
    /// Only asks whether the member still has that server, or else any server for the id.
    Check(Option<&'a StoredAttempt>),
    /// Finds any server that the id has, and is recorded there, so that it can be repeated.
    RecordedGet { resolves: Option<&'a str> },
}

/// Says how long to wait for a member whose link stays up.
#[derive(Clone, Copy)]
pub enum WaitLimit {
    /// Waits for as long as the caller does, because no other member could do better.
    Deadline,
    Stall,
    /// Gives up on a short silence too, because another member shows a server.
    Silence,
}

impl Query<'_> {
    /// Translates the caller's operation for a member that knows the allocation as `key`.
    pub fn operation(self, callers: &Operation, key: &Key) -> Operation {
        let key = key.clone();
        match (self, callers) {
            (Self::Check(_) | Self::RecordedGet { .. }, _) | (_, Operation::Get(_)) => {
                Operation::Get(key)
            }
            (_, Operation::Allocate(request)) => Operation::Allocate(Request {
                namespace: key.namespace,
                request_id: key.request_id,
                wait_for_capacity: matches!(
                    self,
                    Self::NewServer {
                        raises_demand: true
                    }
                ),
                behind_others: request.behind_others || matches!(self, Self::Repeat(_)),
                other_namespaces: Vec::new(),
                ..request.clone()
            }),
            (_, Operation::Commit { game_server, .. }) => Operation::Commit {
                key,
                cluster: String::new(),
                game_server: game_server.clone(),
            },
            (_, Operation::Release { .. }) => Operation::release(key),
        }
    }

    pub fn attempt(self, callers: &Operation, deadline: Instant) -> Attempt {
        let time_left = deadline.saturating_duration_since(Instant::now());
        // An agent whose clock is ahead must still accept it.
        let life = time_left.clamp(CLOCK_SKEW, MAX_ATTEMPT_LIFE);
        let now = Timestamp::now();
        let id = new_attempt_id(now);
        let repeats = match self {
            // A request behind others must neither take nor find a server. So it repeats an attempt
            // that no claim lists, and needs no record.
            Self::NewServer { .. } => {
                let is_behind = matches!(callers, Operation::Allocate(it) if it.behind_others);
                is_behind.then(|| Earlier {
                    attempt: Some(id.clone()),
                    game_server: None,
                })
            }
            Self::Repeat(disclosed) | Self::Check(Some(disclosed)) => Some(Earlier {
                attempt: Some(disclosed.id.clone()),
                game_server: disclosed.game_server.clone(),
            }),
            Self::Check(None) => Some(Earlier::default()),
            Self::RecordedGet { .. } => None,
        };
        Attempt {
            id,
            expires: now + life,
            deadline: Some(deadline.min(Instant::now() + life)),
            repeats,
            lapses: false,
            prefers: match self {
                Self::RecordedGet { resolves } => resolves.map(str::to_owned),
                _ => None,
            },
        }
    }
}

/// Returns when an attempt is no longer worth waiting for.
pub async fn give_up(
    connection: &MemberConnection,
    wait_limit: WaitLimit,
    deadline: Instant,
) -> (AttemptFailure, &'static str) {
    let link_dies = async {
        let mut serving = connection.agent.serving();
        // Any change means that the link went down, even if it is back by the time that we look.
        if *serving.borrow_and_update() {
            let _ = serving.changed().await;
        }
    };
    let stalls = async {
        match wait_limit {
            WaitLimit::Deadline => std::future::pending().await,
            WaitLimit::Stall | WaitLimit::Silence => {
                let time_left = deadline.saturating_duration_since(Instant::now());
                (connection.idle_for((time_left / 2).clamp(MIN_STALL, MAX_STALL))).await;
                connection.note_stall();
            }
        }
    };
    let falls_silent = async {
        match (wait_limit, connection.agent.silent()) {
            (WaitLimit::Silence, Some(silent)) => {
                let _ = silent.subscribe().wait_for(|it| *it).await;
            }
            _ => std::future::pending().await,
        }
    };
    tokio::select! {
        biased;
        () = link_dies => (AttemptFailure::Down, "the link died"),
        () = falls_silent => (AttemptFailure::Failed, "the member fell silent"),
        () = stalls => (AttemptFailure::Failed, "the member stalled"),
        () = sleep_until(deadline) => (AttemptFailure::OutOfTime, "the deadline passed"),
    }
}
