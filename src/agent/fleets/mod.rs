//! The controller that keeps each fleet's buffer.

mod demand;
mod plan;
mod retire;
mod revision;
mod setbacks;
mod status;
mod troubles;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use demand::Demand;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use plan::{Situation, plan};
pub use revision::Revision;
use tokio::time::Instant;
pub use troubles::Troubles;

use super::driver::{ask, delete, drive};
use super::index::{FleetKey, Stage};
use super::key::ObjectKey;
use super::pods::Cause;
use super::store::{ChangeError, Receipt, Table};
use super::term::Term;
use crate::resources::fleet::Fleet;
use crate::resources::server_spec::ServerSpec;

/// Fleets that are worked on at once.
const WORKERS: usize = 16;
/// A fleet's status is written at most this often, so allocations do not each cost a second write.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// A fleet, with the name of its template's revision.
#[derive(PartialEq)]
pub struct KnownFleet {
    fleet: Fleet,
    revision: String,
    labels: BTreeMap<String, String>,
}

impl From<Fleet> for KnownFleet {
    fn from(mut fleet: Fleet) -> Self {
        fleet.metadata.managed_fields = None;
        let (name, template) = (fleet.name_any(), fleet.spec.server_template());
        Self {
            revision: revision::name(&name, &template),
            labels: revision::labels(&name, &template),
            fleet,
        }
    }
}

impl KnownFleet {
    /// The labels that a new server has.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    pub fn server_spec(&self) -> &ServerSpec {
        &self.fleet.spec.template.spec
    }

    pub fn is_being_deleted(&self) -> bool {
        self.fleet.metadata.deletion_timestamp.is_some()
    }
}

pub async fn run(term: &Term) {
    tokio::join!(
        drive(&term.queues.fleets, WORKERS, |key| reconcile(term, key)),
        drive(&term.queues.statuses, WORKERS, |key| report(term, key)),
    );
}

async fn reconcile(term: &Term, key: FleetKey) -> anyhow::Result<()> {
    let known = term.fleet(&key);
    term.queues.statuses.add_after(key.clone(), STATUS_INTERVAL);
    keep_revisions(term, &key, known.as_deref()).await?;
    let nodes = term.node_count();
    let receipts = term
        .store
        .transact(|table| step(term, table, &key, known.as_deref(), nodes));
    for receipt in receipts {
        if let (Err(ChangeError::Denied(message)), Some(known)) = (receipt.outcome().await, &known)
        {
            let cause = Cause::new("ServerRefused", message.clone());
            term.troubles.failed(&key, &known.revision, cause, false);
            anyhow::bail!(message);
        }
    }
    Ok(())
}

/// A fleet that is gone wants no server, so it drains.
fn situation(term: &Term, table: &Table, key: &FleetKey, known: Option<&KnownFleet>) -> Situation {
    let revision = known.map_or("", |known| &known.revision);
    let census = table.index().census(key);
    let setbacks = term.troubles.of(key, revision);
    let now = Instant::now();
    if let Some(delay) = setbacks.as_ref().and_then(|it| it.next_change(now)) {
        term.queues.fleets.add_after(key.clone(), delay);
    }
    Situation {
        buffer: known.map_or(0, |known| known.fleet.spec.buffer) + term.demand.waiting(key),
        max_replicas: known.map_or(0, |known| known.fleet.spec.max_replicas),
        current: census
            .map(|it| it.tally(|name| name == revision))
            .unwrap_or_default(),
        old: census
            .map(|it| it.tally(|name| name != revision))
            .unwrap_or_default(),
        may_start: setbacks.map_or(u32::MAX, |it| it.may_start(now)),
    }
}

