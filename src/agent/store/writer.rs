//! Stores one server's queued changes, and finds out what became of each write.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::Api;
use kube::api::PostParams;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use super::lanes::{Lane, Lanes};
use super::table::{Batch, Table};
use super::{ChangeError, ServerKey, Store, slim};
use crate::resources::game_server::GameServer;

/// A request that takes longer is sent again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// With requests open and none answered for this long, the hub is told to look elsewhere. A busy
/// API server keeps answering some, so load alone does not trip it.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

/// How one batch's requests go to the API server.
#[derive(Clone, Copy)]
struct Road<'a> {
    health: &'a Health,
    lanes: &'a Lanes,
    lane: Lane,
}

pub(super) async fn attend(store: Store, key: ServerKey) {
    let api = Api::<GameServer>::namespaced(store.0.client.clone(), &key.namespace);
    let mut just_read = false;
    let next = |table: &mut Table| Some((table.next_batch(&key)?, table.write_span(&key)));
    while let Some((mut batch, span)) = store.transact(next) {
        let road = Road {
            health: &store.0.health,
            lanes: &store.0.lanes,
            lane: Lane::of(&batch.base, &batch.result),
        };
        let mut earlier = Earlier::Harmless;
        let outcome = match need(&batch, just_read) {
            Need::Nothing => Some(Ok(batch.base.clone())),
            Need::Read => None,
            Need::Write => {
                // A read that follows may be all that can tell whether this write landed.
                earlier = Earlier::InDoubt;
                let writing = write(&api, &key, &mut batch.result, road);
                writing.instrument(span.clone()).await
            }
        };
        just_read = false;
        if let Some(outcome) = outcome {
            store.transact(|table| table.settle(&key, batch, outcome));
            continue;
        }
        match until_answered(road, earlier, || api.get_opt(&key.name))
            .instrument(span)
            .await
            .0
        {
            Ok(found) => {
                store.transact(|table| table.refresh(&key, &batch.base, found));
                just_read = true;
            }
            Err(error) => store.transact(|table| table.settle(&key, batch, Err(denied(&error)))),
        }
    }
}

enum Need {
    Nothing,
    Read,
    Write,
}

fn need(batch: &Batch, just_read: bool) -> Need {
    if batch.base.metadata.resource_version.is_none() || batch.result != *batch.base {
        Need::Write
    } else if !just_read && batch.verdicts.iter().any(Result::is_err) {
        // Nobody is refused on the word of a cache.
        Need::Read
    } else {
        Need::Nothing
    }
}

/// `None` means that the stored version may not be the one that we knew.
async fn write(
    api: &Api<GameServer>,
    key: &ServerKey,
    server: &mut GameServer,
    road: Road<'_>,
) -> Option<super::Outcome> {
    // One empty entry clears the field for good, which makes every later write far cheaper.
    server.metadata.managed_fields = Some(vec![ManagedFieldsEntry::default()]);
    let (server, params) = (&*server, PostParams::default());
    let creating = server.metadata.resource_version.is_none();
    let send = || async {
        if creating {
            api.create(&params, server).await
        } else {
            api.replace(&key.name, &params, server).await
        }
    };
    match until_answered(road, Earlier::Harmless, send).await {
        (Ok(written), _) => Some(Ok(slim(written))),
        (Err(kube::Error::Api(status)), _) if status.code == 409 => None,
        (Err(kube::Error::Api(status)), _) if status.code == 404 && !creating => None,
        // Admission comes before the check of the version, so the earlier try may have landed.
        (Err(_), Earlier::InDoubt) => None,
        (Err(error), Earlier::Harmless) => Some(Err(denied(&error))),
    }
}

/// What the tries before the last may have done.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Earlier {
    Harmless,
    InDoubt,
}

