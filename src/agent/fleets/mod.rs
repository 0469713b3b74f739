//! The controller that keeps each fleet's buffer.
//!
//! ```text
//! servers' changes ──► census, history ──► survey ──► plan ──► creations and retirements
//! spec, schedules, waiting requests ───────┘   └────► status, metrics, the next timer
//! ```

mod autoscale;
mod demand;
mod event;
mod history;
mod known;
mod ledger;
mod pacer;
mod plan;
mod recent;
mod retire;
mod revision;
mod schedule;
mod setbacks;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use autoscale::Signals;
pub use demand::Demand;
use event::Event;
use history::Survey;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
pub use known::KnownFleet;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
pub use ledger::Ledger;
use plan::{Plan, Situation};
pub use retire::RETIRED;
pub use revision::Revision;
use tokio::time::Instant;

use super::driver::{ask, delete, drive};
use super::index::{Census, FleetKey, Stage};
use super::key::ObjectKey;
use super::metrics::FleetFacts;
use super::pods::Cause;
use super::store::{ChangeError, Receipt, Table};
use super::term::Term;
use crate::resources::fleet::Fleet;
use crate::resources::game_server::State;

/// Fleets that are worked on at once.
const WORKERS: usize = 16;
/// A fleet's status is written at most this often, so allocations do not each cost a second write.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
/// Any fleet's server may free a port, and looking for one asks nothing of the API server.
const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);

pub async fn run(term: &Term) {
    tokio::join!(
        drive(&term.queues.fleets, WORKERS, |key| reconcile(term, key)),
        drive(&term.queues.statuses, WORKERS, |key| report(term, key)),
    );
}

async fn reconcile(term: &Term, key: FleetKey) -> anyhow::Result<()> {
    let known = term.fleet(&key);
    let known = known.as_deref();
    let revision = known.map_or("", |known| &known.revision);
    term.queues.statuses.add_after(key.clone(), STATUS_INTERVAL);
    let signals = signals(term, &key, known);
    let (survey, retirements, creations) = term.store.transact(|table| {
        let survey = survey(term, table, &key, known, signals);
        let (plan, is_held_back) = paced_plan(term, &key, &survey.situation);
        let retirements = retire(term, table, &key, [revision, &survey.stable], plan);
        let orders = [(revision, plan.create), (&survey.stable, plan.refill)];
        // A step that only waits must not clear the reason why the last one made no server.
        let creations = match is_held_back && plan.create + plan.refill == 0 {
            true => Vec::new(),
            false => create(term, table, &key, orders),
        };
        (survey, retirements, creations)
    });

    for (revision, receipt) in creations {
        if let Err(ChangeError::Denied(message)) = receipt.outcome().await {
            note_refusal(term, &key, &revision, Cause::new("ServerRefused", message));
        }
    }
    if let Some(known) = known.filter(|_| survey.situation.may_start > 0) {
        store_revision(term, &key, known).await;
    }
    for receipt in retirements {
        if let Err(ChangeError::Denied(message)) = receipt.outcome().await {
            anyhow::bail!("cannot retire a server: {message}");
        }
    }
    delete_unused_revisions(term, &key, [revision, &survey.stable]).await
}

fn signals(term: &Term, key: &FleetKey, known: Option<&KnownFleet>) -> Signals {
    let now = Timestamp::now();
    let outlook = known.map(|it| it.outlook(now)).unwrap_or_default();
    if let Some(until) = outlook.until {
        let delay = now.duration_until(until).unsigned_abs();
        term.queues.fleets.add_after(key.clone(), delay);
    }
    Signals {
        scheduled: outlook.buffer,
        is_strained: term.store.is_strained(),
        ..Signals::default()
    }
}

/// A fleet that is gone wants no server, so it drains.
fn survey(
    term: &Term,
    table: &Table,
    key: &FleetKey,
    known: Option<&KnownFleet>,
    mut signals: Signals,
) -> Survey {
    let (nobody, now) = (Census::default(), Instant::now());
    let census = table.index().census(key).unwrap_or(&nobody);
    // Read under the store's lock, or a request could count as waiting beside its own server.
    signals.waiting = term.demand.waiting(key);
    let mut ledger = term.ledger.lock();
    let Some(known) = known else {
        ledger.histories.remove(key);
        term.metrics.servers.describe(key, None);
        let mut survey = Survey::default();
        survey.situation.old = census.tally(|_| true);
        survey.situation.leaving = census.count(|_| true, |stage| stage == Stage::Leaving);
        return survey;
    };
    let history = ledger.histories.entry(key.clone()).or_default();
    let survey = history.survey(known, census, signals, now);
    if let Some(recheck) = survey.recheck {
        term.queues.fleets.add_after(key.clone(), recheck - now);
    }
    let facts = FleetFacts {
        desired: survey.situation.desired,
        waiting: signals.waiting,
        healthy: !survey.crashes.are_too_many(),
    };
    term.metrics.servers.describe(key, Some(facts));
    survey
}

