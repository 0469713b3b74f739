//! Whether a reservation is open, and what its status says.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::slots::{self, Slots};
use super::upkeep::{Places, Standing};
use crate::agent::pods::Cause;
use crate::cluster::set_condition;
use crate::resources::capacity_reservation::{
    CapacityReservation, CapacityReservationSpec, CapacityReservationStatus,
};

/// Messages quote the scheduler and the API server, which set no limit.
const LONGEST_MESSAGE: usize = 512;

pub struct Window {
    /// Why nothing is to be held now.
    pub closed: Option<Cause>,
    pub changes: Option<Timestamp>,
}

pub fn window(spec: &CapacityReservationSpec, now: Timestamp) -> Window {
    let closed = |reason, message: String, changes| Window {
        closed: Some(Cause::new(reason, message)),
        changes,
    };
    let from = spec
        .from
        .as_deref()
        .map(str::parse::<Timestamp>)
        .transpose();
    match (from, spec.until.parse::<Timestamp>()) {
        (Err(error), _) => closed("InvalidTime", format!("spec.from: {error}"), None),
        (_, Err(error)) => closed("InvalidTime", format!("spec.until: {error}"), None),
        (_, Ok(until)) if until <= now => closed("Expired", format!("it ended at {until}"), None),
        (Ok(Some(from)), _) if now < from => {
            closed("NotStarted", format!("it begins at {from}"), Some(from))
        }
        (_, Ok(until)) => Window {
            closed: None,
            changes: Some(until),
        },
    }
}

/// `trouble` says why placeholders cannot be made.
pub fn status(
    reservation: &CapacityReservation,
    matched: &Slots,
    places: &Places,
    closed: Option<Cause>,
    trouble: Option<Cause>,
    now: Timestamp,
) -> CapacityReservationStatus {
    let (mut held, mut unschedulable, mut obstacle) = (0, 0, None);
    for (_, standing) in places.iter().filter(|(it, _)| !matched.contains(it)) {
        match standing {
            Standing::Held | Standing::HandingOver => held += 1,
            Standing::Unschedulable(why) | Standing::Failed(why) => {
                unschedulable += 1;
                obstacle.get_or_insert_with(|| Cause::new("Unschedulable", why.clone()));
            }
            Standing::Pending | Standing::Useless => {}
        }
    }
    let (servers, taken) = (reservation.spec.servers, matched.len() as u32);
    let counted = |reason| {
        let message = format!("of {servers} places, {held} are held and {taken} are matched");
        Cause::new(reason, message)
    };
    let (is_ready, cause) = match (closed, trouble) {
        (Some(cause), _) => (false, cause),
        _ if taken >= servers => (true, counted("AllMatched")),
        (_, Some(cause)) => (false, cause),
        _ if held + taken >= servers => (true, counted("Held")),
        _ => (false, obstacle.unwrap_or_else(|| counted("Filling"))),
    };
    let mut conditions = reservation.status.clone().unwrap_or_default().conditions;
    let ready = Condition {
        type_: "Ready".into(),
        status: if is_ready { "True" } else { "False" }.into(),
        reason: cause.reason,
        message: (cause
            .message
            .unwrap_or_default()
            .chars()
            .take(LONGEST_MESSAGE))
        .collect(),
        observed_generation: reservation.metadata.generation,
        last_transition_time: Time(now),
    };
    set_condition(&mut conditions, ready);
    CapacityReservationStatus {
        held,
        matched: taken,
        unschedulable,
        matched_slots: slots::spell(matched),
        conditions,
    }
}

#[cfg(test)]
mod tests {
    use Standing::{HandingOver, Held, Pending, Unschedulable};

    use super::*;

    #[test]
    fn the_status_counts_each_place_once_and_says_what_is_missing() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let spec = CapacityReservationSpec {
            fleet: "arena".into(),
            servers: 2,
            from: Some(time(10).to_string()),
            until: time(20).to_string(),
        };
        let reservation = CapacityReservation::new("launch", spec);
        for (second, matched, places, expected) in [
            (9, vec![], vec![], "False NotStarted 0 0 0"),
            (10, vec![], vec![Held, Pending], "False Filling 1 0 0"),
            (
                10,
                vec![],
                vec![Held, Unschedulable("full".into())],
                "False Unschedulable 1 0 1",
            ),
            (
                10,
                vec![0],
                vec![HandingOver, HandingOver],
                "True Held 1 1 0",
            ),
            (10, vec![0, 1], vec![], "True AllMatched 0 2 0"),
            (20, vec![1], vec![], "False Expired 0 1 0"),
        ] {
            let (matched, places) = (Slots::from_iter(matched), (0..).zip(places).collect());
            let closed = window(&reservation.spec, time(second)).closed;
            let it = status(&reservation, &matched, &places, closed, None, time(second));
            let Condition { status, reason, .. } = &it.conditions[0];
            let said = format!(
                "{status} {reason} {} {} {}",
                it.held, it.matched, it.unschedulable
            );
            assert_eq!(said, expected);
        }
    }
}
