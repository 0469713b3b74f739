//! Reaches an agent through its cluster's API server, as `kubectl port-forward` does.
//!
//! The API server and the kubelet only carry bytes: hub and agent run mutual TLS inside.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ListParams, Portforwarder};
use kube::{Api, Client};
use roadstead_model::resources::member_cluster::{AGENT_SERVICE, MAX_ENDPOINTS, is_endpoint};
use roadstead_platform::cluster::{describe, status_code};
use roadstead_platform::globals::SYSTEM_NAMESPACE;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

/// A ready replica of the agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentPod {
    name: String,
    port: u16,
}

impl std::fmt::Display for AgentPod {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.name, self.port)
    }
}

/// Reads the Service's EndpointSlices, since the right to list pods would show their environment.
pub async fn agent_pods(client: &Client) -> kube::Result<Vec<AgentPod>> {
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let ours = ListParams::default().labels(&format!("kubernetes.io/service-name={AGENT_SERVICE}"));
    Ok(ready_pods(&slices.list(&ours).await?.items))
}

fn ready_pods(slices: &[EndpointSlice]) -> Vec<AgentPod> {
    let mut pods = Vec::new();
    for slice in slices {
        let mut ports = slice.ports.iter().flatten();
        let api = ports.find(|port| port.name.as_deref() == Some("api"));
        let Some(port) = api.and_then(|api| u16::try_from(api.port?).ok()) else {
            continue;
        };
        let names = (slice.endpoints.iter())
            .filter(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false))
            .filter_map(|endpoint| endpoint.target_ref.as_ref()?.name.clone());
        pods.extend(names.map(|name| AgentPod { name, port }));
    }
    // The name comes from the member and becomes part of a URL, so it must be checked.
    pods.retain(|pod| is_endpoint(&pod.to_string()));
    // A dual-stack Service lists each pod twice.
    pods.sort();
    pods.dedup();
    pods.truncate(MAX_ENDPOINTS);
    pods
}

impl AgentPod {
    pub async fn forward(self, client: Client) -> io::Result<Tunnel> {
        let pods = Api::<Pod>::namespaced(client, SYSTEM_NAMESPACE);
        let opened = pods.portforward(&self.name, &[self.port]).await;
        let mut forwarder = opened.map_err(|error| {
            let advice = match status_code(&error) {
                Some(403) => "; the tunnel needs get and create on pods/portforward",
                _ => "",
            };
            io::Error::other(format!("cannot forward: {}{advice}", describe(&error)))
        })?;
        Ok(Tunnel {
            stream: (forwarder.take_stream(self.port)).ok_or(io::ErrorKind::NotConnected)?,
            close_reason: forwarder.take_error(self.port).map(FutureExt::boxed),
            forwarder,
        })
    }
}

/// One connection to a pod's port.
pub struct Tunnel {
    stream: DuplexStream,
    /// This gives the kubelet's reason for closing, such as that nothing listens.
    close_reason: Option<BoxFuture<'static, Option<String>>>,
    forwarder: Portforwarder,
}

impl Drop for Tunnel {
    /// Without the abort, the forwarder's task would wait for a silent API server to close the
    /// connection.
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if buffer.filled().len() == before
            && let Some(close_reason) = self.close_reason.take().and_then(FutureExt::now_or_never)
        {
            return Poll::Ready(close_reason.map_or(Ok(()), |text| Err(io::Error::other(text))));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_ready_pods_behind_the_port_named_api_are_used() {
        let slice = |port: &str, pods: &[(&str, Value)]| {
            let endpoint = |(name, ready): &(&str, Value)| json!({"addresses": [], "conditions": {"ready": ready}, "targetRef": {"name": name}});
            let endpoints: Vec<_> = pods.iter().map(endpoint).collect();
            let ports = json!([{"name": "ops", "port": 80}, {"name": port, "port": 8443}]);
            let slice = json!({"addressType": "IPv4", "ports": ports, "endpoints": endpoints});
            serde_json::from_value(slice).unwrap()
        };
        let pods = ready_pods(&[
            slice("api", &[("b", json!(true)), ("starting", json!(false))]),
            slice("api", &[("b", json!(true)), ("a", Value::Null)]),
            slice("api", &[("a/exec?", json!(true))]),
            slice("other", &[("c", json!(true))]),
        ]);
        let pods: Vec<_> = pods.iter().map(AgentPod::to_string).collect();
        assert_eq!(pods, ["a:8443", "b:8443"]);
    }
}
