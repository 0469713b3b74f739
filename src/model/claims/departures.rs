//! Finds the claims on a shared server whose players have provably left.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::resources::game_server::{Claim, GameServerStatus};

/// A game that sets its own count or list leaves out the players who are still connecting.
const TIME_TO_CONNECT: SignedDuration = SignedDuration::from_secs(60);

/// Returns the positions of those claims, in order. A hold, or a claim without seats, is never one
/// of them.
pub fn departed(status: &GameServerStatus, now: Timestamp) -> Vec<usize> {
    let may_have_left = |claim: &Claim| {
        let is_old = |since| now.duration_since(since) >= TIME_TO_CONNECT;
        claim.hold.is_none() && claim.since.is_none_or(is_old) && claim.seats.takes_part()
    };
    if !status.claims.iter().any(may_have_left) {
        return Vec::new();
    }
    let mut has_left = vec![false; status.claims.len()];
    let mut values = Values::of(status);
    let held = counted(status.claims.iter().filter(|it| it.hold.is_some()));
    for (position, claim) in status.claims.iter().enumerate().rev() {
        let lists = || claim.seats.lists.iter();
        has_left[position] = may_have_left(claim)
            && if lists().any(|(_, it)| !it.added.is_empty()) {
                lists().all(|(name, it)| !it.added.iter().any(|value| values.has(name, value)))
            } else {
                // The claim names no player, so everyone who could be its player must have left.
                lists().all(|(name, _)| values.are_from_before_match(name))
                    && counts_only(status, claim, &held)
            };
        values.step_back_over(claim);
    }

    // A game may remove the values and leave the count to a release, which must find its claim.
    let claims = || status.claims.iter().zip(&has_left);
    let staying = counted(claims().filter(|(_, left)| !**left).map(|(it, _)| it));
    let departed = claims().enumerate().filter(|(_, (claim, left))| {
        **left && (claim.seats.lists.is_empty() || counts_only(status, claim, &staying))
    });
    departed.map(|(position, _)| position).collect()
}

/// Sums what these claims added to each counter.
fn counted<'a>(claims: impl Iterator<Item = &'a Claim>) -> BTreeMap<&'a str, i64> {
    let mut sums = BTreeMap::new();
    for (name, change) in claims.flat_map(|claim| &claim.seats.counters) {
        let sum: &mut i64 = sums.entry(name.as_str()).or_default();
        *sum = sum.saturating_add(change.added);
    }
    sums
}

/// Whether the claim's counters, without the seats of `others`, are back where they were before the
/// match.
fn counts_only(status: &GameServerStatus, claim: &Claim, others: &BTreeMap<&str, i64>) -> bool {
    claim.seats.counters.iter().all(|(name, change)| {
        let Some(counter) = status.counters.get(name) else {
            return false;
        };
        let others = others.get(name.as_str()).copied().unwrap_or(0);
        let count = counter.count.saturating_sub(others);
        let before = status.before_match.counters.get(name).copied();
        match change.added {
            // A counter that requests decrement counts free seats.
            ..0 => count >= before.unwrap_or(counter.capacity),
            0 if change.capacity.is_some() => true,
            _ => count <= before.unwrap_or(0),
        }
    })
}

/// The values that have been in each list since some claim was made. A walk from the newest claim
/// to the oldest narrows them down.
struct Values<'a> {
    status: &'a GameServerStatus,
    by_list: BTreeMap<&'a str, HashSet<&'a str>>,
}

impl<'a> Values<'a> {
    fn of(status: &'a GameServerStatus) -> Self {
        let lists = status.lists.iter();
        let by_list = lists.map(|(name, it)| (&**name, it.values.iter().map(|it| &**it).collect()));
        Self {
            status,
            by_list: by_list.collect(),
        }
    }

    /// A value that the claim added was missing just before, so whoever had it earlier has left. A
    /// value that a hold deleted comes back if the hold ends.
    fn step_back_over(&mut self, claim: &'a Claim) {
        for (name, change) in &claim.seats.lists {
            let values = self.by_list.entry(name).or_default();
            for value in &change.added {
                values.remove(value.as_str());
            }
            if claim.hold.is_some() {
                values.extend(change.deleted.iter().map(String::as_str));
            }
        }
    }

    fn has(&self, list: &str, value: &str) -> bool {
        self.by_list.get(list).is_some_and(|it| it.contains(value))
    }

