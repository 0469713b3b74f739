//! Ends a fleet's Ready servers whose sidecars stay silent. Nobody is given them, and they would
//! otherwise keep their places in the buffer for ever.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::SidecarLeases;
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
        let is_replaceable = server.state() == State::Ready && server.spec.revision.is_some();
        let heard = || leases.of(server).map_or(began, |it| it.heard.max(began));
        is_replaceable && server.spec.own.sdk() != Sdk::None && heard().elapsed() >= LONGEST_SILENCE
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
            for key in Vec::from_iter(lost.map(ServerKey::of)) {
                table.change(&key, end.clone());
            }
        });
    }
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
