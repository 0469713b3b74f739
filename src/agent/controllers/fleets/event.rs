//! What a server's change of state means for its fleet.

use jiff::{SignedDuration, Timestamp};
use roadstead_model::claims;
use roadstead_model::resources::game_server::{EndedClaim, GameServer, Limit, State};
use roadstead_platform::cluster::RequestError;

use crate::cause::{Cause, RETIRED};
use crate::controllers::silent_sidecars::SIDECAR_SILENT;
use crate::watched::nodes::{NODE_DELETED, NODE_NOT_READY};

/// If an idle game ends itself sooner than this after its creation, we count that as a failure.
const MIN_LIFE: SignedDuration = SignedDuration::from_secs(10);
/// These endings say nothing about the template, so they do not count as crashes.
const NOT_CRASHES: [&str; 12] = [
    "ContainerStatusUnknown",
    "Evicted",
    "NodeDeleted",
    "NodeLost",
    "NodePressure",
    "NodeShutdown",
    "PodDeleted",
    "Preempted",
    "RevisionNotStored",
    SIDECAR_SILENT,
    "Unknown",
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

/// Matches whose end says something about their revision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MatchEndings {
    pub ended: u32,
    pub failed: u32,
}

impl MatchEndings {
    /// A crash counts once, however many requests shared the server. A request that leaves a match
    /// which goes on counts as a good end, since a lobby may never have another.
    pub fn of(before: &GameServer, after: &GameServer) -> Self {
        let status = after.status();
        let reason = status.reason.as_deref().unwrap_or_default();
        // A game whose node or pod is going misses its pings before the true cause shows.
        let is_going = matches!(
            status.withheld.as_deref(),
            Some(NODE_NOT_READY | NODE_DELETED | "PodStopping")
        );
        let (ended, failed) = match status.state {
            _ if before.state() != State::Allocated || is_going => (0, 0),
            Some(State::Unhealthy) if NOT_CRASHES.contains(&reason) => (0, 0),
            Some(State::Unhealthy) => (1, 1),
            Some(State::Allocated) => {
                let has_left = |it: &&EndedClaim| {
                    let reason = it.reason.as_deref();
                    matches!(reason, Some(EndedClaim::RELEASED | EndedClaim::DEPARTED))
                        && !it.held
                        && claims::of_request(before, &it.request_id).is_some()
                        && claims::of_request(after, &it.request_id).is_none()
                };
                (
                    status.ended_claims.iter().filter(has_left).count() as u32,
                    0,
                )
            }
            // Such a match may never have had a player, so it proves nothing.
            _ if [
                EndedClaim::RECLAIMED,
                Limit::Empty.reason(),
                Limit::TooLong.reason(),
            ]
            .contains(&reason) =>
            {
                (0, 0)
            }
            _ => (1, 0),
        };
        Self { ended, failed }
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
    fn only_what_the_game_did_counts_for_its_revision() {
        for (was, is, reason, withheld, expected) in [
            (Allocated, Shutdown, "GameShutdown", None, (1, 0)),
            (Allocated, Ready, "", None, (1, 0)),
            (Allocated, Shutdown, "Reclaimed", None, (0, 0)),
            (Allocated, Shutdown, "Empty", None, (0, 0)),
            (
                Allocated,
                Unhealthy,
                "Crashed",
                Some("NodeCordoned"),
                (1, 1),
            ),
            (Allocated, Unhealthy, "NotLoaded", None, (1, 1)),
            (Allocated, Unhealthy, "Evicted", None, (0, 0)),
            (Allocated, Unhealthy, "NodeLost", None, (0, 0)),
            (
                Allocated,
                Unhealthy,
                "MissedHealthPings",
                Some("NodeNotReady"),
                (0, 0),
            ),
            (Allocated, Allocated, "", None, (0, 0)),
            (Ready, Unhealthy, "Crashed", None, (0, 0)),
        ] {
            let mut after = server("a", is);
            after.explain(reason, None);
            after.status_mut().withheld = withheld.map(Into::into);
            let MatchEndings { ended, failed } = MatchEndings::of(&server("a", was), &after);
            assert_eq!((ended, failed), expected, "{was:?} to {is:?}: {reason}");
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
