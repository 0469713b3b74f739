//! Counts the Ready servers that this replica's attempts are taking, and that the stream still
//! shows as free.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use roadstead_model::allocation::Key;
use tokio::time::Instant;

/// A deduction ends when its attempt fails or the stream shows its claim. This covers the rest:
/// a caller that hung up, or a stream that is frozen.
const LIFE: Duration = Duration::from_secs(3);

/// The Ready servers of one fleet that have the same labels.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Pool {
    pub namespace: String,
    pub fleet: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Deductions {
    by_request: HashMap<Key, (Arc<Pool>, Instant)>,
    by_pool: HashMap<Arc<Pool>, u32>,
}

impl Deductions {
    pub(super) fn of(&self, pool: &Pool) -> u32 {
        self.by_pool.get(pool).copied().unwrap_or(0)
    }

    /// Returns false if a server has already been deducted for the request.
    pub(super) fn deduct(&mut self, key: &Key, pool: Arc<Pool>) -> bool {
        if self.by_request.contains_key(key) {
            return false;
        }
        *self.by_pool.entry(pool.clone()).or_default() += 1;
        self.by_request.insert(key.clone(), (pool, Instant::now()));
        true
    }

    pub fn restore(&mut self, key: &Key) {
        let Some((pool, _)) = self.by_request.remove(key) else {
            return;
        };
        match self.by_pool.get_mut(&pool) {
            Some(deducted) if *deducted > 1 => *deducted -= 1,
            _ => drop(self.by_pool.remove(&pool)),
        }
    }

    pub fn expire(&mut self) {
        let old = (self.by_request.iter()).filter(|(_, (_, at))| at.elapsed() >= LIFE);
        for key in Vec::from_iter(old.map(|(key, _)| key.clone())) {
            self.restore(&key);
        }
    }
}