/// Sends the same request until the API server gives a verdict, at most a second apart. A write
/// whose reply was lost may still land, and only its twin's success or conflict rules that out. So
/// the bound is not a count: it is one open request for each server.
async fn until_answered<T, F>(
    Road {
        health,
        lanes,
        lane,
    }: Road<'_>,
    mut earlier: Earlier,
    send: impl Fn() -> F,
) -> (kube::Result<T>, Earlier)
where
    F: Future<Output = kube::Result<T>>,
{
    let _open = health.open();
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500))
        .with_jitter()
        .without_max_times()
        .build();
    loop {
        let request = send();
        // The time starts with the request's turn. Boxed, or each layer would hold room for it.
        let timed = Box::pin(async move { tokio::time::timeout(REQUEST_TIMEOUT, request).await });
        match lanes.send(lane, timed, |it| matches!(it, Ok(Ok(_)))).await {
            // Turned away at the door, by an API server that is busy and not broken.
            Ok(Err(kube::Error::Api(status))) if status.code == 429 => {}
            Ok(Err(error)) if !is_verdict(&error, earlier) => {
                if earlier == Earlier::Harmless {
                    let cause = crate::cluster::describe(&error);
                    tracing::warn!(cause, "the API server gave no verdict; asking again");
                }
                earlier = Earlier::InDoubt;
                health.failed();
            }
            Ok(answer) => {
                health.answered();
                return (answer, earlier);
            }
            Err(_) => {
                earlier = Earlier::InDoubt;
                health.failed();
            }
        }
        tokio::time::sleep(pauses.next().unwrap_or(Duration::from_secs(1))).await;
    }
}

fn is_verdict(error: &kube::Error, earlier: Earlier) -> bool {
    match error {
        kube::Error::Api(status) => match status.code {
            // An API server that is starting refuses everyone, and says nothing of an earlier try.
            401 => earlier == Earlier::Harmless,
            403 => earlier == Earlier::Harmless || !status.message.contains(" cannot "),
            408 => false,
            // A broken webhook fails the request before it reaches storage, and may never mend.
            500 => status.message.contains("webhook"),
            code => code < 500,
        },
        kube::Error::SerdeError(_) => true,
        _ => false,
    }
}

fn denied(error: &kube::Error) -> ChangeError {
    ChangeError::Denied(crate::cluster::describe(error))
}

/// Whether the API server answers our requests.
#[derive(Default)]
pub(super) struct Health {
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    open: usize,
    /// The last answer, or the request that ended an idle spell.
    waiting_since: Option<Instant>,
    failures_in_a_row: u32,
}

struct OpenRequest<'a>(&'a Health);

impl Health {
    pub fn is_good(&self) -> bool {
        let traffic = self.traffic.lock();
        let silent = traffic
            .waiting_since
            .is_some_and(|since| since.elapsed() > LONGEST_SILENCE);
        traffic.open == 0 || (!silent && traffic.failures_in_a_row < 3)
    }

    fn open(&self) -> OpenRequest<'_> {
        let mut traffic = self.traffic.lock();
        if traffic.open == 0 {
            traffic.waiting_since = Some(Instant::now());
        }
        traffic.open += 1;
        OpenRequest(self)
    }

    fn answered(&self) {
        let mut traffic = self.traffic.lock();
        traffic.waiting_since = Some(Instant::now());
        traffic.failures_in_a_row = 0;
    }

    fn failed(&self) {
        let mut traffic = self.traffic.lock();
        traffic.failures_in_a_row = traffic.failures_in_a_row.saturating_add(1);
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        self.0.traffic.lock().open -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_is_sent_until_it_gets_a_verdict() {
        use Earlier::{Harmless, InDoubt};
        let starting = (403, "User \"agent\" cannot update resource \"gameservers\"");
        let webhook = (500, "failed calling webhook \"policy\"");
        for (answers, expected) in [
            (vec![starting], Harmless),
            (vec![webhook], Harmless),
            (vec![(429, ""), starting], Harmless),
            (vec![(504, ""), (401, ""), starting, (409, "")], InDoubt),
            (vec![(500, "etcdserver: leader changed"), webhook], InDoubt),
            (vec![(503, ""), (403, "exceeded quota")], InDoubt),
        ] {
            let (health, left) = (Health::default(), Mutex::new(answers.iter()));
            let send = || async {
                let &(code, message) = left.lock().next().unwrap();
                let status = kube::core::Status::failure(message, "").with_code(code);
                Err::<(), _>(kube::Error::Api(status.boxed()))
            };
            let road = Road {
                health: &health,
                lanes: &Lanes::default(),
                lane: Lane::Match,
            };
            let (_, earlier) = until_answered(road, Harmless, send).await;
            assert_eq!((earlier, left.lock().len()), (expected, 0), "{answers:?}");
            assert!(health.is_good());
        }
    }
}
