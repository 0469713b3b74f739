//! What the leader remembers of one fleet, and the planner's input that follows from it.
//!
//! A new leader starts from what the fleet's status recorded.

use std::time::Duration;

use roadstead_model::resources::game_server::State;
use tokio::time::Instant;

use super::autoscale;
use super::autoscale::ScalingSignals;
use super::backoff::FailureBackoff;
use super::event::{ServerEvent, is_crash};
use super::pacer::Pacer;
use super::plan::PlanInput;
use super::recent::{RecentCount, RecentPeak};
use crate::cause::Cause;
use crate::store::{FleetCounts, ServerStage};
use crate::watched::fleets::WatchedFleet;

/// Without `autoscaling`, a server that was started for a request that gave up stays this long.
const SHORT_DELAY_SECONDS: u32 = 5;
/// Crashes below the threshold are forgotten after this long without one.
const CRASH_MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct FleetHistory {
    uid: Option<String>,
    generation: i64,
    revision: String,
    /// A server of the revision has turned Ready.
    proven: bool,
    backoff: Option<FailureBackoff>,
    crashes: Crashes,
    /// Since when servers have been starting, and none has turned Ready.
    starting_since: Option<Instant>,
    /// Why the last step could not make its servers.
    pub shortage: Option<Cause>,
    pub pacer: Pacer,
    /// This is the last revision that was rolled out completely, or empty if there is none.
    stable: String,
    stable_backoff: Option<FailureBackoff>,
    /// No earlier revision is needed for capacity.
    supersedes_all: bool,
    startup: Duration,
    taken: RecentCount,
    peak: RecentPeak,
}

#[derive(Clone, Debug, Default)]
pub struct Crashes {
    pub count: u32,
    pub last_cause: Option<Cause>,
    threshold: Option<u32>,
    forgotten_at: Option<Instant>,
}

impl Crashes {
    pub fn are_too_many(&self) -> bool {
        self.threshold.is_some_and(|it| self.count >= it)
    }

    fn forget(&mut self) {
        (self.count, self.last_cause, self.forgotten_at) = (0, None, None);
    }
}

/// A fleet at one moment. The default is that of a fleet that is gone.
#[derive(Debug, Default)]
pub struct FleetSnapshot {
    pub input: PlanInput,
    pub stable: String,
    pub crashes: Crashes,
    /// Why servers have failed, or could not be made.
    pub trouble: Option<Cause>,
    pub stalled: bool,
    pub startup: Duration,
    /// When the snapshot will next change if nothing happens.
    pub recheck: Option<Instant>,
}

impl FleetHistory {
    pub fn note(&mut self, revision: &str, event: ServerEvent, now: Instant) {
        if event == ServerEvent::Taken {
            self.taken.add(now);
        }
        let backoff = if revision == self.revision {
            self.count_crashes(&event, now);
            &mut self.backoff
        } else if revision == self.stable {
            &mut self.stable_backoff
        } else {
            return;
        };
        match event {
            ServerEvent::TurnedReady => drop(backoff.take_if(|it| it.is_ended_by_a_start())),
            // Taking a server that started before the failures does not show that new ones can
            // start.
            ServerEvent::Taken => drop(backoff.take_if(|it| !it.is_ended_by_a_start())),
            // A server that had a match was replaced when it was taken, so a pause would stop
            // nothing.
            ServerEvent::Failed { cause, was } if was.is_idle() => {
                let was_ready = was == State::Ready;
                *backoff = Some(FailureBackoff::after(
                    backoff.as_ref(),
                    cause,
                    was_ready,
                    now,
                ));
            }
            ServerEvent::Failed { .. } | ServerEvent::MatchEnded => {}
        }
    }

    fn count_crashes(&mut self, event: &ServerEvent, now: Instant) {
        let crashes = &mut self.crashes;
        match event {
            ServerEvent::Failed { cause, .. } if is_crash(cause) => {
                crashes.count = crashes.count.saturating_add(1);
                crashes.last_cause = Some(cause.clone());
                crashes.forgotten_at = Some(now + CRASH_MEMORY);
            }
            ServerEvent::MatchEnded if !crashes.are_too_many() => crashes.forget(),
            _ => {}
        }
    }

    /// Notes that a server became available. Each new start time has a quarter of the weight.
    pub fn note_start(&mut self, revision: &str, took: Duration) {
        self.startup = match self.startup.is_zero() {
            true => took,
            false => (self.startup * 3 + took) / 4,
        };
        if revision == self.revision {
            self.starting_since = None;
        }
    }

    pub fn supersedes(&self, revision: &str) -> bool {
        self.supersedes_all && revision != self.revision
    }

    /// `signals` brings what is known elsewhere: schedules and waiting requests.
    pub fn snapshot(
        &mut self,
        watched: &WatchedFleet,
        fleet_counts: &FleetCounts,
        signals: ScalingSignals,
        now: Instant,
    ) -> FleetSnapshot {
        self.follow_spec(watched, now);
        self.expire_failures(now);
        let mut input = self.count_replicas(watched, fleet_counts);
        if signals.is_api_server_slow {
            input.queued = fleet_counts.queued(&self.revision);
        }
        let scaling_changes = self.scale(watched, fleet_counts, signals, &mut input, now);
        self.roll(&mut input, now);

        let deadline = seconds(watched.fleet.spec.progress_deadline_seconds());
        self.starting_since =
            (input.current.starting > 0).then(|| self.starting_since.unwrap_or(now));
        let stalls_at = self.starting_since.map(|since| since + deadline);
        let pauses = [&self.backoff, &self.stable_backoff]
            .map(|it| it.as_ref().and_then(|it| it.next_change(now)));
        let changes = [
            scaling_changes,
            pauses,
            [stalls_at, self.crashes.forgotten_at],
        ];
        FleetSnapshot {
            input,
            stable: self.stable.clone(),
            crashes: self.crashes.clone(),
            trouble: (self.shortage.clone())
                .or_else(|| self.backoff.as_ref().map(|it| it.cause.clone())),
            stalled: stalls_at.is_some_and(|at| at <= now),
            startup: self.startup,
            recheck: changes
                .into_iter()
                .flatten()
                .flatten()
                .filter(|at| *at > now)
                .min(),
        }
    }

