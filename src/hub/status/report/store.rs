//! Finds what is wrong with the store.

use roadstead_proto::v1::Problem;

use super::problems::problem;
use crate::store::StoreHealth;

/// The store counts as filling once it has used this much of its quota.
const FILLING_PERCENT: u64 = 80;
const SEE_PODS: &str = "in the hub's namespace: kubectl get pods,persistentvolumeclaims";

/// The store at one moment.
pub struct StoreObservation {
    pub health: StoreHealth,
    pub quota_bytes: u64,
    /// The store has yet to be filled from these members.
    pub awaited_members: Vec<String>,
}

/// Addresses, and members that a tenant may not know of, are only for a caller that may see
/// `everything`.
pub fn problems(store: &StoreObservation, everything: bool) -> Vec<Problem> {
    let StoreHealth {
        outage,
        members,
        members_up,
        size_bytes,
    } = &store.health;
    let mut found = Vec::new();
    if let Some(cause) = outage {
        let mut message = "the store is down, so calls with a request id fail".to_owned();
        if everything {
            message += &format!(" ({cause})");
        }
        found.push(problem("STORE_DOWN", message, SEE_PODS));
    } else if members_up < members {
        let message = format!("only {members_up} of the store's {members} members are up");
        found.push(problem("STORE_MEMBER_DOWN", message, SEE_PODS));
    }
    let percent = size_bytes.saturating_mul(100) / store.quota_bytes.max(1);
    if percent >= FILLING_PERCENT {
        let message = format!("the store is {percent}% full, and takes no request id at 100%");
        found.push(problem("STORE_FILLING", message, "raise its quota"));
    }
    let shown = if everything { usize::MAX } else { 1 };
    for member in store.awaited_members.iter().take(shown) {
        let name = if everything { member } else { "a member" };
        let message = format!(
            "the store is new and has yet to list the matches of {name}, so calls with a request \
             id fail in its namespaces"
        );
        let member = if everything { member } else { "NAME" };
        let step = format!(
            "bring its API server back, or go on without its matches: kubectl annotate \
             membercluster {member} roadstead.dev/skip-rebuild=true"
        );
        found.push(Problem {
            cluster: if everything {
                member.into()
            } else {
                String::new()
            },
            ..problem("STORE_REBUILDING", message, step)
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Unavailable;

    #[test]
    fn each_trouble_is_named_and_a_tenant_sees_no_address_or_member() {
        for (is_down, members_up, size_bytes, awaited, expected) in [
            (false, 3, 79, None, ""),
            (false, 2, 80, None, "STORE_MEMBER_DOWN STORE_FILLING"),
            (true, 1, 0, None, "STORE_DOWN"),
            (false, 3, 0, Some("private"), "STORE_REBUILDING"),
        ] {
            let store = StoreObservation {
                health: StoreHealth {
                    outage: is_down.then(|| Unavailable("private:2379".into())),
                    members: 3,
                    members_up,
                    size_bytes,
                },
                quota_bytes: 100,
                awaited_members: Vec::from_iter(awaited.map(String::from)),
            };
            for everything in [true, false] {
                let found = problems(&store, everything);
                let reasons = Vec::from_iter(found.iter().map(|it| &*it.reason));
                assert_eq!(reasons.join(" "), expected);
                let has_secret = everything && (is_down || awaited.is_some());
                assert_eq!(format!("{found:?}").contains("private"), has_secret);
            }
        }
    }
}
