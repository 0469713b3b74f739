//! Ready servers that this replica's attempts are taking, and that the stream still shows as free.

use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use tokio::time::Instant;

use super::Pool;
use crate::allocation::Key;

/// A deduction ends when its attempt fails or the stream shows its claim. This covers the rest:
/// a caller that hung up, or a stream that is frozen.
const LIFE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Spending {
    by_request: HashMap<Key, (Arc<Pool>, Instant)>,
    by_pool: HashMap<Arc<Pool>, u32>,
}

impl Spending {
    pub(super) fn of(&self, pool: &Pool) -> u32 {
        self.by_pool.get(pool).copied().unwrap_or(0)
    }

    /// False if the request has spent already.
    pub(super) fn spend(&mut self, key: &Key, pool: Arc<Pool>) -> bool {
        if self.by_request.contains_key(key) {
            return false;
        }
        *self.by_pool.entry(pool.clone()).or_default() += 1;
        self.by_request.insert(key.clone(), (pool, Instant::now()));
        true
    }

    pub fn refund(&mut self, key: &Key) {
        let Some((pool, _)) = self.by_request.remove(key) else {
            return;
        };
        match self.by_pool.get_mut(&pool) {
            Some(spent) if *spent > 1 => *spent -= 1,
            _ => drop(self.by_pool.remove(&pool)),
        }
    }

    pub fn expire(&mut self) {
        let old = (self.by_request.iter()).filter(|(_, (_, at))| at.elapsed() >= LIFE);
        for key in Vec::from_iter(old.map(|(key, _)| key.clone())) {
            self.refund(&key);
        }
    }
}
