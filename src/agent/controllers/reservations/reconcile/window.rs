//! Whether a reservation is open at a given time.

use jiff::Timestamp;
use roadstead_model::resources::capacity_reservation::CapacityReservationSpec;

use crate::cause::Cause;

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
