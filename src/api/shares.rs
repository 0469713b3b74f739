//! A bounded number of places that no one party can use up.
//!
//! A party gets another place only while it has fewer than are free. One alone can so take half,
//! two a third each, and a party that has none finds one unless there are about as many parties
//! as places.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// Clones share their places.
#[derive(Clone)]
pub struct Shares(Arc<Mutex<Ledger>>);

struct Ledger {
    free: usize,
    taken: HashMap<Arc<str>, usize>,
}

/// One place, until it is dropped.
pub struct Share {
    shares: Shares,
    party: Arc<str>,
}

impl Shares {
    pub fn new(places: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger {
            free: places,
            taken: HashMap::new(),
        })))
    }

    pub fn take(&self, party: &str) -> Option<Share> {
        let mut ledger = self.0.lock();
        let own = ledger.taken.get(party).copied().unwrap_or(0);
        if own >= ledger.free {
            return None;
        }
        let party = Arc::<str>::from(party);
        ledger.free -= 1;
        ledger.taken.insert(party.clone(), own + 1);
        let shares = self.clone();
        Some(Share { shares, party })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut ledger = self.shares.0.lock();
        ledger.free += 1;
        match ledger.taken.get_mut(&self.party) {
            Some(own) if *own > 1 => *own -= 1,
            _ => drop(ledger.taken.remove(&self.party)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_party_leaves_half_of_what_it_found() {
        let shares = Shares::new(64);
        let grab = |party| std::iter::from_fn(|| shares.take(party)).collect::<Vec<_>>();
        let taken = ["a", "b", "c"].map(grab);
        assert_eq!(taken.each_ref().map(Vec::len), [32, 16, 8]);
        drop(taken);
        let ledger = shares.0.lock();
        assert_eq!((ledger.free, ledger.taken.len()), (64, 0));
    }
}
