//! The endings that no hub has stored, and which Secret each belongs in. Nothing here does I/O.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use prost::Message;
use roadstead_api::member::Ending;
use tokio::time::Instant;

/// `rbac/agent.yaml` names each of the Secrets.
pub const SECRETS: usize = 16;
/// This is half of what a Secret can hold.
const SECRET_BYTES: usize = 512 << 10;
/// Memory holds what the Secrets do, and what is on its way to them.
const MAX_BYTES: usize = 2 * SECRETS * SECRET_BYTES;
const PAGE_ENDINGS: usize = 200;
const PAGE_BYTES: usize = 1 << 20;

/// An ending's time, in seconds and nanoseconds, and its id.
type Position = (i64, i32, String);

struct Entry {
    ending: Ending,
    bytes: usize,
    added: Instant,
    secret: Option<usize>,
    is_saved: bool,
}

#[derive(Default)]
pub struct Outbox {
    entries: BTreeMap<Position, Entry>,
    positions: HashMap<String, Position>,
    bytes: usize,
    secret_bytes: [usize; SECRETS],
    /// Whether each Secret's endings have changed since `take_changed` gave them.
    changed: [bool; SECRETS],
    /// The Secret that is being filled.
    current: usize,
    /// How many endings have been given up for lack of space.
    pub dropped: u64,
}

impl Outbox {
    /// Takes the place of an ending with the same id.
    pub fn add(&mut self, ending: Ending) {
        self.remove(&ending.id);
        let time = ending.r#match.as_ref().and_then(|it| it.end_time);
        let time = time.unwrap_or_default();
        let position = (time.seconds, time.nanos, ending.id.clone());
        self.positions.insert(ending.id.clone(), position.clone());
        let entry = Entry {
            // A list adds a tag and a length to each.
            bytes: ending.encoded_len() + 4,
            ending,
            added: Instant::now(),
            secret: None,
            is_saved: false,
        };
        self.bytes += entry.bytes;
        self.entries.insert(position, entry);
        while self.bytes > MAX_BYTES
            && let Some((_, _, oldest)) = self.entries.keys().next().cloned()
        {
            self.remove(&oldest);
            self.dropped += 1;
        }
    }

    pub fn remove(&mut self, id: &str) {
        let position = self.positions.remove(id);
        let Some(entry) = position.and_then(|it| self.entries.remove(&it)) else {
            return;
        };
        self.bytes -= entry.bytes;
        if let Some(secret) = entry.secret {
            self.secret_bytes[secret] -= entry.bytes;
            self.changed[secret] = true;
        }
    }

    pub fn remove_older_than(&mut self, age: Duration) {
        self.remove_where(|it| it.added.elapsed() >= age);
    }

    /// The oldest endings.
    pub fn page(&self) -> Vec<Ending> {
        let mut bytes = 0;
        let fitting = self.entries.values().take(PAGE_ENDINGS).take_while(|it| {
            bytes += it.bytes;
            bytes <= PAGE_BYTES
        });
        fitting.map(|it| it.ending.clone()).collect()
    }

    pub fn is_unsaved(&self, id: &str) -> bool {
        let entry = self.positions.get(id).and_then(|it| self.entries.get(it));
        entry.is_some_and(|it| !it.is_saved)
    }

    /// Takes in what a Secret holds. That was made nearer to the end than what this replica may have
    /// made of the same claim, so it wins.
    pub fn load(&mut self, secret: usize, endings: Vec<Ending>) {
        for ending in endings {
            let id = ending.id.clone();
            self.add(ending);
            let entry = (self.positions.get(&id)).and_then(|it| self.entries.get_mut(it));
            match entry.filter(|it| self.secret_bytes[secret] + it.bytes <= SECRET_BYTES) {
                Some(entry) => {
                    (entry.secret, entry.is_saved) = (Some(secret), true);
                    self.secret_bytes[secret] += entry.bytes;
                }
                None => self.changed[secret] = true,
            }
        }
    }

