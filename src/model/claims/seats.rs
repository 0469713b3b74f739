//! Works out what a request's counter and list actions do. They apply whole or not at all.

use std::collections::{BTreeMap, HashSet};

use crate::allocation::{Counter, CounterAction, List, ListAction, Request};
use crate::resources::game_server::{
    CapacityChange, Contents, CounterChange, GameServer, ListChange, Seats,
};

/// The usual name of the counter or list in which a game keeps its players.
const PLAYERS: &str = "players";

/// The new values of the counters and lists that the request names, and how to undo them.
#[derive(Default)]
pub struct Taken {
    pub counters: BTreeMap<String, Counter>,
    pub lists: BTreeMap<String, List>,
    pub seats: Seats,
}

/// Returns `None` if a counter or list is missing, or would leave its bounds.
pub fn take(
    request: &Request,
    counters: &BTreeMap<String, Counter>,
    lists: &BTreeMap<String, List>,
) -> Option<Taken> {
    let mut taken = Taken::default();
    for (name, action) in &request.counters {
        let (counter, change) = apply_to_counter(counters.get(name)?, action)?;
        taken.counters.insert(name.clone(), counter);
        taken.seats.counters.insert(name.clone(), change);
    }
    for (name, action) in &request.lists {
        let (list, change) = apply_to_list(lists.get(name)?, action)?;
        taken.lists.insert(name.clone(), list);
        taken.seats.lists.insert(name.clone(), change);
    }
    Some(taken)
}

/// Records what an idle game already has in the counters and lists where a request takes seats.
/// Those are not players, unless the counter or list is named `players`.
pub fn before_match(server: &GameServer, seats: &Seats) -> Contents {
    let status = server.status();
    let counters = seats.counters.iter().filter_map(|(name, change)| {
        // A counter that requests decrement counts free seats, and not players.
        let counts_players = name == PLAYERS && change.added >= 0;
        let count = status.counters.get(name)?.count;
        (count != 0 && !counts_players).then(|| (name.clone(), count))
    });
    let lists = seats.lists.keys().filter_map(|name| {
        let values = &status.lists.get(name)?.values;
        (!values.is_empty() && name != PLAYERS).then(|| (name.clone(), values.clone()))
    });
    Contents {
        counters: counters.collect(),
        lists: lists.collect(),
    }
}

/// Whether every request has only seats, and the game counts somebody who may be in none of them.
pub fn others_are_playing(server: &GameServer) -> bool {
    let (claims, status) = (server.live_claims(), server.status());
    let mut rest = status.clone();
    rest.drop_claims(|_| true);
    let seats = || claims.iter().map(|claim| &claim.seats);
    let in_a_counter = rest.counters.keys().any(|name| {
        let changes = || seats().filter_map(|it| it.counters.get(name));
        let counted = if changes().any(|it| it.recounted) {
            status
        } else {
            &rest
        };
        let before = status.before_match.counters.get(name).copied().unwrap_or(0);
        (name == PLAYERS || changes().next().is_some()) && counted.counters[name].count != before
    });
    let sessions = claims.iter().flat_map(|claim| &claim.session);
    let own: HashSet<&String> = (seats().flat_map(|it| it.lists.values()))
        .flat_map(|change| &change.added)
        .chain(sessions.flat_map(|session| &session.initial_players))
        .collect();
    let in_a_list = rest.lists.iter().any(|(name, list)| {
        let before: HashSet<_> = status
            .before_match
            .lists
            .get(name)
            .into_iter()
            .flatten()
            .collect();
        (name == PLAYERS || seats().any(|it| it.lists.contains_key(name)))
            && (list.values.iter()).any(|it| !own.contains(it) && !before.contains(it))
    });
    let connected = rest.players.iter().any(|player| !own.contains(player));
    seats().all(Seats::takes_part) && (in_a_counter || in_a_list || connected)
}

fn apply_to_counter(before: &Counter, action: &CounterAction) -> Option<(Counter, CounterChange)> {
    let after = Counter {
        count: before.count.checked_add(action.change)?,
        capacity: action.capacity.unwrap_or(before.capacity),
    };
    let change = CounterChange {
        added: action.change,
        recounted: false,
        capacity: resized(before.capacity, after.capacity),
    };
    ((0..=after.capacity).contains(&after.count)).then_some((after, change))
}

fn apply_to_list(before: &List, action: &ListAction) -> Option<(List, ListChange)> {
    let unwanted: HashSet<&String> = action.delete_values.iter().collect();
    let (deleted, mut values): (Vec<_>, Vec<_>) =
        (before.values.iter().cloned()).partition(|value| unwanted.contains(value));
    let mut present: HashSet<&String> = before.values.iter().collect();
    let added: Vec<String> = (action.add_values.iter())
        .filter(|value| !unwanted.contains(value) && present.insert(value))
        .cloned()
        .collect();
    values.extend(added.iter().cloned());
    let capacity = action.capacity.unwrap_or(before.capacity);
    let after = List { capacity, values };
    let change = ListChange {
        added,
        deleted,
        capacity: resized(before.capacity, capacity),
    };
    (after.available() >= 0).then_some((after, change))
}

fn resized(from: i64, to: i64) -> Option<CapacityChange> {
    (from != to).then_some(CapacityChange { from, to })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn a_counter_changes_whole_or_not_at_all() {
        let counter = |count, capacity| Counter { count, capacity };
        for (change, capacity, expected) in [
            (2, None, Some(counter(4, 4))),
            (3, None, None),
            (-2, None, Some(counter(0, 4))),
            (-3, None, None),
            (3, Some(5), Some(counter(5, 5))),
            (0, Some(1), None),
            (-1, Some(1), Some(counter(1, 1))),
            (i64::MAX, Some(i64::MAX), None),
        ] {
            let after = apply_to_counter(&counter(2, 4), &CounterAction { change, capacity });
            assert_eq!(after.map(|it| it.0), expected, "{change} {capacity:?}");
        }
    }

    #[test]
    fn a_list_changes_whole_or_not_at_all_and_can_be_put_back() {
        let before = List {
            capacity: 3,
            values: words("a b"),
        };
        for (add, delete, capacity, expected) in [
            ("c", "", None, Some("a b c")),
            ("a c c", "", None, Some("a b c")),
            ("c d", "", None, None),
            ("c d", "a", None, Some("b c d")),
            ("c", "c x", None, Some("a b")),
            ("c d", "", Some(4), Some("a b c d")),
            ("", "", Some(1), None),
            ("", "a", Some(1), Some("b")),
        ] {
            let action = ListAction {
                add_values: words(add),
                delete_values: words(delete),
                capacity,
            };
            let request = Request {
                lists: [("players".into(), action)].into(),
                ..Request::default()
            };
            let lists = [("players".into(), before.clone())].into();
            let taken = take(&request, &BTreeMap::new(), &lists);
            let values = taken
                .as_ref()
                .map(|it| it.lists["players"].values.join(" "));
            assert_eq!(values.as_deref(), expected, "+{add} -{delete}");
            if let Some(mut taken) = taken {
                taken.seats.undo(&mut taken.counters, &mut taken.lists);
                taken.lists.values_mut().for_each(|list| list.values.sort());
                assert_eq!(taken.lists, lists, "+{add} -{delete}");
            }
            assert!(take(&request, &BTreeMap::new(), &BTreeMap::new()).is_none());
        }
    }
}
