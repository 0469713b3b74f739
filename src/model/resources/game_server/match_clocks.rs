//! Starts and stops the clocks of a match.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    DRAIN_ANNOTATION, DrainReason, GameServer, LOADED_ANNOTATION, Limit, LimitWarning, MatchStatus,
};
use crate::resources::server_spec::Sdk;

impl GameServer {
    /// Starts the clocks. If a request began the match, its reply may have to wait for the game.
    pub fn begin_match(&mut self, time: Timestamp, is_requested: bool) {
        let Some(limits) = &self.spec.own.match_limits else {
            return;
        };
        let load_deadline = (limits.load_timeout_seconds.filter(|_| is_requested))
            .and_then(|it| time.checked_add(SignedDuration::from_secs(it.into())).ok());
        if load_deadline.is_some() {
            // What the game said before this match does not count for it.
            self.annotations_mut().remove(LOADED_ANNOTATION);
        }
        let is_empty = load_deadline.is_none() && self.is_empty() == Some(true);
        self.status_mut().current_match = Some(Box::new(MatchStatus {
            start_time: time,
            load_deadline,
            empty_since: is_empty.then_some(time),
            ..MatchStatus::default()
        }));
    }

    pub(super) fn forget_match(&mut self) {
        self.set_warning(None);
        self.withdraw_drain_notice();
        self.status_mut().current_match = None;
    }

    /// Whether replies must wait for the game's word.
    pub fn is_loading(&self) -> bool {
        (self.current_match()).is_some_and(|it| it.load_deadline.is_some())
            && (self.annotations().get(LOADED_ANNOTATION)).is_none_or(|it| it != "true")
    }

    /// Gives or withdraws the warning, together with the annotation that shows it to the game.
    pub fn set_warning(&mut self, warning: Option<LimitWarning>) {
        let Some(current) = &mut self.status_mut().current_match else {
            return;
        };
        let before = std::mem::replace(&mut current.warning, warning);
        if warning.is_some() {
            (self.annotations_mut()).insert(
                DRAIN_ANNOTATION.into(),
                DrainReason::TimeLimit.as_str().into(),
            );
        } else if before.is_some() {
            self.annotations_mut().remove(DRAIN_ANNOTATION);
        }
    }

    /// This is `None` unless the server has `emptySeconds`, and somewhere to count its players.
    pub fn is_empty(&self) -> Option<bool> {
        let (limits, status) = (self.spec.own.match_limits.as_ref()?, self.status());
        limits.empty_seconds?;
        let Some(source) = &limits.players else {
            return (self.spec.own.sdk() == Sdk::PlayFab).then_some(status.players.is_empty());
        };
        match (&source.list, &source.counter) {
            (Some(list), _) => Some(status.lists.get(list)?.values.is_empty()),
            (None, counter) => Some(status.counters.get(counter.as_ref()?)?.count == 0),
        }
    }

    /// Stops the clocks that no longer apply. This follows each of a game's calls, so that a player
    /// counts even if the next call in the same write removes them.
    pub fn stop_clocks(&mut self) {
        if self.current_match().is_none() {
            return;
        }
        let (is_loading, is_empty) = (self.is_loading(), self.is_empty() == Some(true));
        if !is_empty && self.warning().is_some_and(|it| it.limit == Limit::Empty) {
            self.set_warning(None);
        }
        if let Some(current) = &mut self.status_mut().current_match {
            current.load_deadline.take_if(|_| !is_loading);
            current.empty_since.take_if(|_| !is_empty);
        }
    }
}
