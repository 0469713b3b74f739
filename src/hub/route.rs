//! The order in which admitted members are asked. It is a pure function, so replicas that see
//! the same things agree.

use aws_lc_rs::digest::{SHA256, digest};

use super::admission::Share;
use super::estimate::Outlook;
use crate::allocation::Key;

/// Everything that decides a member's turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate<'a> {
    pub member: &'a str,
    pub share: Share,
    pub outlook: Outlook,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// It answers pings, but lately finished no call.
    Stalled,
    Down,
}

/// Ranks before priority. It only ever puts a member later: nobody is left out on a guess.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Promising,
    LooksEmpty,
    LacksFleet,
    /// After those that say no at once, since asking it costs time.
    Stalled,
    Down,
}

pub fn order<'a>(key: &Key, mut candidates: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
    candidates.sort_by_cached_key(|candidate| {
        // Floats that are not negative order as their bits do.
        let draw = draw(key, candidate).to_bits();
        (
            tier(candidate),
            candidate.share.priority,
            draw,
            candidate.member,
        )
    });
    candidates
}

fn tier(candidate: &Candidate<'_>) -> Tier {
    match (candidate.health, candidate.outlook) {
        (Health::Down, _) => Tier::Down,
        (Health::Stalled, _) => Tier::Stalled,
        (Health::Up, Outlook::Ready | Outlook::Unknown) => Tier::Promising,
        (Health::Up, Outlook::Empty) => Tier::LooksEmpty,
        (Health::Up, Outlook::NoSuchFleet) => Tier::LacksFleet,
    }
}

/// Weighted rendezvous hashing: an exponential draw whose rate is the weight. A member draws the
/// lowest in proportion to its weight, and its draw does not depend on who else there is.
fn draw(key: &Key, candidate: &Candidate<'_>) -> f64 {
    let hash = digest(&SHA256, format!("{key}/{}", candidate.member).as_bytes());
    let bits = (hash.as_ref().iter().take(6)).fold(0, |bits, byte| bits << 8 | u64::from(*byte));
    let uniform = (bits as f64 + 0.5) / (1u64 << 48) as f64;
    -uniform.ln() / f64::from(candidate.share.weight)
}

#[cfg(test)]
mod tests;
