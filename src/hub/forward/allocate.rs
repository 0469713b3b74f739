//! One round of an allocation.

use std::time::Duration;

use futures::future::join_all;

use super::call::{Answer, Call, Patience, Question, refuse_unasked};
use super::demand::Grower;
use super::verdict::{self, LastSeen, Miss, Tally, Verdict};
use crate::allocation::{Allocation, Reason, Request, State};
use crate::hub::decisions::note_route;
use crate::hub::directory::{Federation, Place};
use crate::hub::estimate::{Knowledge, Outlook};
use crate::hub::hints::Hint;
use crate::hub::route::{Candidate, Health, Route, route};

/// A request with this much time left can try a member that stalled, and still ask another.
const TIME_FOR_A_TRIAL: Duration = Duration::from_secs(4);

pub async fn round(
    call: &Call<'_>,
    federation: &Federation,
    request: &Request,
) -> Result<Allocation, Verdict> {
    let places: Vec<_> = federation.places(call.key).collect();
    let mut ahead = places.as_slice();
    let policy = federation.policy(&request.namespace, &request.policy);
    let Route { order, excluded } = policy.map_or_else(Route::default, |policy| {
        route(request, &policy.spec, federation.profiles(), |member| {
            let unusable = (Outlook::Unknown, Health::Down);
            // Members come in the order of their places, so each search goes on from the last.
            let passed = ahead.iter().take_while(|it| it.member() < member).count();
            ahead = &ahead[passed..];
            let place = ahead.first().filter(|it| it.member() == member);
            place.map_or(unusable, |place| observe(call, request, place))
        })
    });
    note_route(&order, &excluded);
    let mut round = Round {
        call,
        request,
        stops: Stops {
            order: &order,
            places: &places,
        },
        tally: Tally::default(),
    };
    round.tally.excluded = excluded;

    // A retry gets its server even if the policy has since been changed or deleted.
    let allocation = match round.ask_holders(&places).await? {
        Some(allocation) => allocation,
        None if round.stops.iter().next().is_none() => {
            let (name, namespace) = (&request.policy, &request.namespace);
            let problem = policy.map_or("does not exist", |_| "admits no member");
            let message = format!("AllocationPolicy {name} in namespace {namespace} {problem}");
            return Err(Verdict::Final(round.tally.error(Reason::NoPolicy, message)));
        }
        None => (round.ask_for_new_server().await?).ok_or_else(|| round.verdict())?,
    };
    if places.iter().any(|it| it.contact().health() != Health::Up) {
        call.stand_by(&allocation.cluster);
    }
    Ok(allocation)
}

fn observe(call: &Call<'_>, request: &Request, place: &Place<'_>) -> (Outlook, Health) {
    let contact = place.contact();
    let may_try = !request.behind_others && call.time_left() >= TIME_FOR_A_TRIAL;
    let health = match contact.health() {
        Health::Stalled if may_try && contact.take_trial() => Health::Up,
        health => health,
    };
    let outlook = (contact.estimate.read()).outlook(&place.key.namespace, request);
    (outlook, health)
}

/// Without its stream, only the member itself can say that it lacks a request id.
fn is_watched(place: &Place<'_>) -> bool {
    place.contact().estimate.read().knowledge() == Knowledge::Fresh
}

struct Round<'a> {
    call: &'a Call<'a>,
    request: &'a Request,
    stops: Stops<'a>,
    tally: Tally<'a>,
}

/// What comes before a holder is asked for the id's server.
enum Prior<'a> {
    Nothing,
    Look,
    Found(Box<Answer<'a>>),
}

/// The places of a route, looked up as they are reached: most requests end at the first.
#[derive(Clone, Copy)]
struct Stops<'a> {
    order: &'a [Candidate<'a>],
    /// By name.
    places: &'a [Place<'a>],
}

impl<'a> Stops<'a> {
    fn iter(self) -> impl Iterator<Item = (&'a Place<'a>, Health)> + Send {
        (0..self.order.len()).filter_map(move |turn| {
            let Candidate { member, health, .. } = self.order[turn];
            let found = self.places.binary_search_by(|it| it.member().cmp(member));
            Some((&self.places[found.ok()?], health))
        })
    }
}

