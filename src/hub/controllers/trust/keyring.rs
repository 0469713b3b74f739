//! Keeps the CA's Secret, the keyring and the published bundle. Rotation is the leader's work.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use roadstead_model::resources::member_cluster::HUB_CA;
use roadstead_platform::cluster::{self, watch_secret};
use roadstead_platform::transport::pki::{Authority, KEYRING_SECRET, Keyring};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::adoption::KeyringAdoption;
use super::args::Args;
use super::rotation::DEFAULT_OVERLAP;
use super::sharing::SharedTrust;
use super::{rotation, store};
use crate::hubs::Hubs;
use crate::members::dialer::Dialer;
use crate::members::directory::Directory;
use crate::store::Keyspace;

const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const REPUBLISH: Duration = Duration::from_secs(60);
/// A pass that finds nothing due asks the API server nothing.
const PASS_INTERVAL: Duration = Duration::from_millis(500);

pub struct KeyringManager {
    pub secrets: Api<Secret>,
    pub adoption: KeyringAdoption,
    pub hubs: Hubs,
    client: Client,
    namespace: String,
    /// This is the Secret that `--ca-secret` names. The hub never writes to it.
    given_secret: Option<String>,
    /// These members of the store, as `HOST:PORT`, have their certificate from this keyring.
    store_endpoints: Vec<String>,
}