    fn are_from_before_match(&self, list: &str) -> bool {
        let before = self.status.before_match.lists.get(list);
        let was_there = |value: &&str| before.into_iter().flatten().any(|it| it == value);
        self.by_list.get(list).into_iter().flatten().all(was_there)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocation::{List, ListAction, Request};
    use crate::claims::limits::MAX_CLAIMS;
    use crate::claims::{FencedAttempt, Refusal, can_take, of_request, take};
    use crate::fixtures::{attempt, held, request, seat, shared_server};
    use crate::resources::game_server::GameServer;

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn join(server: &mut GameServer, request: &Request, second: i64) -> Result<(), Refusal> {
        let fenced = FencedAttempt {
            attempt: attempt("a"),
            epoch: 1,
            time: time(second),
        };
        take(server, request, &fenced)
    }

    fn lobby() -> GameServer {
        let mut server = shared_server("a", 5000);
        let (capacity, values) = (100, Vec::new());
        (server.status_mut().lists).insert("players".into(), List { capacity, values });
        server
    }

    /// The request takes one of `seats`, and puts the player in the list.
    fn counted_player(id: &str, name: &str) -> Request {
        let action = ListAction {
            add_values: vec![name.into()],
            ..ListAction::default()
        };
        Request {
            lists: [("players".into(), action)].into(),
            ..seat(id)
        }
    }

    fn player(id: &str, name: &str) -> Request {
        Request {
            counters: BTreeMap::new(),
            ..counted_player(id, name)
        }
    }

    fn set_count(server: &mut GameServer, count: i64) {
        let counters = &mut server.status_mut().counters;
        counters.get_mut("seats").unwrap().count = count;
    }

    fn players(server: &mut GameServer) -> &mut Vec<String> {
        &mut server.status_mut().lists.get_mut("players").unwrap().values
    }

    fn gone(server: &GameServer, second: i64) -> String {
        let positions = departed(server.status(), time(second)).into_iter();
        let ids = positions.map(|at| &*server.live_claims()[at].request_id);
        Vec::from_iter(ids).join(" ")
    }

    #[test]
    fn only_a_claim_whose_seats_are_gone_has_departed() {
        let (ana, bo) = (player("x", "ana"), player("y", "bo"));
        let both = [counted_player("x", "ana"), counted_player("y", "bo")];
        let mut kick = held(player("y", "bo"));
        kick.lists.get_mut("players").unwrap().delete_values = vec!["ana".into()];
        // The requests, then the count and the list that the game leaves.
        for (requests, count, listed, expected) in [
            ([seat("x"), seat("y")], 1, "", ""),
            ([seat("x"), seat("y")], 0, "", "x y"),
            ([seat("x"), held(seat("y"))], 1, "", "x"),
            ([request("x"), seat("y")], 0, "", "y"),
            ([ana.clone(), bo.clone()], 0, "ana bo", ""),
            ([ana.clone(), bo.clone()], 0, "bo", "x"),
            ([ana.clone(), held(bo)], 0, "", "x"),
            ([ana.clone(), player("y", "ana")], 0, "ana", ""),
            ([ana.clone(), player("y", "ana")], 0, "", "x y"),
            ([ana, kick], 0, "bo", ""),
            (both.clone(), 1, "bo", "x"),
            (both.clone(), 2, "bo", ""),
            (both, 0, "ana bo", ""),
        ] {
            let mut server = lobby();
            for request in &requests {
                join(&mut server, request, 0).unwrap();
            }
            set_count(&mut server, count);
            *players(&mut server) = listed.split_whitespace().map(Into::into).collect();
            assert_eq!(gone(&server, 60), expected, "{count} {listed} {requests:?}");
            assert_eq!(gone(&server, 59), "");
        }
    }

    #[test]
    fn a_counter_is_compared_with_what_it_was_before_the_match() {
        for (change, count, expected) in [(1, 9, ""), (1, 8, "x"), (-1, 0, ""), (-1, 8, "x")] {
            let (mut server, mut request) = (lobby(), seat("x"));
            request.counters.get_mut("seats").unwrap().change = change;
            set_count(&mut server, 8);
            join(&mut server, &request, 0).unwrap();
            set_count(&mut server, count);
            assert_eq!(gone(&server, 60), expected, "{change} {count}");
        }
    }

    #[test]
    fn a_server_full_of_live_ids_takes_no_more_until_it_has_emptied() {
        let (mut server, week) = (lobby(), 7 * 86_400);
        for number in 0..MAX_CLAIMS {
            join(&mut server, &seat(&number.to_string()), 0).unwrap();
        }
        set_count(&mut server, 1);
        let before = server.clone();
        assert!(!can_take(&server, &seat("x"), time(week)));
        let refused = join(&mut server, &seat("x"), week);
        assert_eq!((refused, &server), (Err(Refusal::Unavailable), &before));

        set_count(&mut server, 0);
        assert!(can_take(&server, &seat("x"), time(week)));
        join(&mut server, &seat("x"), week).unwrap();
        assert!(server.live_claims().len() == 1 && server.status().shared);
    }

    #[test]
    fn a_lobby_whose_players_come_back_runs_on_and_keeps_the_one_who_stayed() {
        let mut server = lobby();
        join(&mut server, &player("stays", "ana"), 0).unwrap();
        for visit in 0..2 * MAX_CLAIMS as i64 {
            let name = format!("regular-{}", visit % 20);
            players(&mut server).retain(|it| *it != name);
            join(&mut server, &player(&visit.to_string(), &name), visit * 600).unwrap();
            let oldest_present = (visit - 19).max(0).to_string();
            assert!(of_request(&server, &oldest_present).is_some());
        }
        assert!(of_request(&server, "stays").is_some());
        assert!(server.live_claims().len() <= MAX_CLAIMS / 2);
    }
}
