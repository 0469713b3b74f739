//! Estimates when a proxy serves a route that it has accepted.
//!
//! A status is no proof of that. Traefik lists all routes, writes the status of each new one, at
//! five a second, and only then loads them together. So the first route of a burst has its status
//! long before it works. But every route of that pass existed when the first was accepted, and the
//! pass is over once the proxy has stopped answering those. Routes that are made later hold up no
//! other. With `hack/ingress --settle 0 --matches 15`, which trusts the status alone, only 7 of 30
//! URLs opened.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use roadstead_model::resources::server_spec::Ingress;
use roadstead_platform::cluster::ObjectKey;
use tokio::time::Instant;

const MEMORY: Duration = Duration::from_secs(Ingress::MAX_SETTLE_SECONDS as u64);
/// A proxy that falls silent in the middle of a pass may be waiting for the API server. It is given
/// this many times as long as one that has answered everything.
const STALL_FACTOR: u32 = 4;
/// A route that has waited this long is taken to be one that the proxy ignores.
const IGNORED_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct ProxyBacklog {
    waiting: HashMap<ObjectKey, WaitingRoute>,
    /// The routes that were answered lately, each with the time of its answer, oldest first.
    answered: VecDeque<(WaitingRoute, Instant)>,
}

struct WaitingRoute {
    proxy: String,
    /// When the route was first seen without an answer.
    since: Instant,
}

impl ProxyBacklog {
    pub fn waits(&mut self, route: &ObjectKey, proxy: String, now: Instant) {
        let since = self.waiting.get(route).map_or(now, |it| it.since);
        self.waiting
            .insert(route.clone(), WaitingRoute { proxy, since });
    }

    pub fn is_gone(&mut self, route: &ObjectKey) {
        self.waiting.remove(route);
    }

    /// A rejection counts too, since it takes the proxy as long as an acceptance.
    pub fn is_answered(&mut self, route: &ObjectKey, now: Instant) {
        while (self.answered.front()).is_some_and(|(_, at)| *at + MEMORY < now) {
            self.answered.pop_front();
        }
        self.answered
            .extend(self.waiting.remove(route).map(|wait| (wait, now)));
    }

    /// Estimates when a route works that has had all it needs since `moment`. Later answers may
    /// move the estimate either way.
    pub fn served_at(&self, proxy: &str, moment: Instant, ingress: &Ingress) -> Instant {
        let is_of_pass = |it: &WaitingRoute| it.since <= moment && it.proxy == proxy;
        let last_answer = (self.answered.iter().rev())
            .take_while(|(_, at)| *at > moment)
            .find(|(wait, _)| is_of_pass(wait))
            .map_or(moment, |(_, at)| *at);
        let is_due = |it: &WaitingRoute| is_of_pass(it) && moment < it.since + IGNORED_AFTER;
        let is_unfinished = ingress.wait_for_status() && self.waiting.values().any(is_due);
        last_answer + ingress.settle() * if is_unfinished { STALL_FACTOR } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each route is its proxy, when it was made, and when it was answered.
    fn served_at(routes: &[(&str, u64, Option<u64>)], moment: u64, ingress: &Ingress) -> u64 {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut backlog = ProxyBacklog::default();
        for (index, (proxy, made, answered)) in routes.iter().enumerate() {
            let key = ObjectKey::new("default", &index.to_string());
            backlog.waits(&key, proxy.to_string(), at(*made));
            if let Some(second) = answered {
                backlog.is_answered(&key, at(*second));
            }
        }
        (backlog.served_at("a", at(moment), ingress) - start).as_secs()
    }

    #[test]
    fn a_route_waits_for_the_rest_of_its_pass_and_for_no_other() {
        let routes = [
            ("a", 0, Some(1)),
            ("a", 0, Some(4)),
            ("b", 0, Some(5)),
            ("a", 2, Some(6)),
            ("b", 0, None),
            ("a", 10, None),
        ];
        for (moment, expected) in [(1, 4 + 5), (4, 6 + 5), (6, 6 + 5), (9, 9 + 5)] {
            assert_eq!(served_at(&routes, moment, &Ingress::default()), expected);
        }
    }

    #[test]
    fn a_silent_proxy_with_routes_left_is_given_longer_but_not_for_ever() {
        let routes = [("a", 0, Some(1)), ("a", 0, Some(2)), ("a", 0, None)];
        for (moment, wait_for_status, expected) in
            [(1, true, 2 + 20), (1, false, 2 + 5), (120, true, 120 + 5)]
        {
            let ingress = Ingress {
                wait_for_status: Some(wait_for_status),
                ..Ingress::default()
            };
            assert_eq!(served_at(&routes, moment, &ingress), expected);
        }
    }

    #[test]
    fn old_answers_are_forgotten() {
        let (mut backlog, start) = (ProxyBacklog::default(), Instant::now());
        let key = ObjectKey::new("default", "a");
        backlog.waits(&key, "a".into(), start);
        backlog.is_answered(&key, start);
        backlog.is_answered(&key, start + 2 * MEMORY);
        assert!(backlog.answered.is_empty());
    }
}
