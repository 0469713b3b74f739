//! What the leader remembers of one fleet, and the situation that follows from it.
//!
//! A new leader takes up what the fleet's status recorded.

use std::time::Duration;

use tokio::time::Instant;

use super::autoscale::{self, Signals};
use super::event::{Event, is_crash};
use super::known::KnownFleet;
use super::pacer::Pacer;
use super::plan::Situation;
use super::recent::{RecentCount, RecentPeak};
use super::setbacks::Setbacks;
use crate::agent::index::{Census, Stage};
use crate::agent::pods::Cause;
use crate::resources::game_server::State;

/// Without `autoscaling`, a server that was started for a request that gave up stays this long.
const SHORT_DELAY_SECONDS: u32 = 5;
/// Crashes below the threshold are forgotten after this long without one.
const CRASH_MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct History {
    uid: Option<String>,
    generation: i64,
    revision: String,
    /// A server of the revision has turned Ready.
    proven: bool,
    setbacks: Option<Setbacks>,
    crashes: Crashes,
    /// Since when servers have been starting, and none has turned Ready.
    starting_since: Option<Instant>,
    /// Why the last step could not make its servers.
    pub shortage: Option<Cause>,
    pub pacer: Pacer,
    /// Empty if there is none.
    stable: String,
    stable_setbacks: Option<Setbacks>,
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
pub struct Survey {
    pub situation: Situation,
    pub stable: String,
    pub crashes: Crashes,
    /// Why servers have failed, or could not be made.
    pub trouble: Option<Cause>,
    pub stalled: bool,
    pub startup: Duration,
    /// When time alone changes the survey.
    pub recheck: Option<Instant>,
}

impl History {
    pub fn note(&mut self, revision: &str, event: Event, now: Instant) {
        if event == Event::Taken {
            self.taken.add(now);
        }
        let setbacks = if revision == self.revision {
            self.count_crashes(&event, now);
            &mut self.setbacks
        } else if revision == self.stable {
            &mut self.stable_setbacks
        } else {
            return;
        };
        match event {
            Event::TurnedReady => drop(setbacks.take_if(|it| it.is_ended_by_a_start())),
            // A server that started before the trouble says nothing of those that cannot start.
            Event::Taken => drop(setbacks.take_if(|it| !it.is_ended_by_a_start())),
            // A server that had a match was replaced when it was taken, so a pause would stop nothing.
            Event::Failed { cause, was } if was.is_idle() => {
                let was_ready = was == State::Ready;
                *setbacks = Some(Setbacks::after(setbacks.as_ref(), cause, was_ready, now));
            }
            Event::Failed { .. } | Event::MatchEnded => {}
        }
    }

    fn count_crashes(&mut self, event: &Event, now: Instant) {
        let crashes = &mut self.crashes;
        match event {
            Event::Failed { cause, .. } if is_crash(cause) => {
                crashes.count = crashes.count.saturating_add(1);
                crashes.last_cause = Some(cause.clone());
                crashes.forgotten_at = Some(now + CRASH_MEMORY);
            }
            Event::MatchEnded if !crashes.are_too_many() => crashes.forget(),
            _ => {}
        }
    }

    /// A server became available. Each new measure has a quarter of the weight.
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
    pub fn survey(
        &mut self,
        known: &KnownFleet,
        census: &Census,
        signals: Signals,
        now: Instant,
    ) -> Survey {
        self.follow_spec(known, now);
        self.forgive(now);
        let mut situation = self.headcount(known, census);
        if signals.is_strained {
            situation.queued = census.queued(&self.revision);
        }
        let scaling_changes = self.scale(known, census, signals, &mut situation, now);
        self.roll(&mut situation, now);

        let deadline = seconds(known.fleet.spec.progress_deadline_seconds());
        self.starting_since =
            (situation.current.starting > 0).then(|| self.starting_since.unwrap_or(now));
        let stalls_at = self.starting_since.map(|since| since + deadline);
        let pauses = [&self.setbacks, &self.stable_setbacks]
            .map(|it| it.as_ref().and_then(|it| it.next_change(now)));
        let changes = [
            scaling_changes,
            pauses,
            [stalls_at, self.crashes.forgotten_at],
        ];
        Survey {
            situation,
            stable: self.stable.clone(),
            crashes: self.crashes.clone(),
            trouble: (self.shortage.clone())
                .or_else(|| self.setbacks.as_ref().map(|it| it.cause.clone())),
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

    fn follow_spec(&mut self, known: &KnownFleet, now: Instant) {
        if self.revision.is_empty() || self.uid != known.fleet.metadata.uid {
            *self = Self::taken_up(known, now);
        }
        if self.revision != known.revision {
            // A revision that is replaced because it fails must not stand in for its own mend.
            let keeps_failing = |it: &Setbacks| it.is_persistent() && is_crash(&it.cause);
            let fails =
                self.crashes.are_too_many() || self.setbacks.as_ref().is_some_and(keeps_failing);
            if fails && self.stable == self.revision {
                self.stable.clear();
            }
            self.revision.clone_from(&known.revision);
            (self.proven, self.setbacks, self.starting_since) = (false, None, None);
            self.stable_setbacks = None;
            self.crashes.forget();
        }
        // Whoever edits a fleet expects to see the effect, and may have mended what it depends on.
        if self.generation != known.generation() {
            self.generation = known.generation();
            self.peak = RecentPeak::default();
            self.setbacks.iter_mut().for_each(|it| it.end_pause(now));
            if self.crashes.are_too_many() {
                self.crashes.forget();
            }
        }
        self.crashes.threshold = known.fleet.spec.crashes_to_mark_unhealthy;
    }

    fn taken_up(known: &KnownFleet, now: Instant) -> Self {
        let status = known.fleet.status.clone().unwrap_or_default();
        Self {
            uid: known.fleet.metadata.uid.clone(),
            generation: status.observed_generation,
            revision: status.revision,
            stable: status.stable_revision,
            crashes: Crashes {
                count: status.crashes,
                last_cause: None,
                threshold: known.fleet.spec.crashes_to_mark_unhealthy,
                forgotten_at: (status.crashes > 0).then(|| now + CRASH_MEMORY),
            },
            startup: seconds(status.startup_seconds),
            peak: RecentPeak::starting_at(status.desired),
            ..Self::default()
        }
    }

    fn forgive(&mut self, now: Instant) {
        self.setbacks.take_if(|it| it.is_forgiven(now));
        self.stable_setbacks.take_if(|it| it.is_forgiven(now));
        if !self.crashes.are_too_many() && self.crashes.forgotten_at.is_some_and(|at| at <= now) {
            self.crashes.forget();
        }
    }

    fn headcount(&self, known: &KnownFleet, census: &Census) -> Situation {
        let spec = &known.fleet.spec;
        Situation {
            max_replicas: spec.max_replicas,
            rolling: spec.strategy.unwrap_or_default().rolling(),
            current: census.tally(|it| it == self.revision),
            stable: census.tally(|it| it != self.revision && it == self.stable),
            old: census.tally(|it| it != self.revision && it != self.stable),
            leaving: census.count(|_| true, |stage| stage == Stage::Leaving),
            ..Situation::default()
        }
    }

    /// Sets the numbers of idle servers, and says when they may change.
    fn scale(
        &mut self,
        known: &KnownFleet,
        census: &Census,
        mut signals: Signals,
        situation: &mut Situation,
        now: Instant,
    ) -> [Option<Instant>; 2] {
        let rules = known.fleet.spec.autoscaling.as_ref();
        let window = (rules.and_then(|it| it.demand)).map_or(0, |it| it.window_seconds());
        let delay = rules.map_or(SHORT_DELAY_SECONDS, |it| it.scale_down_delay_seconds());
        let (taken, taken_falls) = self.taken.within(seconds(window), now);
        (signals.taken, signals.startup) = (taken, self.startup);
        situation.desired = autoscale::desired(&known.fleet.spec, census, signals);
        let (peak, peak_falls) = self.peak.set(situation.desired, seconds(delay), now);
        situation.tolerated = peak;
        [taken_falls, peak_falls]
    }

    /// Decides which revisions may start servers.
    fn roll(&mut self, situation: &mut Situation, now: Instant) {
        let current = situation.current;
        self.proven |= current.ready + current.busy > 0 || self.stable == self.revision;
        let unhealthy = self.crashes.are_too_many();
        let failing = unhealthy || self.setbacks.as_ref().is_some_and(Setbacks::is_persistent);
        let works = self.proven && !failing;
        if situation.outdated_idle() == 0 && self.stable != self.revision {
            if works {
                self.stable.clone_from(&self.revision);
            } else if situation.desired == 0 {
                // Otherwise the old build would race the new one for each request, perhaps forever.
                self.stable.clear();
            }
        }
        let limit = |it: &Option<Setbacks>| it.as_ref().map_or(u32::MAX, |it| it.may_start(now));
        let has_stand_in = !self.stable.is_empty() && self.stable != self.revision;
        self.supersedes_all = works || situation.rolling.is_none();
        situation.may_start = if unhealthy { 0 } else { limit(&self.setbacks) };
        situation.may_refill =
            (has_stand_in && !self.supersedes_all).then(|| limit(&self.stable_setbacks));
    }
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

#[cfg(test)]
mod tests;
