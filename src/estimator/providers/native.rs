//! Summarizes Roadstead's own servers and fleets for the inventory.

use std::collections::BTreeMap;

use kube::ResourceExt;
use roadstead_model::resources::counters::{Counter, List};
use roadstead_model::resources::fleet::Fleet;
use roadstead_model::resources::game_server::{AGONES_FLEET_LABEL, FLEET_LABEL, GameServer, State};
use roadstead_model::routing::Attribute;
use roadstead_proto::{estimator as wire, v1};

use crate::inventory::{FleetSummary, ServerSummary};

/// Any other reason on a fleet's Ready condition means that its servers fail to start.
const HEALTHY_REASONS: [&str; 8] = [
    "Canary",
    "MatchesFailing",
    "BufferFull",
    "Filling",
    "Updating",
    "AtMaxReplicas",
    "NoRoomToSurge",
    "InvalidSchedule",
];

pub fn summarize_server(server: &GameServer) -> ServerSummary {
    let status = server.status();
    ServerSummary {
        fleet: server.fleet().unwrap_or_default().to_owned(),
        labels: (!server.state().is_final()).then(|| server.promised_labels().into_owned()),
        seats: Attribute::of_seats(&status.counters, &status.lists),
        is_ready: server.is_available(),
        is_allocated: server.state() == State::Allocated,
        has_free_seat: (server.is_joinable())
            .then(|| has_free_seat(&status.counters, &status.lists)),
        request_ids: Vec::from_iter(server.live_claims().iter().map(|it| it.request_id.clone())),
    }
}

pub fn has_free_seat(counters: &BTreeMap<String, Counter>, lists: &BTreeMap<String, List>) -> bool {
    counters.values().any(|it| it.available() > 0) || lists.values().any(|it| it.available() > 0)
}

pub fn summarize_fleet(fleet: &Fleet) -> FleetSummary {
    let mut labels = fleet.spec.server_template().metadata.labels;
    labels.extend([FLEET_LABEL, AGONES_FLEET_LABEL].map(|key| (key.into(), fleet.name_any())));
    let mut conditions = fleet.status.iter().flat_map(|status| &status.conditions);
    let is_failing =
        conditions.any(|it| it.type_ == "Ready" && !HEALTHY_REASONS.contains(&&*it.reason));
    let busy = fleet.status.as_ref().map_or(0, |status| status.busy());
    let room = match is_failing || fleet.metadata.deletion_timestamp.is_some() {
        true => 0,
        false => fleet.spec.max_replicas.saturating_sub(busy),
    };
    let spec = &fleet.spec.template.spec;
    let unhealthy = fleet.status.as_ref().and_then(|it| it.unhealthy());
    FleetSummary {
        entry: wire::Fleet {
            labels,
            room,
            unhealthy: unhealthy.map(|it| v1::Unhealthy {
                reason: it.reason.clone(),
                message: it.message.clone(),
            }),
            ..wire::Fleet::default()
        },
        seats: Attribute::of_seats(&spec.counters, &spec.lists),
    }
}
