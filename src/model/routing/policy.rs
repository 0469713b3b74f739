//! Whether a policy lets a member take new matches. Routing and a policy's status both ask here.

use super::member::MemberProfile;
use crate::allocation::{Expression, Operator, Request, Scheduling, Selector};
use crate::resources::allocation_policy::{
    AllocationPolicySpec, ClusterExpression, ClusterOperator, ClusterSelector, Target,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weighting {
    pub priority: u32,
    /// This is never zero, because a member with weight 0 is excluded.
    pub weight: u32,
}

/// Why a member that a target matches gets nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusion {
    NotRegistered,
    Leaving,
    NamespaceNotMapped,
    Cordoned,
    WeightZero,
    /// This reason and those below depend on the request, so they never appear in a policy's
    /// status.
    LatencyTooHigh {
        latency_ms: u32,
        /// A step of the policy admits the member once the request has waited this long.
        wait_seconds: Option<u32>,
    },
    AgonesLacksHolds,
    AgonesLacksSessions,
    AgonesLacksNewestNode,
}

impl Exclusion {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotRegistered => "NOT_REGISTERED",
            Self::Leaving => "LEAVING",
            Self::NamespaceNotMapped => "NAMESPACE_NOT_MAPPED",
            Self::Cordoned => "CORDONED",
            Self::WeightZero => "WEIGHT_ZERO",
            Self::LatencyTooHigh { .. } => "LATENCY_TOO_HIGH",
            Self::AgonesLacksHolds => "AGONES_LACKS_HOLDS",
            Self::AgonesLacksSessions => "AGONES_LACKS_SESSIONS",
            Self::AgonesLacksNewestNode => "AGONES_LACKS_NEWEST_NODE",
        }
    }
}

/// Members that no target names or matches are in neither list: a tenant need not know of them.
#[derive(Debug, Default)]
pub struct AdmittedMembers<'a> {
    pub admitted: Vec<(&'a str, Weighting)>,
    pub excluded: Vec<(&'a str, Exclusion)>,
}

pub fn admit<'a>(
    policy: &'a AllocationPolicySpec,
    namespace: &str,
    members: impl Iterator<Item = &'a MemberProfile> + Clone,
) -> AdmittedMembers<'a> {
    let (mut admitted, mut excluded) = (Vec::new(), Vec::new());
    for (member, verdict) in judge(policy, namespace, members.clone()) {
        match verdict {
            Ok(weighting) => admitted.push((member.name.as_str(), weighting)),
            Err(why) => excluded.push((member.name.as_str(), why)),
        }
    }
    excluded.extend(unregistered(policy, members));
    AdmittedMembers { admitted, excluded }
}

/// Gives the policy's verdict on each member that a target names or matches.
pub(super) fn judge<'a>(
    policy: &AllocationPolicySpec,
    namespace: &str,
    members: impl Iterator<Item = &'a MemberProfile>,
) -> impl Iterator<Item = (&'a MemberProfile, Result<Weighting, Exclusion>)> {
    let targets: Vec<_> = (policy.targets.iter().map(|it| (it, matcher(it)))).collect();
    members.filter_map(move |member| {
        let (target, _) = targets.iter().find(|(_, matches)| matches(member))?;
        Some((member, weighting(target, namespace, member)))
    })
}

pub(super) fn unregistered<'a>(
    policy: &'a AllocationPolicySpec,
    members: impl Iterator<Item = &'a MemberProfile> + Clone,
) -> impl Iterator<Item = (&'a str, Exclusion)> {
    let named = policy.targets.iter().filter_map(|t| t.cluster.as_deref());
    let missing = named.filter(move |name| !members.clone().any(|member| member.name == *name));
    missing.map(|name| (name, Exclusion::NotRegistered))
}

fn weighting(
    target: &Target,
    namespace: &str,
    member: &MemberProfile,
) -> Result<Weighting, Exclusion> {
    if member.leaving {
        Err(Exclusion::Leaving)
    } else if member.spec.member_namespace(namespace).is_none() {
        Err(Exclusion::NamespaceNotMapped)
    } else if member.spec.cordoned {
        Err(Exclusion::Cordoned)
    } else if target.weight == 0 {
        Err(Exclusion::WeightZero)
    } else {
        Ok(Weighting {
            priority: target.priority,
            weight: target.weight,
        })
    }
}

/// Tells whether the target names or selects a member.
pub fn matcher(target: &Target) -> impl Fn(&MemberProfile) -> bool {
    member_matcher(target.cluster.as_deref(), target.cluster_selector.as_ref())
}

/// Tells whether a member has the name, or else the labels.
pub fn member_matcher(
    name: Option<&str>,
    selector: Option<&ClusterSelector>,
) -> impl Fn(&MemberProfile) -> bool {
    let selector = selector.map(label_selector);
    move |member| {
        name == Some(&member.name)
            || (selector.as_ref()).is_some_and(|it| it.matches_labels(&member.labels))
    }
}

fn label_selector(selector: &ClusterSelector) -> Selector {
    let convert = |term: &ClusterExpression| Expression {
        key: term.key.clone(),
        operator: match term.operator {
            ClusterOperator::In => Operator::In,
            ClusterOperator::NotIn => Operator::NotIn,
            ClusterOperator::Exists => Operator::Exists,
            ClusterOperator::DoesNotExist => Operator::DoesNotExist,
        },
        values: term.values.iter().cloned().collect(),
    };
    Selector {
        match_labels: selector.match_labels.clone(),
        match_expressions: selector.match_expressions.iter().map(convert).collect(),
        ..Selector::default()
    }
}

/// Returns the feature that the request needs and Agones lacks, if there is one.
pub fn agones_lacks(request: &Request) -> Option<Exclusion> {
    if request.hold_for.is_some() {
        Some(Exclusion::AgonesLacksHolds)
    } else if request.session.is_some() {
        Some(Exclusion::AgonesLacksSessions)
    } else if request.scheduling == Some(Scheduling::NewestNode) {
        Some(Exclusion::AgonesLacksNewestNode)
    } else {
        None
    }
}
