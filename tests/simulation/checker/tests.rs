//! Small histories that the checker must reject, each beside a like one that it must pass.

use super::*;
use crate::history::{Claim, Outage, Part, Version};

const HUB: &str = "hub-0";
const END: Time = 60_000;

/// A history of the id `m` at the member `eu`, which serves another match every second.
struct Script(History);

fn script() -> Script {
    let mut script = Script(History {
        end: END,
        max_skew: 1000,
        ..History::default()
    });
    for time in (0..END).step_by(1000) {
        let name = format!("other-{time}");
        script = script
            .stores(time + 1, &name, &[&name])
            .call(time, Verb::Allocate, gives(&name));
        script.0.calls.last_mut().unwrap().id = name;
    }
    script
}

fn gives(server: &str) -> Outcome {
    Outcome::Server {
        member: "eu".into(),
        server: server.into(),
        is_held: false,
    }
}

fn holds(server: &str) -> Outcome {
    Outcome::Server {
        member: "eu".into(),
        server: server.into(),
        is_held: true,
    }
}

const NOT_FOUND: Outcome = Outcome::Refused(Reason::NotFound);
const UNREACHABLE: Outcome = Outcome::Refused(Reason::Unreachable);

impl Script {
    /// The call takes 10 ms.
    fn call(mut self, start: Time, verb: Verb, outcome: Outcome) -> Self {
        self.0.calls.push(Call {
            verb,
            id: "m".into(),
            fingerprint: String::new(),
            hub: HUB,
            timeout: 100,
            start,
            end: start + 10,
            outcome,
        });
        self
    }

    fn stores(mut self, time: Time, server: &str, ids: &[&str]) -> Self {
        let claim = |id: &&str| Claim {
            id: (*id).into(),
            fingerprint: "asked".into(),
            ..Claim::default()
        };
        self.0.versions.push(Version {
            time,
            member: "eu",
            server: server.into(),
            claims: ids.iter().map(claim).collect(),
            ..Version::default()
        });
        self
    }

    /// Changes the latest version.
    fn with(mut self, change: impl FnOnce(&mut Version)) -> Self {
        change(self.0.versions.last_mut().unwrap());
        self
    }

    fn allocates(self, time: Time, server: &str) -> Self {
        self.stores(time + 5, server, &["m"])
            .call(time, Verb::Allocate, gives(server))
    }

    fn holds_until(self, expiry: Time) -> Self {
        let held = self
            .stores(105, "a", &["m"])
            .with(|it| it.claims[0].held_until = Some(expiry));
        held.call(100, Verb::Allocate, holds("a"))
    }

    fn abandons(self, outcome: Outcome) -> Self {
        self.stores(105, "a", &["m"])
            .call(100, Verb::Allocate, outcome)
    }

    fn game_ends(self, time: Time) -> Self {
        self.stores(time, "a", &[]).with(|it| it.is_by_game = true)
    }

    fn outage(mut self, of: Part, from: Time, until: Time) -> Self {
        self.0.outages.push(Outage { of, from, until });
        self
    }

    #[track_caller]
    fn breaks(self, rule: Rule) {
        let rules = Vec::from_iter(check(&self.0).violations.iter().map(|it| it.rule));
        assert_eq!(rules, [rule]);
    }

    #[track_caller]
    fn passes(self) {
        let violations = check(&self.0).violations;
        assert!(violations.is_empty(), "{violations:?}");
    }
}

fn playing() -> Script {
    script().allocates(100, "a")
}

#[test]
fn a_server_or_a_seat_is_given_once() {
    let joined = || playing().stores(200, "a", &["m", "n"]);
    let left = |script: Script| script.stores(300, "a", &["m"]);
    left(joined()).breaks(Rule::Oversold);
    left(joined().with(|it| it.seats = Some((2, 2)))).passes();
    left(joined().with(|it| it.seats = Some((2, 1)))).breaks(Rule::Oversold);
    left(joined().with(|it| it.seats = Some((3, 4)))).breaks(Rule::Oversold);
}

#[test]
fn a_reply_needs_a_stored_claim() {
    script()
        .call(100, Verb::Allocate, gives("a"))
        .breaks(Rule::UnfoundedReply);
    let released = playing()
        .call(200, Verb::Release, gives("a"))
        .stores(205, "a", &[]);
    released
        .call(300, Verb::Get, gives("a"))
        .breaks(Rule::UnfoundedReply);
    let commit = Verb::Commit { server: "a".into() };
    let held = script().holds_until(END).call(200, commit, gives("a"));
    held.breaks(Rule::UnfoundedReply);
}

#[test]
fn an_id_has_one_server_however_late_the_retry() {
    playing().call(50_000, Verb::Allocate, gives("a")).passes();
    playing().allocates(102, "b").breaks(Rule::TwoServers);
    playing().allocates(50_000, "b").breaks(Rule::TwoServers);
    script()
        .holds_until(END)
        .allocates(200, "b")
        .breaks(Rule::TwoServers);
    playing().game_ends(150).allocates(200, "b").passes();
}