    fn follow_spec(&mut self, watched: &WatchedFleet, now: Instant) {
        if self.revision.is_empty() || self.uid != watched.fleet.metadata.uid {
            *self = Self::from_status(watched, now);
        }
        if self.revision != watched.revision {
            // A revision that is being replaced because it fails must not fill in for its
            // replacement.
            let keeps_failing = |it: &FailureBackoff| it.is_persistent() && is_crash(&it.cause);
            let fails =
                self.crashes.are_too_many() || self.backoff.as_ref().is_some_and(keeps_failing);
            if fails && self.stable == self.revision {
                self.stable.clear();
            }
            self.revision.clone_from(&watched.revision);
            (self.proven, self.backoff, self.starting_since) = (false, None, None);
            self.stable_backoff = None;
            self.crashes.forget();
        }
        // Whoever edits a fleet expects to see the effect at once, and may have fixed the cause.
        if self.generation != watched.generation() {
            self.generation = watched.generation();
            self.peak = RecentPeak::default();
            self.backoff.iter_mut().for_each(|it| it.end_pause(now));
            if self.crashes.are_too_many() {
                self.crashes.forget();
            }
        }
        self.crashes.threshold = watched.fleet.spec.crashes_to_mark_unhealthy;
    }

    fn from_status(watched: &WatchedFleet, now: Instant) -> Self {
        let status = watched.fleet.status.clone().unwrap_or_default();
        Self {
            uid: watched.fleet.metadata.uid.clone(),
            generation: status.observed_generation,
            revision: status.revision,
            stable: status.stable_revision,
            crashes: Crashes {
                count: status.crashes,
                last_cause: None,
                threshold: watched.fleet.spec.crashes_to_mark_unhealthy,
                forgotten_at: (status.crashes > 0).then(|| now + CRASH_MEMORY),
            },
            startup: seconds(status.startup_seconds),
            peak: RecentPeak::starting_at(status.desired),
            ..Self::default()
        }
    }

    fn expire_failures(&mut self, now: Instant) {
        self.backoff.take_if(|it| it.has_expired(now));
        self.stable_backoff.take_if(|it| it.has_expired(now));
        if !self.crashes.are_too_many() && self.crashes.forgotten_at.is_some_and(|at| at <= now) {
            self.crashes.forget();
        }
    }

    fn count_replicas(&self, watched: &WatchedFleet, fleet_counts: &FleetCounts) -> PlanInput {
        let spec = &watched.fleet.spec;
        PlanInput {
            max_replicas: spec.max_replicas,
            rolling: spec.strategy.unwrap_or_default().rolling(),
            current: fleet_counts.replica_counts(|it| it == self.revision),
            stable: fleet_counts.replica_counts(|it| it != self.revision && it == self.stable),
            old: fleet_counts.replica_counts(|it| it != self.revision && it != self.stable),
            leaving: fleet_counts.count(|_| true, |stage| stage == ServerStage::Leaving),
            ..PlanInput::default()
        }
    }

    /// Sets the numbers of idle servers, and says when they may change.
    fn scale(
        &mut self,
        watched: &WatchedFleet,
        fleet_counts: &FleetCounts,
        mut signals: ScalingSignals,
        input: &mut PlanInput,
        now: Instant,
    ) -> [Option<Instant>; 2] {
        let rules = watched.fleet.spec.autoscaling.as_ref();
        let window = (rules.and_then(|it| it.demand)).map_or(0, |it| it.window_seconds());
        let delay = rules.map_or(SHORT_DELAY_SECONDS, |it| it.scale_down_delay_seconds());
        let (taken, taken_falls) = self.taken.within(seconds(window), now);
        (signals.taken, signals.startup) = (taken, self.startup);
        input.desired = autoscale::desired(&watched.fleet.spec, fleet_counts, signals);
        let (peak, peak_falls) = self.peak.set(input.desired, seconds(delay), now);
        input.tolerated = peak;
        [taken_falls, peak_falls]
    }

    /// Decides which revisions may start servers.
    fn roll(&mut self, input: &mut PlanInput, now: Instant) {
        let current = input.current;
        self.proven |= current.ready + current.busy > 0 || self.stable == self.revision;
        let unhealthy = self.crashes.are_too_many();
        let failing = unhealthy
            || self
                .backoff
                .as_ref()
                .is_some_and(FailureBackoff::is_persistent);
        let works = self.proven && !failing;
        if input.outdated_idle() == 0 && self.stable != self.revision {
            if works {
                self.stable.clone_from(&self.revision);
            } else if input.desired == 0 {
                // Otherwise the old build would race the new one for each request, perhaps forever.
                self.stable.clear();
            }
        }
        let limit =
            |it: &Option<FailureBackoff>| it.as_ref().map_or(u32::MAX, |it| it.may_start(now));
        let has_stand_in = !self.stable.is_empty() && self.stable != self.revision;
        self.supersedes_all = works || input.rolling.is_none();
        input.may_start = if unhealthy { 0 } else { limit(&self.backoff) };
        input.may_refill =
            (has_stand_in && !self.supersedes_all).then(|| limit(&self.stable_backoff));
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

#[cfg(test)]
mod tests;
