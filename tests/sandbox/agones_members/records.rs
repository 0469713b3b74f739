//! What the hub knows of an Agones member through its estimator alone.

use anyhow::ensure;
use futures::future::join_all;
use reqwest::Method;

use super::{Studio, request};
use crate::harness::*;

impl Studio {
    pub(super) async fn records_how_each_match_ended(&self) {
        let (first, second) = (self.sandbox.hub(0), self.sandbox.hub(1));
        let record_has = async |id: &str, field: &str, value: &str| {
            eventually(&format!("the {field} of {id} to be {value}"), async || {
                let path = format!("/matches/{id}");
                let record = Reply::of(second.request(Method::GET, &path)).await?.body;
                ensure!(record[field] == value, "{record}");
                Ok(record)
            })
            .await
        };
        let endings = [
            ("Shutdown", "COMPLETED"),
            ("RequestReady", "COMPLETED"),
            ("Unhealthy", "UNHEALTHY"),
            ("delete", "DELETED"),
            ("release", "RELEASED"),
        ];
        let mut servers = Vec::new();
        for (id, _) in endings {
            self.agones.add_server().await;
            servers.push(first.allocate(request(id)).await.ok());
        }
        let end = async |((id, outcome), server): ((&str, &str), Value)| {
            let name = text(&server["gameServer"]);
            record_has(id, "state", "ALLOCATED").await;
            let result = json!({"agones.dev/sdk-result": id});
            (self
                .agones
                .patch(name, json!({"metadata": {"annotations": result}})))
            .await;
            match id {
                "delete" => self.agones.delete(name).await,
                "release" => drop(first.release(id).await.ok()),
                state => drop(
                    self.agones
                        .patch(name, json!({"status": {"state": state}}))
                        .await,
                ),
            }
            let record = record_has(id, "outcome", outcome).await;
            assert_eq!(record["annotations"], result);
            assert_eq!([&record["state"], &record["fleet"]], ["ENDED", "arena"]);
            for field in ["cluster", "gameServer", "nodeName", "startTime"] {
                assert_eq!(text(&record[field]), text(&server[field]), "{field}");
            }
            assert_eq!(record["decision"]["attempts"][0]["cluster"], "old");
        };
        join_all(endings.into_iter().zip(servers).map(end)).await;
        // A caller of Agones has since joined this match, which goes on.
        record_has("b", "state", "ALLOCATED").await;
    }

    pub(super) async fn says_what_is_true_of_its_fleet(&self) {
        let hub = self.sandbox.hub(0);
        self.agones.add_server().await;
        eventually("the status to count the Ready server as room", async || {
            let status = Reply::of(hub.request(Method::GET, "/status")).await?.body;
            let mut fleets = status["fleets"].as_array().into_iter().flatten();
            let counts = (fleets.find(|it| it["cluster"] == "old"))
                .map(|it| json!([it["ready"], it["allocated"], it["room"]]));
            ensure!(counts == Some(json!([1, 1, 1])), "{status}");
            ensure!(
                !status["problems"].to_string().contains("FLEET_FULL"),
                "{status}"
            );
            Ok(())
        })
        .await;
        let mistyped = json!({"selectors": [{"matchLabels": {"agones.dev/fleet": "areena"}}]});
        let reply = hub.allocate(mistyped).await.refused(429, "NO_CAPACITY");
        assert_eq!(
            reply.detail("ErrorInfo")["metadata"]["old"],
            "NO_MATCHING_SERVER"
        );
        let field = "selectors[0].matchLabels[agones.dev/fleet]: ";
        assert!(text(&reply.body["message"]).starts_with(field), "{reply:?}");
    }
}