    /// Gives a Secret to each ending that has waited this long. When all are full, the one with the
    /// oldest ending is emptied.
    pub fn assign(&mut self, waited: Duration) {
        let entries = self.entries.iter();
        let due = entries.filter(|(_, it)| it.secret.is_none() && it.added.elapsed() >= waited);
        for (position, bytes) in Vec::from_iter(due.map(|(at, it)| (at.clone(), it.bytes))) {
            if self.secret_bytes[self.current] + bytes > SECRET_BYTES {
                let empty = self.secret_bytes.iter().position(|bytes| *bytes == 0);
                let oldest = || self.entries.values().find_map(|it| it.secret);
                let next = empty.or_else(oldest).unwrap_or(0);
                self.dropped += self.remove_where(|it| it.secret == Some(next));
                self.current = next;
            }
            if let Some(entry) = self.entries.get_mut(&position) {
                entry.secret = Some(self.current);
                self.secret_bytes[self.current] += bytes;
                self.changed[self.current] = true;
            }
        }
    }

    /// Gives what the Secret should hold, if that has changed.
    pub fn take_changed(&mut self, secret: usize) -> Option<Vec<Ending>> {
        let own = self.entries.values().filter(|it| it.secret == Some(secret));
        let endings = own.map(|it| it.ending.clone());
        std::mem::take(&mut self.changed[secret]).then(|| endings.collect())
    }

    pub fn note_saved(&mut self, secret: usize) {
        for entry in self.entries.values_mut() {
            entry.is_saved |= entry.secret == Some(secret);
        }
    }

    pub fn note_failed(&mut self, secret: usize) {
        self.changed[secret] = true;
    }

    /// Another leader may have changed the Secrets since this replica last led.
    pub fn forget_secrets(&mut self) {
        for entry in self.entries.values_mut() {
            (entry.secret, entry.is_saved) = (None, false);
        }
        (self.secret_bytes, self.changed) = Default::default();
    }

    fn remove_where(&mut self, test: impl Fn(&Entry) -> bool) -> u64 {
        let entries = self.entries.values().filter(|it| test(it));
        let ids = Vec::from_iter(entries.map(|it| it.ending.id.clone()));
        ids.iter().for_each(|id| self.remove(id));
        ids.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::allocation::wire::write_time;
    use roadstead_proto::v1::Match;

    use super::*;

    fn ending(number: i64) -> Ending {
        Ending {
            id: number.to_string(),
            r#match: Some(Match {
                end_time: jiff::Timestamp::from_second(number).ok().map(write_time),
                log_tail: "x".repeat(8000),
                ..Match::default()
            }),
        }
    }

    #[test]
    fn a_long_cut_costs_the_oldest_endings_and_a_successor_has_the_rest() {
        let (mut leader, mut successor) = (Outbox::default(), Outbox::default());
        for number in 0..3000 {
            leader.add(ending(number));
        }
        assert!(leader.bytes <= MAX_BYTES && leader.is_unsaved("2999"));
        leader.assign(Duration::ZERO);
        for secret in 0..SECRETS {
            let endings = leader.take_changed(secret).unwrap();
            assert!(endings.iter().map(Message::encoded_len).sum::<usize>() <= SECRET_BYTES);
            leader.note_saved(secret);
            successor.load(secret, endings);
            assert_eq!(successor.take_changed(secret), None);
        }
        assert!(!leader.is_unsaved("2999") && leader.dropped < 3000 - 15 * 65);

        let mut taken = Vec::new();
        while let page @ [_, ..] = &successor.page()[..] {
            assert!(page.iter().map(Message::encoded_len).sum::<usize>() <= PAGE_BYTES);
            page.iter().for_each(|it| successor.remove(&it.id));
            taken.extend(page.iter().map(|it| it.id.parse::<u64>().unwrap()));
        }
        assert_eq!(taken, Vec::from_iter(leader.dropped..3000));
        assert!((0..SECRETS).all(|it| successor.take_changed(it) == Some(Vec::new())));
    }

    #[test]
    fn an_ending_that_a_hub_takes_in_time_reaches_no_secret() {
        let mut outbox = Outbox::default();
        outbox.add(ending(1));
        outbox.assign(Duration::from_secs(3600));
        outbox.remove("1");
        outbox.assign(Duration::ZERO);
        assert!((0..SECRETS).all(|it| outbox.take_changed(it).is_none()));
    }
}
