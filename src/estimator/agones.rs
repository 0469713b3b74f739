//! Agones's servers and fleets, as entries of the same inventory as ours.

use kube::ResourceExt;

use super::inventory::Sighting;
use super::roadstead::{has_free_seat, superseded};
use crate::proto::estimator as wire;
use crate::resources::agones::{Fleet, REQUEST_LABEL, Server};
use crate::resources::game_server::AGONES_FLEET_LABEL;

pub fn sight(server: &Server) -> Sighting {
    let ready_labels = server.is_ready().then(|| {
        let mut labels = server.labels().clone();
        // It is left from an earlier match, and would make a pool of each server that is reused.
        labels.remove(REQUEST_LABEL);
        labels
    });
    let claim = server.live_claim().map(|claim| {
        let details = wire::Claim {
            attempts: claim.attempts,
            supersedes: claim.supersedes.iter().map(superseded).collect(),
            ..wire::Claim::default()
        };
        (claim.request_id, details)
    });
    let fleet = server.labels().get(AGONES_FLEET_LABEL);
    Sighting {
        fleet: fleet.cloned().unwrap_or_default(),
        ready_labels,
        has_seat: (server.is_allocated())
            .then(|| has_free_seat(&server.counters(), &server.lists())),
        claims: Vec::from_iter(claim),
    }
}

/// It has no room, since Agones starts no server for a request that waits.
pub fn growth(fleet: &Fleet) -> wire::Fleet {
    let mut labels = fleet.server_labels();
    labels.insert(AGONES_FLEET_LABEL.into(), fleet.name_any());
    wire::Fleet {
        labels,
        ..wire::Fleet::default()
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
            let seen = sight(&serde_json::from_value(server).unwrap());
            let words = [
                (seen.ready_labels.is_some_and(|it| it.len() == 1), "ready"),
                (seen.has_seat == Some(true), "joinable"),
                (seen.claims.iter().any(|(id, _)| id == "m"), "claimed"),
            ];
            let said: Vec<_> = words.iter().filter(|it| it.0).map(|it| it.1).collect();
            assert_eq!(said.join(" "), expected, "{state} {allocated_at} {claim}");
            assert_eq!(seen.fleet, "arena");
        }
    }
}
