//! What a member's MemberCluster and Secrets say, for the parts that act on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::allocator::{self, Whereabouts};
use super::servers::Kubeconfig;
use crate::hub::directory::Profile;
use crate::hub::way::Way;

/// Dropping it ends the watch of the allocator's Secret.
pub struct Settings {
    pub kubeconfig: watch::Sender<Kubeconfig>,
    whereabouts: watch::Sender<Whereabouts>,
    pub(super) reclaim: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Settings {
    pub fn new(profile: &Profile, secrets: Api<Secret>, ways: watch::Sender<Vec<Way>>) -> Self {
        let (whereabouts, declared) = watch::channel(Self::whereabouts(profile));
        let task = tokio::spawn(allocator::follow(secrets, declared, ways));
        Self {
            kubeconfig: watch::Sender::default(),
            whereabouts,
            reclaim: Arc::default(),
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn update(&self, profile: &Profile) {
        let reclaim = profile.spec.agones.as_ref().is_some_and(|it| it.reclaim);
        self.reclaim.store(reclaim, Ordering::Relaxed);
        let new = Self::whereabouts(profile);
        (self.whereabouts).send_if_modified(|old| std::mem::replace(old, new) != *old);
    }

    fn whereabouts(profile: &Profile) -> Whereabouts {
        Whereabouts {
            endpoints: profile.endpoints.clone(),
            secret_name: profile.spec.allocator_secret(&profile.name),
            server_name: (profile.spec.agones.as_ref()).and_then(|it| it.server_name.clone()),
        }
    }
}
