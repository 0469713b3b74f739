//! Stores a game's calls in order, and says which of them had no effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use roadstead_model::claims::Refusal;
use roadstead_model::resources::game_server::GameServer;
use roadstead_model::sdk::{self, Call};

use crate::keys::ServerKey;
use crate::store::{ChangeError, Store};

/// Why each call was refused, by its sequence number.
pub type Refusals = BTreeMap<u64, String>;

/// Writes to one server, and never to another that takes its name.
#[derive(Clone)]
pub struct ServerWriter {
    pub store: Store,
    pub key: ServerKey,
    pub uid: Option<String>,
}

impl ServerWriter {
    /// Stores the calls in one write, unless the API server refuses that.
    pub async fn store(&self, calls: Vec<Call>) -> Result<Refusals, ChangeError> {
        match self.together(calls.clone()).await {
            Err(ChangeError::Denied(_)) => {}
            outcome => return outcome,
        }
        // An admission policy may forbid one label, which must not hold up a Shutdown behind it.
        let mut refusals = Refusals::new();
        for call in calls {
            let (sequence, changes_state) = (call.sequence, call.action.changes_state());
            match self.together(vec![call]).await {
                Err(denial @ ChangeError::Denied(_)) if !changes_state => {
                    // If this is denied too, the call was not at fault, and will be sent again.
                    self.change(move |server| pass_over(server, sequence))
                        .await?;
                    refusals.insert(sequence, denial.to_string());
                }
                outcome => refusals.extend(outcome?),
            }
        }
        Ok(refusals)
    }

    async fn together(&self, calls: Vec<Call>) -> Result<Refusals, ChangeError> {
        let refusals = Arc::new(Mutex::new(Refusals::new()));
        let noted = refusals.clone();
        self.change(move |server| apply(server, &calls, &mut noted.lock()))
            .await?;
        Ok(refusals.lock().clone())
    }

    async fn change(
        &self,
        edit: impl Fn(&mut GameServer) + Send + Sync + 'static,
    ) -> Result<(), ChangeError> {
        let uid = self.uid.clone();
        let edit = move |server: &mut GameServer| {
            if server.metadata.uid != uid {
                return Err(Refusal::Unavailable);
            }
            edit(server);
            Ok(())
        };
        self.store.change(&self.key, edit).await.map(drop)
    }
}

/// The store runs an edit on each version that it might write over, and perhaps on the result. The
/// last run decides whether a call was refused, and the reason comes from a run that tried it.
fn apply(server: &mut GameServer, calls: &[Call], refusals: &mut Refusals) {
    for call in calls {
        match sdk::apply_call(server, call) {
            Some(Err(why)) => drop(refusals.insert(call.sequence, why.to_string())),
            None if server.status().sdk_refused.contains(&call.sequence) => {
                let why = "the call did not fit the server when it was first sent";
                refusals.entry(call.sequence).or_insert_with(|| why.into());
            }
            Some(Ok(())) | None => drop(refusals.remove(&call.sequence)),
        }
    }
}

fn pass_over(server: &mut GameServer, sequence: u64) {
    if sequence > server.status().sdk_sequence {
        server.status_mut().sdk_sequence = sequence;
        sdk::record_refusal(server, sequence);
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::resources::counters::Counter;
    use roadstead_model::sdk::{Action, CounterChange};

    use super::*;

    #[test]
    fn the_verdict_is_that_of_the_version_written_over() {
        let with_count = |count| {
            let mut server = GameServer::default();
            let counter = Counter { count, capacity: 2 };
            server.status_mut().counters.insert("seats".into(), counter);
            server
        };
        let calls = [(1, 1), (2, -1)].map(|(sequence, diff)| Call {
            sequence,
            unsold_at: None,
            action: Action::Counter(CounterChange {
                name: "seats".into(),
                diff,
                ..CounterChange::default()
            }),
        });
        for (cached, current, refused) in [(1, 2, true), (2, 1, false)] {
            let mut refusals = Refusals::new();
            apply(&mut with_count(cached), &calls, &mut refusals);
            let mut written = with_count(current);
            apply(&mut written, &calls, &mut refusals);
            apply(&mut written, &calls, &mut refusals);
            assert_eq!(refusals.contains_key(&1), refused);
            assert_eq!(written.status().counters["seats"].count, 1);

            // The reply is lost, and a replica whose cache lags gets the calls again.
            let mut again = Refusals::new();
            apply(&mut with_count(cached), &calls, &mut again);
            apply(&mut written, &calls, &mut again);
            assert!(again.keys().eq(refusals.keys()));
        }
    }

    #[test]
    fn a_server_remembers_one_window_of_refusals() {
        let mut server = GameServer::default();
        (1..=100).for_each(|sequence| pass_over(&mut server, sequence));
        pass_over(&mut server, 100);
        assert_eq!(server.status().sdk_refused, Vec::from_iter(37..=100));
    }
}
