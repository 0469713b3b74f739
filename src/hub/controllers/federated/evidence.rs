//! Sums up what the members show of a new revision.

use roadstead_model::resources::federated_fleet::Progress;
use roadstead_model::resources::fleet::{FleetSpec, RevisionStatus, revision_name};

use super::canary::Evidence;
use super::observe::MemberFleet;
use super::shares::MemberRoom;

/// Each member's `wanted` must still be its form of the present revision.
pub fn gather(fleet: &str, member_fleets: &[MemberFleet]) -> Evidence {
    let name = |spec: &FleetSpec| revision_name(fleet, &spec.server_template());
    let members = || (member_fleets.iter()).filter(|it| it.participation.has_fleet());
    let mut evidence = Evidence {
        cannot_be_tried: members().any(|it| it.participation.weighting().is_some()),
        has_bad_override: members().any(|it| it.wanted.is_err()),
        ..Evidence::default()
    };
    for member in members() {
        let present = member.wanted.as_ref().map(name).ok();
        let stable = member.stable.as_ref().map(name);
        if present == stable {
            continue;
        }
        let lacks_stable = (member.status()).is_some_and(|it| it.stable_revision.is_empty());
        evidence.cannot_be_tried &= lacks_stable || member.participation.weighting().is_none();
        let Some(status) = member.status() else {
            continue;
        };
        let [present, stable] = [present, stable].map(|it| status.of_revision(&it?));
        add(&mut evidence.present, present);
        add(&mut evidence.stable, stable);
        let has_fallback =
            |it: &RevisionStatus| ![&*it.name, ""].contains(&&*status.stable_revision);
        evidence.is_rejected |= present.is_some_and(|it| it.failing && has_fallback(it));
    }
    // A member that is out of reach gets its turn later, unless it was lost in the middle of it.
    let serving = members().filter(|it| it.participation.weighting().is_some());
    let progress = serving.filter_map(|it| match (it.progress()?, it.room) {
        (Progress::Outdated, MemberRoom::Unreachable) => None,
        (progress, _) => Some(progress),
    });
    let mut progress = progress.peekable();
    evidence.is_everywhere =
        progress.peek().is_some() && progress.all(|it| it == Progress::Updated);
    evidence
}

/// A member's numbers are outside input, and the schema holds 31 bits.
fn add(sum: &mut RevisionStatus, more: Option<&RevisionStatus>) {
    let Some(more) = more else { return };
    for (total, count) in [
        (&mut sum.ready, more.ready),
        (&mut sum.allocated, more.allocated),
        (&mut sum.ended, more.ended),
        (&mut sum.failed, more.failed.min(more.ended)),
    ] {
        *total = total.saturating_add(count).min(i32::MAX.unsigned_abs());
    }
}
