//! Starts the product's hub and agent in simulated processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use axum::Extension;
use rand::random_range;
use roadstead_agent::simulation::Agent;
use roadstead_hub::simulation::Hub;
use roadstead_model::allocation::DEFAULT_POLICY;
use roadstead_model::resources::allocation_policy::AllocationPolicy;
use roadstead_model::routing::MemberProfile;
use roadstead_platform::transport::Peer;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::api_server::ApiServer;
use crate::callers::{Callers, Replica};
use crate::member::{Member, NAMESPACE, SYSTEM_NAMESPACE};
use crate::plan::{HUB_API, Plan};
use crate::runtime::network::Host;
use crate::runtime::remote::Remote;
use crate::runtime::{self, clock, http};
use crate::store::Store;

/// Runs until `stop`, and then closes the host's connections.
pub async fn run_agent(host: Host, member: Member, stop: CancellationToken) -> anyhow::Result<()> {
    let client = (member.api).client(Remote::new(&host, member.name), SYSTEM_NAMESPACE);
    let dialer = host.clone();
    let agent = Agent::start(client, member.name, host.name, move |to| {
        http::channel(&dialer, to)
    })?;
    // A replica may call everything that a hub may.
    tokio::spawn(http::serve(
        &host,
        agent.routes.clone().layer(Extension(Peer::Replica)),
    ));
    stop.cancelled().await;
    agent.stop().await;
    clock::sleep(random_range(0..200)).await;
    host.closed.cancel();
    Ok(())
}

/// The state of the stand-ins for the estimators.
#[derive(Default)]
pub struct Estimators {
    pub stopped_until: AtomicU64,
    pub is_noticed: AtomicBool,
}

/// Call this in the process's runtime.
pub fn start_hub(
    host: &Host,
    plan: &Plan,
    callers: &Callers,
    own_api: &ApiServer,
    store: &Store,
    estimators: &Arc<Estimators>,
) -> anyhow::Result<()> {
    let (mut members, mut policies, mut targets) = (Vec::new(), Vec::new(), Vec::new());
    for (position, (cluster, member)) in plan.clusters.iter().zip(&*callers.members).enumerate() {
        let profile = MemberProfile {
            name: cluster.name.into(),
            uid: cluster.name.into(),
            endpoints: cluster.agents.map(String::from).into(),
            ..MemberProfile::default()
        };
        members.push((
            profile,
            member.api.client(Remote::new(host, member.name), NAMESPACE),
        ));
        let priority = if plan.has_priorities { position } else { 0 };
        let target = json!({"cluster": cluster.name, "priority": priority});
        policies.push(policy(cluster.name, json!([target]))?);
        targets.push(target);
    }
    policies.push(policy(DEFAULT_POLICY, targets.into())?);
    let client = own_api.client(Remote::new(host, HUB_API), SYSTEM_NAMESPACE);
    let dialer = host.clone();
    let connect = Arc::new(move |to: &str| http::channel(&dialer, to));
    let hub = Arc::new(Hub::start(
        &client,
        members,
        policies,
        store.clients(host),
        connect,
    ));
    for member in callers.members.iter() {
        runtime::spawn(follow_estimates(
            hub.clone(),
            member.clone(),
            estimators.clone(),
        ));
    }
    let replica = Replica {
        allocator: hub.allocator.clone(),
        runtime: tokio::runtime::Handle::current(),
        killed: host.closed.clone(),
    };
    callers.replicas.lock().insert(host.name, replica);
    Ok(())
}

fn policy(name: &str, targets: Value) -> anyhow::Result<AllocationPolicy> {
    let mut policy =
        AllocationPolicy::new(name, serde_json::from_value(json!({"targets": targets}))?);
    policy.metadata.namespace = Some(NAMESPACE.into());
    Ok(policy)
}

/// Each replica's estimates lag by a time of their own, so the replicas often disagree.
async fn follow_estimates(
    hub: Arc<Hub>,
    member: Member,
    state: Arc<Estimators>,
) -> anyhow::Result<()> {
    let mut cursor = 0;
    loop {
        let update = member.estimate(&mut cursor)?;
        clock::sleep(random_range(10..200)).await;
        let stopped_for = state
            .stopped_until
            .load(Relaxed)
            .saturating_sub(clock::now());
        if stopped_for > 0 && state.is_noticed.load(Relaxed) {
            hub.apply_estimate(member.name, Default::default());
        }
        clock::sleep(stopped_for).await;
        hub.apply_estimate(member.name, update);
    }
}
