//! Says why members had no server for a request: they are full, or have none that could match.
//!
//! The error's reason is `NO_CAPACITY` either way. A game may set the missing label a moment later,
//! and a rollout may bring the missing counter, so callers must still be free to wait and retry.

use roadstead_model::allocation::Request;

use super::estimate::{Estimate, has_conditions};

/// A message names this many members in each clause, and has this many clauses about mismatches.
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct Shortage<'a> {
    full: Vec<&'a str>,
    /// One of the `full` has no estimate that could show a mismatch.
    is_unsure: bool,
    mismatches: Vec<SharedMismatch<'a>>,
}

struct SharedMismatch<'a> {
    field: String,
    description: String,
    members: Vec<&'a str>,
}

impl<'a> Shortage<'a> {
    /// Adds a member that has refused the request for lack of a server.
    pub fn add(
        &mut self,
        member: &'a str,
        estimate: &Estimate,
        namespace: &str,
        request: &Request,
    ) {
        let Some(mismatch) = estimate.mismatch(namespace, request) else {
            // Agones does not even tell a missing fleet from a full one.
            let is_unseen = |fleet: &String| !estimate.has_fleet(namespace, fleet);
            self.is_unsure |= !estimate.can_find_mismatches()
                && (has_conditions(request) || request.fleet.as_ref().is_some_and(is_unseen));
            return self.full.push(member);
        };
        let description = mismatch.describe("server or template");
        match (self.mismatches.iter_mut()).find(|it| it.description == description) {
            Some(same) => same.members.push(member),
            None => self.mismatches.push(SharedMismatch {
                field: mismatch.field(),
                description,
                members: vec![member],
            }),
        }
    }

    pub fn mismatched(&self) -> impl Iterator<Item = &'a str> {
        (self.mismatches.iter()).flat_map(|it| it.members.iter().copied())
    }

    /// A field is at fault only if no member is merely full. The message then starts with it.
    pub fn field(&self) -> Option<String> {
        let first = self.mismatches.first().filter(|_| self.full.is_empty());
        first.map(|it| it.field.clone())
    }

    pub fn message(&self) -> String {
        let doubt = match self.is_unsure {
            true => ", or without a server that matches",
            false => "",
        };
        if self.mismatches.is_empty() {
            return format!("every member that answered is full{doubt}");
        }
        let full = match self.full.len() {
            0 => None,
            1 => Some(format!("{} is full{doubt}", names(&self.full))),
            _ => Some(format!("{} are full{doubt}", names(&self.full))),
        };
        let mismatches = (self.mismatches.iter().take(MAX_NAMED))
            .map(|it| format!("{}, in {}", it.description, names(&it.members)));
        Vec::from_iter(full.into_iter().chain(mismatches)).join("; ")
    }
}

fn names(members: &[&str]) -> String {
    match members {
        [first @ .., last] if (1..MAX_NAMED).contains(&first.len()) => {
            format!("{} and {last}", first.join(", "))
        }
        _ if members.len() > MAX_NAMED => {
            let more = members.len() - MAX_NAMED;
            format!("{} and {more} more", members[..MAX_NAMED].join(", "))
        }
        _ => members.concat(),
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::routing::Attribute;
    use roadstead_proto::estimator as wire;

    use super::*;

    /// Each letter is a member: `s` has the counter `seats`, `b` has only `bots`, and `?` has no
    /// estimate.
    fn refusal(members: &str) -> (bool, String) {
        let request = Request {
            fleet: Some("arena".into()),
            counters: [("seats".into(), Default::default())].into(),
            ..Request::default()
        };
        let mut shortage = Shortage::default();
        for (member, kind) in ["ap", "eu", "sa", "us"].into_iter().zip(members.chars()) {
            let name = if kind == 's' { "seats" } else { "bots" };
            let mut estimate = Estimate::default();
            estimate.apply(wire::Update {
                fresh: kind != '?',
                has_attributes: true,
                attributes: vec![wire::Attribute {
                    namespace: "games".into(),
                    fleet: "arena".into(),
                    removed: false,
                    kind: Some(Attribute::Counter(name.into(), 4).into()),
                }],
                ..Default::default()
            });
            shortage.add(member, &estimate, "games", &request);
        }
        (shortage.field().is_some(), shortage.message())
    }

    #[test]
    fn only_a_member_that_is_full_is_called_full() {
        let lack = "counters[seats]: no server or template of the fleet arena has the counter \
                    \"seats\" (only \"bots\")";
        for (members, blames_field, expected) in [
            ("ss", false, "every member that answered is full"),
            (
                "s?",
                false,
                "every member that answered is full, or without a server that matches",
            ),
            ("b", true, "LACK, in ap"),
            ("bbb", true, "LACK, in ap, eu and sa"),
            ("bbbb", true, "LACK, in ap, eu, sa and 1 more"),
            ("sbs", false, "ap and sa are full; LACK, in eu"),
        ] {
            assert_eq!(
                refusal(members),
                (blames_field, expected.replace("LACK", lack))
            );
        }
    }
}