impl<'a> Round<'a> {
    /// Returns the server that the request id already holds, if any is found.
    async fn ask_holders(
        &mut self,
        places: &'a [Place<'a>],
    ) -> Result<Option<Allocation>, Verdict> {
        let call = self.call;
        let mut hinted: Vec<_> = places.iter().zip(call.hints(places)).collect();
        hinted.sort_by_key(|(_, hint)| *hint);
        let (holders, others) = hinted.split_at(hinted.partition_point(|it| it.1 <= Hint::Hold));
        for (turn, &(place, hint)) in holders.iter().enumerate() {
            // If the hint is stale, asking outright takes a new server. That is right only where
            // the route begins, and once no other member may have the id.
            let is_last =
                turn + 1 == holders.len() && !others.iter().any(|it| self.must_probe(it.0));
            let prior = match is_last && self.is_first(place) {
                true => Prior::Nothing,
                false => Prior::Look,
            };
            if let Some(allocation) = self.ask_holder(place, hint, prior).await? {
                return Ok(Some(allocation));
            }
        }
        // No short timeout: the member that is slow to answer is the one that has the id.
        let probe = |place| call.ask(place, Question::Get, Patience::UntilStalled);
        let unwatched = others
            .iter()
            .map(|it| it.0)
            .filter(|it| self.must_probe(it));
        let probes = Vec::from_iter(unwatched.map(probe));
        let probes = join_all(probes).await;
        let answers = probes.into_iter().filter_map(Result::ok);
        let Some(found) = answers.min_by_key(|answer| answer.state() == State::Held) else {
            return Ok(None);
        };
        let place = found.place().clone();
        self.ask_holder(&place, found.hint(), Prior::Found(Box::new(found)))
            .await
    }

    /// Even a server that was found is asked for, since only that compares the two requests.
    async fn ask_holder(
        &mut self,
        place: &Place<'a>,
        hint: Hint,
        prior: Prior<'a>,
    ) -> Result<Option<Allocation>, Verdict> {
        let (call, member) = (self.call, place.member());
        // A second hold splits no match: the caller commits one, and the other expires.
        let replaceable = hint == Hint::Hold && self.request.hold_for.is_some();
        let patience = match replaceable {
            true => self.patience_with(member),
            false => Patience::UntilDeadline,
        };
        let (found, looked) = match prior {
            Prior::Nothing => (None, Ok(())),
            Prior::Found(answer) => (Some(*answer), Ok(())),
            Prior::Look => match call.ask(place, Question::Get, patience).await {
                Ok(answer) => (Some(answer), Ok(())),
                Err(miss) if miss.is_denial() => return Ok(None),
                Err(miss) => (None, Err(miss)),
            },
        };
        let outcome = match looked {
            Ok(()) => (call.ask(place, Question::Allocate(self.request), patience)).await,
            Err(miss) => Err(miss),
        };
        match outcome {
            Ok(answer) => {
                found.into_iter().for_each(Answer::let_stand);
                Ok(Some(call.disclose(answer)))
            }
            Err(miss) if miss.is_denial() || (replaceable && miss.is_silence()) => {
                self.tally.record(member, miss, LastSeen::WithIt);
                Ok(None)
            }
            Err(miss) => Err(verdict::of_holder(member, miss)),
        }
    }

    async fn ask_for_new_server(&mut self) -> Result<Option<Allocation>, Verdict> {
        if self.is_reminder() || self.waits_for_one_member() {
            let healthy = (self.stops.iter()).filter(|(_, health)| *health == Health::Up);
            let mut places: Vec<_> = healthy.map(|(place, _)| place).collect();
            places.retain(|place| self.may_have_fleet(place) && !self.is_busy(place));
            let allocation = self.raise_demand(&places).await;
            if allocation.is_some() || self.tally.any_full() {
                return Ok(allocation);
            }
            self.call.demand().settle(self.call.key);
        }
        let allocation = self.follow_route().await?;
        let waits = self.request.wait_for_capacity && self.call.demand().is_due(self.call.key);
        if allocation.is_some() || !waits {
            return Ok(allocation);
        }
        let mut full: Vec<_> = self.stops.iter().map(|(place, _)| place).collect();
        full.retain(|place| self.tally.is_full(place.member()));
        Ok(self.raise_demand(&full).await)
    }

    async fn follow_route(&mut self) -> Result<Option<Allocation>, Verdict> {
        let question = Question::Allocate(self.request);
        for (place, health) in self.stops.iter() {
            let member = place.member();
            if self.tally.has(member) {
                continue;
            }
            // A request in the queue has better things to wait for than a member that is stuck.
            let queued = self.is_queued() && self.tally.any_full();
            let patience = match queued {
                true => Patience::UntilStalled,
                false => self.patience_with(member),
            };
            let stuck = (queued && health == Health::Stalled).then_some(Miss::Failed);
            let mut miss = match stuck.or_else(|| self.foregone(place)) {
                Some(miss) => miss,
                None => match self.call.ask_in_turn(place, question, patience).await {
                    Ok(answer) => return Ok(Some(self.call.disclose(answer))),
                    Err(miss) => miss,
                },
            };
            // A stream can lag. So before another member gives a new server, this one must deny the id.
            if miss == Miss::NotAsked && self.has_hope_besides(member) {
                match self.call.ask(place, Question::Get, patience).await {
                    Ok(found) => {
                        let (hint, found) = (found.hint(), Prior::Found(Box::new(found)));
                        return self.ask_holder(place, hint, found).await;
                    }
                    Err(looked) if looked.is_denial() => miss = Miss::Busy,
                    Err(silence @ (Miss::Down | Miss::Failed)) => miss = silence,
                    Err(_) => {}
                }
            }
            let stop = matches!(
                miss,
                Miss::CallersFault(_) | Miss::OutOfTime | Miss::NotAsked
            );
            let last_seen = self.last_seen(place);
            self.tally.record(member, miss, last_seen);
            if stop {
                break;
            }
        }
        Ok(None)
    }

    /// What a member would say, where overload makes it too costly to ask. The caller then hears
    /// `OVERLOADED` and comes back, so a wrong guess refuses nothing for good.
    fn foregone(&self, place: &Place<'_>) -> Option<Miss> {
        let is_last_hope = || is_watched(place) && !self.has_hope_besides(place.member());
        let miss = if self.is_busy(place) && is_last_hope() {
            Miss::NotAsked
        } else if self.tally.any_busy() && !self.may_have_fleet(place) && is_watched(place) {
            Miss::Absent
        } else {
            return None;
        };
        Some(refuse_unasked(place, miss))
    }

    /// Whether another member that has yet to be asked might give a server.
    fn has_hope_besides(&self, member: &str) -> bool {
        self.stops.iter().any(|(it, _)| {
            let is_open = it.member() != member && !self.tally.has(it.member());
            let is_open = is_open && it.contact().is_up();
            is_open && (!is_watched(it) || (self.may_have_fleet(it) && !self.is_busy(it)))
        })
    }

    fn is_busy(&self, place: &Place<'_>) -> bool {
        place.throttle().is_full_for(self.call.time_left())
    }

    /// Tells one of `full` that the request is waiting. It may have gained a server meanwhile.
    async fn raise_demand(&mut self, full: &[&'a Place<'a>]) -> Option<Allocation> {
        let (call, request) = (self.call, self.request);
        let grower = |place: &&'a Place<'a>| {
            let estimate = place.contact().estimate.read();
            Grower {
                member: place.member(),
                room: estimate.room(&place.key.namespace, request),
                fresh: estimate.knowledge() == Knowledge::Fresh,
            }
        };
        let growers: Vec<_> = full.iter().map(grower).collect();
        let told = call.demand().raise(request, &growers);
        for place in full {
            if !told.contains(&place.member()) {
                continue;
            }
            let patience = match request.behind_others || self.tally.any_full() {
                true => Patience::UntilStalled,
                false => self.patience_with(place.member()),
            };
            match (call.ask_in_turn(place, Question::Demand(request), patience)).await {
                Ok(answer) => return Some(call.disclose(answer)),
                Err(_) if self.tally.is_full(place.member()) => {}
                Err(miss) => self.tally.record(place.member(), miss, LastSeen::WithIt),
            }
        }
        None
    }

    fn verdict(&self) -> Verdict {
        let wanted = match &self.request.fleet {
            Some(fleet) => format!("the fleet {fleet}"),
            None => "such servers".into(),
        };
        match self.tally.verdict(&wanted) {
            // The queue does the going round, in its own order.
            Verdict::MayChange(_) if self.is_queued() && self.tally.any_full() => {
                Verdict::Final(self.tally.no_capacity())
            }
            verdict => verdict,
        }
    }

    /// A member is given up on only for another that is up and has yet to be asked.
    fn patience_with(&self, member: &str) -> Patience {
        let open = |place: &Place<'_>| !self.tally.has(place.member()) && place.contact().is_up();
        match self
            .stops
            .iter()
            .any(|(place, _)| place.member() != member && open(place))
        {
            true => Patience::UntilStalled,
            false => Patience::UntilDeadline,
        }
    }

    fn is_queued(&self) -> bool {
        self.request.wait_for_capacity || self.request.behind_others
    }

    /// It can take no new server, and every member was asked when it began to wait.
    fn is_reminder(&self) -> bool {
        let waits_behind = self.request.behind_others && self.request.wait_for_capacity;
        waits_behind && self.call.demand().is_raised(self.call.key)
    }

    /// Where only one member has the fleet, one call there both asks and raises demand.
    fn waits_for_one_member(&self) -> bool {
        let places = || self.stops.iter().map(|(place, _)| place);
        self.request.wait_for_capacity
            && places().all(is_watched)
            && places().filter(|it| self.may_have_fleet(it)).count() == 1
    }

    fn is_first(&self, place: &Place<'_>) -> bool {
        let first = self.stops.iter().next();
        first.is_some_and(|(first, _)| first.member() == place.member())
    }

    /// Without its estimator, only the agent can say whether another replica placed the id there,
    /// or gave out a server that was last seen abandoned.
    fn must_probe(&self, place: &Place<'_>) -> bool {
        let is_up = place.contact().health() == Health::Up;
        is_up && !is_watched(place) && !self.is_first(place) && !self.is_reminder()
    }

    fn may_have_fleet(&self, place: &Place<'_>) -> bool {
        self.last_seen(place) != LastSeen::WithoutIt
    }

    fn last_seen(&self, place: &Place<'_>) -> LastSeen {
        let estimate = place.contact().estimate.read();
        let has = |fleet: &String| estimate.has_fleet(&place.key.namespace, fleet);
        match self.request.fleet.as_ref().is_none_or(has) {
            true => LastSeen::WithIt,
            false => super::lookup::without_it(place, estimate.knowledge()),
        }
    }
}
