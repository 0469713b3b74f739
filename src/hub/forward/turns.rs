//! Calls with one request id take turns, so that a retry finds what the first call got.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as Line, OwnedMutexGuard};

use crate::allocation::Key;

/// An id's line, and how many calls stand in it.
type Calls = (Arc<Line<()>>, usize);

#[derive(Default)]
pub struct Turns(Mutex<HashMap<Key, Calls>>);

pub struct Turn<'a> {
    turns: &'a Turns,
    key: &'a Key,
    _front: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub async fn take<'a>(&'a self, key: &'a Key) -> Turn<'a> {
        let line = {
            let mut lines = self.0.lock();
            let (line, calls) = lines.entry(key.clone()).or_default();
            *calls += 1;
            line.clone()
        };
        // Made before the wait, so that a call which is dropped in line is counted out too.
        let mut turn = Turn {
            turns: self,
            key,
            _front: None,
        };
        turn._front = Some(line.lock_owned().await);
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lines = self.turns.0.lock();
        match lines.get_mut(self.key) {
            Some((_, calls)) if *calls > 1 => *calls -= 1,
            _ => drop(lines.remove(self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_the_same_id_waits_and_nothing_is_left_behind() {
        let [a, b] = ["a", "b"].map(|id| Key {
            namespace: "games".into(),
            request_id: id.into(),
        });
        let turns = Turns::default();
        let first = turns.take(&a).await;
        assert!(turns.take(&a).now_or_never().is_none());
        assert!(turns.take(&b).now_or_never().is_some());
        drop(first);
        assert!(turns.0.lock().is_empty());
    }
}