/// Also says whether a part was held back. The fleet returns for that in time.
fn paced_plan(term: &Term, key: &FleetKey, situation: &Situation) -> (Plan, bool) {
    let pause = term.store.rollout_pause();
    let (plan, wait) = match term.ledger.lock().histories.get_mut(key) {
        Some(history) => history.pacer.plan(situation, pause, Instant::now()),
        None => (plan::plan(situation), None),
    };
    if let Some(wait) = wait {
        term.queues.fleets.add_after(key.clone(), wait);
    }
    (plan, wait.is_some())
}

fn retire(
    term: &Term,
    table: &mut Table,
    key: &FleetKey,
    revisions: [&str; 2],
    plan: Plan,
) -> Vec<Receipt> {
    let chosen = term.ledger.lock().order.for_plan(key, revisions, plan);
    (chosen.iter())
        .map(|server| table.change(server, Arc::new(retire::retire)))
        .collect()
}

/// Each order is a revision and a count, and each receipt comes with its revision.
fn create(
    term: &Term,
    table: &mut Table,
    key: &FleetKey,
    orders: [(&str, u32); 2],
) -> Vec<(String, Receipt)> {
    let (mut receipts, mut shortage) = (Vec::new(), None);
    for (name, count) in orders.into_iter().filter(|(_, count)| *count > 0) {
        // The revision's arrival on the watch brings the fleet back here.
        let Some(revision) = term.revisions.get(&ObjectKey::new(&key.namespace, name)) else {
            continue;
        };
        let (template, nodes) = (&revision.template, term.node_count());
        for _ in 0..count {
            match (term.ports).first_status(table.index().ports(), &template.spec, nodes) {
                Ok(status) => {
                    let server = revision::new_server(key, name, template, status);
                    receipts.push((name.to_owned(), table.create(server)));
                }
                Err(cause) => {
                    shortage = Some(cause);
                    term.queues.fleets.add_after(key.clone(), SHORTAGE_PAUSE);
                    break;
                }
            }
        }
    }
    if let Some(history) = term.ledger.lock().histories.get_mut(key) {
        history.shortage = shortage;
    }
    receipts
}

fn note_refusal(term: &Term, key: &FleetKey, revision: &str, cause: Cause) {
    if let Some(history) = term.ledger.lock().histories.get_mut(key) {
        let was = State::Starting;
        history.note(revision, Event::Failed { cause, was }, Instant::now());
    }
    term.queues.fleets.add(key.clone());
}

async fn store_revision(term: &Term, key: &FleetKey, known: &KnownFleet) {
    let name = &known.revision;
    if (term.revisions.get(&ObjectKey::new(&key.namespace, name))).is_some() {
        return;
    }
    let template = known.fleet.spec.server_template();
    let manifest = revision::manifest(key, name, known.generation(), &template);
    let api = Api::<ControllerRevision>::namespaced(term.client.clone(), &key.namespace);
    match ask(api.create(&PostParams::default(), &manifest)).await {
        Err(failure) if failure.code != Some(409) => {
            note_refusal(term, key, name, event::revision_failure(failure));
        }
        _ => {}
    }
}

async fn delete_unused_revisions(
    term: &Term,
    key: &FleetKey,
    kept: [&str; 2],
) -> anyhow::Result<()> {
    let earlier = term.revisions.keys_where(|name, it| {
        it.fleet == key.name && name.namespace == key.namespace && !kept.contains(&&*name.name)
    });
    for name in earlier {
        let used = term.store.transact(|table| {
            (table.index().census(key)).is_some_and(|census| census.has_revision(&name.name))
        });
        if let Some(revision) = term.revisions.get(&name).filter(|_| !used) {
            let api = Api::<ControllerRevision>::namespaced(term.client.clone(), &key.namespace);
            delete(&api, &name.name, revision.uid.clone()).await?;
        }
    }
    Ok(())
}

async fn report(term: &Term, key: FleetKey) -> anyhow::Result<()> {
    let Some(known) = term.fleet(&key) else {
        return Ok(());
    };
    let signals = signals(term, &key, Some(&known));
    let status = term.store.transact(|table| {
        let (nobody, survey) = (
            Census::default(),
            survey(term, table, &key, Some(&known), signals),
        );
        let census = table.index().census(&key).unwrap_or(&nobody);
        let obstacle = (census.first_blocked(&known.revision))
            .and_then(|name| obstacle(table, &ObjectKey::new(&key.namespace, name)));
        status::status(&known, census, &survey, obstacle, Timestamp::now())
    });
    let stored = known.fleet.status.as_ref();
    if stored == Some(&status) {
        return Ok(());
    }
    let api = Api::<Fleet>::namespaced(term.client.clone(), &key.namespace);
    let patch = Patch::Merge(status::merge_patch(stored, &status));
    match ask(api.patch_status(&key.name, &PatchParams::default(), &patch)).await {
        Err(failure) if failure.code != Some(404) => Err(failure.into()),
        _ => Ok(()),
    }
}

fn obstacle(table: &Table, server: &ObjectKey) -> Option<Cause> {
    let (reason, message) = table.projected(server)?.obstacle()?;
    Some(Cause::new(reason, message.map(str::to_owned)))
}
