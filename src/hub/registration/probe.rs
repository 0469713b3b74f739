//! All that registration asks of a member: whether it answers, where its agent is, and to keep
//! the agent's certificate.

use std::convert::Infallible;
use std::net::Ipv6Addr;
use std::time::Duration;

use anyhow::Context as _;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::estimator::Kind;
use super::snapshot::{View, secret_value};
use super::status::{Finding, Problem, Reason};
use super::{Context, certificate};
use crate::cluster::{describe, kubeconfig, status_code};
use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::member_cluster::{
    AGENT_SERVICE, AGENT_TLS_SECRET, MEMBER_ANNOTATION, REGION_ANNOTATION, REGISTRATION_ANNOTATION,
    is_endpoint,
};
use crate::transport::pki::{self, Identity};
use crate::{api, transport};

/// Routing has its own, much faster pulse. This pace is for the status and the certificate.
const INTERVAL: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// For each request.
const DEADLINE: Duration = Duration::from_secs(5);
/// As many as `spec.endpoints` may have.
const MAX_ENDPOINTS: usize = 8;

/// All that a finding depends on; when it changes, the probe starts afresh.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub kubeconfig: Vec<u8>,
    pub endpoints: Vec<String>,
    pub region: String,
}

/// A finding counts only for the target that it was made for.
pub type Findings = watch::Sender<Option<(Target, Finding)>>;

pub struct Probe<'a> {
    pub context: &'a Context,
    pub name: String,
    pub uid: String,
    pub target: Target,
    pub views: watch::Receiver<View>,
}

impl Probe<'_> {
    pub async fn run(self, findings: &Findings) -> Infallible {
        let retries = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY)
            .with_factor(1.5)
            .with_max_delay(INTERVAL / 2)
            .with_jitter()
            .without_max_times();
        let mut backoff = retries.build();
        let mut client = None;
        loop {
            let mut endpoints = None;
            let verdict = self.visit(&mut client, &mut endpoints).await;
            let pause = if verdict.is_ok() {
                backoff = retries.build();
                INTERVAL
            } else {
                backoff.next().unwrap_or(INTERVAL)
            };
            let new = Some((self.target.clone(), Finding { endpoints, verdict }));
            findings.send_if_modified(|old| std::mem::replace(old, new) != *old);
            sleep(pause).await;
        }
    }

    async fn visit(
        &self,
        kept_client: &mut Option<Client>,
        found: &mut Option<Vec<String>>,
    ) -> Result<(), Problem> {
        // A client is kept only while its API server answers: its connections may be frozen.
        let client = match kept_client.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        for kind in ["Fleet", "GameServer"] {
            check_access(&client, kind).await?;
        }
        let endpoints = self.endpoints(&client).await?;
        *kept_client = Some(client.clone());
        // Routing learns of an address only once the agent can prove itself there.
        self.keep_certificate(&client, &endpoints).await?;
        *found = Some(endpoints.clone());
        self.greet_any(&endpoints).await
    }

    async fn connect(&self) -> Result<Client, Problem> {
        let allow_unsafe = self.context.args.allow_unsafe_kubeconfig;
        let file = kubeconfig::parse(&self.target.kubeconfig, allow_unsafe)?;
        // No deadline: giving up on a plugin that hangs would only start another beside it.
        Ok(kubeconfig::connect(file).await?)
    }

    async fn endpoints(&self, client: &Client) -> Result<Vec<String>, Problem> {
        if !self.target.endpoints.is_empty() {
            return Ok(self.target.endpoints.clone());
        }
        let services = Api::<Service>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let service = ask("read the agent's Service", services.get_opt(AGENT_SERVICE)).await?;
        Ok(service.as_ref().map(load_balancer).unwrap_or_default())
    }

    async fn keep_certificate(&self, client: &Client, endpoints: &[String]) -> Result<(), Problem> {
        let resource = Kind::Secret.resource();
        let secrets =
            Api::<DynamicObject>::namespaced_with(client.clone(), SYSTEM_NAMESPACE, &resource);
        let stored = ask(
            "read the agent's certificate",
            secrets.get_opt(AGENT_TLS_SECRET),
        )
        .await?;
        let annotation = |key: &str| stored.as_ref()?.annotations().get(key);
        if let Some(other) = annotation(MEMBER_ANNOTATION).filter(|other| **other != self.name)
            && self.views.borrow().members.contains(other)
        {
            let message = format!("the kubeconfig leads to the cluster that has joined as {other}");
            return Err(Reason::AlreadyJoined.because(message));
        }

        let (authority, identity) = (&self.context.authority, Identity::Agent(self.name.clone()));
        // The registration tells our own CA of before a replacement from another hub's.
        let stored_ca = stored.as_ref().and_then(|it| secret_value(it, "ca.crt"));
        let stored_ca = String::from_utf8(stored_ca.unwrap_or_default()).unwrap_or_default();
        if annotation(REGISTRATION_ANNOTATION).is_some_and(|uid| *uid != self.uid)
            && pki::are_strangers(&stored_ca, authority.cert_pem())
        {
            return Err(Reason::AlreadyJoined.because(
                "the cluster belongs to another hub; leave there, or join with --take-over",
            ));
        }

        let hosts = certificate::agent_hosts(endpoints, &self.context.args.tls_san);
        let data = certificate::tls_data(
            stored.as_ref(),
            authority,
            identity,
            &hosts,
            Timestamp::now(),
        )
        .map_err(|error| Reason::CertificateNotIssued.because(format!("{error:#}")))?;
        let has_data = |secret: &DynamicObject| {
            let mut wanted = data.as_object().into_iter().flatten();
            wanted.all(|(key, value)| secret.data["data"][key] == *value)
        };
        if stored.as_ref().is_some_and(has_data)
            && annotation(MEMBER_ANNOTATION) == Some(&self.name)
            && annotation(REGISTRATION_ANNOTATION) == Some(&self.uid)
            && annotation(REGION_ANNOTATION) == Some(&self.target.region)
        {
            return Ok(());
        }
        self.store_certificate(&secrets, stored.as_ref(), data)
            .await
    }

    async fn store_certificate(
        &self,
        secrets: &Api<DynamicObject>,
        stored: Option<&DynamicObject>,
        data: Value,
    ) -> Result<(), Problem> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": AGENT_TLS_SECRET,
                "resourceVersion": stored.and_then(ResourceExt::resource_version),
                "annotations": {
                    MEMBER_ANNOTATION: self.name,
                    REGION_ANNOTATION: self.target.region,
                    REGISTRATION_ANNOTATION: self.uid,
                },
            },
            "data": data,
        });
        let action = match stored {
            Some(_) => "write the agent's certificate",
            None => "create the agent's Secret, which `roadstead join` restores",
        };
        // Its own manager, so that `join`, which applies the Secret empty, takes nothing away.
        let params = PatchParams::apply("roadstead-hub").force();
        self.context.writes.inc();
        ask(
            action,
            secrets.patch(AGENT_TLS_SECRET, &params, &Patch::Apply(secret)),
        )
        .await?;
        tracing::info!("stored the agent's certificate");
        Ok(())
    }

    async fn greet_any(&self, endpoints: &[String]) -> Result<(), Problem> {
        if endpoints.is_empty() {
            return Err(Reason::NoEndpoint.because(format!(
                "Service {SYSTEM_NAMESPACE}/{AGENT_SERVICE} has no load balancer with a port \
                 named api, and spec.endpoints is empty"
            )));
        }
        let greetings = endpoints.iter().map(|endpoint| async move {
            let cause = match timeout(DEADLINE, self.greet(endpoint)).await {
                Ok(Ok(())) => return None,
                Ok(Err(api::member::Error::Unknown(cause))) => cause,
                Ok(Err(refused)) => refused.to_string(),
                Err(_) => format!("no answer in {DEADLINE:?}"),
            };
            Some(format!("{endpoint}: {cause}"))
        });
        let mut greetings: futures::stream::FuturesUnordered<_> = greetings.collect();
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

    /// Dials as routing does, so it proves both certificates as well as the address.
    async fn greet(&self, endpoint: &str) -> Result<(), api::member::Error> {
        use api::member::Error::Unknown;
        let authority = &self.context.authority;
        let server_name = Identity::Agent(self.name.clone()).server_name();
        let channel = authority.issue(Identity::Hub, &[]).and_then(|own| {
            transport::connect(endpoint, &server_name, authority.cert_pem(), Some(&own))
        });
        let channel = channel
            .context("cannot dial")
            .map_err(|error| Unknown(format!("{error:#}")))?;
        let client = api::member::Client::new(channel);
        let mut pongs = client.pulse(futures::stream::pending::<()>()).await?;
        match pongs.next().await.transpose()? {
            Some(true) => Ok(()),
            _ => Err(Unknown("the agent answers but is not serving".into())),
        }
    }
}

