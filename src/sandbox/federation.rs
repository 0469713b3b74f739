//! Every process and link of one sandbox, and what can be done to them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::binaries::Binaries;
use super::control_plane::{ControlPlane, feature_gates};
use super::credentials::write_kubeconfig;
use super::directory::Directory;
use super::layout::{Cluster, HUB, Layout};
use super::link::{Backend, Cut, Link, Switch};
use super::options::Options;
use super::orphans::sweep_session;
use super::process::Process;
use super::roles::Roles;

/// When everything stops at once, nothing is left to drain to.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

pub struct Federation {
    pub directory: Directory,
    pub layout: Layout,
    pub executable: PathBuf,
    planes: BTreeMap<String, ControlPlane>,
    processes: BTreeMap<String, Process>,
    switches: BTreeMap<String, Switches>,
    _links: JoinSet<()>,
}

struct Switches {
    api_server: Switch,
    agent: Switch,
}

impl Federation {
    /// Writes credentials and opens the links. No process runs yet.
    pub async fn prepare(
        directory: Directory,
        layout: Layout,
        options: &Options,
        binaries: &Binaries,
        exits: mpsc::Sender<anyhow::Error>,
    ) -> anyhow::Result<Self> {
        let executable = std::env::current_exe()?;
        let roles = Roles {
            executable: &executable,
            directory: &directory,
        };
        let gates = feature_gates(binaries).await;
        let mut planes = BTreeMap::new();
        let mut specs = Vec::new();
        for cluster in layout.clusters() {
            let plane = ControlPlane::prepare(&directory, cluster).await?;
            let simulated_nodes = if cluster.name == HUB {
                0
            } else {
                options.simulated_nodes
            };
            specs.extend(plane.processes(cluster, binaries, &gates));
            specs.push(roles.node(cluster, simulated_nodes, plane.client.clone()));
            specs.extend(
                cluster
                    .replicas
                    .iter()
                    .map(|replica| roles.replica(cluster, replica)),
            );
            write_kubeconfig(&directory.kubeconfig(&cluster.name), &[&plane.admin])?;
            planes.insert(cluster.name.clone(), plane);
        }
        // With a context for each member, the hub's file is all that `join` and `leave` need.
        let logins: Vec<_> = layout
            .clusters()
            .map(|cluster| &planes[&cluster.name].admin)
            .collect();
        write_kubeconfig(&directory.kubeconfig(HUB), &logins)?;

        let processes = specs
            .into_iter()
            .map(|spec| {
                (
                    spec.name.clone(),
                    Process::new(spec, directory.clone(), exits.clone()),
                )
            })
            .collect();
        let mut links = JoinSet::new();
        let switches = open_links(&layout, &mut links).await?;
        Ok(Self {
            directory,
            layout,
            executable,
            planes,
            processes,
            switches,
            _links: links,
        })
    }

    pub fn plane(&self, cluster: &Cluster) -> &ControlPlane {
        &self.planes[&cluster.name]
    }

    pub fn process(&self, name: &str) -> anyhow::Result<&Process> {
        named(&self.processes, "process", name)
    }

    /// `None` heals.
    pub fn cut(&self, member: &str, cut: Option<Cut>) -> anyhow::Result<()> {
        let switches = named(&self.switches, "member", member)?;
        switches.agent.send_replace(cut);
        switches
            .api_server
            .send_replace(cut.filter(|&cut| cut != Cut::Replies));
        Ok(())
    }

    pub async fn shut_down(&self) {
        join_all(
            self.processes
                .values()
                .map(|process| process.stop(SHUTDOWN_GRACE)),
        )
        .await;
        sweep_session().await;
    }
}

fn named<'a, T>(all: &'a BTreeMap<String, T>, kind: &str, name: &str) -> anyhow::Result<&'a T> {
    all.get(name).with_context(|| {
        let names: Vec<_> = all.keys().map(String::as_str).collect();
        format!(
            "the sandbox has no {kind} named {name:?}; it has {}",
            names.join(", ")
        )
    })
}

async fn open_links(
    layout: &Layout,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<BTreeMap<String, Switches>> {
    open_balancer(&layout.hub, tasks).await?;
    let mut switches = BTreeMap::new();
    for member in &layout.members {
        let agents = open_balancer(&member.cluster, tasks).await?;
        let agent = Link::bind(member.agent_link, agents).await?;
        let api_server = Link::bind(
            member.api_server_link,
            vec![Backend::new(member.cluster.api_server)],
        )
        .await?;
        switches.insert(
            member.cluster.name.clone(),
            Switches {
                api_server: api_server.switch(),
                agent: agent.switch(),
            },
        );
        tasks.spawn(agent.serve());
        tasks.spawn(api_server.serve());
    }
    Ok(switches)
}

async fn open_balancer(
    cluster: &Cluster,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Vec<Arc<Backend>>> {
    let mut backends = Vec::new();
    for replica in &cluster.replicas {
        let backend = Backend::new(replica.api);
        tasks.spawn(backend.clone().follow_readiness(replica.ops));
        backends.push(backend);
    }
    tasks.spawn(
        Link::bind(cluster.balancer, backends.clone())
            .await?
            .serve(),
    );
    Ok(backends)
}
