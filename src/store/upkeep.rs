//! Looks after a running etcd: its readiness, its peers, its space and its CAs.

use std::time::Duration;

use roadstead_model::hubs::CHANGE_INTERVAL;
use roadstead_platform::transport::pki;
use roadstead_proto::etcd::StatusResponse;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::args::Args;
use crate::client::Client;
use crate::membership::{Cluster, PeerState, has_lost_majority};
use crate::metrics::Metrics;
use crate::peers;
use crate::reconfigure::Reconfiguration;
use crate::space::Space;
use crate::tls::TlsFiles;
use crate::wanted::Wanted;

const INTERVAL: Duration = Duration::from_secs(1);
/// A member that is starting should be reported ready soon after it is.
const INTERVAL_WITHOUT_LEADER: Duration = Duration::from_millis(250);
/// A restart and an election fit in this time. A member that has had no leader for as long serves
/// nobody, so it restarts without a turn.
const RESTART_TURN: Duration = Duration::from_secs(10);
const DEFRAGMENT_TURN: Duration = Duration::from_secs(60);

#[derive(PartialEq)]
pub enum Restart {
    WithData,
    WithoutData,
}

pub struct Upkeep<'a> {
    args: &'a Args,
    metrics: &'a Metrics,
    client: Client,
    /// etcd reads its certificate for each connection, but its CAs only when it starts.
    loaded_ca: String,
    store_name: String,
    tls: TlsFiles,
    reconfiguration: Reconfiguration,
    had_leader_at: Instant,
    defragment_after: Instant,
}

impl<'a> Upkeep<'a> {
    pub fn new(args: &'a Args, metrics: &'a Metrics, tls: TlsFiles) -> Self {
        Self {
            args,
            metrics,
            client: Client::new(),
            loaded_ca: tls.ca.clone(),
            store_name: tls.store_name(args),
            tls,
            reconfiguration: Reconfiguration::default(),
            had_leader_at: Instant::now(),
            defragment_after: Instant::now(),
        }
    }

    /// Returns when etcd must be started again.
    pub async fn run(mut self) -> Restart {
        loop {
            if let Ok(current) = TlsFiles::read(&self.args.tls_dir) {
                self.tls = current;
            }
            if self.tls.store_name(self.args) != self.store_name {
                tracing::info!("discarding the data, since the hub no longer uses this store");
                return Restart::WithoutData;
            }
            let expiry = pki::expiry(&self.tls.credentials.cert).unwrap_or(0);
            self.metrics.certificate_expiry.set(expiry);
            let status = self.client.status().await.ok();
            let status = status.filter(|status| status.leader != 0);
            (self.metrics).set_waiting_for(waiting_for(status.as_ref()));
            let outcome = match &status {
                Some(status) => self.pass_with_leader(status).await,
                None => Ok(self.pass_without_leader().await),
            };
            match outcome {
                Ok(Some(restart)) => return restart,
                Ok(None) => {}
                Err(error) => tracing::warn!(cause = error.message(), "upkeep will be retried"),
            }
            let is_changing =
                (self.tls.settings.as_ref()).is_some_and(|it| !it.roster.is_settled());
            let pause = match status {
                None => INTERVAL_WITHOUT_LEADER,
                Some(_) if is_changing => CHANGE_INTERVAL,
                Some(_) => INTERVAL,
            };
            sleep(pause).await;
        }
    }

    async fn pass_without_leader(&self) -> Option<Restart> {
        let survey = self.survey().await;
        if survey.is_some_and(|(ours, survey)| has_lost_majority(&ours, &survey)) {
            tracing::warn!("discarding the data, since most members have lost theirs");
            return Some(Restart::WithoutData);
        }
        if self.tls.ca != self.loaded_ca && self.had_leader_at.elapsed() > RESTART_TURN {
            tracing::info!("restarting etcd without a leader, since the CAs have changed");
            return Some(Restart::WithData);
        }
        None
    }

