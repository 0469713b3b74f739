//! One round of an allocation.

use futures::future::join_all;

use super::call::{Answer, Call, Patience, Question};
use super::verdict::{self, LastSeen, Miss, Tally, Verdict};
use crate::allocation::{Allocation, Reason, Request};
use crate::hub::admission::{Admission, admit};
use crate::hub::directory::{Federation, Place};
use crate::hub::estimate::Knowledge;
use crate::hub::hints::Hint;
use crate::hub::route::{self, Candidate, Health};

pub async fn round(
    call: &Call<'_>,
    federation: &Federation,
    request: &Request,
) -> Result<Allocation, Verdict> {
    let places: Vec<_> = federation.places(call.key).collect();
    let policy = federation.policy(&request.namespace, &request.policy);
    let profiles = federation.members.values().map(|site| &site.profile);
    let admission = policy.map(|policy| admit(&policy.spec, &request.namespace, profiles));
    let admission = admission.unwrap_or_default();
    let mut round = Round {
        call,
        request,
        route: plan(call, request, &admission, &places),
        tally: Tally::default(),
    };
    round.tally.excluded = admission.excluded;

    // A retry gets its server even if the policy has since been changed or deleted.
    if let Some(allocation) = round.ask_holders(&places).await? {
        return Ok(allocation);
    }
    if round.route.is_empty() {
        let (name, namespace) = (&request.policy, &request.namespace);
        let problem = policy.map_or("does not exist", |_| "admits no member");
        let message = format!("AllocationPolicy {name} in namespace {namespace} {problem}");
        return Err(Verdict::Final(round.tally.error(Reason::NoPolicy, message)));
    }
    round.follow_route().await
}

/// Gathers what the router needs, and returns its order.
fn plan<'p, 'f>(
    call: &Call<'_>,
    request: &Request,
    admission: &Admission<'_>,
    places: &'p [Place<'f>],
) -> Vec<&'p Place<'f>> {
    let place_of = |member: &str| places.iter().find(|place| place.member() == member);
    let candidates = admission.admitted.iter().filter_map(|&(member, share)| {
        let place = place_of(member)?;
        let contact = place.contact();
        let health = match (contact.is_up(), contact.stalled_lately()) {
            (false, _) => Health::Down,
            (true, true) => Health::Stalled,
            (true, false) => Health::Up,
        };
        let outlook = (contact.estimate.read()).outlook(&place.key.namespace, request);
        Some(Candidate {
            member,
            share,
            outlook,
            health,
        })
    });
    let order = route::order(call.key, candidates.collect());
    order.iter().filter_map(|it| place_of(it.member)).collect()
}

struct Round<'a> {
    call: &'a Call<'a>,
    request: &'a Request,
    route: Vec<&'a Place<'a>>,
    tally: Tally<'a>,
}

impl<'a> Round<'a> {
    /// Returns the server that the request id already holds, if any is found.
    async fn ask_holders(
        &mut self,
        places: &'a [Place<'a>],
    ) -> Result<Option<Allocation>, Verdict> {
        let call = self.call;
        let mut unwatched = Vec::new();
        for (place, hint) in places.iter().zip(call.hints(places)) {
            let allocation = match (hint, self.is_first(place)) {
                (Hint::Holds, true) => self.ask_holder(place, None).await?,
                // Looking first keeps a stale hint from placing a new match against the policy.
                (Hint::Holds, false) => {
                    match call
                        .ask(place, Question::Get, Patience::UntilDeadline)
                        .await
                    {
                        Ok(found) => self.ask_holder(place, Some(found)).await?,
                        Err(miss) if miss.is_denial() => None,
                        Err(miss) => return Err(verdict::of_holder(place.member(), miss)),
                    }
                }
                (Hint::Nothing, false) if is_unwatched(place) => {
                    unwatched.push(place);
                    None
                }
                _ => None,
            };
            if allocation.is_some() {
                return Ok(allocation);
            }
        }
        // No short timeout: the member that is slow to answer is the one that has the id.
        let probe = |place| call.ask(place, Question::Get, Patience::UntilStalled);
        let probes = join_all(unwatched.into_iter().map(probe).collect::<Vec<_>>()).await;
        match probes.into_iter().find_map(Result::ok) {
            Some(found) => self.ask_holder(&found.place().clone(), Some(found)).await,
            None => Ok(None),
        }
    }

    /// Even a server that was `found` is asked for, since only that compares the two requests.
    async fn ask_holder(
        &mut self,
        place: &Place<'a>,
        found: Option<Answer<'a>>,
    ) -> Result<Option<Allocation>, Verdict> {
        let question = Question::Allocate(self.request);
        match self
            .call
            .ask(place, question, Patience::UntilDeadline)
            .await
        {
            Ok(answer) => {
                found.into_iter().for_each(Answer::let_stand);
                Ok(Some(self.call.disclose(answer)))
            }
            Err(miss) if miss.is_denial() => {
                self.tally.record(place.member(), miss, LastSeen::WithIt);
                Ok(None)
            }
            Err(miss) => Err(verdict::of_holder(place.member(), miss)),
        }
    }

    async fn follow_route(mut self) -> Result<Allocation, Verdict> {
        let question = Question::Allocate(self.request);
        for (turn, place) in self.route.iter().enumerate() {
            if self.tally.has(place.member()) {
                continue;
            }
            let patience = match self.route[turn + 1..].iter().any(|it| it.contact().is_up()) {
                true => Patience::UntilStalled,
                false => Patience::UntilDeadline,
            };
            let miss = match self.call.ask(place, question, patience).await {
                Ok(answer) => return Ok(self.call.disclose(answer)),
                Err(miss) => miss,
            };
            let stop = matches!(miss, Miss::CallersFault(_) | Miss::OutOfTime);
            let last_seen = self.last_seen(place);
            self.tally.record(place.member(), miss, last_seen);
            if stop {
                break;
            }
        }
        let wanted = match &self.request.fleet {
            Some(fleet) => format!("the fleet {fleet}"),
            None => "such servers".into(),
        };
        Err(self.tally.verdict(&wanted))
    }

    fn is_first(&self, place: &Place<'_>) -> bool {
        let first = self.route.first();
        first.is_some_and(|first| first.member() == place.member())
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

/// Without its estimator, only the agent can say whether another replica placed the id there.
fn is_unwatched(place: &Place<'_>) -> bool {
    let contact = place.contact();
    contact.estimate.read().knowledge() != Knowledge::Fresh && !contact.stalled_lately()
}
