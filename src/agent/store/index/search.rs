//! Chooses a server for a request.
//!
//! A plain request looks at the first server of each pool that matches. Conditions on seats go on
//! until a server meets them. Priorities, and joining a match, look at every candidate.

use roadstead_model::allocation::{Request, Scheduling, Selector, ServerState};
use roadstead_model::resources::game_server::GameServer;

use super::Index;
use super::ready::Pool;
use crate::keys::{FleetKey, ServerKey};

pub struct Search<'a, 'f> {
    pub request: &'f Request,
    /// Gives a fleet's scheduling strategy by its name.
    pub fleet_scheduling: &'f dyn Fn(&str) -> Option<Scheduling>,
    pub server: &'f dyn Fn(&ServerKey) -> Option<&'a GameServer>,
    /// This is asked last, since it costs most.
    pub usable: &'f dyn Fn(&ServerKey, &GameServer) -> bool,
}

/// The lowest candidate is taken, comparing its numbers, then its node's name, then its own name.
type CandidateRank<'a> = (Vec<i128>, &'a str, &'a ServerKey);

impl<'a> Search<'a, '_> {
    /// The first selector that matches any usable server decides.
    pub fn best(&self, index: &'a Index) -> Option<&'a ServerKey> {
        let best_for = |selector: &Selector| match selector.state {
            ServerState::Ready => self.best_ready(index, selector),
            ServerState::Allocated => self.best_to_join(index, selector),
        };
        let (_, _, key) = self.request.selectors_or_any().iter().find_map(best_for)?;
        Some(key)
    }

    fn best_ready(&self, index: &'a Index, selector: &Selector) -> Option<CandidateRank<'a>> {
        let request = self.request;
        let pools: Vec<&'a Pool> = (index.ready)
            .pools(&request.namespace, request.fleet.as_deref())
            .filter(|pool| selector.matches_labels(&pool.labels))
            .collect();
        let scheduling = self.scheduling(pools.iter().map(|pool| &*pool.fleet));
        let mut best = None;
        for pool in pools {
            for key in index.ready.in_order(pool, scheduling) {
                let Some(server) = self.with_seats(key, selector) else {
                    continue;
                };
                let rank = self.rank(index, scheduling, key, server);
                if self.keep_better(&mut best, rank, server) && request.priorities.is_empty() {
                    break;
                }
            }
        }
        best
    }

    fn best_to_join(&self, index: &'a Index, selector: &Selector) -> Option<CandidateRank<'a>> {
        let (namespace, fleet) = (&self.request.namespace, self.request.fleet.as_deref());
        let first = FleetKey::new(namespace, fleet.unwrap_or_default());
        let matches: Vec<(&'a ServerKey, &'a GameServer)> = (index.joinable.range(first..))
            .take_while(|(it, _)| {
                it.namespace == *namespace && fleet.is_none_or(|fleet| it.name == fleet)
            })
            .flat_map(|(_, servers)| servers)
            .filter_map(|key| Some((key, self.with_seats(key, selector)?)))
            .filter(|(_, server)| selector.matches_labels(&server.promised_labels()))
            .collect();
        let fleets = matches.iter().map(|(_, it)| it.fleet().unwrap_or_default());
        let scheduling = self.scheduling(fleets);
        let mut best = None;
        for (key, server) in matches {
            self.keep_better(&mut best, self.rank(index, scheduling, key, server), server);
        }
        best
    }

    /// Uses the request's strategy, or else that of the candidates' fleets if they agree, or else
    /// Packed.
    fn scheduling<'n>(&self, fleets: impl Iterator<Item = &'n str>) -> Scheduling {
        self.request.scheduling.unwrap_or_else(|| {
            let mut fleets: Vec<&str> = fleets.collect();
            fleets.dedup();
            let mut all =
                (fleets.into_iter()).map(|it| (self.fleet_scheduling)(it).unwrap_or_default());
            let first = all.next().unwrap_or_default();
            if all.all(|it| it == first) {
                first
            } else {
                Scheduling::Packed
            }
        })
    }

    fn with_seats(&self, key: &ServerKey, selector: &Selector) -> Option<&'a GameServer> {
        let server = (self.server)(key)?;
        let status = server.status();
        (selector.matches_seats(&status.counters, &status.lists)).then_some(server)
    }

    fn rank(
        &self,
        index: &Index,
        scheduling: Scheduling,
        key: &'a ServerKey,
        server: &'a GameServer,
    ) -> CandidateRank<'a> {
        let status = server.status();
        let node = (index.ready.rank(&status.node_name, scheduling)).map(i128::from);
        let (before_priorities, after_priorities) = node.split_at(match scheduling {
            Scheduling::Packed => node.len(),
            Scheduling::NewestNode => 1,
            Scheduling::Distributed => 0,
        });
        let mut numbers = before_priorities.to_vec();
        let priorities = self.request.priorities.iter();
        numbers.extend(priorities.map(|it| it.rank(&status.counters, &status.lists)));
        if scheduling == Scheduling::Distributed {
            // A seat does not make its node busier, so seats spread by the requests on each server.
            numbers.push(server.live_claims().len() as i128);
        }
        numbers.extend(after_priorities);
        (numbers, &status.node_name, key)
    }

    /// Keeps the better of the two. Says whether `best` is now at least as good as `rank`.
    fn keep_better(
        &self,
        best: &mut Option<CandidateRank<'a>>,
        rank: CandidateRank<'a>,
        server: &GameServer,
    ) -> bool {
        if best.as_ref().is_some_and(|best| *best <= rank) {
            return true;
        }
        let usable = (self.usable)(rank.2, server);
        if usable {
            *best = Some(rank);
        }
        usable
    }
}