    async fn pass_with_leader(
        &mut self,
        status: &StatusResponse,
    ) -> Result<Option<Restart>, Status> {
        self.had_leader_at = Instant::now();
        if self.tls.ca != self.loaded_ca && self.client.take_turn(RESTART_TURN).await? {
            tracing::info!("restarting etcd, since the CAs have changed");
            return Ok(Some(Restart::WithData));
        }
        let own_id = status.header.map_or(0, |header| header.member_id);
        let space = Space {
            size: status.db_size,
            in_use: status.db_size_in_use,
            quota: self.args.quota,
        };
        if space.needs_defragmenting() {
            self.defragment(space).await?;
        } else if space.has_room() && !status.errors.is_empty() {
            self.clear_alarms(own_id).await?;
        }
        if status.leader != own_id {
            self.reconfiguration = Reconfiguration::default();
        } else if (self.args.peers.len() > 1 || self.tls.settings.is_some())
            && let Some((ours, survey)) = self.survey().await
        {
            let settings = self.tls.settings.as_ref();
            (self
                .reconfiguration
                .pass(&self.client, own_id, &ours, &survey, settings))
            .await?;
        }
        Ok(None)
    }

    async fn own_cluster(&self) -> Option<Cluster> {
        match peers::ask(
            &self.args.name,
            &self.args.peer_listen.to_string(),
            &self.tls,
        )
        .await
        {
            PeerState::Running(cluster) => Some(cluster),
            _ => None,
        }
    }

    async fn survey(&self) -> Option<(Cluster, Vec<(Wanted, PeerState)>)> {
        let ours = self.own_cluster().await?;
        let own = PeerState::Running(ours.clone());
        Some((ours, peers::survey(self.args, &self.tls, own).await))
    }

    /// While another member is down the store cannot spare this one, unless it is full.
    async fn defragment(&mut self, space: Space) -> Result<(), Status> {
        if Instant::now() < self.defragment_after {
            return Ok(());
        }
        let is_up = |(_, state): &(Wanted, PeerState)| matches!(state, PeerState::Running(_));
        let all_are_up = (self.survey().await).is_some_and(|(_, survey)| survey.iter().all(is_up));
        let may_pause = all_are_up || !space.has_room();
        if !may_pause || !self.client.take_turn(DEFRAGMENT_TURN).await? {
            return Ok(());
        }
        // One that fails, as on a full disk, must not stop the member again every second.
        self.defragment_after = Instant::now() + DEFRAGMENT_TURN;
        self.client.defragment(DEFRAGMENT_TURN).await?;
        self.metrics.defragmentations.inc();
        tracing::info!(size = space.size, in_use = space.in_use, "defragmented");
        Ok(())
    }

    /// Clears this member's alarm, and any that a member left behind when it was removed.
    async fn clear_alarms(&self, own_id: u64) -> Result<(), Status> {
        let alarms = self.client.space_alarms().await?;
        let ours = self.own_cluster().await;
        let is_gone =
            |id| (ours.as_ref()).is_some_and(|it| it.members.iter().all(|member| member.id != id));
        for id in alarms.into_iter().filter(|&id| id == own_id || is_gone(id)) {
            self.client.clear_space_alarm(id).await?;
            tracing::info!("cleared an alarm, since there is room again");
        }
        Ok(())
    }
}

/// A rollout stops the next member once this one is ready, so it must count towards the majority.
fn waiting_for(status_with_leader: Option<&StatusResponse>) -> Option<&'static str> {
    match status_with_leader {
        None => Some("a leader"),
        Some(status) => status.is_learner.then_some("its vote"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_ready_only_once_it_votes() {
        for (is_learner, expected) in [(true, Some("its vote")), (false, None)] {
            let status = StatusResponse {
                is_learner,
                ..StatusResponse::default()
            };
            assert_eq!(waiting_for(Some(&status)), expected);
        }
    }
}
