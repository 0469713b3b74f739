//! When a proxy can be taken to serve a route that it has accepted.
//!
//! A status is no proof of that. Traefik lists all routes, writes the status of each new one, at
//! five a second, and only then loads them together. So the first route of a burst has its status
//! long before it works. But every route of that pass existed when the first was accepted, and the
//! pass is over once the proxy has stopped accepting those. A route that is never accepted holds up
//! no other, and neither do routes that are made later.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::agent::key::ObjectKey;
use crate::resources::server_spec::Ingress;

const MEMORY: Duration = Duration::from_secs(Ingress::LONGEST_SETTLE_SECONDS as u64);

#[derive(Default)]
pub struct Backlog {
    /// When each route that has yet to be accepted was first seen so.
    waiting: HashMap<ObjectKey, Instant>,
    /// The oldest first.
    accepted: VecDeque<Acceptance>,
}

struct Acceptance {
    proxy: String,
    waiting_since: Instant,
    at: Instant,
}

impl Backlog {
    pub fn waits(&mut self, route: &ObjectKey, now: Instant) {
        self.waiting.entry(route.clone()).or_insert(now);
    }

    pub fn is_gone(&mut self, route: &ObjectKey) {
        self.waiting.remove(route);
    }

    pub fn is_accepted(&mut self, route: &ObjectKey, proxy: String, now: Instant) {
        while (self.accepted.front()).is_some_and(|it| it.at + MEMORY < now) {
            self.accepted.pop_front();
        }
        if let Some(waiting_since) = self.waiting.remove(route) {
            self.accepted.push_back(Acceptance {
                proxy,
                waiting_since,
                at: now,
            });
        }
    }

    /// When the proxy last accepted a route that was waiting at `moment`, or else that moment.
    pub fn last_acceptance(&self, proxy: &str, moment: Instant) -> Instant {
        (self.accepted.iter().rev())
            .take_while(|it| it.at > moment)
            .find(|it| it.waiting_since <= moment && it.proxy == proxy)
            .map_or(moment, |it| it.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_waits_for_the_rest_of_its_pass_and_for_no_other() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut backlog = Backlog::default();
        for (name, proxy, made, accepted) in [
            ("first", "a", 0, Some(1)),
            ("of-the-same-pass", "a", 0, Some(4)),
            ("of-another-proxy", "b", 0, Some(5)),
            ("later", "a", 2, Some(6)),
            ("never-accepted", "a", 0, None),
        ] {
            let key = ObjectKey::new("default", name);
            backlog.waits(&key, at(made));
            if let Some(second) = accepted {
                backlog.is_accepted(&key, proxy.into(), at(second));
            }
        }
        for (accepted, last) in [(1, 4), (4, 6), (6, 6), (9, 9)] {
            assert_eq!(backlog.last_acceptance("a", at(accepted)), at(last));
        }
        backlog.is_accepted(&ObjectKey::new("default", "first"), "a".into(), at(9999));
        assert!(backlog.accepted.is_empty());
    }
}
