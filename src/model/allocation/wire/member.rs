//! Converts between the messages of `roadstead.member.v1` and the allocation model.

use roadstead_proto::member as message;
use tokio::time::Instant;

use super::{read_time, write_time};
use crate::allocation::{self, Attempt, Key, Superseded};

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
