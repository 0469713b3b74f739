//! The columns in which a fleet's revisions are shown.

use roadstead_proto::v1::{Revision, Rollout};

use crate::terminal::LineStyle;

pub const HEADING: [&str; 6] = ["REVISION", "ROLE", "READY", "ALLOCATED", "ENDED", "FAILED"];

pub fn rows(rollout: &Rollout) -> impl Iterator<Item = (LineStyle, Vec<String>)> {
    let row = |it: &Revision| {
        let role = if it.stable { "Stable" } else { &rollout.phase };
        let failed = match it.failed() {
            0 => "0".into(),
            failed => {
                let percent = 100.0 * f64::from(failed) / f64::from(it.ended().max(failed));
                format!("{failed} ({percent:.1}%)")
            }
        };
        let counts = [it.ready(), it.allocated(), it.ended()].map(|it| it.to_string());
        let cells = [it.name.clone(), role.into()].into_iter().chain(counts);
        let style = match it.failing {
            true => LineStyle::Error,
            false => LineStyle::Plain,
        };
        (style, cells.chain([failed]).collect())
    };
    rollout.revisions.iter().map(row)
}
