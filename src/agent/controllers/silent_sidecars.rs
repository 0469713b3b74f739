//! Ends a fleet's Ready servers whose sidecars stay silent. They are never allocated, and would
//! otherwise count towards the buffer for ever.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use roadstead_model::claims::Edit;
use roadstead_model::resources::game_server::{GameServer, State};
use roadstead_model::resources::server_spec::Sdk;
use tokio::time::{Instant, sleep};

use crate::keys::{ServerKey, fleet_of};
use crate::liveness::SidecarLeases;
use crate::store::Store;

pub const SIDECAR_SILENT: &str = "SidecarSilent";
/// This is longer than a kubelet takes to restart a sidecar twice.
const MAX_SILENCE: Duration = Duration::from_secs(30);
const PERIOD: Duration = Duration::from_secs(5);

/// The leader runs this until it is dropped. Silence counts from this call at the earliest, since
/// sidecars cannot attach while the API server is down.
pub async fn replace(store: &Store, leases: &SidecarLeases) {
    let (listening_since, leases) = (Instant::now(), leases.clone());
    let is_lost = move |server: &GameServer| {
        let should_answer = server.state() == State::Ready && server.spec.own.sdk() != Sdk::None;
        let heard = || {
            leases
                .of(server)
                .map_or(listening_since, |it| it.heard.max(listening_since))
        };
        should_answer && heard().elapsed() >= MAX_SILENCE
    };
    let is_still_lost = is_lost.clone();
    let end: Edit = Arc::new(move |server| {
        if is_still_lost(server) {
            let message = format!("the agent did not hear the sidecar for {MAX_SILENCE:?}");
            server.end(State::Unhealthy, SIDECAR_SILENT, Some(&message));
        }
        Ok(())
    });
    loop {
        sleep(PERIOD).await;
        store.transact(|table| {
            let lost = table.servers().filter(|server| is_lost(server));
            for key in one_of_each_fleet(lost.map(AsRef::as_ref)) {
                table.change(&key, end.clone());
            }
        });
    }
}

/// When many sidecars fall silent together, the fault is likely in the network to the agent, and
/// their replacements would do no better. Going slowly keeps most servers for when that is fixed.
fn one_of_each_fleet<'a>(servers: impl Iterator<Item = &'a GameServer>) -> Vec<ServerKey> {
    let by_fleet: HashMap<_, _> = servers.filter_map(|it| Some((fleet_of(it)?, it))).collect();
    by_fleet.into_values().map(ServerKey::of).collect()
}

/// Every replica runs this until it is dropped.
pub async fn forget_leases_of_deleted_servers(store: &Store, leases: &SidecarLeases) {
    loop {
        sleep(MAX_SILENCE).await;
        store.transact(|table| {
            let uids = table.servers().filter_map(|it| it.metadata.uid.as_deref());
            let uids: HashSet<&str> = uids.collect();
            leases.retain(|uid| uids.contains(uid));
        });
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use roadstead_model::fixtures::server;
    use roadstead_model::resources::game_server::FLEET_LABEL;

    use super::*;

    #[test]
    fn a_sweep_ends_one_server_of_each_fleet_and_no_standalone_one() {
        let servers = ["a1", "a2", "a3", "b1", "b2", "s1"].map(|name| {
            let mut server = server(name, State::Ready);
            (server.labels_mut()).insert(FLEET_LABEL.into(), name[..1].into());
            server.spec.revision = (name != "s1").then(|| "revision".into());
            server
        });
        let mut ended = one_of_each_fleet(servers.iter());
        ended.sort();
        assert_eq!(
            Vec::from_iter(ended.iter().map(|it| &it.name[..1])),
            ["a", "b"]
        );
    }
}