/// Asks for what the estimator will ask for.
async fn check_access(client: &Client, kind: &str) -> Result<(), Problem> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("roadstead.dev", "v1", kind));
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let list = async {
        match api.list_metadata(&ListParams::default().limit(1)).await {
            Err(error) if status_code(&error) == Some(404) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    };
    if ask(&format!("list {}", resource.plural), list).await? {
        return Ok(());
    }
    let message = format!("the member has no {kind} resource; install the agent there");
    Err(Reason::AgentUnreachable.because(message))
}

async fn ask<T>(action: &str, call: impl Future<Output = kube::Result<T>>) -> Result<T, Problem> {
    let (reason, cause) = match timeout(DEADLINE, call).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) if matches!(status_code(&error), Some(401 | 403)) => {
            (Reason::MemberUnauthorized, describe(&error))
        }
        Ok(Err(error)) => (Reason::MemberUnreachable, describe(&error)),
        Err(_) => (
            Reason::MemberUnreachable,
            format!("no answer in {DEADLINE:?}"),
        ),
    };
    Err(reason.because(format!("cannot {action}: {cause}")))
}

/// The Service is the member's word, so what is no HOST:PORT is left out.
pub fn load_balancer(service: &Service) -> Vec<String> {
    let mut ports = service
        .spec
        .iter()
        .flat_map(|spec| spec.ports.iter().flatten());
    let Some(api) = ports.find(|port| port.name.as_deref() == Some("api")) else {
        return Vec::new();
    };
    let balancers = service
        .status
        .iter()
        .flat_map(|status| &status.load_balancer);
    let mut endpoints: Vec<_> = balancers
        .flat_map(|balancer| balancer.ingress.iter().flatten())
        .filter_map(|ingress| ingress.ip.as_ref().or(ingress.hostname.as_ref()))
        .map(|host| match host.parse::<Ipv6Addr>() {
            Ok(_) => format!("[{host}]:{}", api.port),
            Err(_) => format!("{host}:{}", api.port),
        })
        .filter(|endpoint| is_endpoint(endpoint))
        .collect();
    endpoints.sort();
    endpoints.dedup();
    endpoints.truncate(MAX_ENDPOINTS);
    endpoints
}
