//! The flags that say when a server has failed to start, and how long a failed one stays.

use jiff::SignedDuration;

use crate::watched::nodes::NodeRules;

#[derive(Clone, Debug, clap::Args)]
pub struct Rules {
    #[command(flatten)]
    pub nodes: NodeRules,
    /// How long after its scheduling a pod may still report an error, such as a failed image pull
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    pub start_error_timeout: SignedDuration,
    /// How long after its scheduling a server must be Ready, unless its spec says otherwise
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_timeout)]
    pub start_timeout: SignedDuration,
    /// How long a server may wait for a node
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_timeout)]
    pub unschedulable_timeout: SignedDuration,
    /// How many failed pods of each fleet stay for their logs: this many that had a match, and as many that had none
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    pub failed_pods_per_fleet: u8,
    /// How long such a pod stays
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_timeout)]
    pub failed_pod_ttl: SignedDuration,
}

fn parse_timeout(text: &str) -> Result<SignedDuration, &'static str> {
    (text.parse().ok())
        .filter(SignedDuration::is_positive)
        .ok_or("expected a duration above zero, such as 90s or 15m")
}
