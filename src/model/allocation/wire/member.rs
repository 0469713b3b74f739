//! Converts between the messages of `roadstead.member.v1` and the allocation model.

use roadstead_proto::member as message;
use tokio::time::Instant;

use super::{given, read_time, write_time};
use crate::allocation::{self, Attempt, Earlier, Key};

/// The longest id of an attempt. Servers store these.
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
        let write = |earlier: Earlier| message::Earlier {
            attempt: earlier.attempt.unwrap_or_default(),
            game_server: earlier.game_server.unwrap_or_default(),
        };
        Self {
            id: attempt.id,
            expires: Some(write_time(attempt.expires)),
            timeout: (attempt.deadline)
                .map(|it| it.saturating_duration_since(Instant::now()).into()),
            repeats: attempt.repeats.map(write),
            lapses: attempt.lapses,
        }
    }
}

pub fn read_attempt(attempt: Option<message::Attempt>) -> Result<Attempt, allocation::Error> {
    let attempt = attempt.unwrap_or_default();
    Ok(Attempt {
        id: read_name("attempt.id", attempt.id)?,
        expires: read_time("attempt.expires", attempt.expires)?,
        deadline: (attempt.timeout).and_then(|it| Instant::now().checked_add(it.try_into().ok()?)),
        repeats: attempt.repeats.map(read_earlier),
        prefers: None,
        lapses: attempt.lapses,
    })
}

/// A release is never recorded, so its attempt may be missing and needs no id.
pub fn read_release_attempt(attempt: Option<message::Attempt>) -> Attempt {
    Attempt {
        repeats: attempt.and_then(|it| it.repeats).map(read_earlier),
        ..Attempt::unrecorded()
    }
}

fn read_earlier(earlier: message::Earlier) -> Earlier {
    Earlier {
        attempt: given(earlier.attempt),
        game_server: given(earlier.game_server),
    }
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
