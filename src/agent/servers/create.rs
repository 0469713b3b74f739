//! A server's beginning: its first status, and its pod.

use std::sync::Arc;
use std::time::Duration;

use kube::api::PostParams;

use super::room::Room;
use super::{Servers, only, stored};
use crate::agent::driver::ask;
use crate::agent::key::ObjectKey;
use crate::agent::nodes::NodeFacts;
use crate::agent::pods::{self, Cause};
use crate::agent::reservations;
use crate::agent::store::ServerKey;
use crate::resources::game_server::{GameServer, State};
use crate::resources::server_spec::ServerSpec;

/// How often a server that cannot have a pod yet tries again.
const RETRY: Duration = Duration::from_secs(2);

impl Servers<'_> {
    pub(super) async fn admit(&self, server: &GameServer) -> anyhow::Result<()> {
        let (term, key) = (self.term, ServerKey::of(server));
        let nodes = term.node_count();
        let receipt = term.store.transact(|table| {
            let status =
                (term.ports).first_status(table.index().ports(), &server.spec.own, nodes)?;
            let spec = server.spec.own.clone();
            let admit = only(server, move |server| {
                if server.status().state.is_none() && server.spec.own == spec {
                    server.status = Some(status.clone());
                }
            });
            Ok(table.change(&key, Arc::new(admit)))
        });
        match receipt {
            Ok(receipt) => stored(receipt.outcome().await),
            Err(cause) => self.postpone(server, cause).await,
        }
    }

    pub(super) async fn create_pod(
        &self,
        server: &GameServer,
        spec: &ServerSpec,
    ) -> anyhow::Result<()> {
        let (term, key) = (self.term, ServerKey::of(server));
        let refused = |message| Cause::new("PodRefused", message);
        let region = term.membership.borrow().region.clone();
        let mut manifest = match pods::manifest(server, spec, &term.sidecar, &region) {
            Ok(manifest) => manifest,
            Err(problem) => return self.end(server, State::Unhealthy, refused(problem)).await,
        };
        if let Some(cause) = self.trouble_with_named_node(spec) {
            return self.postpone(server, cause).await;
        }
        if let Err(failure) = self.budgets.ensure(term, &key.namespace).await {
            let cause = Cause::new("NoDisruptionBudget", failure.message);
            return self.postpone(server, cause).await;
        }
        let has_claim = match self.find_room(server, spec).await? {
            Room::Any => false,
            Room::Claimed(claim) => {
                reservations::mark_taker(&mut manifest, &claim);
                true
            }
            Room::Renumbered => return Ok(()),
        };

        let api = self.pods(&key);
        let mut request = kube::core::Request::new(api.resource_url())
            .create(&PostParams::default(), serde_json::to_vec(&manifest)?)?;
        // Otherwise a misspelt field of the template would be dropped in silence.
        *request.uri_mut() = format!("{}?fieldValidation=Strict", api.resource_url()).parse()?;
        self.look_again(server);
        let creation = ask(term.client.request::<serde::de::IgnoredAny>(request));
        match term.store.upkeep(creation).await {
            Ok(_) => Ok(()),
            Err(failure) if has_claim && failure.message.contains("exceeded quota") => {
                reservations::make_quota(term, &key).await?;
                let cause = Cause::new("WaitingForQuota", failure.message);
                self.postpone(server, cause).await
            }
            Err(failure) if matches!(failure.code, Some(400 | 403 | 422)) => {
                reservations::give_back(term, &key);
                (self.end(server, State::Unhealthy, refused(failure.message))).await
            }
            Err(failure) if failure.code == Some(409) => {
                if self.has_pod(server).await? {
                    return Ok(());
                }
                let message = "another pod has this server's name".to_owned();
                self.postpone(server, Cause::new("NameTaken", message))
                    .await
            }
            // Such as an admission webhook that is down.
            Err(failure) if failure.code == Some(500) => {
                let cause = Cause::new("PodNotCreated", failure.message);
                self.postpone(server, cause).await
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// A pod that names its node bypasses the scheduler. It would be withheld and replaced for ever.
    fn trouble_with_named_node(&self, spec: &ServerSpec) -> Option<Cause> {
        let name = spec
            .pod_field("nodeName")?
            .as_str()
            .filter(|it| !it.is_empty())?;
        let node = self.term.nodes.get(&ObjectKey::new("", name));
        let reason = NodeFacts::trouble(node.as_deref())?;
        let message = format!("the template names the node {name}");
        Some(Cause::new(reason, message))
    }

    pub(super) async fn postpone(&self, server: &GameServer, cause: Cause) -> anyhow::Result<()> {
        (self.term.queues.servers).add_after(ServerKey::of(server), RETRY);
        if server.status().reason.as_ref() == Some(&cause.reason) {
            return Ok(());
        }
        self.change(server, move |server| {
            if server.state() == State::Starting {
                server.explain(&cause.reason, cause.message.as_deref());
            }
        })
        .await
    }
}
