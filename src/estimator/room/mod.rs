//! Answers how many more servers or pods fit in the member, and what limits that.
//!
//! ```text
//! nodes, pods ──────────────► cache ──► snapshot ──┐
//! quotas, ranges, classes ──► admission ──┐        ├──► count
//! fleets, agent's settings ─► candidate ──┴► inquiry
//! ```

mod admission;
mod amounts;
pub mod bench;
mod cache;
mod candidate;
mod count;
mod limit_range;
mod member;
mod objects;
mod ports;
mod queue;
mod quota;
mod selection;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod watches;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tonic::Status;

use self::cache::Snapshot;
use self::member::Member;
use crate::proto::estimator::{Room, RoomRequest};

#[derive(Debug, PartialEq)]
pub enum Unanswered {
    NoSuchFleet,
    /// Starts with the field at fault.
    Invalid(String),
    Unknown(String),
}

impl From<Unanswered> for Status {
    fn from(why: Unanswered) -> Self {
        match why {
            Unanswered::NoSuchFleet => Self::not_found("no such fleet"),
            // A status travels in a header, and the problem may quote much of the pod.
            Unanswered::Invalid(problem) => {
                Self::invalid_argument(String::from_iter(problem.chars().take(512)))
            }
            Unanswered::Unknown(cause) => Self::failed_precondition(cause),
        }
    }
}

#[derive(Default)]
pub struct Surveyor {
    state: Mutex<State>,
    /// Queries take turns here, in order, and hold up no watch while they count.
    snapshot: Arc<tokio::sync::Mutex<Snapshot>>,
}

#[derive(Default)]
struct State {
    member: Member,
    /// For each kind that is watched, why its picture is not current, if it is not.
    doubts: BTreeMap<String, Option<String>>,
}

impl Surveyor {
    pub async fn ask(self: &Arc<Self>, request: RoomRequest) -> Result<Room, Unanswered> {
        let (surveyor, mut snapshot) = (self.clone(), self.snapshot.clone().lock_owned().await);
        let work = tokio::task::spawn_blocking(move || {
            let state = surveyor.state.lock();
            state.check_sight()?;
            let inquiry = state.member.inquire(&request)?;
            state.member.cache.refresh(&mut snapshot);
            drop(state);
            Ok(count::count(&inquiry, &snapshot))
        });
        work.await
            .unwrap_or_else(|error| Err(Unanswered::Unknown(error.to_string())))
    }
}

impl State {
    /// A part of the picture would show room that is not there.
    fn check_sight(&self) -> Result<(), Unanswered> {
        match self.doubts.values().flatten().next() {
            Some(doubt) => Err(Unanswered::Unknown(doubt.clone())),
            None if self.doubts.is_empty() => Err(Unanswered::Unknown(
                "the estimator is not watching nodes".into(),
            )),
            None => Ok(()),
        }
    }
}
