//! Explains a route in words, for the `Explain` call.

use roadstead_proto::v1;

use super::member::{Availability, Health};
use super::mismatch::NO_MATCHING_SERVER;
use super::order::{Candidate, Route, tier};
use super::policy::Exclusion;

/// A caller that knows the mismatch may put it in the place of these words.
pub const NO_MATCH_EXPECTATION: &str = "shows no server that could match";

/// Fills in the order and the skipped members. `region` takes a member's name.
pub fn explain(route: &Route<'_>, region: impl Fn(&str) -> String) -> v1::Explanation {
    let preference = |it: &Candidate<'_>| (it.fit, it.weighting.priority);
    let order = route.order.iter().enumerate().map(|(position, candidate)| {
        let (reason, expectation) = describe_candidate(candidate);
        let ahead = route.order[..position].last();
        let (behind_by, message) = ahead.map_or(("", expectation.to_owned()), |ahead| {
            let (rule, why) = deciding_rule(ahead, candidate);
            (
                rule,
                format!("{expectation}; after {}, {why}", ahead.member),
            )
        });
        let preferred = (route.order.iter()).filter(|it| preference(it) < preference(candidate));
        v1::Candidate {
            cluster: candidate.member.into(),
            region: region(candidate.member),
            reason: reason.into(),
            message,
            behind_by: behind_by.into(),
            priority: Some(candidate.weighting.priority),
            weight: candidate.weighting.weight,
            latency_ms: Some(candidate.fit.latency_ms).filter(|it| *it != u32::MAX),
            rank: preferred.count() as u32 + 1,
        }
    });
    let skipped = route.excluded.iter().map(|(member, why)| v1::Skipped {
        cluster: (*member).into(),
        reason: why.as_str().into(),
        message: exclusion(*why),
    });
    v1::Explanation {
        order: order.collect(),
        skipped: skipped.collect(),
        ..Default::default()
    }
}

fn describe_candidate(candidate: &Candidate<'_>) -> (&'static str, &'static str) {
    match (candidate.health, candidate.availability) {
        (Health::Down, _) => ("DOWN", "is down, and is not asked until it is back"),
        (Health::Stalled, _) => (
            "STALLED",
            "lately finished no call, or has just fallen silent",
        ),
        (Health::Up, Availability::Ready) => ("READY", "has a matching Ready server"),
        (Health::Up, Availability::Unknown) => {
            ("UNKNOWN", "may have a server, as only it can tell")
        }
        (Health::Up, Availability::Empty) => ("LOOKS_EMPTY", "shows no matching Ready server"),
        (Health::Up, Availability::NoMatch) => (NO_MATCHING_SERVER, NO_MATCH_EXPECTATION),
        (Health::Up, Availability::NoSuchFleet) => ("NO_SUCH_FLEET", "shows no such fleet"),
    }
}

/// Names the first part of the sort key in which the two candidates differ.
fn deciding_rule(ahead: &Candidate<'_>, behind: &Candidate<'_>) -> (&'static str, &'static str) {
    if tier(ahead) != tier(behind) {
        ("PROSPECTS", "which is likelier to have a server")
    } else if ahead.fit.wait_seconds != behind.fit.wait_seconds {
        ("LATENCY", "which the policy admits after a shorter wait")
    } else if ahead.fit.preference != behind.fit.preference {
        ("PREFERRED_REGION", "whose region the request prefers")
    } else if ahead.fit.unmeasured != behind.fit.unmeasured {
        ("UNMEASURED", "whose region every player has measured")
    } else if ahead.fit.latency_ms != behind.fit.latency_ms {
        ("LATENCY", "which is nearer to the worst-off player")
    } else if ahead.weighting.priority != behind.weighting.priority {
        ("PRIORITY", "which has a lower priority number")
    } else {
        ("DRAW", "which won the weighted draw for this request id")
    }
}

fn exclusion(why: Exclusion) -> String {
    let message = match why {
        Exclusion::NotRegistered => "is named by the policy, but has no MemberCluster",
        Exclusion::Leaving => "is being removed",
        Exclusion::NamespaceNotMapped => "has spec.namespaces without this namespace",
        Exclusion::Cordoned => {
            "is cordoned, so a request can only join a match there that it picks out"
        }
        Exclusion::WeightZero => "has weight 0 in the policy",
        Exclusion::LatencyTooHigh {
            latency_ms,
            wait_seconds,
        } => {
            let until = wait_seconds.map(|it| format!(" until the request has waited {it} s"));
            let until = until.unwrap_or_default();
            return format!("is {latency_ms} ms from a player, more than the policy allows{until}");
        }
        Exclusion::AgonesLacksHolds => "runs Agones, which cannot hold a server",
        Exclusion::AgonesLacksSessions => "runs Agones, which cannot give a game a PlayFab session",
        Exclusion::AgonesLacksNewestNode => "runs Agones, which cannot choose the newest node",
    };
    message.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocation::Key;
    use crate::routing::Weighting;
    use crate::routing::order::{RegionFit, order};

    #[test]
    fn names_the_rule_by_which_the_router_ordered_two_members() {
        type Worsen = fn(&mut Candidate<'_>);
        // In the router's order of importance: each makes a member worse.
        let rules: [(&str, Worsen); 6] = [
            ("PROSPECTS", |it| it.availability = Availability::Empty),
            ("LATENCY", |it| it.fit.wait_seconds = 5),
            ("PREFERRED_REGION", |it| it.fit.preference = 1),
            ("UNMEASURED", |it| it.fit.unmeasured = true),
            ("LATENCY", |it| it.fit.latency_ms = 50),
            ("PRIORITY", |it| it.weighting.priority = 2),
        ];
        let candidate = |member| Candidate {
            member,
            weighting: Weighting {
                priority: 1,
                weight: 100,
            },
            fit: RegionFit::default(),
            availability: Availability::Ready,
            health: Health::Up,
        };
        let explained = |candidates| {
            let key = Key {
                namespace: "games".into(),
                request_id: "m".into(),
            };
            let route = Route {
                order: order(&key, candidates),
                excluded: Vec::new(),
            };
            explain(&route, str::to_uppercase).order
        };
        for (rank, (rule, worsen)) in rules.iter().enumerate() {
            let (mut winner, mut loser) = (candidate("winner"), candidate("loser"));
            worsen(&mut loser);
            for (_, lesser) in &rules[rank + 1..] {
                lesser(&mut winner);
            }
            let both = explained(vec![loser, winner]);
            assert_eq!((&*both[0].cluster, &*both[0].behind_by), ("winner", ""));
            assert_eq!((&*both[1].region, &*both[1].behind_by), ("LOSER", *rule));
            let ranks = if *rule == "PROSPECTS" { (2, 1) } else { (1, 2) };
            assert_eq!((both[0].rank, both[1].rank), ranks, "{rule}");
        }
        let equals = explained(vec![candidate("a"), candidate("b")]);
        assert_eq!(equals[1].behind_by, "DRAW");
        assert_eq!((equals[0].rank, equals[1].rank), (1, 1));
    }
}
