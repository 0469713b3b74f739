//! Where a member's agent is, and whether it answers there.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use tokio::time::timeout;
use tonic::transport::Channel;

use super::probe::{DEADLINE, ask};
use super::status::{Problem, Reach, Reason};
use crate::api::member::{self, Error};
use crate::cluster::balancer_addresses;
use crate::hub::trust::Dialer;
use crate::hub::tunnel;
use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::member_cluster::{AGENT_SERVICE, Connection, MAX_ENDPOINTS, is_endpoint};
use crate::transport::pki::Identity;

/// For a tunnel, the endpoints are left for [`greet`] to find.
pub async fn locate(client: &Client, given: &[String]) -> Result<Reach, Problem> {
    let (connection, endpoints) = if given.is_empty() {
        let services = Api::<Service>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let service = ask("read the agent's Service", services.get_opt(AGENT_SERVICE)).await?;
        match service.as_ref().map(load_balancer).unwrap_or_default() {
            none if none.is_empty() => (Connection::Tunnel, none),
            found => (Connection::LoadBalancer, found),
        }
    } else {
        (Connection::Endpoints, given.to_vec())
    };
    Ok(Reach {
        connection,
        endpoints,
    })
}

/// Dials as routing does, so it proves both certificates as well as the way.
pub async fn greet(
    client: &Client,
    dialer: &Dialer,
    agent: &Identity,
    reach: &mut Reach,
) -> Result<(), Problem> {
    if reach.connection != Connection::Tunnel {
        let dial = |endpoint: &String| (endpoint.clone(), dialer.dial(endpoint, agent));
        return greet_any(reach.endpoints.iter().map(dial).collect()).await;
    }
    let action = "find the agent's pods for a tunnel, which `roadstead join` allows";
    let pods = ask(action, tunnel::agent_pods(client)).await?;
    reach.endpoints = pods.iter().map(ToString::to_string).collect();
    if pods.is_empty() {
        return Err(Reason::NoEndpoint.because(format!(
            "spec.endpoints is empty, and Service {SYSTEM_NAMESPACE}/{AGENT_SERVICE} has neither \
             a load balancer nor a ready pod to tunnel to for a port named api"
        )));
    }
    let dial = |pod| {
        let way = format!("the tunnel to pod {pod}");
        (way, dialer.tunnel(client.clone(), pod, agent))
    };
    greet_any(pods.into_iter().map(dial).collect()).await
}

async fn greet_any(channels: Vec<(String, anyhow::Result<Channel>)>) -> Result<(), Problem> {
    let mut greetings: FuturesUnordered<_> = channels.into_iter().map(failure).collect();
    let mut failures = Vec::new();
    while let Some(failure) = greetings.next().await {
        match failure {
            Some(failure) => failures.push(failure),
            None => return Ok(()),
        }
    }
    // In a fixed order, or the status would change with every probe.
    failures.sort();
    Err(Reason::AgentUnreachable.because(failures.join("; ")))
}

async fn failure((way, channel): (String, anyhow::Result<Channel>)) -> Option<String> {
    let pulse = async {
        let channel = channel.map_err(|error| Error::Unknown(format!("{error:#}")))?;
        let client = member::Client::new(channel);
        let mut pongs = client.pulse(futures::stream::pending::<()>()).await?;
        pongs.next().await.transpose()
    };
    let cause = match timeout(DEADLINE, pulse).await {
        Ok(Ok(Some(pong))) if pong.serving => return None,
        Ok(Ok(_)) => "the agent answers but is not serving".to_owned(),
        Ok(Err(Error::Unknown(cause))) => cause,
        Ok(Err(refused)) => refused.to_string(),
        Err(_) => format!("no answer in {DEADLINE:?}"),
    };
    Some(format!("{way}: {cause}"))
}

pub fn load_balancer(service: &Service) -> Vec<String> {
    balancer_at(service, "api")
}

/// The Service is the member's word, so what is no HOST:PORT is left out.
pub fn balancer_at(service: &Service, port_name: &str) -> Vec<String> {
    let mut endpoints = balancer_addresses(service, port_name);
    endpoints.retain(|endpoint| is_endpoint(endpoint));
    endpoints.sort();
    endpoints.dedup();
    endpoints.truncate(MAX_ENDPOINTS);
    endpoints
}
