//! Takes a sandbox from nothing to the point where an allocation would succeed.

use std::process::Stdio;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Service, ServiceAccount};
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde::Serialize;
use serde_json::{Value, json};

use super::control_plane::{API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER, write_kubeconfig};
use super::directory::write_private;
use super::federation::Federation;
use super::kubernetes_api;
use super::layout::{Cluster, HUB, Member};
use super::manifest::{Manifest, https};
use super::objects::{self, DEMO_BUFFER, DEMO_FLEET, DEMO_NAMESPACE};
use super::probe;
use super::process::{blame, die_with_parent};
use super::roles::{NODE, account_kubeconfig};
use crate::cluster;
use crate::resources::{SYSTEM_NAMESPACE, crds};
use crate::transport::pki::{Authority, Identity};

const HUB_RBAC: &str = include_str!("../../rbac/hub.yaml");
const AGENT_RBAC: &str = include_str!("../../rbac/agent.yaml");
const ALLOCATOR_RBAC: &str = include_str!("../../rbac/allocator.yaml");
/// No kubelet renews the roles' tokens.
const TOKEN_SECONDS: i64 = 365 * 24 * 60 * 60;

pub async fn run(
    federation: &Federation,
    bare: bool,
    step: impl Fn(&str),
) -> anyhow::Result<Manifest> {
    let layout = &federation.layout;
    let manifest = Manifest::new(&federation.directory, layout);

    step(&format!(
        "Starting {} Kubernetes control planes",
        layout.clusters().count()
    ));
    try_join_all(
        layout
            .clusters()
            .map(|cluster| start_api_server(federation, cluster)),
    )
    .await?;

    step("Installing Roadstead's resources and accounts");
    try_join_all(layout.clusters().map(|cluster| async {
        install(federation, cluster)
            .await
            .with_context(|| format!("cannot install into {}", cluster.name))?;
        start_controllers(federation, cluster).await
    }))
    .await?;
    issue_caller_certificate(federation, &manifest).await?;
    if bare {
        return Ok(manifest);
    }

    step("Starting the hubs, the agents and the nodes");
    let names = layout.clusters().flat_map(|cluster| {
        let replicas = cluster.replicas.iter().map(|replica| replica.name.clone());
        replicas.chain([cluster.process(NODE)])
    });
    try_join_all(names.map(|name| start(federation, name))).await?;
    for cluster in layout.clusters() {
        kubernetes_api::register(&federation.plane(cluster).client, cluster).await?;
    }

    step("Joining the members to the hub");
    apply(
        &federation.plane(&layout.hub).client,
        &objects::default_policy(&layout.members),
    )
    .await?;
    try_join_all(layout.members.iter().map(|member| async {
        apply(
            &federation.plane(&member.cluster).client,
            &objects::demo_fleet(),
        )
        .await?;
        join(federation, member).await
    }))
    .await?;

    step("Warming game servers");
    try_join_all(
        layout
            .members
            .iter()
            .map(|member| await_member(federation, &member.cluster)),
    )
    .await?;
    for cluster in layout.clusters() {
        kubernetes_api::discovered(&federation.plane(cluster).client).await?;
    }
    Ok(manifest)
}

async fn start(federation: &Federation, name: String) -> anyhow::Result<()> {
    let process = federation.process(&name)?;
    process.start().await?;
    process.ready().await
}

async fn start_api_server(federation: &Federation, cluster: &Cluster) -> anyhow::Result<()> {
    start(federation, cluster.process(ETCD)).await?;
    start(federation, cluster.process(API_SERVER)).await
}

/// This comes after the CRDs, because the garbage collector looks for new kinds only every 30 s.
async fn start_controllers(federation: &Federation, cluster: &Cluster) -> anyhow::Result<()> {
    let name = cluster.process(CONTROLLER_MANAGER);
    start(federation, name.clone()).await?;
    start(federation, cluster.process(SCHEDULER)).await?;
    // No pod is admitted until the controller manager has made its namespace's account.
    let accounts =
        Api::<ServiceAccount>::namespaced(federation.plane(cluster).client.clone(), DEMO_NAMESPACE);
    probe::until(|| async { Ok(accounts.get("default").await.map(drop)?) })
        .await
        .map_err(|error| {
            blame(
                &federation.directory,
                &name,
                format!("made no service account: {error:#}"),
            )
        })
}

