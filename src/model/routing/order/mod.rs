//! The order in which a request asks the members.

use aws_lc_rs::digest::{SHA256, digest};

use super::member::{Availability, Health, MemberProfile};
use super::policy::{Exclusion, Weighting, agones_lacks, judge, unregistered};
use crate::allocation::{Key, Player, Request};
use crate::resources::allocation_policy::{AllocationPolicySpec, Order};

/// Every member that the policy names or matches is in one of the lists, with the reason.
#[derive(Debug, Default)]
pub struct Route<'a> {
    pub order: Vec<Candidate<'a>>,
    pub excluded: Vec<(&'a str, Exclusion)>,
}

/// Everything that decides a member's position in the order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate<'a> {
    pub member: &'a str,
    pub weighting: Weighting,
    pub fit: RegionFit,
    pub availability: Availability,
    pub health: Health,
}

/// How well a member's region suits the request. Less is better, field by field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegionFit {
    /// The wait after which a step of the policy admits the region, or 0 if it needs none.
    pub(super) wait_seconds: u32,
    /// The region's index in `preferredRegions`, or the length of that list if it is not there.
    pub(super) preference: usize,
    /// Latency matters to the policy, and a player who reported some has none for this region.
    pub(super) unmeasured: bool,
    /// The worst player's latency, if the policy orders by that.
    pub(super) latency_ms: u32,
}

/// The tier is the first part of the sort key. It only moves a member later, because an estimate
/// may be wrong and must never exclude one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    Promising,
    LooksEmpty,
    LacksFleet,
    /// A stalled member comes after those that refuse at once, since asking it costs time.
    Stalled,
    Down,
}

/// `observe` gives what this replica knows of each admitted member, in the order of `members`.
pub fn route<'a>(
    request: &Request,
    policy: &'a AllocationPolicySpec,
    members: impl Iterator<Item = &'a MemberProfile> + Clone,
    mut observe: impl FnMut(&str) -> (Availability, Health),
) -> Route<'a> {
    let mut candidates = Vec::with_capacity(members.size_hint().0);
    let (mut excluded, mut unsuitable) = (Vec::new(), Vec::new());
    for (MemberProfile { name, spec, .. }, verdict) in
        judge(policy, &request.namespace, members.clone())
    {
        let member = name.as_str();
        let weighting = match verdict {
            Ok(weighting) => weighting,
            Err(why) => {
                excluded.push((member, why));
                continue;
            }
        };
        let lack = agones_lacks(request).filter(|_| spec.is_agones());
        let waited = request.waited.as_secs();
        let fit = match lack.map_or_else(|| fit(request, policy, &spec.region, waited), Err) {
            Ok(fit) => fit,
            Err(why) => {
                unsuitable.push((member, why));
                continue;
            }
        };
        let (availability, health) = observe(member);
        candidates.push(Candidate {
            member,
            weighting,
            fit,
            availability,
            health,
        });
    }
    excluded.extend(unregistered(policy, members).chain(unsuitable));
    let order = order(&request.key(), candidates);
    Route { order, excluded }
}

pub fn is_near_enough(request: &Request, policy: &AllocationPolicySpec, region: &str) -> bool {
    fit(request, policy, region, request.waited.as_secs()).is_ok()
}

/// The error is for a region that is known to be too far for a player, after this many seconds of
/// waiting.
pub(super) fn fit(
    request: &Request,
    policy: &AllocationPolicySpec,
    region: &str,
    waited_seconds: u64,
) -> Result<RegionFit, Exclusion> {
    let reporting = request
        .players
        .iter()
        .filter(|it| !it.latency_ms.is_empty());
    let latency = |player: &Player| player.latency_ms.get(region).copied();
    let worst = reporting.clone().filter_map(latency).max();
    let latency_ms = worst.unwrap_or(0);
    let wait_seconds = policy.wait_seconds_for(latency_ms);
    let Some(wait_seconds) = wait_seconds.filter(|it| u64::from(*it) <= waited_seconds) else {
        return Err(Exclusion::LatencyTooHigh {
            latency_ms,
            wait_seconds,
        });
    };
    let by_latency = policy.order == Some(Order::Latency);
    let preferred = &request.preferred_regions;
    Ok(RegionFit {
        wait_seconds,
        preference: (preferred.iter().position(|it| it == region)).unwrap_or(preferred.len()),
        unmeasured: policy.heeds_latency() && reporting.map(latency).any(|it| it.is_none()),
        latency_ms: worst.filter(|_| by_latency).unwrap_or(u32::MAX),
    })
}

pub(super) fn order<'a>(key: &Key, mut candidates: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
    let seed = seed(key);
    // Floats that are not negative order as their bits do. Most members differ in nothing else,
    // and the second sort is stable, so it then takes one pass.
    candidates.sort_by_cached_key(|it| (draw(seed, it).to_bits(), it.member));
    candidates.sort_by_key(|it| (tier(it), it.fit, it.weighting.priority));
    candidates
}

pub(super) fn tier(candidate: &Candidate<'_>) -> Tier {
    match (candidate.health, candidate.availability) {
        (Health::Down, _) => Tier::Down,
        (Health::Stalled, _) => Tier::Stalled,
        (Health::Up, Availability::Ready | Availability::Unknown) => Tier::Promising,
        (Health::Up, Availability::Empty) => Tier::LooksEmpty,
        (Health::Up, Availability::NoMatch | Availability::NoSuchFleet) => Tier::LacksFleet,
    }
}

/// The seed must be the same in every process and release, which the standard library's hashes do
/// not promise.
fn seed(key: &Key) -> u64 {
    word(&digest(&SHA256, key.to_string().as_bytes()).as_ref()[..8])
}

fn word(bytes: &[u8]) -> u64 {
    (bytes.iter()).fold(0, |word, byte| word << 8 | u64::from(*byte))
}

/// This is SplitMix64's finalizer. A digest for each member would take most of the time that
/// routing needs in a large federation.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Weighted rendezvous hashing: an exponential draw whose rate is the weight. A member draws the
/// lowest in proportion to its weight, and its draw does not depend on who else there is.
fn draw(seed: u64, candidate: &Candidate<'_>) -> f64 {
    let words = candidate.member.as_bytes().chunks(8).map(word);
    let bits = words.fold(seed, |hash, word| mix(hash ^ word)) >> 16;
    let uniform = (bits as f64 + 0.5) / (1u64 << 48) as f64;
    -uniform.ln() / f64::from(candidate.weighting.weight)
}

#[cfg(test)]
mod tests;
