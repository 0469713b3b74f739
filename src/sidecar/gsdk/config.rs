//! The file and the folders that a GSDK expects to find when its game starts.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::{fs, io};

use futures::{StreamExt, future};
use kube::ResourceExt;
use roadstead_model::resources::game_server::GameServer;
use roadstead_model::sdk::{GSDK_CONFIG_FILE, GSDK_LOG_FOLDER};
use serde_json::{Value, json};

use crate::game::Game;

const SHARED_CONTENT_FOLDER: &str = "GameSharedContent";
const CERTIFICATE_FOLDER: &str = "GameCertificates";

pub type BuildMetadata = BTreeMap<String, String>;

pub struct GsdkConfig {
    pub folder: PathBuf,
    pub build_metadata: BuildMetadata,
    pub heartbeats: SocketAddr,
}

impl GsdkConfig {
    pub fn file(&self) -> PathBuf {
        self.folder.join(PathBuf::from_iter(GSDK_CONFIG_FILE))
    }

    /// Waits until the server has an address, since a game reads the file only once.
    pub async fn provide(&self, game: &Game) -> io::Result<()> {
        let placed = (game.versions()).filter(|it| future::ready(!it.status().address.is_empty()));
        match std::pin::pin!(placed).next().await {
            Some(server) => self.write(&server),
            None => Ok(()),
        }
    }

    fn write(&self, server: &GameServer) -> io::Result<()> {
        for name in [GSDK_LOG_FOLDER, SHARED_CONTENT_FOLDER, CERTIFICATE_FOLDER] {
            let folder = self.folder.join(name);
            // The template may have mounted a volume of its own there.
            if !folder.exists() {
                fs::create_dir_all(&folder)?;
                // The game may run as any user.
                #[cfg(unix)]
                fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o777))?;
            }
        }
        fs::create_dir_all(self.folder.join(GSDK_CONFIG_FILE[0]))?;
        let draft = self.file().with_extension("draft");
        fs::write(&draft, format!("{:#}\n", self.content(server)))?;
        fs::rename(draft, self.file())
    }

    fn content(&self, server: &GameServer) -> Value {
        let status = server.status();
        // A player can reach neither the pod's address nor the node's bare name.
        let others = status.addresses.iter();
        let others = others.filter(|it| !matches!(it.type_.as_str(), "PodIP" | "Hostname"));
        let known = || std::iter::once(&status.address).chain(others.clone().map(|it| &it.address));
        let ip = known().find(|address| address.parse::<Ipv4Addr>().is_ok());
        let ip = ip.unwrap_or(&status.address);
        let host_name = known().find(|address| address.parse::<IpAddr>().is_err());
        // Some games append a file's name to these.
        let folder = |name| self.folder.join(name).join("").display().to_string();

        let mut game_ports = BTreeMap::new();
        let mut ports = Vec::new();
        for port in &status.ports {
            let listening = port.container_port.unwrap_or(port.port);
            game_ports.insert(&port.name, listening.to_string());
            ports.push(json!({
                "name": port.name,
                "serverListeningPort": listening,
                "clientConnectionPort": port.port,
            }));
        }
        // Each spelling of the address is the one that some SDK reads.
        json!({
            "heartbeatEndpoint": self.heartbeats.to_string(),
            "sessionHostId": server.name_any(),
            "vmId": status.node_name,
            "logFolder": folder(GSDK_LOG_FOLDER),
            "sharedContentFolder": folder(SHARED_CONTENT_FOLDER),
            "certificateFolder": folder(CERTIFICATE_FOLDER),
            "buildMetadata": self.build_metadata,
            "gameCertificates": {},
            "gamePorts": game_ports,
            "publicIpV4Address": ip,
            "IpV4Address": ip,
            "fullyQualifiedDomainName": host_name.unwrap_or(&status.address),
            "serverInstanceNumber": 0,
            "gameServerConnectionInfo": {
                "publicIpV4Adress": ip,
                "publicIpV4Address": ip,
                "IpV4Address": ip,
                "gamePortsConfiguration": ports,
            },
        })
    }
}
