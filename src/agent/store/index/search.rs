//! Chooses a server for a request.
//!
//! A plain request looks at the first server of each pool that matches. Conditions on seats go on
//! until a server meets them. Priorities, and joining a match, look at every candidate.

use std::collections::BTreeMap;

use roadstead_model::allocation::{Request, Scheduling, Selector, ServerState};
use roadstead_model::resources::game_server::GameServer;

use super::Index;
use super::ready::Pool;
use crate::keys::{FleetKey, ServerKey};

/// What a search needs to know of the fleets in the request's namespace, by their names. The
/// defaults suit a server without a fleet.
pub trait FleetRules {
    fn scheduling(&self, _fleet: &str) -> Scheduling {
        Scheduling::default()
    }

    fn preference(&self, _fleet: &str, _revision: &str, _selector: &Selector) -> Preference {
        Preference::Preferred
    }

    /// Whether the fleet puts a label with this key on its servers.
    fn sets_label(&self, _fleet: &str, _key: &str) -> bool {
        false
    }
}

/// How well a server's revision suits a request, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preference {
    Preferred,
    Accepted,
    Outdated,
    Failing,
    /// Its Ready servers are kept for requests that no other revision can serve.
    KeptForOthers,
}

pub struct Search<'a, 'f> {
    pub request: &'f Request,
    pub fleets: &'f dyn FleetRules,
    pub server: &'f dyn Fn(&ServerKey) -> Option<&'a GameServer>,
    /// This is asked last, since it costs most.
    pub usable: &'f dyn Fn(&ServerKey, &GameServer) -> bool,
}

/// The lowest candidate is taken, comparing its numbers, then its node's name, then its own name.
type CandidateRank<'a> = (Vec<i128>, &'a str, &'a ServerKey);

impl<'a> Search<'a, '_> {
    /// The first selector that matches any usable server decides. But a request that may share
    /// goes through them all for a current server first, or outdated ones would never empty.
    pub fn best(&self, index: &'a Index) -> Option<&'a ServerKey> {
        let up_to = |worst: Preference| {
            let best_for = |selector: &Selector| match selector.state {
                ServerState::Ready if self.request.picked_only => None,
                ServerState::Ready => self.best_ready(index, selector, worst),
                ServerState::Allocated => self.best_to_join(index, selector, worst),
            };
            self.request.selectors_or_any().iter().find_map(best_for)
        };
        let current = (self.request.may_share()).then(|| up_to(Preference::Accepted));
        let (_, _, key) = current.flatten().or_else(|| up_to(Preference::Failing))?;
        Some(key)
    }

    fn best_ready(
        &self,
        index: &'a Index,
        selector: &Selector,
        worst: Preference,
    ) -> Option<CandidateRank<'a>> {
        let request = self.request;
        let pools: Vec<(&'a Pool, Preference)> = (index.ready)
            .pools(&request.namespace, request.fleet.as_deref())
            .filter(|pool| selector.matches_labels(&pool.labels))
            .map(|it| {
                (
                    it,
                    self.fleets.preference(&it.fleet, &it.revision, selector),
                )
            })
            .filter(|(_, preference)| *preference <= worst)
            .collect();
        let scheduling = self.scheduling(pools.iter().map(|(pool, _)| &*pool.fleet));
        let mut best = None;
        for (pool, preference) in pools {
            for key in index.ready.in_order(pool, scheduling) {
                let Some(server) = (self.server)(key).filter(|it| has_seats(it, selector)) else {
                    continue;
                };
                let rank = self.rank(index, scheduling, preference, key, server);
                if self.keep_better(&mut best, rank, server) && request.priorities.is_empty() {
                    break;
                }
            }
        }
        best
    }

    fn best_to_join(
        &self,
        index: &'a Index,
        selector: &Selector,
        worst: Preference,
    ) -> Option<CandidateRank<'a>> {
        let (namespace, fleet) = (&self.request.namespace, self.request.fleet.as_deref());
        let first = FleetKey::new(namespace, fleet.unwrap_or_default());
        let labelled: Vec<(&str, &'a ServerKey, &'a GameServer)> = (index.joinable.range(first..))
            .take_while(|(it, _)| {
                it.namespace == *namespace && fleet.is_none_or(|fleet| it.name == fleet)
            })
            .flat_map(|(fleet, servers)| servers.iter().map(|key| (&*fleet.name, key)))
            .filter_map(|(fleet, key)| Some((fleet, key, (self.server)(key)?)))
            .filter(|(_, _, server)| selector.matches_values(&server.status().lists))
            .filter(|(_, _, server)| selector.matches_labels(&server.promised_labels()))
            .collect();
        // What many matches have, such as their mode, picks out none of them.
        let picks_one = matches!(labelled[..], [(fleet, ..)]
            if selector.may_pick_out(|key| self.fleets.sets_label(fleet, key)));
        if self.request.picked_only && !picks_one {
            return None;
        }
        let mut by_revision = BTreeMap::new();
        let mut preference_of = |fleet, server: &'a GameServer| {
            let revision = server.spec.revision.as_deref().unwrap_or_default();
            let of_revision = *(by_revision.entry((fleet, revision)))
                .or_insert_with(|| self.fleets.preference(fleet, revision, selector));
            match of_revision.min(Preference::Failing) {
                _ if picks_one => Some(Preference::Preferred),
                _ if server.status().withheld.is_some() => None,
                it if server.drain_notice().is_some() => Some(it.max(Preference::Outdated)),
                it => Some(it),
            }
        };
        let open = labelled.iter().filter(|(_, _, it)| has_seats(it, selector));
        let scheduling = self.scheduling(open.clone().map(|(fleet, ..)| *fleet));
        let mut best = None;
        for &(fleet, key, server) in open {
            if let Some(preference) = preference_of(fleet, server).filter(|it| *it <= worst) {
                let rank = self.rank(index, scheduling, preference, key, server);
                self.keep_better(&mut best, rank, server);
            }
        }
        best
    }

    /// Uses the request's strategy, or else that of the candidates' fleets if they agree, or else
    /// Packed.
    fn scheduling<'n>(&self, fleets: impl Iterator<Item = &'n str>) -> Scheduling {
        self.request.scheduling.unwrap_or_else(|| {
            let mut fleets: Vec<&str> = fleets.collect();
            fleets.dedup();
            let mut all = fleets.into_iter().map(|it| self.fleets.scheduling(it));
            let first = all.next().unwrap_or_default();
            if all.all(|it| it == first) {
                first
            } else {
                Scheduling::Packed
            }
        })
    }

    fn rank(
        &self,
        index: &Index,
        scheduling: Scheduling,
        preference: Preference,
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
        let mut numbers = [&[preference as i128], before_priorities].concat();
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

fn has_seats(server: &GameServer, selector: &Selector) -> bool {
    let status = server.status();
    selector.matches_seats(&status.counters, &status.lists)
}
