//! Tracks which keyring each agent and estimator has, since a rotation waits for them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_platform::transport::pki::Keyring;
use tokio::time::Instant;

use super::rotation::SETTLE;
use crate::members::directory::Directory;

/// A role that holds a certificate of the federation for one member.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MemberRole {
    Agent,
    Estimator,
}

/// Holds the keyring that each member's agent and estimator were last seen to have, and since when.
#[derive(Clone, Default)]
pub struct KeyringAdoption(Arc<Mutex<AdoptedVersions>>);

type AdoptedVersions = HashMap<(String, MemberRole), (Timestamp, Instant)>;

impl KeyringAdoption {
    pub fn note(&self, member: &str, role: MemberRole, keyring: &Keyring) {
        let (mut all, key) = (self.0.lock(), (member.to_owned(), role));
        if all
            .get(&key)
            .is_none_or(|(version, _)| *version != keyring.since)
        {
            all.insert(key, (keyring.since, Instant::now()));
        }
    }

    pub(super) fn is_complete(&self, directory: &Directory, keyring: &Keyring) -> bool {
        let federation = directory.borrow().clone();
        (self.0.lock()).retain(|(member, _), _| federation.members.contains_key(member));
        let profiles = federation
            .members
            .values()
            .map(|registered| &registered.profile);
        (profiles.filter(|it| !it.leaving && !it.duplicate))
            .all(|member| self.is_adopted_by(&member.name, keyring))
    }

    fn is_adopted_by(&self, member: &str, keyring: &Keyring) -> bool {
        let all = self.0.lock();
        [MemberRole::Agent, MemberRole::Estimator]
            .iter()
            .all(|role| {
                all.get(&(member.to_owned(), *role))
                    .is_some_and(|(version, noted)| {
                        *version == keyring.since && noted.elapsed() >= SETTLE.unsigned_abs()
                    })
            })
    }
}

#[cfg(test)]
mod tests {
    use roadstead_platform::transport::pki::Authority;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_member_follows_once_its_agent_and_its_estimator_do() {
        let adoption = KeyringAdoption::default();
        let old = Keyring::new(Authority::generate("ca").unwrap());
        let new = Keyring {
            since: old.since + SETTLE,
            ..old.clone()
        };
        for (role, keyring, follows) in [
            (MemberRole::Agent, &new, false),
            (MemberRole::Estimator, &old, false),
            (MemberRole::Estimator, &new, true),
        ] {
            adoption.note("eu", role, keyring);
            assert!(!adoption.is_adopted_by("eu", &new));
            sleep(SETTLE.unsigned_abs()).await;
            assert_eq!(adoption.is_adopted_by("eu", &new), follows);
        }
    }
}