#[test]
fn a_reply_may_be_about_either_of_two_matches_on_its_server() {
    let twice = || {
        let again = playing().game_ends(202).stores(205, "a", &["m"]);
        again.call(200, Verb::Allocate, gives("a"))
    };
    twice().passes();
    twice().stores(300, "a", &[]).passes();
    let known = twice().call(250, Verb::Get, gives("a"));
    known.stores(300, "a", &[]).breaks(Rule::EndedLiveMatch);
}

#[test]
fn a_live_match_is_never_denied() {
    for verb in [
        Verb::Get,
        Verb::Release,
        Verb::Commit { server: "a".into() },
    ] {
        playing()
            .call(200, verb.clone(), NOT_FOUND)
            .breaks(Rule::DeniedLiveMatch);
        playing()
            .game_ends(205)
            .call(200, verb.clone(), NOT_FOUND)
            .passes();
        playing().call(200, verb, UNREACHABLE).passes();
    }
    let full = Outcome::Refused(Reason::NoCapacity);
    playing()
        .call(200, Verb::Allocate, full)
        .breaks(Rule::DeniedLiveMatch);
    playing()
        .call(200, Verb::Commit { server: "b".into() }, NOT_FOUND)
        .passes();
}

#[test]
fn a_release_that_succeeds_has_ended_the_match() {
    let released = || playing().call(200, Verb::Release, gives("a"));
    released().stores(205, "a", &[]).passes();
    released()
        .stores(215, "a", &[])
        .breaks(Rule::ReleaseLeftMatch);
    released().breaks(Rule::ReleaseLeftMatch);
}

#[test]
fn only_a_game_a_release_or_an_expiry_ends_a_match() {
    playing().stores(200, "a", &[]).breaks(Rule::EndedLiveMatch);
    playing()
        .call(150, Verb::Release, UNREACHABLE)
        .stores(200, "a", &[])
        .passes();
    let earlier_release = script()
        .call(50, Verb::Release, UNREACHABLE)
        .allocates(100, "a");
    earlier_release
        .stores(200, "a", &[])
        .breaks(Rule::EndedLiveMatch);
    script().holds_until(5000).stores(4500, "a", &[]).passes();
    script()
        .holds_until(5000)
        .stores(3500, "a", &[])
        .breaks(Rule::EndedLiveMatch);
}

#[test]
fn a_claim_that_no_reply_names_goes_within_ten_seconds() {
    for outcome in [UNREACHABLE, Outcome::NoReply] {
        let abandoned = || script().abandons(outcome.clone());
        abandoned().stores(10_000, "a", &[]).passes();
        abandoned().stores(10_500, "a", &[]).breaks(Rule::Leak);
        abandoned()
            .call(20_000, Verb::Allocate, gives("a"))
            .breaks(Rule::Leak);
        let dark = || abandoned().outage(Part::Member("eu"), 100, 20_500);
        dark().stores(31_000, "a", &[]).passes();
        dark().stores(31_500, "a", &[]).breaks(Rule::Leak);
        for other in [Part::Member("us"), Part::Store, Part::Hub("hub-1")] {
            abandoned()
                .outage(other, 100, 20_500)
                .stores(15_000, "a", &[])
                .breaks(Rule::Leak);
        }
    }
    script().holds_until(5000).breaks(Rule::Leak);
}

#[test]
fn a_dead_replica_leaks_only_what_it_may_have_been_replying() {
    let dies = |outcome, time| {
        script()
            .abandons(outcome)
            .outage(Part::HubProcess(HUB), time, time)
    };
    dies(Outcome::NoReply, 110).passes();
    dies(Outcome::NoReply, 1000).breaks(Rule::Leak);
    dies(UNREACHABLE, 110).breaks(Rule::Leak);
    dies(Outcome::NoReply, 110)
        .call(500, Verb::Release, NOT_FOUND)
        .breaks(Rule::Leak);
    let after_store_outage = |time| dies(Outcome::NoReply, time).outage(Part::Store, 0, 1000);
    after_store_outage(2000).passes();
    after_store_outage(7000).breaks(Rule::Leak);
}

#[test]
fn deaths_of_one_replica_give_the_other_no_more_time() {
    let mut script = script().abandons(UNREACHABLE);
    script.0.calls.last_mut().unwrap().hub = "hub-1";
    for time in (1000..30_000).step_by(5000) {
        script = script.outage(Part::HubProcess("hub-1"), time, time);
    }
    script.stores(20_000, "a", &[]).breaks(Rule::Leak);
}

#[test]
fn calls_succeed_once_the_faults_are_over() {
    let fails_at = |time| {
        let mut script = script().call(time, Verb::Get, UNREACHABLE);
        script.0.calls.last_mut().unwrap().timeout = PATIENT;
        script.outage(Part::Store, 5000, 10_000)
    };
    fails_at(20_000).passes();
    fails_at(23_000).breaks(Rule::NoProgress);
    fails_at(4000).breaks(Rule::NoProgress);
    let mut idle = script();
    idle.0.versions.push(Version {
        member: "us",
        ..Version::default()
    });
    idle.breaks(Rule::NoProgress);
}
