//! The demo's callers: a matchmaker that asks a hub for servers, and a player who pings them.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use roadstead_platform::transport;
use roadstead_platform::transport::pki::{Credentials, Identity};
use roadstead_proto::v1::allocation_service_client::AllocationServiceClient;
use roadstead_proto::v1::{AllocateRequest, Allocation, GetAllocationRequest};
use tokio::net::UdpSocket;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::bootstrap::objects::{DEMO_FLEET, DEMO_NAMESPACE};
use crate::manifest::Manifest;

const PING_TRIES: usize = 10;
const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// Talks to one hub replica, with the sandbox's caller certificate.
pub struct Matchmaker(AllocationServiceClient<Channel>);

#[derive(PartialEq)]
pub struct Match {
    pub id: String,
    pub cluster: String,
    pub server: String,
    pub address: SocketAddr,
}

impl Matchmaker {
    pub fn new(manifest: &Manifest, replica: usize) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let url = manifest
            .hubs
            .get(replica)
            .context("the sandbox has too few hubs")?;
        let credentials = Credentials {
            cert: read(&manifest.cert)?,
            key: read(&manifest.key)?,
        };
        let channel = transport::connect(
            url.trim_start_matches("https://"),
            &Identity::Hub.server_name(),
            &read(&manifest.ca)?,
            Some(&credentials),
        )?;
        Ok(Self(AllocationServiceClient::new(channel)))
    }

    pub async fn allocate(&self, id: &str) -> anyhow::Result<Match> {
        let request = AllocateRequest {
            namespace: DEMO_NAMESPACE.to_owned(),
            request_id: id.to_owned(),
            fleet: DEMO_FLEET.to_owned(),
            ..Default::default()
        };
        Match::from_reply(self.0.clone().allocate(request).await)
    }

    pub async fn find(&self, id: &str) -> anyhow::Result<Match> {
        let request = GetAllocationRequest {
            namespace: DEMO_NAMESPACE.to_owned(),
            request_id: id.to_owned(),
        };
        Match::from_reply(self.0.clone().get_allocation(request).await)
    }
}

impl Match {
    fn from_reply(reply: tonic::Result<tonic::Response<Allocation>>) -> anyhow::Result<Self> {
        let reply = reply.map_err(|status| anyhow!("{:?}: {}", status.code(), status.message()));
        let allocation = reply?.into_inner();
        let host: IpAddr = allocation.address.parse().context("the server's address")?;
        let port = allocation
            .ports
            .first()
            .context("the server has no port")?
            .port;
        Ok(Self {
            id: allocation.request_id,
            cluster: allocation.cluster,
            server: allocation.game_server,
            address: SocketAddr::new(host, port.try_into()?),
        })
    }

    /// Sends `PING` to the game, and returns its answer.
    pub async fn ping(&self) -> anyhow::Result<String> {
        let socket = UdpSocket::bind("127.0.0.1:0").await?;
        socket.connect(self.address).await?;
        let mut reply = [0; 512];
        for _ in 0..PING_TRIES {
            socket.send(b"PING").await?;
            if let Ok(length) = timeout(PING_TIMEOUT, socket.recv(&mut reply)).await {
                let length = length.with_context(|| format!("no game at {}", self.address))?;
                return Ok(String::from_utf8_lossy(&reply[..length]).into_owned());
            }
        }
        bail!("the game at {} does not answer", self.address)
    }
}
