//! Asks a member's estimator how many more servers fit there.

mod report;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Status};

pub use self::report::report;
use super::directory::Site;
use super::estimate::Knowledge;
use crate::api::shares::Shares;
use crate::api::status;
pub use crate::proto::estimator::Room;
use crate::proto::estimator::estimator_client::EstimatorClient;
use crate::proto::estimator::{RoomRequest, room_request};
use crate::resources::server_spec::ServerSpec;

/// A count takes milliseconds, and the estimator is in the hub's own cluster.
const DEADLINE: Duration = Duration::from_secs(1);
/// For each member. One namespace can have half, which an estimator answers within the deadline.
const MAX_OPEN_QUERIES: usize = 128;

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// As the member has it.
    Fleet(&'a str),
    /// The fleet need not exist in the member.
    Template {
        fleet: &'a str,
        spec: &'a ServerSpec,
    },
    /// A pod's `spec`, and perhaps its `metadata`, as JSON.
    Pod(&'a str),
}

/// Why there is no count. None of these means zero.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("the member has no such fleet")]
    NoSuchFleet,
    #[error("the member does not serve the namespace")]
    NotServed,
    /// Starts with the field at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unavailable(String),
}

type Ask = Arc<dyn Fn(RoomRequest) -> BoxFuture<'static, Result<Room, Status>> + Send + Sync>;

/// The way to one member's estimator.
pub struct Line {
    /// Set while the estimator's stream has a pulse, so that nobody waits for one that hangs.
    ask: Mutex<Option<Ask>>,
    open_queries: Shares,
}

impl Default for Line {
    fn default() -> Self {
        Self {
            ask: Mutex::default(),
            open_queries: Shares::new(MAX_OPEN_QUERIES),
        }
    }
}

impl Line {
    pub fn open(&self, client: EstimatorClient<Channel>) {
        let ask: Ask = Arc::new(move |request| {
            let mut client = client.clone();
            Box::pin(async move { client.get_room(request).await.map(|it| it.into_inner()) })
        });
        *self.ask.lock() = Some(ask);
    }

    pub fn close(&self) {
        *self.ask.lock() = None;
    }
}

impl Site {
    /// `namespace` is the hub's. It takes a second at most.
    pub async fn room(&self, namespace: &str, of: Subject<'_>) -> Result<Room, Unknown> {
        let unavailable = |why: &str| Unknown::Unavailable(why.into());
        let theirs = self.profile.spec.member_namespace(namespace);
        let theirs = theirs
            .filter(|_| !self.profile.duplicate)
            .ok_or(Unknown::NotServed)?;
        if self.profile.spec.is_agones() {
            let estimate = self.contact.estimate.read();
            let lacks = |fleet| {
                estimate.knowledge() == Knowledge::Fresh && !estimate.has_fleet(theirs, fleet)
            };
            return Err(match of {
                Subject::Fleet(fleet) if lacks(fleet) => Unknown::NoSuchFleet,
                _ => unavailable("the member runs Agones, so its nodes are not watched"),
            });
        }
        let line = &self.contact.estimator;
        let ask = line.ask.lock().clone();
        let ask = ask.ok_or_else(|| unavailable("the estimator is not connected"))?;
        let _place = (line.open_queries.take(namespace))
            .ok_or_else(|| unavailable("too many estimates are in progress"))?;
        let (fleet, subject) = match of {
            Subject::Fleet(fleet) => (fleet, None),
            Subject::Template { fleet, spec } => {
                let text = json!(spec).to_string();
                (fleet, Some(room_request::Subject::ServerSpec(text)))
            }
            Subject::Pod(text) => ("", Some(room_request::Subject::Pod(text.into()))),
        };
        let request = RoomRequest {
            namespace: theirs.into(),
            fleet: fleet.into(),
            subject,
        };
        let answer = timeout(DEADLINE, ask(request)).await;
        Ok(answer.map_err(|_| unavailable("the estimator did not answer in time"))??)
    }
}

impl From<Status> for Unknown {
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
