//! Asks a member's estimator how many more servers fit there.

mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use roadstead_api::status;
use roadstead_model::resources::server_spec::ServerSpec;
pub use roadstead_proto::estimator::Room;
use roadstead_proto::estimator::{RoomRequest, room_request};
use serde_json::json;
use tokio::time::timeout;
use tonic::{Code, Status};

pub use self::report::report;
use super::directory::RegisteredMember;
use super::estimate::Freshness;

/// A count takes milliseconds, and the estimator is in the hub's own cluster.
const DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum RoomSubject<'a> {
    /// The count is for the fleet as the member has it.
    Fleet(&'a str),
    /// The count is for this template, and the fleet need not exist in the member.
    Template {
        fleet: &'a str,
        spec: &'a ServerSpec,
    },
    /// The count is for a pod, whose `spec` and optional `metadata` are given as JSON.
    Pod(&'a str),
}

/// Why there is no count. None of these means zero.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RoomError {
    #[error("the member has no such fleet")]
    NoSuchFleet,
    #[error("the member does not serve the namespace")]
    NotServed,
    /// The message starts with the field at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unavailable(String),
}

impl RegisteredMember {
    /// Answers within a second. `namespace` is the hub's name for it.
    pub async fn room(&self, namespace: &str, of: RoomSubject<'_>) -> Result<Room, RoomError> {
        let unavailable = |why: &str| RoomError::Unavailable(why.into());
        let theirs = self.profile.spec.member_namespace(namespace);
        let theirs = theirs
            .filter(|_| !self.profile.duplicate)
            .ok_or(RoomError::NotServed)?;
        if self.profile.spec.is_agones() {
            let estimate = self.connection.estimate.read();
            let lacks = |fleet| {
                estimate.freshness() == Freshness::Fresh && !estimate.has_fleet(theirs, fleet)
            };
            return Err(match of {
                RoomSubject::Fleet(fleet) if lacks(fleet) => RoomError::NoSuchFleet,
                _ => unavailable("the member runs Agones, so its nodes are not watched"),
            });
        }
        let client = &self.connection.estimator;
        let get_room = client.get_room.lock().clone();
        let get_room = get_room.ok_or_else(|| unavailable("the estimator is not connected"))?;
        let _permit = (client.open_queries.take(namespace))
            .ok_or_else(|| unavailable("too many estimates are in progress"))?;
        let (fleet, subject) = match of {
            RoomSubject::Fleet(fleet) => (fleet, None),
            RoomSubject::Template { fleet, spec } => {
                let text = json!(spec).to_string();
                (fleet, Some(room_request::Subject::ServerSpec(text)))
            }
            RoomSubject::Pod(text) => ("", Some(room_request::Subject::Pod(text.into()))),
        };
        let request = RoomRequest {
            namespace: theirs.into(),
            fleet: fleet.into(),
            subject,
        };
        let answer = timeout(DEADLINE, get_room(request)).await;
        Ok(answer.map_err(|_| unavailable("the estimator did not answer in time"))??)
    }
}

impl From<Status> for RoomError {
    fn from(failure: Status) -> Self {
        match failure.code() {
            Code::NotFound => Self::NoSuchFleet,
            Code::InvalidArgument => Self::Invalid(failure.message().into()),
            Code::FailedPrecondition => Self::Unavailable(failure.message().into()),
            _ => Self::Unavailable(format!(
                "the estimator failed: {}",
                status::describe(&failure)
            )),
        }
    }
}
