//! The series of each fleet's servers. Only the leader has them, so a sum counts each server once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use roadstead_model::resources::game_server::{GameServer, State};

use crate::cause::RETIRED;
use crate::keys::{FleetKey, fleet_of};

const STATES: [(State, &str); 7] = [
    (State::Starting, "Starting"),
    (State::Ready, "Ready"),
    (State::Held, "Held"),
    (State::Reserved, "Reserved"),
    (State::Allocated, "Allocated"),
    (State::Unhealthy, "Unhealthy"),
    (State::Shutdown, "Shutdown"),
];
const START_SECONDS: [f64; 12] = [0.5, 1., 2., 5., 10., 20., 30., 60., 120., 180., 300., 600.];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Milestone {
    Created,
    Ended,
    Retired,
    Crashed,
    Unhealthy,
    Deleted,
}

#[rustfmt::skip]
const MILESTONES: [(Milestone, &str, &str); 6] = [
    (Milestone::Created, "agent_servers_created", "Servers created."),
    (Milestone::Ended, "agent_servers_ended", "Servers shut down by their game or a caller."),
    (Milestone::Retired, "agent_servers_retired", "Idle servers shut down by their fleet."),
    (Milestone::Crashed, "agent_servers_crashed", "Servers whose game exited with an error."),
    (Milestone::Unhealthy, "agent_servers_unhealthy", "Servers that failed in any other way."),
    (Milestone::Deleted, "agent_servers_deleted", "Servers deleted."),
];

#[derive(Clone, Copy, Debug)]
pub struct FleetGauges {
    pub desired: u32,
    pub waiting: u32,
    pub healthy: bool,
}

#[derive(Clone, Debug)]
struct Series {
    /// This is `None` once the fleet is gone. Its series then end with its last server.
    gauges: Option<FleetGauges>,
    states: BTreeMap<State, u32>,
    milestones: BTreeMap<Milestone, u64>,
    starts: Histogram,
}

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub struct ServerMetrics(Arc<Mutex<BTreeMap<FleetKey, Series>>>);

impl ServerMetrics {
    pub fn describe(&self, fleet: &FleetKey, gauges: Option<FleetGauges>) {
        self.update(fleet.clone(), |series| series.gauges = gauges);
    }

    pub fn projected(&self, before: Option<&GameServer>, after: Option<&GameServer>) {
        let fleet_and_state = |server: &GameServer| (owner(server), server.state());
        let (was, is) = (before.map(fleet_and_state), after.map(fleet_and_state));
        if was == is {
            return;
        }
        // Adding comes first, so that the series survive a change to their only server.
        if let Some((fleet, state)) = is {
            self.update(fleet, |it| *it.states.entry(state).or_default() += 1);
        }
        if let Some((fleet, state)) = was {
            let existed = before.is_some_and(|it| it.metadata.resource_version.is_some());
            self.update(fleet, |series| {
                (series.states.entry(state)).and_modify(|count| *count = count.saturating_sub(1));
                if existed && after.is_none() {
                    series.reach(Milestone::Deleted);
                }
            });
        }
    }

    pub fn stored(&self, before: Option<&GameServer>, after: &GameServer) {
        let milestone = match (before, after.state(), after.status().reason.as_deref()) {
            (None, ..) => Milestone::Created,
            (Some(before), ..) if before.state().is_final() => return,
            (_, State::Shutdown, Some(RETIRED)) => Milestone::Retired,
            (_, State::Shutdown, _) => Milestone::Ended,
            (_, State::Unhealthy, Some("Crashed" | "OOMKilled")) => Milestone::Crashed,
            (_, State::Unhealthy, _) => Milestone::Unhealthy,
            _ => return,
        };
        self.update(owner(after), |series| series.reach(milestone));
    }

