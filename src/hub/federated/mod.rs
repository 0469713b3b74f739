//! The leader turns each FederatedFleet into a Fleet in each member of its policy.
//!
//! ```text
//! directory ─┬─► survey ─► shares (divide) ─► orders ─► the members' API servers
//! outposts ──┤      └────► rollout ───────────┘  └────► status
//! estimates ─┘
//! ```
//!
//! Each FederatedFleet has its own task, and each member its own watch.

mod divide;
mod orders;
mod outpost;
mod ownership;
mod rollout;
mod shares;
mod status;
mod survey;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::outpost::Outposts;
use super::directory::Directory;
use crate::cluster::{self, Change};
use crate::resources::federated_fleet::FederatedFleet;

struct Context {
    client: Client,
    directory: Directory,
    outposts: Outposts,
}

struct Task {
    latest: watch::Sender<Arc<FederatedFleet>>,
    _handle: AbortOnDropHandle<()>,
}

/// Runs until it is dropped, which ends every task.
pub async fn lead(client: &Client, namespace: &str, directory: &Directory, allow_unsafe: bool) {
    let context = Arc::new(Context {
        client: client.clone(),
        directory: directory.clone(),
        outposts: Outposts::default(),
    });
    tokio::join!(
        context
            .outposts
            .follow(client, namespace, directory.clone(), allow_unsafe),
        follow_fleets(&context),
    );
}

async fn follow_fleets(context: &Arc<Context>) {
    context.outposts.warm_up(&context.directory).await;
    let api = Api::<FederatedFleet>::all(context.client.clone());
    let mut changes = cluster::watch(api, Config::default());
    let mut tasks: HashMap<Option<String>, Task> = HashMap::new();
    while let Some(change) = changes.next().await {
        let fleets = match change {
            Change::Listed(all) => {
                tasks.retain(|uid, _| all.iter().any(|it| it.metadata.uid == *uid));
                all
            }
            Change::Applied(fleet) => vec![fleet],
            Change::Deleted(fleet) => {
                tasks.remove(&fleet.metadata.uid);
                continue;
            }
            Change::Lost(_) => continue,
        };
        for fleet in fleets.into_iter().map(Arc::new) {
            match tasks.get(&fleet.metadata.uid) {
                Some(task) => drop(task.latest.send_replace(fleet)),
                None => drop(tasks.insert(fleet.uid(), start(context, fleet))),
            }
        }
    }
}

fn start(context: &Arc<Context>, fleet: Arc<FederatedFleet>) -> Task {
    let (namespace, name) = (fleet.namespace(), fleet.name_any());
    let span = tracing::info_span!("federated_fleet", namespace, name);
    let (latest, versions) = watch::channel(fleet);
    let task = tokio::spawn(worker::run(context.clone(), versions).instrument(span));
    Task {
        latest,
        _handle: AbortOnDropHandle::new(task),
    }
}
