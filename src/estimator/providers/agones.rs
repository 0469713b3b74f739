//! Summarizes Agones's servers and fleets for the inventory.

use kube::ResourceExt;
use roadstead_model::resources::agones::{ABANDONED, Fleet, REQUEST_LABEL, Server};
use roadstead_model::resources::game_server::AGONES_FLEET_LABEL;
use roadstead_model::routing::Attribute;
use roadstead_proto::estimator as wire;

use super::native::has_free_seat;
use crate::inventory::{FleetSummary, ServerSummary};

pub fn summarize_server(server: &Server) -> ServerSummary {
    let mut labels = server.labels().clone();
    // This label is left from an earlier match, and would put each reused server in its own pool.
    labels.retain(|key, value| key != REQUEST_LABEL || value == ABANDONED);
    let (counters, lists) = (server.status.counters(), server.status.lists());
    let fleet = server.labels().get(AGONES_FLEET_LABEL);
    ServerSummary {
        fleet: fleet.cloned().unwrap_or_default(),
        labels: (!server.has_ended()).then_some(labels),
        seats: Attribute::of_seats(&counters, &lists),
        is_ready: server.is_ready(),
        is_allocated: server.is_allocated(),
        has_free_seat: (server.is_allocated()).then(|| has_free_seat(&counters, &lists)),
        request_ids: Vec::from_iter(server.live_claim().map(|it| it.request_id)),
    }
}

/// An Agones fleet reports no room, since Agones starts no server for a request that waits.
pub fn summarize_fleet(fleet: &Fleet) -> FleetSummary {
    let mut labels = fleet.server_labels();
    labels.insert(AGONES_FLEET_LABEL.into(), fleet.name_any());
    let template = fleet.server_seats();
    FleetSummary {
        entry: wire::Fleet {
            labels,
            ..wire::Fleet::default()
        },
        seats: Attribute::of_seats(&template.counters(), &template.lists()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_live_only_while_its_own_match_is() {
        let claim = r#"{"requestId":"m","fingerprint":"f","expires":"2030-01-01T00:00:10Z","attempts":["a"]}"#;
        let abandoned = claim.replace(r#"["a"]"#, "[]");
        for (state, allocated_at, claim, deleted, expected) in [
            ("Allocated", "00:00:01.5Z", claim, false, "joinable claimed"),
            (
                "Allocated",
                "02:00:14+02:00",
                claim,
                false,
                "joinable claimed",
            ),
            ("Allocated", "00:00:16Z", claim, false, "joinable"),
            ("Allocated", "noon", claim, false, "joinable"),
            ("Allocated", "00:00:01Z", &abandoned, false, "joinable"),
            ("Allocated", "00:00:01Z", "{", false, "joinable"),
            ("Allocated", "00:00:01Z", claim, true, ""),
            ("Ready", "00:00:01Z", claim, false, "ready"),
            ("Ready", "00:00:01Z", claim, true, ""),
            ("Reserved", "00:00:01Z", claim, false, ""),
        ] {
            let server = json!({
                "metadata": {
                    "name": "arena-1",
                    "deletionTimestamp": deleted.then_some("2030-01-01T00:01:00Z"),
                    "labels": {"agones.dev/fleet": "arena", "roadstead.dev/request": "0f"},
                    "annotations": {
                        "agones.dev/last-allocated": format!("2030-01-01T{allocated_at}"),
                        "roadstead.dev/claim": claim,
                    },
                },
                "status": {"state": state, "ports": null, "addresses": null, "players": null,
                           "lists": {"players": {"capacity": 2, "values": null}}},
            });
            let seen = summarize_server(&serde_json::from_value(server).unwrap());
            let words = [
                (
                    seen.is_ready && seen.labels.is_some_and(|it| it.len() == 1),
                    "ready",
                ),
                (seen.has_free_seat == Some(true), "joinable"),
                (seen.request_ids == ["m"], "claimed"),
            ];
            let said: Vec<_> = words.iter().filter(|it| it.0).map(|it| it.1).collect();
            assert_eq!(said.join(" "), expected, "{state} {allocated_at} {claim}");
            assert_eq!(seen.fleet, "arena");
        }
    }
}
