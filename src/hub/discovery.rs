//! Fills the directory from the hub's API server, and keeps a link and an estimate stream
//! running for each member in it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::agones;
use super::contact::Contact;
use super::directory::{Directory, Federation, Profile, Site};
use super::estimate_stream::EstimateStream;
use super::link::Keeper;
use super::metrics::Metrics;
use super::registration::estimator::{self, KUBECONFIG_KEY};
use super::trust::Dialer;
use super::way::Way;
use crate::cluster::{self, Change};
use crate::resources::allocation_policy::AllocationPolicy;
use crate::resources::member_cluster::{Connection, ESTIMATOR_LABEL, MemberCluster};

const ESTIMATOR_PORT: u16 = 8443;

pub struct Discovery {
    federation: watch::Sender<Arc<Federation>>,
    connections: BTreeMap<String, Connections>,
    /// Ready estimator pods, by name: the member that each serves, and where.
    estimators: BTreeMap<String, (String, SocketAddr)>,
    /// For tunnels and Agones: the last good kubeconfig of each member, by the name of its estimator's Secret.
    kubeconfigs: BTreeMap<String, Arc<[u8]>>,
    allow_unsafe: bool,
    dialer: watch::Receiver<Dialer>,
    metrics: Metrics,
}

/// Dropping this closes both.
struct Connections {
    contact: Arc<Contact>,
    tunnelled: bool,
    /// It then fills `agents`.
    agones: Option<agones::Settings>,
    agents: watch::Sender<Vec<Way>>,
    estimators: watch::Sender<Vec<SocketAddr>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Discovery {
    pub fn new(dialer: watch::Receiver<Dialer>, metrics: Metrics, allow_unsafe: bool) -> Self {
        Self {
            federation: watch::Sender::default(),
            connections: BTreeMap::new(),
            estimators: BTreeMap::new(),
            kubeconfigs: BTreeMap::new(),
            allow_unsafe,
            dialer,
            metrics,
        }
    }

    pub fn directory(&self) -> Directory {
        self.federation.subscribe()
    }

    /// Cancels `listed` once members and policies are known. Never returns.
    pub async fn run(mut self, client: Client, namespace: &str, listed: CancellationToken) {
        let mut members = cluster::watch(Api::all(client.clone()), Config::default());
        let mut policies = cluster::watch(Api::all(client.clone()), Config::default());
        let labelled = Config::default().labels(ESTIMATOR_LABEL);
        let mut pods = cluster::watch(Api::namespaced(client.clone(), namespace), labelled.clone());
        let own_secrets = Api::<Secret>::namespaced(client, namespace);
        let mut secrets = cluster::watch(own_secrets.clone(), labelled);
        let (mut members_listed, mut policies_listed) = (false, false);
        loop {
            tokio::select! {
                Some(change) = members.next() => {
                    members_listed |= matches!(change, Change::Listed(_));
                    self.change_members(change, &own_secrets);
                }
                Some(change) = policies.next() => {
                    policies_listed |= matches!(change, Change::Listed(_));
                    self.change_policies(change);
                }
                Some(change) = pods.next() => self.change_estimators(change),
                Some(change) = secrets.next() => self.change_kubeconfigs(change),
            }
            if members_listed && policies_listed {
                listed.cancel();
            }
        }
    }

    fn edit(&self, edit: impl FnOnce(&mut Federation)) {
        (self.federation).send_modify(|federation| edit(Arc::make_mut(federation)));
    }

    fn change_policies(&self, change: Change<AllocationPolicy>) {
        let key = |p: &AllocationPolicy| (p.namespace().unwrap_or_default(), p.name_any());
        self.edit(|Federation { policies, .. }| match change {
            Change::Listed(all) => {
                *policies = all.into_iter().map(|p| (key(&p), p.into())).collect()
            }
            Change::Applied(policy) => drop(policies.insert(key(&policy), policy.into())),
            Change::Deleted(policy) => drop(policies.remove(&key(&policy))),
            Change::Lost(_) => {}
        });
    }

    fn change_members(&mut self, change: Change<MemberCluster>, secrets: &Api<Secret>) {
        match change {
            Change::Listed(all) => {
                let mut gone: BTreeSet<_> = self.connections.keys().cloned().collect();
                for member in all {
                    gone.remove(&member.name_any());
                    self.put_member(member, secrets);
                }
                gone.iter().for_each(|name| self.remove_member(name));
            }
            Change::Applied(member) => self.put_member(member, secrets),
            Change::Deleted(member) => self.remove_member(&member.name_any()),
            Change::Lost(_) => {}
        }
    }

    fn put_member(&mut self, member: MemberCluster, secrets: &Api<Secret>) {
        let connection = member.status.as_ref().and_then(|status| status.connection);
        let profile = Profile::from(member);
        let name = profile.name.clone();
        // A list can bring a new member of another provider under an old name.
        let mut connections = (self.connections.remove(&name))
            .filter(|it| it.agones.is_some() == profile.spec.is_agones())
            .unwrap_or_else(|| self.connect(&profile, secrets));
        connections.tunnelled = connection == Some(Connection::Tunnel);
        if let Some(agones) = &connections.agones {
            agones.update(&profile);
        } else if !connections.tunnelled {
            let direct = profile.endpoints.iter().cloned().map(Way::Direct);
            connections.agents.send_replace(direct.collect());
        }
        self.share_kubeconfig(&name, &connections);
        let contact = connections.contact.clone();
        self.connections.insert(name.clone(), connections);
        let site = Arc::new(Site { profile, contact });
        self.edit(|federation| drop(federation.members.insert(name, site)));
    }

    fn remove_member(&mut self, name: &str) {
        self.edit(|federation| drop(federation.members.remove(name)));
        self.connections.remove(name);
        self.kubeconfigs.remove(&estimator::name(name));
        self.metrics.forget(name);
    }

    fn connect(&self, profile: &Profile, secrets: &Api<Secret>) -> Connections {
        let member = profile.name.as_str();
        let agents = watch::Sender::default();
        let estimators = watch::Sender::new(self.estimators_of(member));
        let keeper = Keeper::new(member.into(), self.metrics.member_up(member));
        let agones = (profile.spec.is_agones())
            .then(|| agones::Settings::new(profile, secrets.clone(), agents.clone()));
        let contact = match &agones {
            Some(settings) => {
                let abandoned = self.metrics.abandoned_servers(member);
                agones::Cluster::contact(
                    member,
                    keeper.link(),
                    settings,
                    self.allow_unsafe,
                    abandoned,
                )
            }
            None => Arc::new(Contact::new(keeper.link())),
        };
        let stream = EstimateStream {
            member: member.into(),
            contact: contact.clone(),
            fresh: self.metrics.estimate_fresh(member),
            dialer: self.dialer.clone(),
        };
        let tasks = [
            tokio::spawn(keeper.run(agents.subscribe(), self.dialer.clone())),
            tokio::spawn(stream.run(estimators.subscribe())),
        ];
        Connections {
            contact,
            tunnelled: false,
            agones,
            agents,
            estimators,
            _tasks: tasks.map(AbortOnDropHandle::new),
        }
    }

    /// A Secret that goes missing is about to be put back, so its kubeconfig stays in use.
    fn change_kubeconfigs(&mut self, change: Change<Secret>) {
        let secrets = match change {
            Change::Listed(all) => all,
            Change::Applied(secret) => vec![secret],
            Change::Deleted(_) | Change::Lost(_) => return,
        };
        self.kubeconfigs
            .extend(secrets.into_iter().filter_map(|secret| {
                Some((
                    secret.name_any(),
                    secret.data?.remove(KUBECONFIG_KEY)?.0.into(),
                ))
            }));
        for (member, connections) in &self.connections {
            self.share_kubeconfig(member, connections);
        }
    }

    fn share_kubeconfig(&self, member: &str, connections: &Connections) {
        let kubeconfig = self.kubeconfigs.get(&estimator::name(member)).cloned();
        if let Some(agones) = &connections.agones {
            agones.kubeconfig.send_replace(kubeconfig);
        } else if connections.tunnelled {
            let tunnel = kubeconfig.map(|kubeconfig| Way::Tunnel {
                kubeconfig,
                allow_unsafe: self.allow_unsafe,
            });
            connections.agents.send_replace(Vec::from_iter(tunnel));
        }
    }

    fn change_estimators(&mut self, change: Change<Pod>) {
        match change {
            Change::Listed(pods) => self.estimators = pods.iter().filter_map(estimator).collect(),
            Change::Applied(pod) => {
                self.estimators.remove(&pod.name_any());
                self.estimators.extend(estimator(&pod));
            }
            Change::Deleted(pod) => drop(self.estimators.remove(&pod.name_any())),
            Change::Lost(_) => {}
        }
        for (member, connections) in &self.connections {
            (connections.estimators).send_replace(self.estimators_of(member));
        }
    }

    fn estimators_of(&self, member: &str) -> Vec<SocketAddr> {
        let its_own = self.estimators.values().filter(|(of, _)| of == member);
        its_own.map(|(_, address)| *address).collect()
    }
}

/// A pod's entry in `Discovery::estimators`, if it is Ready.
pub(super) fn estimator(pod: &Pod) -> Option<(String, (String, SocketAddr))> {
    let member = pod.labels().get(ESTIMATOR_LABEL)?.clone();
    let status = pod.status.as_ref()?;
    let address = SocketAddr::new(status.pod_ip.as_ref()?.parse().ok()?, ESTIMATOR_PORT);
    let mut conditions = status.conditions.iter().flatten();
    let ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
    let staying = pod.metadata.deletion_timestamp.is_none();
    (ready && staying).then(|| (pod.name_any(), (member, address)))
}
