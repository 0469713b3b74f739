//! Ends a fleet's Ready servers whose sidecars stay silent. Nobody is given them, and they would
//! otherwise keep their places in the buffer for ever.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::SidecarLeases;
use crate::agent::index::fleet_of;
use crate::agent::store::{Edit, ServerKey, Store};
use crate::resources::game_server::{GameServer, State};
use crate::resources::server_spec::Sdk;

pub const SIDECAR_SILENT: &str = "SidecarSilent";
/// Longer than a kubelet takes to restart a sidecar twice.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const PERIOD: Duration = Duration::from_secs(5);

/// For the leader. Silence counts from now at the earliest, since sidecars cannot attach while
/// the API server is down. Runs until dropped.
pub async fn replace(store: &Store, leases: &SidecarLeases) {
    let (began, leases) = (Instant::now(), leases.clone());
    let is_lost = move |server: &GameServer| {
        let should_answer = server.state() == State::Ready && server.spec.own.sdk() != Sdk::None;
        let heard = || leases.of(server).map_or(began, |it| it.heard.max(began));
        should_answer && heard().elapsed() >= LONGEST_SILENCE
    };
    let is_still_lost = is_lost.clone();
    let end: Edit = Arc::new(move |server| {
        if is_still_lost(server) {
            let message = format!("the agent did not hear the sidecar for {LONGEST_SILENCE:?}");
            server.end(State::Unhealthy, SIDECAR_SILENT, Some(&message));
        }
        Ok(())
    });
    loop {
        sleep(PERIOD).await;
        store.transact(|table| {
            let lost = table.servers().filter(|server| is_lost(server));
            for key in one_of_each_fleet(lost) {
                table.change(&key, end.clone());
            }
        });
    }
}

/// When many sidecars fall silent together, the fault is likely on the way to the agent, and their
/// replacements would fare no better. A slow pace leaves the pool standing for when that is mended.
fn one_of_each_fleet<'a>(servers: impl Iterator<Item = &'a GameServer>) -> Vec<ServerKey> {
    let by_fleet: HashMap<_, _> = servers.filter_map(|it| Some((fleet_of(it)?, it))).collect();
    by_fleet.into_values().map(ServerKey::of).collect()
}

/// For every replica. Runs until dropped.
pub async fn forget_gone(store: &Store, leases: &SidecarLeases) {
    loop {
        sleep(LONGEST_SILENCE).await;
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

    use super::*;
    use crate::agent::fixtures::server;
    use crate::resources::game_server::FLEET_LABEL;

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
