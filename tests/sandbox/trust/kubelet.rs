//! The sandbox's agents are not pods. This stands in for the kubelet of a node that runs them, so
//! that the real API server authorizes and carries a port-forward.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use kube::api::Patch;
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_util::task::AbortOnDropHandle;

use super::*;

const PORT: u16 = 8443;
const NODE: &str = "stand-in";

pub struct Kubelet {
    forwards: Arc<Mutex<JoinSet<anyhow::Result<()>>>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Kubelet {
    /// Registers its node, a pod for each of the member's agents, and their EndpointSlice.
    pub async fn start(sandbox: &Sandbox, member: &str) -> Self {
        let mut agents = sandbox.manifest().replicas.clone();
        agents.retain(|name, _| name.starts_with(member));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        register(&sandbox.cluster(member).system(), port, &agents).await;

        let own = rcgen::generate_simple_self_signed([NODE.to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let tls = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(
            tls.with_single_cert(vec![own.cert.der().clone()], key)
                .unwrap(),
        ));
        let forwards = Arc::new(Mutex::new(JoinSet::new()));
        let open = forwards.clone();
        let accepting = tokio::spawn(async move {
            loop {
                let (tcp, _) = listener.accept().await.unwrap();
                open.lock().spawn(forward(tcp, tls.clone(), agents.clone()));
            }
        });
        Self {
            forwards,
            _accepting: AbortOnDropHandle::new(accepting),
        }
    }

    /// As a restart of the kubelet would.
    pub fn drop_connections(&self) {
        self.forwards.lock().abort_all();
    }
}

async fn register(cluster: &Cluster, port: u16, agents: &BTreeMap<String, String>) {
    let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    cluster
        .apply(object("Node", NODE, json!({"unschedulable": true})))
        .await;
    let status = Patch::Merge(json!({"status": {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }}));
    let nodes = cluster.api("Node").await.unwrap();
    nodes
        .patch_status(NODE, &Default::default(), &status)
        .await
        .unwrap();
    let mut endpoints = Vec::new();
    for (number, name) in (1..).zip(agents.keys()) {
        let spec = json!({"nodeName": NODE, "containers": [{"name": "agent", "image": "none"}]});
        cluster.apply(object("Pod", name, spec)).await;
        // Nothing dials this address.
        let address = format!("192.0.2.{number}");
        endpoints.push(json!({"addresses": [address], "targetRef": {"kind": "Pod", "name": name}}));
    }
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "agents", "labels": {"kubernetes.io/service-name": "roadstead-agent"}},
        "addressType": "IPv4",
        "ports": [{"name": "api", "port": PORT}],
        "endpoints": endpoints,
    });
    cluster.apply(slice).await;
}

/// Each message begins with its channel: 0 for data and 1 for an error. The first on each is the port.
async fn forward(
    tcp: TcpStream,
    tls: TlsAcceptor,
    agents: BTreeMap<String, String>,
) -> anyhow::Result<()> {
    tcp.set_nodelay(true)?;
    let mut pod = String::new();
    let greet = |request: &Request, mut response: Response| {
        pod = request.uri().path().rsplit('/').next().unwrap().to_owned();
        let protocol = "v4.channel.k8s.io".parse().unwrap();
        response
            .headers_mut()
            .insert("sec-websocket-protocol", protocol);
        Ok(response)
    };
    let mut socket = tokio_tungstenite::accept_hdr_async(tls.accept(tcp).await?, greet).await?;
    let on = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [0, 1] {
        socket.send(on(channel, &PORT.to_le_bytes())).await?;
    }
    let mut agent = match TcpStream::connect(agents[&pod].trim_start_matches("https://")).await {
        Ok(agent) => agent,
        Err(error) => {
            socket.send(on(1, error.to_string().as_bytes())).await?;
            return Ok(socket.close(None).await?);
        }
    };
    agent.set_nodelay(true)?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        tokio::select! {
            read = agent.read(&mut buffer) => match read? {
                0 => return Ok(socket.close(None).await?),
                length => socket.send(on(0, &buffer[..length])).await?,
            },
            message = socket.next() => match message.transpose()? {
                Some(Message::Binary(bytes)) => agent.write_all(&bytes[1..]).await?,
                _ => return Ok(()),
            },
        }
    }
}
