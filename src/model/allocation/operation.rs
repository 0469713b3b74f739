//! The four things that a caller can ask for.

use std::borrow::Cow;

use jiff::Timestamp;

use super::{Key, Request};

/// One of these travels from the API through the hub to the agent. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "nearly every operation is an allocation"
)]
pub enum Operation {
    /// Takes a server, or finds the one that the request id already has.
    Allocate(Request),
    Get(Key),
    /// Turns the hold on that server into an allocation. An agent is not told the `cluster`.
    Commit {
        key: Key,
        cluster: String,
        game_server: String,
    },
    /// Answers with what was released. A match that began after `sent` is spared, since the
    /// release may have been held up on its way. An attempt that repeats another names the match
    /// exactly, and `sent` is then ignored.
    Release {
        key: Key,
        sent: Timestamp,
    },
}

impl Operation {
    /// Every value of [`Self::name`].
    pub const NAMES: [&str; 4] = ["allocate", "get", "commit", "release"];

    pub fn release(key: Key) -> Self {
        let sent = Timestamp::now();
        Self::Release { key, sent }
    }

    pub fn key(&self) -> Cow<'_, Key> {
        match self {
            Self::Allocate(request) => Cow::Owned(request.key()),
            Self::Get(key) | Self::Commit { key, .. } | Self::Release { key, .. } => {
                Cow::Borrowed(key)
            }
        }
    }

    pub fn namespace(&self) -> &str {
        match self {
            Self::Allocate(request) => &request.namespace,
            Self::Get(key) | Self::Commit { key, .. } | Self::Release { key, .. } => &key.namespace,
        }
    }

    /// Its name in metrics and logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Allocate(_) => "allocate",
            Self::Get(_) => "get",
            Self::Commit { .. } => "commit",
            Self::Release { .. } => "release",
        }
    }

    /// Its gRPC method, which also names its span.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Allocate(_) => "Allocate",
            Self::Get(_) => "GetAllocation",
            Self::Commit { .. } => "Commit",
            Self::Release { .. } => "Release",
        }
    }
}
