//! All that registration asks of a member: whether it answers, where its agent is, and to keep
//! the agent's certificate.

use std::convert::Infallible;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::agones::Allocator;
use super::estimator::Kind;
use super::snapshot::{View, secret_value};
use super::status::{Finding, Problem, Reach, Reason};
use super::{Context, agent, certificate};
use crate::cluster::{describe, kubeconfig, status_code};
use crate::hub::trust::Follower;
use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::member_cluster::{
    AGENT_TLS_SECRET, Connection, MEMBER_ANNOTATION, REGION_ANNOTATION, REGISTRATION_ANNOTATION,
};
use crate::transport::pki::{self, Identity};

/// Routing has its own, much faster pulse. This pace is for the status and the certificate.
const INTERVAL: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// For each request.
pub const DEADLINE: Duration = Duration::from_secs(5);

/// All that a finding depends on; when it changes, the probe starts afresh.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub kubeconfig: Vec<u8>,
    pub endpoints: Vec<String>,
    pub region: String,
    pub agones: Option<Allocator>,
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
            let mut reach = None;
            let verdict = self.visit(&mut client, &mut reach).await;
            let pause = if verdict.is_ok() {
                backoff = retries.build();
                INTERVAL
            } else {
                backoff.next().unwrap_or(INTERVAL)
            };
            let new = Some((self.target.clone(), Finding { reach, verdict }));
            findings.send_if_modified(|old| std::mem::replace(old, new) != *old);
            sleep(pause).await;
        }
    }

    async fn visit(
        &self,
        kept_client: &mut Option<Client>,
        found: &mut Option<Reach>,
    ) -> Result<(), Problem> {
        let Context {
            dialer, followers, ..
        } = self.context;
        if self.target.agones.is_some() {
            // It has no agent for a new CA to wait for.
            followers.note(&self.name, Follower::Agent, &dialer.keyring);
        }
        // A client is kept only while its API server answers: its connections may be frozen.
        let client = match kept_client.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        if let Some(allocator) = &self.target.agones {
            allocator
                .visit(&client, &self.target.endpoints, found)
                .await?;
            *kept_client = Some(client);
            return Ok(());
        }
        for kind in ["Fleet", "GameServer"] {
            if !can_list(&client, "roadstead.dev", kind).await? {
                let message = format!("the member has no {kind} resource; install the agent there");
                return Err(Reason::AgentUnreachable.because(message));
            }
        }
        let reach = agent::locate(&client, &self.target.endpoints).await?;
        *kept_client = Some(client.clone());
        // Routing learns of an address only once the agent can prove itself there.
        self.keep_certificate(&client, &self.hosts(&reach)).await?;
        followers.note(&self.name, Follower::Agent, &dialer.keyring);
        let identity = Identity::Agent(self.name.clone());
        agent::greet(&client, dialer, &identity, found.insert(reach)).await
    }

    async fn connect(&self) -> Result<Client, Problem> {
        let allow_unsafe = self.context.args.allow_unsafe_kubeconfig;
        let file = kubeconfig::parse(&self.target.kubeconfig, allow_unsafe)?;
        // No deadline: giving up on a plugin that hangs would only start another beside it.
        Ok(kubeconfig::connect(file).await?)
    }

    /// The hosts at which callers may dial the agent.
    fn hosts(&self, reach: &Reach) -> Vec<String> {
        let mut taken = self.context.args.tls_san.clone();
        if reach.connection == Connection::LoadBalancer {
            let view = self.views.borrow();
            let others = view.members.iter().filter(|(name, _)| **name != self.name);
            taken.extend(others.flat_map(|(_, theirs)| certificate::agent_hosts(theirs, &[])));
        }
        certificate::agent_hosts(&reach.endpoints, &taken)
    }

    async fn keep_certificate(&self, client: &Client, hosts: &[String]) -> Result<(), Problem> {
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
            && self.views.borrow().members.contains_key(other)
        {
            let message = format!("the kubeconfig leads to the cluster that has joined as {other}");
            return Err(Reason::AlreadyJoined.because(message));
        }

        let (keyring, identity) = (
            &self.context.dialer.keyring,
            Identity::Agent(self.name.clone()),
        );
        // The registration tells our own CA of before a replacement from another hub's.
        let stored_ca = stored.as_ref().and_then(|it| secret_value(it, "ca.crt"));
        let stored_ca = String::from_utf8(stored_ca.unwrap_or_default()).unwrap_or_default();
        if annotation(REGISTRATION_ANNOTATION).is_some_and(|uid| *uid != self.uid)
            && pki::are_strangers(&stored_ca, &keyring.bundle())
        {
            return Err(Reason::AlreadyJoined.because(
                "the cluster belongs to another hub; leave there, or join with --take-over",
            ));
        }

        let data =
            certificate::tls_data(stored.as_ref(), keyring, identity, hosts, Timestamp::now())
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
}

/// Asks for what the estimator will ask for. False if the member has no such resource.
pub async fn can_list(client: &Client, group: &str, kind: &str) -> Result<bool, Problem> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let list = async {
        match api.list_metadata(&ListParams::default().limit(1)).await {
            Err(error) if status_code(&error) == Some(404) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    };
    ask(&format!("list {}", resource.plural), list).await
}

pub async fn ask<T>(
    action: &str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Problem> {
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