impl KeyringManager {
    pub fn new(
        client: &Client,
        namespace: &str,
        args: &Args,
        store_endpoints: &[String],
        hubs: Hubs,
    ) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            adoption: KeyringAdoption::default(),
            hubs,
            client: client.clone(),
            namespace: namespace.to_owned(),
            given_secret: args.ca_secret.clone(),
            store_endpoints: store_endpoints.to_vec(),
        }
    }

    /// Loads the keyring, which the first replica to find it missing creates, and publishes it.
    pub(super) async fn establish(&self) -> anyhow::Result<Keyring> {
        let stored = match self.secrets.get_opt(KEYRING_SECRET).await? {
            Some(stored) => stored,
            None => {
                let first = Keyring::new(self.first_authority().await?);
                match self.store(first.to_secret(), None).await? {
                    Some(stored) => stored,
                    None => self.secrets.get(KEYRING_SECRET).await?,
                }
            }
        };
        let keyring = Keyring::from_secret(&stored)
            .with_context(|| format!("Secret {KEYRING_SECRET} is damaged; delete it"))?;
        self.publish(&keyring).await?;
        store::create_certificate(&self.secrets, &keyring, &self.store_endpoints, &self.hubs)
            .await?;
        Ok(keyring)
    }

    async fn first_authority(&self) -> anyhow::Result<Authority> {
        let Some(name) = &self.given_secret else {
            return Authority::load_or_create(self.client.clone(), &self.namespace, HUB_CA).await;
        };
        let secret = self.secrets.get_opt(name).await?;
        let secret = secret.context("--ca-secret: there is no such Secret")?;
        rotation::wanted(&secret, Timestamp::now()).context("--ca-secret")
    }

    async fn publish(&self, keyring: &Keyring) -> kube::Result<()> {
        let mut map = ConfigMap::default();
        map.metadata.name = Some(HUB_CA.into());
        map.data = Some([("ca.crt".into(), keyring.bundle())].into());
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace);
        // It reads first, so that a hub at rest writes nothing.
        if maps.get(HUB_CA).await.is_ok_and(|it| it.data == map.data) {
            return Ok(());
        }
        let params = PatchParams::apply(cluster::FIELD_MANAGER).force();
        maps.patch(HUB_CA, &params, &Patch::Apply(map)).await?;
        Ok(())
    }

    /// Never returns.
    pub async fn lead(
        &self,
        dialer: watch::Receiver<Dialer>,
        directory: &Directory,
        shared: &Keyspace,
    ) {
        let pods = Api::namespaced(self.client.clone(), &self.namespace);
        tokio::join!(
            self.keep_published(dialer.clone()),
            store::keep_certificate(
                &self.secrets,
                &pods,
                dialer.clone(),
                &self.store_endpoints,
                &self.hubs
            ),
            self.keep_rotating(dialer, directory, shared)
        );
    }

    /// Returns the keyring's version, once this hub's agents and estimators all have it.
    pub fn adopted(&self, keyring: &Keyring, directory: &Directory) -> Option<Timestamp> {
        (self.adoption.is_complete(directory, keyring)).then_some(keyring.since)
    }

    /// Publishes the CA bundle, and puts its ConfigMap back if that is deleted or edited.
    async fn keep_published(&self, mut dialer: watch::Receiver<Dialer>) {
        loop {
            let keyring = dialer.borrow_and_update().keyring.clone();
            let pause = match cluster::with_deadline(REQUEST_DEADLINE, self.publish(&keyring)).await
            {
                Ok(()) => REPUBLISH,
                Err(error) if error.timed_out => PASS_INTERVAL,
                Err(error) => {
                    tracing::warn!(error = error.message, "cannot publish the CA");
                    REQUEST_DEADLINE
                }
            };
            tokio::select! {
                Ok(()) = dialer.changed() => {}
                () = sleep(pause) => {}
            }
        }
    }

    async fn keep_rotating(
        &self,
        dialer: watch::Receiver<Dialer>,
        directory: &Directory,
        shared: &Keyspace,
    ) {
        let name = self.given_secret.as_deref().unwrap_or(HUB_CA);
        let mut sources = watch_secret(&self.secrets, name);
        let mut keyrings = watch_secret(&self.secrets, KEYRING_SECRET);
        let (mut source, mut stored) = (
            sources.next().await.flatten(),
            keyrings.next().await.flatten(),
        );
        let mut last_error = None;
        loop {
            let in_use = dialer.borrow().keyring.clone();
            let pass = async {
                if !self.share(shared, source.as_ref(), stored.as_ref()).await? {
                    return Ok(());
                }
                let kept = self.keep_source(source.as_ref(), &in_use).await;
                self.advance(source.as_ref(), stored.as_ref(), &in_use, directory)
                    .await
                    .and(kept)
            };
            let outcome = timeout(REQUEST_DEADLINE, pass)
                .await
                .unwrap_or_else(|late| Err(late.into()));
            let cause_text = outcome.err().map(|error| format!("{error:#}"));
            if cause_text.is_some() && cause_text != last_error {
                tracing::warn!(
                    secret = name,
                    cause = cause_text,
                    "cannot bring the CA up to date; the present one stays in use"
                );
            }
            last_error = cause_text;
            tokio::select! {
                Some(new) = sources.next() => source = new,
                Some(new) = keyrings.next() => stored = new,
                () = sleep(PASS_INTERVAL) => {}
            }
        }
    }

    /// Brings this hub and the others into step. Returns whether this one may then change its
    /// Secrets, which it always may if it has to put one back.
    async fn share(
        &self,
        shared: &Keyspace,
        source: Option<&Secret>,
        stored: Option<&Secret>,
    ) -> anyhow::Result<bool> {
        if !self.hubs.has_roster() {
            return Ok(true);
        }
        let leads = self.hubs.may_write();
        let is_generated = self.given_secret.is_none();
        let Some(Ok(keyring)) = stored.map(Keyring::from_secret) else {
            return Ok(true);
        };
        if is_generated && source.is_none() {
            self.keep_source(None, &keyring).await?;
            return Ok(false);
        }
        if !self.hubs.shares_store() {
            return Ok(leads);
        }
        let source = source.filter(|_| is_generated);
        let own = SharedTrust::new(&keyring, source);
        let key = self.hubs.encryption_key();
        if let Some(theirs) = own.exchange(shared, &key, leads).await? {
            // The source goes first, or the CA from before would seem to be wanted again.
            if let Some(newer) = theirs.source.filter(|_| is_generated)
                && self.store(newer, source).await?.is_none()
            {
                return Ok(false);
            }
            self.store(theirs.keyring, stored).await?;
            return Ok(false);
        }
        let leader = self
            .hubs
            .leader()
            .filter(|it| self.hubs.others().contains(it));
        if let Some(refused) =
            (source.zip(leader)).and_then(|(it, leader)| rotation::without_request(it, &leader))
        {
            self.store(refused, source).await?;
        }
        Ok(leads)
    }

    /// A deletion of the CA's Secret may be a mistake, so this brings back the same CA.
    async fn keep_source(&self, source: Option<&Secret>, in_use: &Keyring) -> anyhow::Result<()> {
        if self.given_secret.is_some() {
            return source.map(drop).context("there is no such Secret");
        }
        let wanted = match source {
            Some(secret) => rotation::renewed(secret, Timestamp::now())?,
            None => Some(in_use.signer.to_secret(HUB_CA)),
        };
        if let Some(wanted) = wanted {
            self.store(wanted, source).await?;
        }
        source.map_or(Ok(()), rotation::refusal)
    }

    /// A fault in the CA's Secret is reported last, since it must not hold up what is under way.
    async fn advance(
        &self,
        source: Option<&Secret>,
        stored: Option<&Secret>,
        in_use: &Keyring,
        directory: &Directory,
    ) -> anyhow::Result<()> {
        let Some(Ok(keyring)) = stored.map(Keyring::from_secret) else {
            return self.store(in_use.to_secret(), stored).await.map(drop);
        };
        let now = Timestamp::now();
        let wanted = source
            .map(|it| rotation::wanted(it, now).map(Arc::new))
            .transpose();
        let overlap = source.map_or(Ok(DEFAULT_OVERLAP), rotation::overlap);
        let step = |is_adopted| {
            let wanted = wanted.as_ref().ok().cloned().flatten();
            let overlap = *overlap.as_ref().unwrap_or(&DEFAULT_OVERLAP);
            rotation::step(&keyring, wanted, overlap, is_adopted, now)
        };
        let mut new = step(false);
        // The store is asked last, and only when its answer decides.
        if let Some(early) = step(
            self.adoption.is_complete(directory, &keyring)
                && self.hubs.have_others_adopted(keyring.since),
        ) && Some(&early) != new.as_ref()
            && store::is_ready_for(&early, &self.store_endpoints, &self.hubs).await
        {
            new = Some(early);
        }
        if let Some(new) = new
            && self.store(new.to_secret(), stored).await?.is_some()
        {
            tracing::info!(
                "{}",
                match (new.next, new.previous) {
                    (Some(_), _) => "a new CA is trusted, and does not sign yet",
                    (None, Some(_)) => "the new CA signs, and the old one is still trusted",
                    (None, None) => "only the CA that signs is trusted",
                }
            );
        }
        wanted.and(overlap).map(drop)
    }

    /// Returns `None` if the Secret is no longer as it was `seen`.
    async fn store(
        &self,
        mut secret: Secret,
        seen: Option<&Secret>,
    ) -> anyhow::Result<Option<Secret>> {
        let (name, params) = (secret.name_any(), PostParams::default());
        let written = match seen {
            Some(seen) => {
                secret.metadata.resource_version = seen.resource_version();
                self.secrets.replace(&name, &params, &secret).await
            }
            None => self.secrets.create(&params, &secret).await,
        };
        match written {
            Err(error) if cluster::status_code(&error) == Some(409) => Ok(None),
            Err(error) => {
                anyhow::bail!("cannot write Secret {name}: {}", cluster::describe(&error))
            }
            Ok(stored) => Ok(Some(stored)),
        }
    }
}
