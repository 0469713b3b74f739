//! What one FederatedFleet has in each member, and how much more would fit there.

use std::sync::Arc;

use kube::{Client, ResourceExt};

use super::Context;
use super::outpost::Namesakes;
use super::ownership::{is_left_over, is_ours};
use super::rollout::progress;
use super::shares::{Reading, Room};
use super::status::WRITE_FAILED;
use crate::hub::admission::{Exclusion, Share, admit};
use crate::hub::directory::Site;
use crate::hub::room::Subject;
use crate::resources::federated_fleet::{FederatedFleet, MemberStatus, Progress};
use crate::resources::fleet::{Fleet, FleetStatus};

/// One member's part in the fleet.
pub struct Post {
    pub name: String,
    pub part: Part,
    /// Where its Fleet belongs.
    pub namespace: String,
    /// Or why the member cannot be read.
    pub client: Result<Client, String>,
    /// Ours, where it belongs.
    pub fleet: Option<Arc<Fleet>>,
    /// Ours, where none belongs.
    pub strays: Vec<Arc<Fleet>>,
    /// What the last pass said of it.
    pub last: Option<MemberStatus>,
    pub room: Room,
    /// Its servers for which the scheduler has found no node.
    stuck: u32,
    /// What limits its room, or why that is not known.
    pub limit: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Serving(Share),
    /// It keeps its Fleet for the matches that run, and gets no share.
    Cordoned,
    WeightZero,
    /// These get no Fleet.
    NameTaken,
    Agones,
    NotMapped,
    NotRegistered,
    /// The policy does not have it, or the FederatedFleet is being deleted.
    Outside,
}

impl Part {
    pub fn has_fleet(self) -> bool {
        matches!(self, Self::Serving(_) | Self::Cordoned | Self::WeightZero)
    }

    pub fn terms(self) -> Option<Share> {
        match self {
            Self::Serving(terms) => Some(terms),
            _ => None,
        }
    }
}

impl Post {
    fn new(name: &str, part: Part, last: &[MemberStatus]) -> Self {
        Self {
            name: name.to_owned(),
            part,
            namespace: String::new(),
            client: Err("the hub has no usable kubeconfig for it".into()),
            fleet: None,
            strays: Vec::new(),
            last: last.iter().find(|it| it.name == name).cloned(),
            room: Room::Unreachable,
            stuck: 0,
            limit: String::new(),
        }
    }

    pub fn status(&self) -> Option<&FleetStatus> {
        self.fleet.as_ref()?.status.as_ref()
    }

    fn busy(&self) -> u32 {
        self.status().map_or(0, FleetStatus::busy)
    }

    fn ready(&self) -> u32 {
        self.status().map_or(0, |it| it.ready)
    }

    /// Where the hub last made a Fleet here.
    pub fn last_namespace(&self) -> Option<&str> {
        (self.last.as_ref().map(|it| it.namespace.as_str())).filter(|it| !it.is_empty())
    }

    /// Whether a new leader would know to look for a Fleet here.
    pub fn is_on_record(&self, federated: &FederatedFleet) -> bool {
        let mut stored = federated.status.iter().flat_map(|it| &it.members);
        stored.any(|it| it.name == self.name && !it.namespace.is_empty())
    }

    /// For a member that cannot be read, the last word stands.
    pub fn progress(&self, federated: &FederatedFleet) -> Option<Progress> {
        let last = self.last.as_ref().and_then(|it| it.rollout);
        match &self.client {
            _ if !self.part.has_fleet() => None,
            Ok(_) => match progress(self.fleet.as_ref()?, &federated.spec.fleet) {
                // A new buffer makes its status lag, but takes no proof away.
                Progress::Updating if last == Some(Progress::Updated) => last,
                seen => Some(seen),
            },
            Err(_) => last,
        }
    }

    /// `others_wait` says that some member has yet to get the present template.
    pub fn reading(&self, federated: &FederatedFleet, others_wait: bool) -> Reading {
        let inherited = (self.fleet.as_ref()).filter(|_| self.last_namespace().is_none());
        let is_refused = self
            .last
            .as_ref()
            .is_some_and(|it| it.reason == WRITE_FAILED);
        let starting = self.status().map_or(0, |it| it.starting);
        Reading {
            name: self.name.clone(),
            terms: self
                .part
                .terms()
                .filter(|_| self.fleet.is_some() || !is_refused),
            floor: federated.spec.floor_of(&self.name),
            ready: self.ready(),
            seated: (self.ready()).saturating_add(starting.saturating_sub(self.stuck)),
            busy: self.busy(),
            is_rolling: self.status().is_some_and(|it| {
                !it.stable_revision.is_empty() && it.stable_revision != it.revision
            }),
            has_turn: others_wait && self.progress(federated) == Some(Progress::Updating),
            inherited: inherited.map(|it| it.spec.buffer),
            room: self.room,
        }
    }
}