/// What a chart and a cloud's load balancer would do, short of running the role.
async fn install(federation: &Federation, cluster: &Cluster) -> anyhow::Result<()> {
    let (role, rbac, definitions, address) = match federation.layout.member(&cluster.name) {
        None => ("roadstead-hub", HUB_RBAC, crds::hub(), cluster.balancer),
        Some(member) => (
            "roadstead-agent",
            AGENT_RBAC,
            crds::member(),
            member.agent_link,
        ),
    };
    let plane = federation.plane(cluster);
    let client = &plane.client;
    try_join_all(
        definitions
            .iter()
            .map(|definition| apply(client, definition)),
    )
    .await?;
    apply(client, &objects::system_namespace()).await?;
    cluster::apply_all(client, rbac).await?;
    cluster::apply_all(client, ALLOCATOR_RBAC).await?;
    kubernetes_api::grant(client, cluster).await?;
    apply(client, &objects::caller_binding()).await?;

    let service = objects::load_balancer(role, address);
    apply(client, &service).await?;
    Api::<Service>::namespaced(client.clone(), SYSTEM_NAMESPACE)
        .patch_status(
            role,
            &PatchParams::default(),
            &Patch::Merge(json!({"status": service["status"]})),
        )
        .await?;

    let request = json!({"spec": {"audiences": [], "expirationSeconds": TOKEN_SECONDS}});
    let granted: TokenRequest = Api::<ServiceAccount>::namespaced(client.clone(), SYSTEM_NAMESPACE)
        .create_subresource("token", role, &PostParams::default(), &request)
        .await?;
    let token = serde_json::to_value(granted)?["status"]["token"]
        .as_str()
        .context("got no token")?
        .to_owned();
    write_kubeconfig(
        &account_kubeconfig(&federation.directory, cluster),
        &[&plane.admin.with_token(token)],
    )?;

    probe::until(|| async {
        let served = client
            .list_api_group_resources("roadstead.dev/v1")
            .await?
            .resources;
        for plural in definitions
            .iter()
            .map(|definition| &definition.spec.names.plural)
        {
            ensure!(
                served.iter().any(|resource| &resource.name == plural),
                "{plural} are not served"
            );
        }
        Ok(())
    })
    .await
}

async fn issue_caller_certificate(
    federation: &Federation,
    manifest: &Manifest,
) -> anyhow::Result<()> {
    let client = &federation.plane(&federation.layout.hub).client;
    let authority =
        Authority::load_or_create(client.clone(), SYSTEM_NAMESPACE, "roadstead-ca").await?;
    let caller = authority.issue(Identity::Caller(objects::CALLER.to_owned()), &[])?;
    write_private(&manifest.ca, authority.cert_pem())?;
    write_private(&manifest.cert, caller.cert)?;
    write_private(&manifest.key, caller.key)
}

/// Runs the command that an operator would.
async fn join(federation: &Federation, member: &Member) -> anyhow::Result<()> {
    let (directory, name) = (&federation.directory, &member.cluster.name);
    let process = member.cluster.process("join");
    let log = std::fs::File::create(directory.log(&process))?;
    let mut command = tokio::process::Command::new(&federation.executable);
    command
        .args(["join", name, "--region", objects::region(name)])
        .args(["--member-server", &https(member.api_server_link)])
        .arg("--all-fleet-namespaces")
        .arg("--kubeconfig")
        .arg(directory.kubeconfig(HUB))
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    let status = tokio::time::timeout(probe::PATIENCE, die_with_parent(&mut command).status())
        .await
        .map_err(|_| blame(directory, &process, "timed out".to_owned()))??;
    ensure!(
        status.success(),
        blame(directory, &process, format!("failed ({status})"))
    );
    Ok(())
}

async fn await_member(federation: &Federation, member: &Cluster) -> anyhow::Result<()> {
    let (name, hub) = (&member.name, &federation.layout.hub);
    let fleet = format!("/apis/roadstead.dev/v1/namespaces/{DEMO_NAMESPACE}/fleets/{DEMO_FLEET}");
    let warm = probe::until(|| async {
        let status = status_at(&federation.plane(member).client, &fleet).await?;
        ensure!(
            status["ready"].as_u64() >= Some(DEMO_BUFFER),
            "its status is {status}"
        );
        Ok(())
    });
    warm.await.map_err(|error| {
        blame_replicas(
            federation,
            member,
            format!("the fleet in {name} is not ready: {error:#}"),
        )
    })?;

    let registration = format!("/apis/roadstead.dev/v1/memberclusters/{name}");
    let usable = probe::until(|| async {
        let status = status_at(&federation.plane(hub).client, &registration).await?;
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        ensure!(
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            "its status is {status}"
        );
        for replica in &hub.replicas {
            let metrics = probe::get(replica.ops, "/metrics").await?;
            for gauge in ["member_up", "estimate_fresh"] {
                let wanted = format!("roadstead_hub_{gauge}{{member=\"{name}\"}} 1");
                ensure!(
                    metrics.lines().any(|line| line == wanted),
                    "{} lacks {wanted}",
                    replica.name
                );
            }
        }
        Ok(())
    });
    usable.await.map_err(|error| {
        blame_replicas(
            federation,
            hub,
            format!("the hub cannot use {name}: {error:#}"),
        )
    })
}

/// Either replica may be the leader, so both logs are shown.
fn blame_replicas(federation: &Federation, cluster: &Cluster, what: String) -> anyhow::Error {
    let logs = cluster
        .replicas
        .iter()
        .map(|replica| federation.directory.log(&replica.name));
    anyhow::anyhow!(
        "{what}{}",
        logs.map(|log| super::process::log_tail(&log))
            .collect::<String>()
    )
}

async fn status_at(client: &kube::Client, path: &str) -> anyhow::Result<Value> {
    let mut object: Value = client
        .request(http::Request::get(path).body(Vec::new())?)
        .await?;
    Ok(object["status"].take())
}

async fn apply(client: &kube::Client, object: &impl Serialize) -> anyhow::Result<()> {
    cluster::apply(
        client,
        &serde_json::from_value(serde_json::to_value(object)?)?,
    )
    .await
}
