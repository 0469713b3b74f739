//! Probes a cluster that runs Agones, without writing anything there.

use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::{Api, Client};
use roadstead_api::member::Error;
use roadstead_model::resources::agones::{ALLOCATOR_NAMESPACE, ALLOCATOR_SERVICE, GROUP};
use roadstead_model::resources::member_cluster::Connection;
use serde_json::json;
use tokio::time::timeout;

use super::agent::balancer_at;
use super::request::{DEADLINE, ask, can_list};
use super::snapshot::{MemberView, secret_value};
use super::status::{AgentEndpoints, Problem, Reason};
use crate::members::link::agones_allocator::{AllocatorCredentials, check};

/// Agones's chart uses the first name only when gRPC has a port of its own.
const PORT_NAMES: [&str; 2] = ["grpc", "https"];

#[derive(Clone, PartialEq)]
pub struct AgonesProbe {
    /// This is how messages refer to the allocator's Secret.
    secret: String,
    access: Result<AllocatorCredentials, Problem>,
    /// The hub's rights are checked in this namespace, or in all of them if it is empty.
    namespace: String,
}

impl AgonesProbe {
    /// Returns `None` for a member that runs the agent.
    pub fn of(view: &MemberView, hub_namespace: &str) -> Option<Self> {
        let spec = Some(&view.member.spec).filter(|spec| spec.is_agones())?;
        let secret = format!(
            "Secret {hub_namespace}/{}",
            spec.allocator_secret(view.name())
        );
        let server_name = spec.agones.as_ref().and_then(|it| it.server_name.clone());
        let access = match &view.allocator_secret {
            Some(stored) => {
                AllocatorCredentials::read(&|key| secret_value(stored, key), server_name)
                    .map_err(|why| format!("{secret} {why}"))
            }
            None => Err(format!("{secret} does not exist")),
        };
        let missing = |why| {
            Reason::AllocatorSecretMissing.because(format!(
                "{why}; it needs a client certificate of the allocator in tls.crt and tls.key, \
                 and the allocator's CA in ca.crt"
            ))
        };
        let mapped = spec.namespaces.iter().flat_map(|it| it.values()).next();
        Some(Self {
            secret,
            access: access.map_err(missing),
            namespace: mapped.cloned().unwrap_or_default(),
        })
    }

    pub async fn probe_once(
        &self,
        client: &Client,
        given: &[String],
        found: &mut Option<AgentEndpoints>,
    ) -> Result<(), Problem> {
        for kind in ["Fleet", "GameServer"] {
            if !can_list(client, GROUP, kind).await? {
                let message = format!("the member has no {kind} resource in {GROUP}");
                return Err(Reason::AgonesMissing.because(message));
            }
        }
        let found_at = found.insert(locate(client, given).await?);
        for verb in ["get", "patch", "delete"] {
            self.check_right(client, verb).await?;
        }
        self.check_connection(&found_at.endpoints).await
    }

    async fn check_right(&self, client: &Client, verb: &str) -> Result<(), Problem> {
        let kind = GroupVersionKind::gvk("authorization.k8s.io", "v1", "SelfSubjectAccessReview");
        let resource = ApiResource::from_gvk(&kind);
        let mut review = DynamicObject::new("", &resource).data(json!({"spec": {
            "resourceAttributes": {
                "group": GROUP,
                "resource": "gameservers",
                "namespace": self.namespace,
                "verb": verb,
            },
        }}));
        review.metadata.name = None;
        let reviews = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let params = PostParams::default();
        let review = ask("check the hub's rights", reviews.create(&params, &review)).await?;
        match review.data["status"]["allowed"] == true {
            true => Ok(()),
            false => Err(Reason::MemberUnauthorized.because(format!(
                "the kubeconfig may not {verb} gameservers.{GROUP}, which retries and releases need"
            ))),
        }
    }

    /// Dials as routing does, so it proves both certificates.
    async fn check_connection(&self, endpoints: &[String]) -> Result<(), Problem> {
        let access = self.access.as_ref().map_err(Clone::clone)?;
        let mut checks = Vec::new();
        for endpoint in endpoints {
            let channel = access.dial(endpoint).map_err(|error| {
                Reason::AllocatorSecretMalformed.because(format!("{}: {error:#}", self.secret))
            })?;
            checks.push(timeout(DEADLINE, check(channel)));
        }
        let mut failures = Vec::new();
        for (endpoint, outcome) in endpoints.iter().zip(join_all(checks).await) {
            let cause = match outcome {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(Error::Unknown(cause))) => cause,
                Ok(Err(refused)) => refused.to_string(),
                Err(_) => format!("no answer in {DEADLINE:?}"),
            };
            failures.push(format!("{endpoint}: {cause}"));
        }
        Err(Reason::AllocatorUnreachable.because(failures.join("; ")))
    }
}

async fn locate(client: &Client, given: &[String]) -> Result<AgentEndpoints, Problem> {
    if !given.is_empty() {
        return Ok(AgentEndpoints {
            connection: Connection::Endpoints,
            endpoints: given.to_vec(),
        });
    }
    let services = Api::<Service>::namespaced(client.clone(), ALLOCATOR_NAMESPACE);
    let action = "read the allocator's Service";
    let service = ask(action, services.get_opt(ALLOCATOR_SERVICE)).await?;
    let service = service.unwrap_or_default();
    let mut by_port = PORT_NAMES.iter().map(|port| balancer_at(&service, port));
    let endpoints = by_port.find(|it| !it.is_empty()).ok_or_else(|| {
        Reason::NoEndpoint.because(format!(
            "spec.endpoints is empty, and Service {ALLOCATOR_NAMESPACE}/{ALLOCATOR_SERVICE} has no \
             load balancer for a port named grpc or https"
        ))
    })?;
    Ok(AgentEndpoints {
        connection: Connection::LoadBalancer,
        endpoints,
    })
}
