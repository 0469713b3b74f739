//! The errors that several of the leader's operations share.

use roadstead_model::allocation::{self, Key, Reason};
use roadstead_model::claims::Refusal;

use crate::store::ChangeError;

pub fn unknown_id(key: &Key) -> allocation::Error {
    allocation::Error::new(
        Reason::NotFound,
        format!("no live match has the request id {}", key.request_id),
    )
}

pub fn behind_others() -> allocation::Error {
    let message = "other requests wait in front of this one";
    allocation::Error::new(Reason::NoCapacity, message)
}

pub fn failure(error: &ChangeError) -> allocation::Error {
    let reason = match error {
        ChangeError::Refused(Refusal::IdReused) => Reason::RequestIdReused,
        ChangeError::TooManyPending => Reason::Overloaded,
        _ => Reason::Unreachable,
    };
    allocation::Error::new(reason, error.to_string())
}
