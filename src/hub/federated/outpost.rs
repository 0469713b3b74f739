//! The leader's client of each member's API server, and its copy of the member's Fleets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{self, Change, kubeconfig};
use crate::hub::directory::{Directory, Profile};
use crate::hub::registration::estimator::{self, KUBECONFIG_KEY};
use crate::resources::fleet::Fleet;
use crate::resources::member_cluster::ESTIMATOR_LABEL;

/// Estimates that are asked of one member at once.
const CONCURRENT_ESTIMATES: usize = 8;
/// Before a kubeconfig that yields no client is tried again.
const RETRY: Duration = Duration::from_secs(10);
/// How long a new leader waits for its first sight of every member.
const WARM_UP: Duration = Duration::from_secs(3);
const WARM_UP_POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Outposts(RwLock<HashMap<String, Arc<Outpost>>>);

pub struct Outpost {
    /// Or why the member cannot be read.
    view: RwLock<Result<View, String>>,
    pub estimates: Semaphore,
}

struct View {
    client: Client,
    /// By name, and then by namespace.
    fleets: HashMap<String, BTreeMap<String, Arc<Fleet>>>,
}

/// A member's Fleets of one name, by namespace, whoever made them.
#[derive(Clone)]
pub struct Namesakes {
    pub client: Client,
    pub fleets: BTreeMap<String, Arc<Fleet>>,
}

fn has_outpost(member: &Profile) -> bool {
    !member.duplicate && !member.spec.is_agones()
}

impl Outposts {
    pub fn get(&self, member: &str) -> Option<Arc<Outpost>> {
        self.0.read().get(member).cloned()
    }

    /// Without this, each change of leader would report every member as unreachable for a moment.
    pub async fn warm_up(&self, directory: &Directory) {
        let end = Instant::now() + WARM_UP;
        while !self.can_read_all(directory) && Instant::now() < end {
            tokio::time::sleep(WARM_UP_POLL).await;
        }
    }

    fn can_read_all(&self, directory: &Directory) -> bool {
        let federation = directory.borrow().clone();
        let mut members = federation.profiles().filter(|it| has_outpost(it));
        members.all(|member| {
            self.get(&member.name)
                .is_some_and(|it| it.view.read().is_ok())
        })
    }

    /// Uses the last good kubeconfigs, which the estimators' Secrets hold. Never returns.
    pub async fn follow(
        &self,
        client: &Client,
        namespace: &str,
        mut directory: Directory,
        allow_unsafe: bool,
    ) {
        let api = Api::<Secret>::namespaced(client.clone(), namespace);
        let mut secrets = cluster::watch(api, Config::default().labels(ESTIMATOR_LABEL));
        let mut kubeconfigs: HashMap<String, Vec<u8>> = HashMap::new();
        let mut tasks: HashMap<String, (Vec<u8>, AbortOnDropHandle<()>)> = HashMap::new();
        loop {
            let arrived = tokio::select! {
                Some(change) = secrets.next() => match change {
                    Change::Listed(all) => all,
                    Change::Applied(secret) => vec![secret],
                    // One that goes missing is about to be put back.
                    Change::Deleted(secret) => {
                        kubeconfigs.remove(&secret.name_any());
                        continue;
                    }
                    Change::Lost(_) => continue,
                },
                Ok(()) = directory.changed() => Vec::new(),
            };
            kubeconfigs.extend(arrived.into_iter().filter_map(|secret| {
                Some((secret.name_any(), secret.data?.remove(KUBECONFIG_KEY)?.0))
            }));
            let federation = directory.borrow_and_update().clone();
            let members = federation.profiles().filter(|it| has_outpost(it));
            let members = Vec::from_iter(members.map(|it| &it.name));
            tasks.retain(|name, _| members.contains(&name));
            self.0.write().retain(|name, _| members.contains(&name));
            for member in members {
                let in_use = tasks.get(member).map(|(file, _)| file);
                let Some(file) =
                    (kubeconfigs.get(&estimator::name(member))).filter(|it| in_use != Some(*it))
                else {
                    continue;
                };
                let outpost = Arc::new(Outpost {
                    view: RwLock::new(Err("the hub is connecting".into())),
                    estimates: Semaphore::new(CONCURRENT_ESTIMATES),
                });
                self.0.write().insert(member.clone(), outpost.clone());
                let task = tokio::spawn(outpost.follow(file.clone(), allow_unsafe));
                tasks.insert(member.clone(), (file.clone(), AbortOnDropHandle::new(task)));
            }
        }
    }
}

impl Outpost {
    pub fn namesakes(&self, name: &str) -> Result<Namesakes, String> {
        let view = self.view.read();
        let view = view.as_ref().map_err(String::clone)?;
        Ok(Namesakes {
            client: view.client.clone(),
            fleets: view.fleets.get(name).cloned().unwrap_or_default(),
        })
    }

    async fn follow(self: Arc<Self>, file: Vec<u8>, allow_unsafe: bool) {
        let client = loop {
            let connect =
                async { kubeconfig::connect(kubeconfig::parse(&file, allow_unsafe)?).await };
            match connect.await {
                Ok(client) => break client,
                Err(error) => *self.view.write() = Err(error.to_string()),
            }
            tokio::time::sleep(RETRY).await;
        };
        let mut changes = cluster::watch(Api::<Fleet>::all(client.clone()), Config::default());
        while let Some(change) = changes.next().await {
            self.apply(&client, change);
        }
    }

    fn apply(&self, client: &Client, change: Change<Fleet>) {
        let mut view = self.view.write();
        match (change, &mut *view) {
            (Change::Lost(cause), view) => *view = Err(cause),
            (Change::Listed(all), view) => {
                let mut fresh = View {
                    client: client.clone(),
                    fleets: HashMap::new(),
                };
                all.into_iter().for_each(|fleet| fresh.put(fleet));
                *view = Ok(fresh);
            }
            (Change::Applied(fleet), Ok(view)) => view.put(fleet),
            (Change::Deleted(fleet), Ok(view)) => view.remove(&fleet),
            (_, Err(_)) => {}
        }
    }
}

impl View {
    fn put(&mut self, mut fleet: Fleet) {
        fleet.metadata.managed_fields = None;
        let namesakes = self.fleets.entry(fleet.name_any()).or_default();
        namesakes.insert(fleet.namespace().unwrap_or_default(), Arc::new(fleet));
    }

    fn remove(&mut self, fleet: &Fleet) {
        let name = fleet.name_any();
        if let Some(namesakes) = self.fleets.get_mut(&name) {
            namesakes.remove(&fleet.namespace().unwrap_or_default());
            if namesakes.is_empty() {
                self.fleets.remove(&name);
            }
        }
    }
}