/// `None` if the policy is missing.
pub async fn survey(
    context: &Context,
    federated: &FederatedFleet,
    last: &[MemberStatus],
) -> Option<Vec<Post>> {
    let federation = context.directory.borrow().clone();
    let namespace = federated.namespace().unwrap_or_default();
    let mut parts = Vec::new();
    if federated.metadata.deletion_timestamp.is_none() {
        let policy = federation.policy(&namespace, &federated.spec.policy)?;
        let admission = admit(&policy.spec, &namespace, federation.profiles());
        parts.extend(
            admission
                .admitted
                .iter()
                .map(|(name, terms)| (*name, Part::Serving(*terms))),
        );
        parts.extend(admission.excluded.iter().map(|(name, why)| match why {
            Exclusion::Cordoned => (*name, Part::Cordoned),
            Exclusion::WeightZero => (*name, Part::WeightZero),
            Exclusion::NamespaceNotMapped => (*name, Part::NotMapped),
            _ => (*name, Part::NotRegistered),
        }));
    }
    // A member that leaves the hub keeps its Fleets, as it keeps everything else.
    let sites = federation
        .members
        .values()
        .filter(|it| !it.profile.leaving && !it.profile.duplicate);
    let visits = Vec::from_iter(sites.map(|site| {
        let part = parts.iter().find(|(name, _)| *name == site.profile.name);
        let part = part.map_or(Part::Outside, |(_, part)| *part);
        visit(
            context,
            site,
            federated,
            Post::new(&site.profile.name, part, last),
        )
    }));
    let mut posts = futures::future::join_all(visits).await;
    for (name, _) in parts {
        if posts.iter().all(|it| it.name != name) {
            posts.push(Post::new(name, Part::NotRegistered, &[]));
        }
    }
    posts.retain(|it| {
        it.part != Part::Outside || !it.strays.is_empty() || it.last_namespace().is_some()
    });
    Some(posts)
}

async fn visit(context: &Context, site: &Site, federated: &FederatedFleet, mut post: Post) -> Post {
    let (name, hub_namespace) = (
        federated.name_any(),
        federated.namespace().unwrap_or_default(),
    );
    if site.profile.spec.is_agones() {
        if post.part != Part::Outside {
            post.part = Part::Agones;
        }
        return Post { last: None, ..post };
    }
    let namespace = site.profile.spec.member_namespace(&hub_namespace);
    post.namespace = namespace.unwrap_or_default().to_owned();
    let Some(outpost) = context.outposts.get(&post.name) else {
        return post;
    };
    let Namesakes { client, mut fleets } = match outpost.namesakes(&name) {
        Ok(namesakes) => namesakes,
        Err(cause) => {
            return Post {
                client: Err(cause),
                ..post
            };
        }
    };
    post.client = Ok(client);
    if post.part.has_fleet() {
        match fleets.remove(&post.namespace) {
            Some(fleet) if !is_ours(&fleet, federated) => post.part = Part::NameTaken,
            fleet => post.fleet = fleet,
        }
    }
    post.strays = fleets
        .into_values()
        .filter(|it| is_left_over(it, federated, &post.name, post.last_namespace()))
        .collect();
    if !site.contact.is_up() {
        return post;
    }
    let busy = post.busy();
    let most = federated.spec.fleet.max_replicas.saturating_sub(busy);
    post.room = Room::Unknown { most };
    if post.part.terms().is_none() {
        return post;
    }

    let fleet = post.fleet.clone();
    let spec = &fleet
        .as_ref()
        .map_or(&federated.spec.fleet, |it| &it.spec)
        .template
        .spec;
    let _turn = outpost.estimates.acquire().await;
    let estimate = match site
        .room(&hub_namespace, Subject::Template { fleet: &name, spec })
        .await
    {
        Ok(estimate) => estimate,
        Err(unknown) => {
            return Post {
                limit: unknown.to_string(),
                ..post
            };
        }
    };
    let beside_matches = |more: u32| estimate.placed.saturating_add(more).saturating_sub(busy);
    // The counts come from two sources, and a Ready server fits whatever they say.
    let present = beside_matches(estimate.fits).max(post.ready());
    let declared = federated
        .spec
        .declared_room_of(&post.name)
        .saturating_sub(busy);
    post.stuck = estimate.stuck;
    post.room = Room::Known {
        present: present.min(most),
        declared: declared
            .min(estimate.with_more_nodes.map_or(most, beside_matches))
            .min(most),
        is_stuck: estimate.stuck > 0,
    };
    post.limit = match present.max(declared) < most {
        true => estimate.limited_by,
        false => "maxReplicas".into(),
    };
    post
}
