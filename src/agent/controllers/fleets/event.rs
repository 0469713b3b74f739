//! What a server's change of state means for its fleet.

use jiff::{SignedDuration, Timestamp};
use roadstead_model::resources::game_server::{GameServer, State};
use roadstead_platform::cluster::RequestError;

use crate::cause::{Cause, RETIRED};
use crate::controllers::silent_sidecars::SIDECAR_SILENT;

/// If an idle game ends itself sooner than this after its creation, we count that as a failure.
const MIN_LIFE: SignedDuration = SignedDuration::from_secs(10);
/// These endings say nothing about the template, so they do not count as crashes.
const NOT_CRASHES: [&str; 9] = [
    "Evicted",
    "NodeDeleted",
    "NodeLost",
    "NodeShutdown",
    "PodDeleted",
    "Preempted",
    "RevisionNotStored",
    SIDECAR_SILENT,
    "Unschedulable",
];

#[derive(Clone, Debug, PartialEq)]
pub enum ServerEvent {
    TurnedReady,
    Taken,
    MatchEnded,
    /// `was` is the state that it ended in.
    Failed {
        cause: Cause,
        was: State,
    },
}

impl ServerEvent {
    pub fn of(before: &GameServer, after: &GameServer, now: Timestamp) -> Option<Self> {
        let (was, status) = (before.state(), after.status());
        let failed = || {
            let cause = Cause::new(status.reason.as_deref()?, status.message.clone());
            Some(Self::Failed { cause, was })
        };
        match (was, after.state()) {
            _ if was.is_final() => None,
            (_, State::Unhealthy) => failed(),
            (State::Allocated, State::Shutdown | State::Ready) => Some(Self::MatchEnded),
            _ if !was.is_idle() => None,
            (_, State::Shutdown) if status.reason.as_deref() == Some(RETIRED) => None,
            // Many games end themselves when they have waited long for a match.
            (State::Ready, State::Shutdown) if has_lasted(after, now) => None,
            (_, State::Shutdown) => failed(),
            (_, State::Held | State::Reserved | State::Allocated) => Some(Self::Taken),
            (State::Starting, State::Ready) => Some(Self::TurnedReady),
            _ => None,
        }
    }
}

pub fn is_crash(cause: &Cause) -> bool {
    !NOT_CRASHES.contains(&cause.reason.as_str())
}

/// An API server that is away or busy has not refused the template.
pub fn revision_failure(failure: RequestError) -> Cause {
    let reason = match failure.code {
        None | Some(401 | 408 | 429 | 500..) => "RevisionNotStored",
        Some(_) => "RevisionRefused",
    };
    Cause::new(reason, failure.message)
}

fn has_lasted(server: &GameServer, now: Timestamp) -> bool {
    let created = server.metadata.creation_timestamp.as_ref();
    created.is_some_and(|created| created.0.duration_until(now) >= MIN_LIFE)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::game_server::State::*;

    use super::*;

    #[test]
    fn an_outage_of_the_api_server_is_no_crash() {
        for (code, counts) in [
            (None, false),
            (Some(429), false),
            (Some(503), false),
            (Some(403), true),
        ] {
            let message = String::new();
            let cause = revision_failure(RequestError {
                timed_out: false,
                code,
                message,
            });
            assert_eq!(is_crash(&cause), counts, "{code:?}");
        }
    }

    #[test]
    fn changes_of_state() {
        let failed = |reason, was| {
            let cause = Cause::new(reason, None);
            Some(ServerEvent::Failed { cause, was })
        };
        for (was, is, reason, age, expected) in [
            (Starting, Ready, "", 1, Some(ServerEvent::TurnedReady)),
            (Ready, Ready, "", 1, None),
            (Ready, Held, "", 1, Some(ServerEvent::Taken)),
            (Held, Allocated, "", 1, None),
            (
                Allocated,
                Shutdown,
                "Released",
                1,
                Some(ServerEvent::MatchEnded),
            ),
            (
                Allocated,
                Unhealthy,
                "Crashed",
                99,
                failed("Crashed", Allocated),
            ),
            (
                Starting,
                Shutdown,
                "Completed",
                99,
                failed("Completed", Starting),
            ),
            (Ready, Shutdown, "Shutdown", 1, failed("Shutdown", Ready)),
            (Ready, Shutdown, "Shutdown", 99, None),
            (Ready, Shutdown, RETIRED, 1, None),
            (Unhealthy, Unhealthy, "Crashed", 1, None),
        ] {
            let mut after = server("a", is);
            after.metadata.creation_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
            after.explain(reason, None);
            let now = Timestamp::from_second(age).unwrap();
            assert_eq!(
                ServerEvent::of(&server("a", was), &after, now),
                expected,
                "{was:?} to {is:?}"
            );
        }
    }
}
