//! The sidecar's flags.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use roadstead_platform::telemetry;

use crate::gsdk::config::BuildMetadata;

#[derive(clap::Args)]
pub struct Args {
    /// Serve a game on this machine, with no cluster
    #[arg(long, conflicts_with = "agent")]
    pub(crate) local: bool,
    /// With --local: a GameServer in YAML or JSON, read again when it changes
    #[arg(long, short, conflicts_with = "agent")]
    pub(crate) file: Option<PathBuf>,
    /// With --local: the address to listen on, for a game in a container [default: 127.0.0.1]
    #[arg(long, conflicts_with = "agent")]
    pub(crate) address: Option<IpAddr>,
    /// The port of the Agones SDK over gRPC
    #[arg(long, env = "AGONES_SDK_GRPC_PORT", default_value_t = 9357)]
    pub(crate) grpc_port: u16,
    /// The port of the Agones SDK over REST, and of the GSDK's heartbeats
    #[arg(long, env = "AGONES_SDK_HTTP_PORT", default_value_t = 9358)]
    pub(crate) http_port: u16,
    /// Serve PlayFab's GSDK too, and write its configuration under this folder
    #[arg(long, env = "ROADSTEAD_GSDK_FOLDER", value_name = "FOLDER")]
    pub(crate) gsdk_folder: Option<PathBuf>,
    /// The GSDK's build metadata, as an object of strings
    #[arg(long, env = "ROADSTEAD_BUILD_METADATA", value_name = "JSON")]
    #[arg(default_value = "{}", hide_env_values = true)]
    #[arg(value_parser = |text: &str| serde_json::from_str::<BuildMetadata>(text))]
    pub(crate) build_metadata: BuildMetadata,
    /// The agent of this cluster
    #[arg(long, value_name = "HOST:PORT", required_unless_present = "local")]
    pub(crate) agent: Option<String>,
    /// The certificate of the agent's authority
    #[arg(long, env = "ROADSTEAD_AGENT_CA", value_name = "PEM")]
    #[arg(allow_hyphen_values = true, hide_env_values = true)]
    #[arg(required_unless_present = "local")]
    pub(crate) agent_ca: Option<String>,
    /// The projected token that is bound to this pod
    #[arg(long, default_value = "/var/run/secrets/roadstead/token")]
    pub(crate) token_file: PathBuf,
    /// A file that keeps waiting calls across a restart
    #[arg(long, env = "ROADSTEAD_JOURNAL", value_name = "FILE")]
    pub(crate) journal: Option<PathBuf>,
    /// Where to serve /healthz, /readyz and /metrics; not used with --local
    #[arg(long, default_value = "127.0.0.1:9359", value_parser = telemetry::parse_address)]
    pub(crate) ops_listen: SocketAddr,
}
