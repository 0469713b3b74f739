//! The controller that gives each server its pod, and clears both away at the end.

mod lifecycle;

use std::sync::Arc;

use anyhow::{Context, bail};
use kube::Api;
use kube::api::PostParams;
use lifecycle::{Finding, POD_DELETED, Step, next_step};

use super::driver::{ask, delete, drive};
use super::key::ObjectKey;
use super::pods::{self, Cause, PodFacts, PodOutline};
use super::store::{ChangeError, Outcome, Refusal, ServerKey};
use super::term::Term;
use crate::resources::game_server::{GameServer, State};

/// Servers that are worked on at once.
const WORKERS: usize = 32;

pub async fn run(term: &Term) {
    drive(&term.queues.servers, WORKERS, |key| reconcile(term, key)).await;
}

async fn reconcile(term: &Term, key: ServerKey) -> anyhow::Result<()> {
    // Only a stored state may delete a pod. When a pending change settles, the key comes again.
    let Some(server) = term.store.transact(|table| table.settled(&key).cloned()) else {
        return Ok(());
    };
    let pod = term.pods.get(&key);
    let node = pod
        .as_ref()
        .and_then(|pod| term.nodes.get(&ObjectKey::new("", &pod.node_name)));
    let address = node.as_ref().and_then(|node| node.address.as_deref());
    let pods = || Api::<PodOutline>::namespaced(term.client.clone(), &key.namespace);
    match next_step(&server, pod.as_deref(), address) {
        Step::Wait => Ok(()),
        Step::AssignPorts => assign_ports(term, &key, &server).await,
        Step::CreatePod => create_pod(term, &key, &server).await,
        Step::ConfirmPodIsGone => {
            let found = ask(pods().get_opt(&key.name)).await?.map(PodFacts::from);
            if found.is_some_and(|pod| pod.owner == server.metadata.uid) {
                return Ok(());
            }
            record(
                term,
                &server,
                Finding::Ended(State::Unhealthy, Cause::new(POD_DELETED, None)),
            )
            .await
        }
        Step::Record(finding) => record(term, &server, finding).await,
        Step::DeletePod { uid } => Ok(delete(&pods(), &key.name, Some(uid)).await?),
        Step::DeleteServer => {
            let servers = Api::<GameServer>::namespaced(term.client.clone(), &key.namespace);
            Ok(delete(&servers, &key.name, server.metadata.uid.clone()).await?)
        }
    }
}

async fn assign_ports(term: &Term, key: &ServerKey, server: &GameServer) -> anyhow::Result<()> {
    let nodes = term.node_count();
    let (found, receipt) = term.store.transact(|table| {
        let ports = term
            .ports
            .assign(table.index().ports(), &server.spec.own, nodes);
        let found = ports.clone().map(drop);
        let edit = move |server: &mut GameServer| {
            match &ports {
                _ if server.status().state.is_some() => return Err(Refusal::Unavailable),
                Ok(ports) => {
                    server.enter(State::Starting);
                    server.status_mut().ports.clone_from(ports);
                }
                Err(cause) => server.explain(&cause.reason, cause.message.as_deref()),
            }
            Ok(())
        };
        (found, table.change(key, Arc::new(edit)))
    });
    stored(receipt.outcome().await)?;
    found.map_err(|cause| anyhow::anyhow!(cause.message.unwrap_or(cause.reason)))
}

async fn create_pod(term: &Term, key: &ServerKey, server: &GameServer) -> anyhow::Result<()> {
    let revision = match &server.spec.revision {
        Some(name) => {
            let found = term.revisions.get(&ObjectKey::new(&key.namespace, name));
            Some(found.with_context(|| format!("there is no ControllerRevision {name}"))?)
        }
        None => None,
    };
    let spec = revision
        .as_ref()
        .map_or(&server.spec.own, |revision| &revision.template.spec);
    let refused = |message| Finding::Ended(State::Unhealthy, Cause::new("PodRefused", message));
    let manifest = match pods::manifest(server, spec, &term.sidecar) {
        Ok(manifest) => manifest,
        Err(problem) => return record(term, server, refused(problem)).await,
    };

    let api = Api::<PodOutline>::namespaced(term.client.clone(), &key.namespace);
    let mut request = kube::core::Request::new(api.resource_url())
        .create(&PostParams::default(), serde_json::to_vec(&manifest)?)?;
    // Otherwise a misspelt field of the template would be dropped in silence.
    *request.uri_mut() = format!("{}?fieldValidation=Strict", api.resource_url()).parse()?;
    match ask(term.client.request::<serde::de::IgnoredAny>(request)).await {
        Ok(_) => Ok(()),
        Err(failure) if matches!(failure.code, Some(400 | 403 | 422)) => {
            record(term, server, refused(failure.message)).await
        }
        Err(failure) if failure.code == Some(409) => {
            let found = ask(api.get_opt(&key.name)).await?.map(PodFacts::from);
            if found.is_some_and(|pod| pod.owner == server.metadata.uid) {
                return Ok(());
            }
            let message = "another pod has this server's name";
            let cause = Cause::new("NameTaken", message.to_owned());
            record(term, server, Finding::Blocked(Some(cause))).await?;
            bail!(message)
        }
        Err(failure) => Err(failure.into()),
    }
}

async fn record(term: &Term, server: &GameServer, finding: Finding) -> anyhow::Result<()> {
    let uid = server.metadata.uid.clone();
    let edit = move |server: &mut GameServer| match server.metadata.uid == uid {
        true => finding.apply(server),
        false => Err(Refusal::Unavailable),
    };
    stored(term.store.change(&ServerKey::of(server), edit).await)
}

/// A server that has moved on, or is gone, needs no second try.
fn stored(outcome: Outcome) -> anyhow::Result<()> {
    match outcome {
        Ok(_) | Err(ChangeError::Refused(_) | ChangeError::Gone) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
