//! What the agent exports.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;

use super::store::Store;

/// Counts servers when scraped, so that a fleet's series end with it.
pub struct ServerCounts(pub Store);

impl std::fmt::Debug for ServerCounts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("ServerCounts")
    }
}

impl Collector for ServerCounts {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let fleets: Vec<_> = self.0.transact(|table| {
            let fleets = table.index().fleets();
            fleets
                .map(|(key, census)| (key.clone(), census.tally(|_| true)))
                .collect()
        });
        let help = "Game servers that have not ended.";
        let mut family =
            encoder.encode_descriptor("agent_servers", help, None, MetricType::Gauge)?;
        for (fleet, tally) in &fleets {
            for (state, count) in [
                ("Starting", tally.starting),
                ("Ready", tally.ready),
                ("Allocated", tally.busy),
            ] {
                let labels = [
                    ("namespace", &*fleet.namespace),
                    ("fleet", &*fleet.name),
                    ("state", state),
                ];
                ConstGauge::new(count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
