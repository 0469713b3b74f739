//! Chooses a server for a request.
//!
//! A plain request looks at the first server of each pool that matches. Conditions on seats go on
//! until a server meets them. Priorities, and joining a match, look at every candidate.

use super::ready::Pool;
use super::{FleetKey, Index};
use crate::agent::store::ServerKey;
use crate::allocation::{Request, Scheduling, Selector, ServerState};
use crate::resources::game_server::GameServer;

pub struct Search<'a, 'f> {
    pub request: &'f Request,
    /// By the fleet's name.
    pub fleet_scheduling: &'f dyn Fn(&str) -> Option<Scheduling>,
    pub server: &'f dyn Fn(&ServerKey) -> Option<&'a GameServer>,
    /// Asked last, since it costs most.
    pub usable: &'f dyn Fn(&ServerKey, &GameServer) -> bool,
}

/// The lowest is taken: by its numbers, then its node's name, then its own.
type Place<'a> = (Vec<i128>, &'a str, &'a ServerKey);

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

    fn best_ready(&self, index: &'a Index, selector: &Selector) -> Option<Place<'a>> {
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
                let place = self.place(index, scheduling, key, server);
                if self.settles(&mut best, place, server) && request.priorities.is_empty() {
                    break;
                }
            }
        }
        best
    }

    fn best_to_join(&self, index: &'a Index, selector: &Selector) -> Option<Place<'a>> {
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
            self.settles(
                &mut best,
                self.place(index, scheduling, key, server),
                server,
            );
        }
        best
    }

    /// The request's; else that of the candidates' fleets, if they agree; else Packed.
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

    fn place(
        &self,
        index: &Index,
        scheduling: Scheduling,
        key: &'a ServerKey,
        server: &'a GameServer,
    ) -> Place<'a> {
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

    /// Keeps the better of the two. Says whether `best` is now at least as good as `place`.
    fn settles(&self, best: &mut Option<Place<'a>>, place: Place<'a>, server: &GameServer) -> bool {
        if best.as_ref().is_some_and(|best| *best <= place) {
            return true;
        }
        let usable = (self.usable)(place.2, server);
        if usable {
            *best = Some(place);
        }
        usable
    }
}
