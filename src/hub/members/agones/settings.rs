//! Keeps an Agones member's settings in step with its MemberCluster and its Secrets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use roadstead_model::routing::MemberProfile;
use roadstead_platform::cluster::watch_secret;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::servers::Kubeconfig;
use crate::members::link::address::LinkAddress;
use crate::members::link::agones_allocator::AllocatorCredentials;

/// Dropping it ends the watch of the allocator's Secret.
pub struct Settings {
    pub kubeconfig: watch::Sender<Kubeconfig>,
    allocator_spec: watch::Sender<AllocatorSpec>,
    pub(super) reclaim: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Settings {
    pub fn new(
        profile: &MemberProfile,
        secrets: Api<Secret>,
        addresses: watch::Sender<Vec<LinkAddress>>,
    ) -> Self {
        let (allocator_spec, declared) = watch::channel(Self::allocator_spec(profile));
        let task = tokio::spawn(follow_secret(secrets, declared, addresses));
        Self {
            kubeconfig: watch::Sender::default(),
            allocator_spec,
            reclaim: Arc::new(profile.spec.reclaims().into()),
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn update(&self, profile: &MemberProfile) {
        self.reclaim
            .store(profile.spec.reclaims(), Ordering::Relaxed);
        let new = Self::allocator_spec(profile);
        (self.allocator_spec).send_if_modified(|old| std::mem::replace(old, new) != *old);
    }

    fn allocator_spec(profile: &MemberProfile) -> AllocatorSpec {
        AllocatorSpec {
            endpoints: profile.endpoints.clone(),
            secret_name: profile.spec.allocator_secret(&profile.name),
            server_name: (profile.spec.agones.as_ref()).and_then(|it| it.server_name.clone()),
        }
    }
}

/// What a MemberCluster says of its allocator.
#[derive(Clone, Default, PartialEq)]
struct AllocatorSpec {
    endpoints: Vec<String>,
    secret_name: String,
    server_name: Option<String>,
}

/// Keeps `addresses` current. While the Secret is missing or incomplete, the last whole one is
/// used.
async fn follow_secret(
    secrets: Api<Secret>,
    mut declared: watch::Receiver<AllocatorSpec>,
    addresses: watch::Sender<Vec<LinkAddress>>,
) {
    let mut access = None;
    loop {
        let now = declared.borrow_and_update().clone();
        let mut versions = watch_secret(&secrets, &now.secret_name);
        loop {
            if let Some(access) = &access {
                let address = |endpoint: &String| LinkAddress::Allocator {
                    endpoint: endpoint.clone(),
                    access: Arc::clone(access),
                };
                addresses.send_replace(now.endpoints.iter().map(address).collect());
            }
            tokio::select! {
                Some(secret) = versions.next() => {
                    let data = secret.and_then(|it| it.data).unwrap_or_default();
                    let value = |key: &str| data.get(key).map(|it| it.0.clone());
                    let new = AllocatorCredentials::read(&value, now.server_name.clone());
                    access = new.ok().map(Arc::new).or(access);
                }
                changed = declared.changed() => match changed {
                    Ok(()) => break,
                    Err(_) => return,
                },
            }
        }
    }
}