fn step(
    term: &Term,
    table: &mut Table,
    key: &FleetKey,
    known: Option<&KnownFleet>,
    nodes: u32,
) -> Vec<Receipt> {
    let revision = known.map_or("", |known| &known.revision);
    let plan = plan(&situation(term, table, key, known));
    let mut retiring = retire::choose(table, key, |name| name != revision, plan.retire_old);
    retiring.extend(retire::choose(
        table,
        key,
        |name| name == revision,
        plan.retire_current,
    ));
    let mut receipts: Vec<_> = retiring
        .iter()
        .map(|server| table.change(server, Arc::new(retire::retire)))
        .collect();

    // The revision's arrival on the watch brings the fleet back here.
    let Some(stored) = term
        .revisions
        .get(&ObjectKey::new(&key.namespace, revision))
    else {
        return receipts;
    };
    for _ in 0..plan.create {
        match term
            .ports
            .assign(table.index().ports(), &stored.template.spec, nodes)
        {
            Ok(ports) => receipts.push(table.create(revision::new_server(
                key,
                revision,
                &stored.template,
                ports,
            ))),
            Err(cause) => {
                term.troubles.failed(key, revision, cause, false);
                term.queues.fleets.add(key.clone());
                break;
            }
        }
    }
    receipts
}

/// Stores the present template, and deletes the earlier ones that no server uses.
async fn keep_revisions(
    term: &Term,
    key: &FleetKey,
    known: Option<&KnownFleet>,
) -> anyhow::Result<()> {
    let api = || Api::<ControllerRevision>::namespaced(term.client.clone(), &key.namespace);
    let stored = (term.revisions)
        .keys_where(|name, it| name.namespace == key.namespace && it.fleet == key.name);
    if let Some(KnownFleet {
        fleet, revision, ..
    }) = known
        && !stored.iter().any(|it| it.name == *revision)
    {
        let generation = fleet.metadata.generation.unwrap_or(1);
        let manifest = revision::manifest(key, revision, generation, &fleet.spec.server_template());
        match ask(api().create(&PostParams::default(), &manifest)).await {
            Err(failure) if failure.code != Some(409) => {
                let cause = Cause::new("RevisionRefused", failure.message.clone());
                term.troubles.failed(key, revision, cause, false);
                return Err(failure.into());
            }
            _ => {}
        }
    }
    for old in stored
        .iter()
        .filter(|it| known.is_none_or(|known| known.revision != it.name))
    {
        let used = term.store.transact(|table| {
            (table.index().census(key))
                .is_some_and(|census| census.tally(|name| name == old.name).total() > 0)
        });
        if let Some(revision) = term.revisions.get(old).filter(|_| !used) {
            delete(&api(), &old.name, revision.uid.clone()).await?;
        }
    }
    Ok(())
}

async fn report(term: &Term, key: FleetKey) -> anyhow::Result<()> {
    let Some(known) = term.fleet(&key) else {
        return Ok(());
    };
    let (situation, obstacle) = term.store.transact(|table| {
        (
            situation(term, table, &key, Some(&known)),
            obstacle(table, &key, &known.revision),
        )
    });
    let trouble = term
        .troubles
        .of(&key, &known.revision)
        .map(|it| it.cause)
        .or(obstacle);
    let status = status::status(
        &known.fleet,
        &known.revision,
        &situation,
        trouble,
        jiff::Timestamp::now(),
    );
    if known.fleet.status.as_ref() == Some(&status) {
        return Ok(());
    }
    let api = Api::<Fleet>::namespaced(term.client.clone(), &key.namespace);
    let patch = Patch::Merge(serde_json::json!({"status": status}));
    match ask(api.patch_status(&key.name, &PatchParams::default(), &patch)).await {
        Err(failure) if failure.code != Some(404) => Err(failure.into()),
        _ => Ok(()),
    }
}

/// What holds up one of the servers that are starting.
fn obstacle(table: &Table, key: &FleetKey, revision: &str) -> Option<Cause> {
    /// Enough to find a cause that they share.
    const SAMPLE: usize = 64;
    (table.index().census(key)?.groups(|name| name == revision))
        .filter(|(stage, _)| *stage < Stage::Ready)
        .flat_map(|(_, names)| names.iter().take(SAMPLE))
        .find_map(|name| {
            let status = table
                .projected(&ObjectKey::new(&key.namespace, name))?
                .status();
            Some(Cause::new(
                status.reason.as_deref()?,
                status.message.clone(),
            ))
        })
}
