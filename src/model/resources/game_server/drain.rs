//! The notice that asks a game to finish its match and leave.

use jiff::Timestamp;
use kube::ResourceExt;

use super::GameServer;

/// Its value is a [`DrainReason`].
pub const DRAIN_ANNOTATION: &str = "roadstead.dev/drain";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainReason {
    NewRevision,
    NodeCordoned,
    MemberLeaving,
    FleetDeleted,
    /// Only this one is enforced, so it takes the place of any other.
    TimeLimit,
}

impl DrainReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NewRevision => "NewRevision",
            Self::NodeCordoned => "NodeCordoned",
            Self::MemberLeaving => "MemberLeaving",
            Self::FleetDeleted => "FleetDeleted",
            Self::TimeLimit => "TimeLimit",
        }
    }
}

impl GameServer {
    pub fn drain_notice(&self) -> Option<&str> {
        self.annotations().get(DRAIN_ANNOTATION).map(String::as_str)
    }

    /// Whether [`Self::set_drain_notice`] would change nothing.
    pub fn has_drain_notice(&self, reason: Option<DrainReason>) -> bool {
        self.warning().is_some()
            || match reason {
                Some(reason) => self.drain_notice() == Some(reason.as_str()),
                // An annotation without the time is one that an operator has set.
                None => self.status().drain_time.is_none(),
            }
    }

    /// Gives or withdraws a notice, unless the match is at a limit.
    pub fn set_drain_notice(&mut self, reason: Option<DrainReason>, now: Timestamp) {
        match reason {
            _ if self.has_drain_notice(reason) => {}
            Some(reason) => {
                self.status_mut().drain_time.get_or_insert(now);
                (self.annotations_mut()).insert(DRAIN_ANNOTATION.into(), reason.as_str().into());
            }
            None => self.withdraw_drain_notice(),
        }
    }

    pub(super) fn withdraw_drain_notice(&mut self) {
        if self.status_mut().drain_time.take().is_some() {
            self.annotations_mut().remove(DRAIN_ANNOTATION);
        }
    }
}