    pub fn started(&self, server: &GameServer, took: Duration) {
        self.update(owner(server), |it| it.starts.observe(took.as_secs_f64()));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn update(&self, fleet: FleetKey, change: impl FnOnce(&mut Series)) {
        let mut fleets = self.0.lock();
        let mut series = fleets.remove(&fleet).unwrap_or_else(|| Series {
            gauges: None,
            states: BTreeMap::new(),
            milestones: BTreeMap::new(),
            starts: Histogram::new(START_SECONDS),
        });
        change(&mut series);
        if series.gauges.is_some() || series.states.values().any(|count| *count > 0) {
            fleets.insert(fleet, series);
        }
    }
}

impl Series {
    fn reach(&mut self, milestone: Milestone) {
        *self.milestones.entry(milestone).or_default() += 1;
    }
}

/// A namespace's standalone servers count as a fleet without a name.
fn owner(server: &GameServer) -> FleetKey {
    fleet_of(server).unwrap_or_else(|| FleetKey::new(&server.namespace().unwrap_or_default(), ""))
}

impl Collector for ServerMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        // Allocations wait for this lock, so it is not held while text is written.
        let fleets = self.0.lock().clone();
        let labelled = || {
            (fleets.iter())
                .map(|(key, it)| ([("namespace", &*key.namespace), ("fleet", &*key.name)], it))
        };

        let help = "Game servers.";
        let mut family =
            encoder.encode_descriptor("agent_servers", help, None, MetricType::Gauge)?;
        for ([namespace, fleet], series) in labelled() {
            for (state, name) in STATES {
                let count = series.states.get(&state).copied().unwrap_or(0);
                let labels = [namespace, fleet, ("state", name)];
                ConstGauge::new(count).encode(family.encode_family(&labels)?)?;
            }
        }

        for (milestone, name, help) in MILESTONES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, series) in labelled() {
                let count = series.milestones.get(&milestone).copied().unwrap_or(0);
                ConstCounter::new(count).encode(family.encode_family(&labels)?)?;
            }
        }

        let name = "agent_server_start_duration_seconds";
        let help = "Time from a server's creation until a request can have it.";
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, series) in labelled() {
            series.starts.encode(family.encode_family(&labels)?)?;
        }

        let mut gauge = |name: &str, help: &str, read: fn(FleetGauges) -> u32| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, gauges) in labelled().filter_map(|(labels, it)| Some((labels, it.gauges?)))
            {
                ConstGauge::new(read(gauges)).encode(family.encode_family(&labels)?)?;
            }
            Ok(())
        };
        gauge(
            "agent_fleet_desired_servers",
            "Idle servers asked for.",
            |it| it.desired,
        )?;
        gauge(
            "agent_fleet_waiting_requests",
            "Requests that wait.",
            |it| it.waiting,
        )?;
        gauge(
            "agent_fleet_healthy",
            "0 after too many crashes, or while matches fail.",
            |it| it.healthy.into(),
        )
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::registry::Registry;
    use roadstead_model::fixtures::server;

    use super::*;

    fn scrape(metrics: &ServerMetrics) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(metrics.clone()));
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        text
    }

    #[test]
    fn each_ending_counts_once_and_the_series_end_with_the_fleet() {
        let (metrics, fleet) = (ServerMetrics::default(), FleetKey::new("default", "arena"));
        let gauges = FleetGauges {
            desired: 2,
            waiting: 0,
            healthy: true,
        };
        metrics.describe(&fleet, Some(gauges));
        for (state, reason) in [
            (State::Shutdown, "Released"),
            (State::Shutdown, RETIRED),
            (State::Unhealthy, "Crashed"),
            (State::Unhealthy, "OOMKilled"),
            (State::Unhealthy, "NodeLost"),
        ] {
            let (ready, mut ended) = (server("a", State::Ready), server("a", State::Ready));
            ended.end(state, reason, None);
            for (before, after) in [
                (None, &ready),
                (Some(&ready), &ended),
                (Some(&ended), &ended),
            ] {
                metrics.projected(before, Some(after));
                metrics.stored(before, after);
            }
            metrics.projected(Some(&ended), None);
        }
        let last = server("b", State::Held);
        metrics.projected(None, Some(&last));
        metrics.describe(&fleet, None);

        let (text, labels) = (scrape(&metrics), r#"namespace="default",fleet="arena""#);
        for (name, count) in [
            ("created", 5),
            ("ended", 1),
            ("retired", 1),
            ("crashed", 2),
            ("unhealthy", 1),
            ("deleted", 5),
        ] {
            let line = format!("agent_servers_{name}_total{{{labels}}} {count}\n");
            assert!(text.contains(&line), "{line}{text}");
        }
        for (state, count) in [("Held", 1), ("Ready", 0), ("Unhealthy", 0)] {
            assert!(text.contains(&format!(
                "agent_servers{{{labels},state=\"{state}\"}} {count}\n"
            )));
        }
        metrics.projected(Some(&last), None);
        assert!(!scrape(&metrics).contains("arena"));
    }
}
