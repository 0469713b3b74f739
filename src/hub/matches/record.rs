//! What news of a match does to the records of its request id. All of it is pure.

use jiff::{SignedDuration, Timestamp};
use pbjson_types::Timestamp as Time;
use roadstead_model::allocation::wire::{read_time, write_time};
use roadstead_model::allocation::{Key, validate_name};
use roadstead_model::matches::{OUTCOMES, RECLAIMED, UNKNOWN};
use roadstead_model::routing::MemberProfile;
use roadstead_proto::v1::Match;
use roadstead_proto::v1::r#match::State;

/// Only the latest records of an id are read, and refusals must not push its match out of those.
pub const RECORDS_READ_PER_ID: usize = 8;
const MAX_REFUSALS_IN_A_ROW: usize = 4;
const MAX_NAME_BYTES: usize = 253;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_LOG_BYTES: usize = 4096;
const MAX_ANNOTATION_BYTES: usize = 8192;
/// A match from the far future would stay at the top of every list.
const MAX_CLOCK_ERROR: SignedDuration = SignedDuration::from_hours(1);

pub fn is_live(record: &Match) -> bool {
    matches!(record.state(), State::Held | State::Allocated)
}

/// A record only moves forward, so news that is late changes nothing.
pub fn progress(record: &Match) -> u8 {
    match record.state() {
        State::Unspecified | State::Held => 0,
        State::Allocated => 1,
        State::Ended if record.outcome == UNKNOWN => 2,
        State::Ended | State::Refused => 3,
    }
}

/// Returns the record that `news` is about, as it should now be, unless it is to be left alone.
/// `known` has records of the same id, the newest first.
pub fn merge<'a>(
    known: impl Iterator<Item = &'a Match> + Clone,
    news: &Match,
    now: Timestamp,
) -> Option<Match> {
    let is_same = |it: &&Match| match news.start_time {
        Some(_) => it.start_time == news.start_time,
        // This member does not say when its matches begin.
        None => it.game_server == news.game_server && (is_live(it) || !is_live(news)),
    };
    let Some(old) = known.clone().find(is_same) else {
        return is_worth_adding(known, news).then(|| Match {
            start_time: news.start_time.or(news.end_time).or(Some(write_time(now))),
            ..news.clone()
        });
    };
    // A member speaks only for its own servers, but may have left and joined under another name.
    let was_given_up = old.outcome == UNKNOWN && old.game_server == news.game_server;
    if old.cluster != news.cluster && !was_given_up {
        return None;
    }
    let (later, other) = match progress(news) > progress(old) || (was_given_up && is_live(news)) {
        true => (news, old),
        false => (old, news),
    };
    let mut merged = later.clone();
    for (field, fallback) in [
        (&mut merged.fleet, &other.fleet),
        (&mut merged.revision, &other.revision),
        (&mut merged.region, &other.region),
        (&mut merged.node_name, &other.node_name),
    ] {
        if field.is_empty() {
            field.clone_from(fallback);
        }
    }
    merged.start_time = old.start_time;
    let decisions = old.decision.iter().chain(&news.decision);
    merged.decision = decisions.min_by_key(|it| it.retry).cloned();
    (merged != *old).then_some(merged)
}

fn is_worth_adding<'a>(mut known: impl Iterator<Item = &'a Match> + Clone, news: &Match) -> bool {
    match news.state() {
        // A retry that fails does not end its match.
        State::Refused => {
            let in_a_row = known.clone().take_while(|it| it.state() == State::Refused);
            in_a_row.count() < MAX_REFUSALS_IN_A_ROW && !known.any(is_live)
        }
        // No caller knew of a server that was reclaimed, or that the id had beside its real one.
        State::Ended => {
            let is_the_real_one = |it: &Match| {
                let began_in_time = news
                    .end_time
                    .is_some_and(|end| is_before(it.start_time, end));
                it.decision.is_some()
                    && it.cluster != news.cluster
                    && began_in_time
                    && outlasts(it, news)
            };
            news.outcome != RECLAIMED && !known.any(is_the_real_one)
        }
        State::Unspecified | State::Held | State::Allocated => true,
    }
}

