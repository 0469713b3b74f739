//! Finds where a member's agent is, and whether it answers there.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use roadstead_api::member::{self, Error};
use roadstead_model::resources::member_cluster::{
    AGENT_SERVICE, Connection, MAX_ENDPOINTS, is_endpoint,
};
use roadstead_platform::cluster::balancer_addresses;
use roadstead_platform::globals::SYSTEM_NAMESPACE;
use roadstead_platform::transport::pki::Identity;
use tokio::time::timeout;
use tonic::transport::Channel;

use super::request::{DEADLINE, ask};
use super::status::{AgentEndpoints, Problem, Reason};
use crate::members::dialer::Dialer;
use crate::members::tunnel;

/// For a tunnel, the endpoints are left for [`check_connection`] to find.
pub async fn locate(client: &Client, given: &[String]) -> Result<AgentEndpoints, Problem> {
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
    Ok(AgentEndpoints {
        connection,
        endpoints,
    })
}

/// Dials as routing does, so that success proves both certificates as well as the address.
pub async fn check_connection(
    client: &Client,
    dialer: &Dialer,
    agent: &Identity,
    found_at: &mut AgentEndpoints,
) -> Result<(), Problem> {
    if found_at.connection != Connection::Tunnel {
        let dial = |endpoint: &String| (endpoint.clone(), dialer.dial(endpoint, agent));
        return check_any(found_at.endpoints.iter().map(dial).collect()).await;
    }
    let action = "find the agent's pods for a tunnel, which `roadstead join` allows";
    let pods = ask(action, tunnel::agent_pods(client)).await?;
    found_at.endpoints = pods.iter().map(ToString::to_string).collect();
    if pods.is_empty() {
        return Err(Reason::NoEndpoint.because(format!(
            "spec.endpoints is empty, and Service {SYSTEM_NAMESPACE}/{AGENT_SERVICE} has neither \
             a load balancer nor a ready pod to tunnel to for a port named api"
        )));
    }
    let dial = |pod| {
        let label = format!("the tunnel to pod {pod}");
        (label, dialer.tunnel(client.clone(), pod, agent))
    };
    check_any(pods.into_iter().map(dial).collect()).await
}

async fn check_any(channels: Vec<(String, anyhow::Result<Channel>)>) -> Result<(), Problem> {
    let mut checks: FuturesUnordered<_> = channels.into_iter().map(failure).collect();
    let mut failures = Vec::new();
    while let Some(failure) = checks.next().await {
        match failure {
            Some(failure) => failures.push(failure),
            None => return Ok(()),
        }
    }
    // The failures are sorted, or the status would change with every probe.
    failures.sort();
    Err(Reason::AgentUnreachable.because(failures.join("; ")))
}

async fn failure((label, channel): (String, anyhow::Result<Channel>)) -> Option<String> {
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
    Some(format!("{label}: {cause}"))
}

pub fn load_balancer(service: &Service) -> Vec<String> {
    balancer_at(service, "api")
}

/// The Service comes from the member, so any address that is not a HOST:PORT is left out.
pub fn balancer_at(service: &Service, port_name: &str) -> Vec<String> {
    let mut endpoints = balancer_addresses(service, port_name);
    endpoints.retain(|endpoint| is_endpoint(endpoint));
    endpoints.sort();
    endpoints.dedup();
    endpoints.truncate(MAX_ENDPOINTS);
    endpoints
}
