//! Decides how a member without data starts, and what the others do about one that lost its own.
//!
//! A member that has lost its data has forgotten its votes, so it must never run under its old id.
//! Once a majority has, the rest may lack acknowledged writes, so they must not be used either. The
//! hub rebuilds an empty store, but could not tell that one has gone back in time.

#[cfg(test)]
mod tests;

use serde::Deserialize;

/// What was found at a peer's address.
#[derive(Clone, Debug, PartialEq)]
pub enum PeerState {
    Unreachable,
    /// It has no data, and waits to start.
    Empty,
    Running(Cluster),
}

/// A cluster as one of its members knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub id: String,
    pub members: Vec<Member>,
}

/// An entry of `/members` on etcd's peer port.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Member {
    pub id: u64,
    /// A member that was added has none until it has started.
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    /// A member publishes these once it has started.
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
}

impl Cluster {
    fn member_at(&self, url: &str) -> Option<&Member> {
        (self.members.iter()).find(|member| member.peer_urls.iter().any(|it| it == url))
    }
}

impl Member {
    fn has_started(&self) -> bool {
        !self.client_urls.is_empty()
    }
}

/// Each peer's URL and state, in the order of `--peers`.
pub type Survey = [(String, PeerState)];

#[derive(Debug, PartialEq)]
pub enum Start {
    /// As the first member of a new cluster.
    Create,
    /// As another of the first members of the cluster that has this token.
    Initial(String),
    /// As a member that was added to a cluster, or that has its data.
    Existing,
}

/// etcd derives a cluster's id from its token, so a random one keeps old data out of a new cluster.
/// All first members need the token, and the names are the one place where etcd shows it to them.
pub fn initial_name(name: &str, token: &str) -> String {
    format!("{name}.{token}")
}

/// Returns how the empty member at `own` may start, or `None` if it must wait.
pub fn plan_start(own: usize, survey: &Survey) -> Option<Start> {
    let (url, _) = survey.get(own)?;
    let clusters = survey.iter().filter_map(|(_, state)| match state {
        PeerState::Running(cluster) => Some(cluster),
        _ => None,
    });
    let entries = Vec::from_iter(clusters.map(|cluster| cluster.member_at(url)));
    if entries.is_empty() {
        let is_empty = |(_, state): &(String, PeerState)| *state == PeerState::Empty;
        let is_first = survey.iter().position(is_empty) == Some(own);
        let is_majority = survey.iter().filter(|it| is_empty(it)).count() > survey.len() / 2;
        return (is_first && is_majority).then_some(Start::Create);
    }
    if entries.iter().flatten().any(|entry| entry.has_started()) {
        return None;
    }
    let entry = entries.into_iter().flatten().next()?;
    Some(match entry.name.rsplit_once('.') {
        Some((_, token)) => Start::Initial(token.into()),
        None => Start::Existing,
    })
}

#[derive(Debug, PartialEq)]
pub enum Repair {
    /// The cluster can never have a majority again, so this member's data is of no use.
    Discard,
    /// The leader removes the member with this id, which has lost its data.
    Remove(u64),
    /// The leader adds the empty peer at this URL.
    Add(String),
}

/// `ours` must have been read before `survey`. Otherwise a peer that was empty and has started
/// since would seem to have lost its data.
pub fn plan_repair(ours: &Cluster, survey: &Survey) -> Option<Repair> {
    let (mut lost, mut repair) = (0, None);
    for (url, state) in survey {
        match (ours.member_at(url), state) {
            (Some(member), PeerState::Empty) if member.has_started() => {
                lost += 1;
                repair.get_or_insert(Repair::Remove(member.id));
            }
            (Some(_), PeerState::Running(theirs)) if theirs.id != ours.id => lost += 1,
            (None, PeerState::Empty) => repair = Some(Repair::Add(url.clone())),
            _ => {}
        }
    }
    let size = ours.members.len();
    match lost > 0 && size - lost <= size / 2 {
        true => Some(Repair::Discard),
        false => repair,
    }
}
