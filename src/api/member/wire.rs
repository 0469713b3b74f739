//! Tells a member's refusal from a reply that leaves the outcome unknown.

use roadstead_model::allocation::wire::given;
use roadstead_model::allocation::{self, Allocation, Reason};
use roadstead_proto::member::{self as message, outcome};

use super::Error;

impl From<message::Refusal> for Error {
    fn from(refusal: message::Refusal) -> Self {
        // A newer agent may have a reason that this version lacks. It still wrote nothing.
        let reason = Reason::from_name(&refusal.reason).unwrap_or(Reason::Unreachable);
        Self::Refused(allocation::Error {
            field: given(refusal.field),
            retry_after: refusal.retry_after.and_then(|delay| delay.try_into().ok()),
            ..allocation::Error::new(reason, refusal.message)
        })
    }
}

pub fn read_outcome(outcome: message::Outcome) -> Result<Allocation, Error> {
    match outcome.result {
        Some(outcome::Result::Allocation(allocation)) => Allocation::try_from(allocation)
            .map_err(|error| Error::Unknown(format!("unreadable reply: {}", error.message))),
        Some(outcome::Result::Loading(loading)) => {
            let timeout = loading.timeout.and_then(|it| it.try_into().ok());
            Ok(Allocation {
                game_server: loading.game_server,
                loading: Some(timeout.unwrap_or_default()),
                ..Allocation::default()
            })
        }
        Some(outcome::Result::Refusal(refusal)) => Err(refusal.into()),
        None => Err(Error::Unknown("the reply is empty".into())),
    }
}