fn is_before(time: Option<Time>, other: Time) -> bool {
    time.is_some_and(|it| (it.seconds, it.nanos) < (other.seconds, other.nanos))
}

/// Whether the match went on after `other` began.
fn outlasts(record: &Match, other: &Match) -> bool {
    let ended_later = record
        .end_time
        .is_some_and(|end| is_before(other.start_time, end));
    is_live(record) || (record.state() == State::Ended && ended_later)
}

/// Chooses what a get answers, from records that begin with the newest.
pub fn current(records: &[Match]) -> Option<&Match> {
    // A retry can fail while the first call is still waiting, and so be recorded after all.
    let is_failed_retry = |it: &&Match| {
        it.state() == State::Refused
            && records
                .iter()
                .any(|other| other.decision.is_some() && outlasts(other, it))
    };
    // A decision shows that a hub gave the server out, where another is only its member's word.
    let rank = |it: &&Match| (is_live(it), is_live(it) && it.decision.is_some());
    records
        .iter()
        .rev()
        .filter(|it| !is_failed_retry(it))
        .max_by_key(rank)
}

/// The record as it was in an earlier state, or in its present one.
pub fn as_it_was(record: Match, state: State) -> Match {
    match record.state() == state {
        true => record,
        false => Match {
            state: state.into(),
            // No other ending is ever taken back.
            outcome: if state == State::Ended { UNKNOWN } else { "" }.into(),
            ..without_ending(record)
        },
    }
}

fn without_ending(record: Match) -> Match {
    Match {
        message: String::new(),
        exit_code: None,
        end_time: None,
        annotations: Default::default(),
        log_tail: String::new(),
        ..record
    }
}

/// Gives a member's report the hub's names. Returns nothing if it is not valid, or is of a namespace
/// that the member does not serve.
pub fn from_member(member: &MemberProfile, report: Match, now: Timestamp) -> Option<Match> {
    let key = Key {
        namespace: member.hub_namespace(&report.namespace)?.to_owned(),
        request_id: report.request_id.clone(),
    };
    key.validate().ok()?;
    validate_name("gameServer", &report.game_server).ok()?;
    let outcome = match report.state() {
        State::Ended => OUTCOMES
            .into_iter()
            .find(|it| *it == report.outcome)
            .unwrap_or(UNKNOWN),
        State::Held | State::Allocated => "",
        State::Unspecified | State::Refused => return None,
    };
    // A live record does not expire, so it is kept small.
    let report = match is_live(&report) {
        true => without_ending(report),
        false => report,
    };
    bounded(
        Match {
            namespace: key.namespace,
            cluster: member.name.clone(),
            region: member.spec.region.clone(),
            outcome: outcome.into(),
            decision: None,
            ..report
        },
        now,
    )
}

/// Cuts what a member may have made too long. Returns nothing if a time is absurd.
pub fn bounded(mut record: Match, now: Timestamp) -> Option<Match> {
    for time in [record.start_time, record.end_time].into_iter().flatten() {
        let time = read_time("", Some(time)).ok()?;
        (time > Timestamp::UNIX_EPOCH && time.duration_since(now) < MAX_CLOCK_ERROR)
            .then_some(())?;
    }
    for (text, limit) in [
        (&mut record.fleet, MAX_NAME_BYTES),
        (&mut record.revision, MAX_NAME_BYTES),
        (&mut record.node_name, MAX_NAME_BYTES),
        (&mut record.message, MAX_MESSAGE_BYTES),
    ] {
        text.truncate(text.floor_char_boundary(limit));
    }
    let excess = record.log_tail.len().saturating_sub(MAX_LOG_BYTES);
    (record.log_tail).drain(..record.log_tail.ceil_char_boundary(excess));
    let mut left = MAX_ANNOTATION_BYTES;
    record.annotations.retain(|key, value| {
        let rest = left.checked_sub(key.len() + value.len());
        rest.inspect(|rest| left = *rest).is_some()
    });
    Some(record)
}
