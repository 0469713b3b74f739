//! Between the messages of `roadstead.member.v1` and the allocation model.

use tokio::time::Instant;

use super::Error;
use crate::allocation::{self, Allocation, Attempt, Key, Reason, Superseded};
use crate::api::wire::{given, read_time, write_time};
use crate::proto::member::{self as message, outcome};

/// The longest id or member name in an attempt. Servers store these.
const MAX_NAME: usize = 128;

impl From<Key> for message::Key {
    fn from(
        Key {
            namespace,
            request_id,
        }: Key,
    ) -> Self {
        Self {
            namespace,
            request_id,
        }
    }
}

pub fn read_key(key: Option<message::Key>) -> Result<Key, allocation::Error> {
    let message::Key {
        namespace,
        request_id,
    } = key.unwrap_or_default();
    let key = Key {
        namespace,
        request_id,
    };
    key.validate()?;
    Ok(key)
}

impl From<Attempt> for message::Attempt {
    fn from(attempt: Attempt) -> Self {
        let write = |earlier: Superseded| message::Superseded {
            member: earlier.member,
            attempt: earlier.attempt,
            expires: Some(write_time(earlier.expires)),
        };
        Self {
            id: attempt.id,
            expires: Some(write_time(attempt.expires)),
            timeout: (attempt.deadline)
                .map(|it| it.saturating_duration_since(Instant::now()).into()),
            supersedes: attempt.supersedes.into_iter().map(write).collect(),
        }
    }
}

pub fn read_attempt(attempt: Option<message::Attempt>) -> Result<Attempt, allocation::Error> {
    let attempt = attempt.unwrap_or_default();
    let read = |earlier: message::Superseded| {
        Ok(Superseded {
            member: read_name("attempt.supersedes.member", earlier.member)?,
            attempt: read_name("attempt.supersedes.attempt", earlier.attempt)?,
            expires: read_time("attempt.supersedes.expires", earlier.expires)?,
        })
    };
    Ok(Attempt {
        id: read_name("attempt.id", attempt.id)?,
        expires: read_time("attempt.expires", attempt.expires)?,
        deadline: (attempt.timeout).and_then(|it| Instant::now().checked_add(it.try_into().ok()?)),
        supersedes: (attempt.supersedes.into_iter().map(read))
            .collect::<Result<_, allocation::Error>>()?,
    })
}

pub fn read_name(field: &str, name: String) -> Result<String, allocation::Error> {
    if !(1..=MAX_NAME).contains(&name.len()) {
        let problem = format!("must be 1 to {MAX_NAME} bytes long");
        return Err(allocation::Error::invalid(field, problem));
    }
    Ok(name)
}

impl From<allocation::Error> for message::Refusal {
    fn from(error: allocation::Error) -> Self {
        Self {
            reason: error.reason.as_str().into(),
            message: error.message,
            field: error.field.unwrap_or_default(),
            retry_after: error.retry_after.map(Into::into),
        }
    }
}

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
        Some(outcome::Result::Refusal(refusal)) => Err(refusal.into()),
        None => Err(Error::Unknown("the reply is empty".into())),
    }
}
