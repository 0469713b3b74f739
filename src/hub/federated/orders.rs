//! What each member's Fleet should be, and the writes that make it so.

use std::time::Duration;

use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use tokio::time::timeout;

use super::ownership::{is_left_over, mark};
use super::rollout::{Runner, is_settled, next_turn};
use super::shares::{Portion, Room};
use super::survey::Post;
use crate::cluster::{describe, status_code, unless_gone};
use crate::resources::federated_fleet::{FederatedFleet, Progress};
use crate::resources::fleet::{Fleet, FleetSpec};

const DEADLINE: Duration = Duration::from_secs(5);

/// For each post, the spec of its Fleet, if it is to have one.
pub fn specs(
    federated: &FederatedFleet,
    posts: &[Post],
    portions: &[Portion],
) -> Vec<Option<FleetSpec>> {
    let present = &federated.spec.fleet;
    let runners = posts.iter().zip(portions).map(|(post, portion)| Runner {
        progress: post.progress(federated).unwrap_or(Progress::Updated),
        priority: post.part.terms().map(|it| it.priority),
        share: portion.share,
        is_reachable: post.room != Room::Unreachable,
        is_settled: post.fleet.as_deref().is_some_and(is_settled),
    });
    let runners = Vec::from_iter(runners);
    let is_outdated = |index: usize| runners[index].progress == Progress::Outdated;
    // A turn that was given stands, though the watch may not show it yet.
    let given = |index: &usize| {
        let last = posts[*index].last.as_ref().and_then(|it| it.rollout);
        last == Some(Progress::Updating)
            && is_outdated(*index)
            && runners[*index].priority.is_some()
    };
    let turn = (0..posts.len()).find(given).or_else(|| next_turn(&runners));
    // A Fleet that is made during a rollout waits for its turn like the others.
    let proven = (0..posts.len()).find(|it| is_outdated(*it) && runners[*it].is_settled);
    let proven = proven.and_then(|index| posts[index].fleet.as_deref());

    let spec = |(index, post): (usize, &Post)| {
        // The rest of a spec may refer to its template, so it waits with that.
        let earlier = match post.fleet.as_deref() {
            Some(fleet) => (is_outdated(index) && turn != Some(index)).then_some(fleet),
            None => proven,
        };
        let mut spec = earlier.map_or(present, |it| &it.spec).clone();
        spec.max_replicas = present.max_replicas;
        spec.buffer = portions[index].buffer.min(spec.max_replicas);
        if post.part.terms().is_none() && spec.buffer == 0 {
            spec.autoscaling = None;
        }
        post.part.has_fleet().then_some(spec)
    };
    posts.iter().enumerate().map(spec).collect()
}

/// An error says why the member does not have what it should.
pub async fn carry_out(
    federated: &FederatedFleet,
    post: &Post,
    spec: Option<&FleetSpec>,
) -> Result<(), String> {
    let Ok(client) = &post.client else {
        return Ok(());
    };
    if let Some(spec) = spec {
        write(client, federated, post, spec).await?;
    }
    for stray in &post.strays {
        delete(client, stray).await?;
    }
    // The watch may not have shown a Fleet that was made a moment ago.
    if let Some(namespace) = post
        .last_namespace()
        .filter(|it| spec.is_none() || *it != post.namespace)
    {
        let api = Api::<Fleet>::namespaced(client.clone(), namespace);
        // A list needs only the right that every member has granted.
        let by_name =
            ListParams::default().fields(&format!("metadata.name={}", federated.name_any()));
        let found = ask(api.list(&by_name))
            .await?
            .and_then(|mut list| list.items.pop());
        if let Some(fleet) =
            found.filter(|it| is_left_over(it, federated, &post.name, Some(namespace)))
        {
            delete(client, &fleet).await?;
            return Err(AWAITED.into());
        }
    }
    Ok(())
}

/// A deletion counts once the member no longer has the Fleet.
pub const AWAITED: &str = "its Fleet is being deleted";

/// A creation fails if the name is taken, and a replacement if the Fleet has changed. So neither can
/// overwrite one that is not ours.
async fn write(
    client: &Client,
    federated: &FederatedFleet,
    post: &Post,
    spec: &FleetSpec,
) -> Result<(), String> {
    let api = Api::<Fleet>::namespaced(client.clone(), &post.namespace);
    let (name, params) = (federated.name_any(), PostParams::default());
    let mut fleet = Fleet::new(&name, spec.clone());
    let written = match &post.fleet {
        Some(live) if live.spec == *spec => return Ok(()),
        Some(live) => {
            fleet.metadata = live.metadata.clone();
            ask(api.replace(&name, &params, &fleet)).await?
        }
        // This pass's status records it, so that no restart lets a deletion overlook the member.
        None if !post.is_on_record(federated) => return Ok(()),
        None => {
            mark(&mut fleet, federated, &post.name, &post.namespace);
            ask(api.create(&params, &fleet)).await?
        }
    };
    match written {
        Some(stored) if stored.spec != *spec => {
            Err("the member changed or dropped fields; its CRDs may be older than the hub's".into())
        }
        Some(_) => {
            tracing::info!(member = post.name, buffer = spec.buffer, "wrote a Fleet");
            Ok(())
        }
        None => Ok(()),
    }
}

/// The agent then retires its idle servers, and lets its matches finish.
async fn delete(client: &Client, fleet: &Fleet) -> Result<(), String> {
    let api = Api::<Fleet>::namespaced(client.clone(), &fleet.namespace().unwrap_or_default());
    // The version spares one whose label has just been taken off.
    let params = DeleteParams::background().preconditions(Preconditions {
        uid: fleet.uid(),
        resource_version: fleet.resource_version(),
    });
    ask(async { unless_gone(api.delete(&fleet.name_any(), &params).await) })
        .await
        .map(drop)
}

/// `None` means that what was asked rested on a stale view, which the watch is about to mend.
pub async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>, String> {
    match timeout(DEADLINE, request).await {
        Ok(Ok(answer)) => Ok(Some(answer)),
        Ok(Err(error)) if status_code(&error) == Some(409) => Ok(None),
        Ok(Err(error)) => Err(with_remedy(&error)),
        Err(_) => Err(format!("no answer in {DEADLINE:?}")),
    }
}

/// A plain `join` grants no right to write Fleets, so this is the first refusal that most will meet.
fn with_remedy(error: &kube::Error) -> String {
    let cause = describe(error);
    // A quota, a webhook and the hub's own cluster refuse with 403 too. Only the text tells them apart.
    if status_code(error) == Some(403) && cause.contains("resource \"fleets\"") {
        return format!("{cause}; `roadstead join --fleet-namespace` grants that");
    }
    cause
}
