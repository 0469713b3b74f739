//! Checks the game's health in the sidecar, so that pings cost the cluster nothing.

use std::time::Duration;

use futures::StreamExt;
use roadstead_model::resources::server_spec::{Health, Sdk};
use tokio::time::sleep;

use super::game::Game;

/// PlayFab games are used to having this long for their first heartbeat.
const FIRST_HEARTBEAT_SECONDS: u32 = 60;

/// Returns once the game has been found unhealthy, or at once if health checking is disabled.
pub async fn monitor(game: &Game) {
    let mut versions = std::pin::pin!(game.versions());
    let spec = versions.next().await.map(|server| server.spec.own.clone());
    let Some(spec) = spec.filter(|spec| !spec.health().disabled()) else {
        return;
    };
    let (sdk, health) = (spec.sdk(), spec.health());
    // The clock runs only while the game's container does, so a slow image pull is not a failure.
    let mut running = game.running();
    while running.wait_for(|running| *running).await.is_ok() {
        tokio::select! {
            _ = running.changed() => {}
            () = wait_for_missed_pings(game, sdk, health) => {
                // A PlayFab game makes a new request for each heartbeat, so a restart cannot
                // explain its silence.
                if sdk == Sdk::PlayFab || !game.excuse_silence() {
                    tracing::warn!("the game has stopped sending health pings");
                    return game.unhealthy();
                }
                tracing::warn!("the game has sent no health ping since the sidecar restarted");
            }
        }
    }
}

/// Resolves when too many periods in a row have passed without a ping. Counting periods, rather
/// than the time since the last ping, makes a pause of the whole machine cost only one.
async fn wait_for_missed_pings(game: &Game, sdk: Sdk, health: Health) {
    let seconds = |seconds: i32| Duration::from_secs(seconds.try_into().unwrap_or(0));
    if sdk == Sdk::PlayFab && health.initial_delay_seconds.is_none() {
        for _ in 0..FIRST_HEARTBEAT_SECONDS {
            sleep(seconds(1)).await;
            if game.take_ping() {
                break;
            }
        }
    } else {
        sleep(seconds(health.initial_delay_seconds())).await;
    }
    let mut missed = 0;
    while missed < health.failure_threshold().max(1) {
        sleep(seconds(health.period_seconds().max(1))).await;
        missed = if game.take_ping() { 0 } else { missed + 1 };
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::resources::game_server::{GameServer, State};
    use roadstead_model::sdk::Action;
    use tokio::time::{Instant, sleep_until, timeout};
    use tokio_util::sync::CancellationToken;

    use super::*;

    enum Event {
        Running(bool),
        Ping,
    }
    use Event::{Ping, Running};

    /// Returns the second at which the game is found unhealthy, if that is within an hour.
    async fn unhealthy_at(health: Health, script: &[(u64, Event)]) -> Option<u64> {
        unhealthy_at_for(Sdk::Agones, health, script).await
    }

    async fn unhealthy_at_for(sdk: Sdk, health: Health, script: &[(u64, Event)]) -> Option<u64> {
        let game = Game::new(CancellationToken::new(), None);
        let mut server = GameServer::default();
        server.spec.own.sdk = Some(sdk);
        server.spec.own.health = Some(health);
        let start = Instant::now();
        let play = async {
            for (second, event) in script {
                sleep_until(start + Duration::from_secs(*second)).await;
                match event {
                    Running(running) => game.report(server.clone(), *running, &Default::default()),
                    Ping => game.ping(),
                }
            }
        };
        let called = async {
            assert_eq!(game.call_after(0).await.action, Action::Unhealthy);
            start.elapsed().as_secs()
        };
        let all = async { tokio::join!(called, play, monitor(&game)).0 };
        timeout(Duration::from_secs(3600), all).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn three_silent_periods_after_the_delay_are_fatal() {
        let table = [
            (vec![(0, Running(true))], Some(20)),
            (vec![(0, Running(false))], None),
            (vec![(0, Running(false)), (600, Running(true))], Some(620)),
            (vec![(0, Running(true)), (19, Ping)], Some(35)),
            (vec![(0, Running(true)), (19, Ping), (34, Ping)], Some(50)),
            (vec![(0, Running(true)), (12, Running(true))], Some(20)),
            (
                vec![
                    (0, Running(true)),
                    (18, Running(false)),
                    (30, Running(true)),
                ],
                Some(50),
            ),
        ];
        for (row, (script, expected)) in table.iter().enumerate() {
            assert_eq!(
                unhealthy_at(Health::default(), script).await,
                *expected,
                "row {row}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_playfab_game_has_a_minute_for_its_first_heartbeat() {
        let unhealthy_at =
            async |script| unhealthy_at_for(Sdk::PlayFab, Health::default(), script).await;
        assert_eq!(unhealthy_at(&[(0, Running(true))]).await, Some(75));
        assert_eq!(
            unhealthy_at(&[(0, Ping), (0, Running(true))]).await,
            Some(16)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn silence_after_a_restart_costs_an_idle_server_its_lease_and_ends_no_match() {
        for (sdk, state, pings_once, ends, is_given_out) in [
            (Sdk::Agones, State::Allocated, false, false, true),
            (Sdk::Agones, State::Ready, false, false, false),
            (Sdk::Agones, State::Allocated, true, true, false),
            (Sdk::PlayFab, State::Allocated, false, true, false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let start = || Game::new(CancellationToken::new(), Some(folder.path().join("calls")));
            drop(start());
            let (game, mut server) = (start(), GameServer::default());
            server.spec.own.sdk = Some(sdk);
            server.spec.revision = Some("arena-1".into());
            server.enter(state);
            game.report(server, true, &Default::default());
            assert!(game.may_be_allocated());
            if pings_once {
                game.ping();
            }
            let monitored = timeout(Duration::from_secs(3600), monitor(&game)).await;
            assert_eq!(
                (monitored.is_ok(), game.may_be_allocated()),
                (ends, is_given_out)
            );
            game.ping();
            assert_eq!(game.may_be_allocated(), !ends);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_spec_sets_the_terms() {
        let mut health = Health {
            disabled: None,
            period_seconds: Some(2),
            failure_threshold: Some(4),
            initial_delay_seconds: Some(60),
        };
        assert_eq!(unhealthy_at(health, &[(0, Running(true))]).await, Some(68));
        health.disabled = Some(true);
        assert_eq!(unhealthy_at(health, &[(0, Running(true))]).await, None);
    }
}
