//! Stores one server's queued changes, and finds out what became of each write.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::Api;
use kube::api::PostParams;
use roadstead_model::resources::game_server::GameServer;

use super::change::{ChangeError, Outcome};
use super::health::ApiServerHealth;
use super::scheduler::{WritePriority, WriteScheduler};
use super::slim::slim;
use super::table::Batch;
use crate::keys::ServerKey;

/// A request that takes longer is sent again.
const RESEND_AFTER: Duration = Duration::from_secs(10);
/// A server is in demand when this many changes have shared one write.
const CROWD: usize = 8;
const MAX_PAUSE: Duration = Duration::from_millis(20);

/// How one batch's requests go to the API server.
#[derive(Clone, Copy)]
pub struct WriteContext<'a> {
    pub health: &'a ApiServerHealth,
    pub scheduler: &'a WriteScheduler,
    pub priority: WritePriority,
}

pub enum BatchAction {
    Nothing,
    Read,
    Write,
}

pub(super) fn action_for(batch: &Batch, just_read: bool) -> BatchAction {
    if batch.base.metadata.resource_version.is_none() || batch.result != *batch.base {
        BatchAction::Write
    } else if !just_read && batch.verdicts.iter().any(Result::is_err) {
        // Our copy may be stale, so read the server before refusing anyone.
        BatchAction::Read
    } else {
        BatchAction::Nothing
    }
}

/// Says how long the next write should wait for company. A write costs the API server as much for
/// one seat as for fifty, so a server in demand gets fewer and fuller ones.
pub fn pause_after(changes: usize, took: Duration) -> Option<Duration> {
    (changes >= CROWD).then(|| (took / 2).min(MAX_PAUSE))
}

/// `None` means that the stored version may not be the one that we knew.
pub async fn write(
    api: &Api<GameServer>,
    key: &ServerKey,
    server: &mut GameServer,
    context: WriteContext<'_>,
) -> Option<Outcome> {
    // One empty entry clears the field for good, which makes every later write far cheaper. A
    // standalone server keeps it, or server-side apply could neither change nor remove its labels.
    let is_in_fleet = server.spec.revision.is_some();
    server.metadata.managed_fields = is_in_fleet.then(|| vec![ManagedFieldsEntry::default()]);
    let (server, params) = (&*server, PostParams::default());
    let creating = server.metadata.resource_version.is_none();
    let send = || async {
        if creating {
            api.create(&params, server).await
        } else {
            api.replace(&key.name, &params, server).await
        }
    };
    match until_answered(context, EarlierTries::Harmless, send).await {
        (Ok(written), _) => Some(Ok(slim(written))),
        (Err(kube::Error::Api(status)), _) if status.code == 409 => None,
        (Err(kube::Error::Api(status)), _) if status.code == 404 && !creating => None,
        // Admission comes before the check of the version, so the earlier try may have landed.
        (Err(_), EarlierTries::InDoubt) => None,
        (Err(error), EarlierTries::Harmless) => Some(Err(denied(&error))),
    }
}

/// Says whether an earlier, unanswered try of this write may have been stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlierTries {
    Harmless,
    InDoubt,
}

/// Sends the same request until the API server gives a verdict, at most a second apart. A write
/// whose reply was lost may still land, and only a repeat that succeeds or conflicts rules that
/// out. So the tries are not counted, but each server has only one open request.
pub async fn until_answered<T, F>(
    WriteContext {
        health,
        scheduler,
        priority,
    }: WriteContext<'_>,
    mut earlier: EarlierTries,
    send: impl Fn() -> F,
) -> (kube::Result<T>, EarlierTries)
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
        // The time starts when the request gets its turn, and the box keeps the outer futures
        // small. `with_deadline` would hide the kind of error, which decides whether to send again.
        let timed = Box::pin(async move { tokio::time::timeout(RESEND_AFTER, request).await });
        match scheduler
            .send(priority, timed, |it| matches!(it, Ok(Ok(_))))
            .await
        {
            // The request was not processed, and the API server is busy rather than broken.
            Ok(Err(kube::Error::Api(status))) if status.code == 429 => {}
            Ok(Err(error)) if !is_verdict(&error, earlier) => {
                if earlier == EarlierTries::Harmless {
                    let cause = roadstead_platform::cluster::describe(&error);
                    tracing::warn!(cause, "the API server gave no verdict; asking again");
                }
                earlier = EarlierTries::InDoubt;
                health.failed();
            }
            Ok(answer) => {
                health.answered();
                return (answer, earlier);
            }
            Err(_) => {
                earlier = EarlierTries::InDoubt;
                health.failed();
            }
        }
        tokio::time::sleep(pauses.next().unwrap_or(Duration::from_secs(1))).await;
    }
}

fn is_verdict(error: &kube::Error, earlier: EarlierTries) -> bool {
    match error {
        kube::Error::Api(status) => match status.code {
            // An API server that is starting refuses everyone, and says nothing of an earlier try.
            401 => earlier == EarlierTries::Harmless,
            403 => earlier == EarlierTries::Harmless || !status.message.contains(" cannot "),
            408 => false,
            // A broken webhook fails the request before it reaches storage, and may never mend.
            500 => status.message.contains("webhook"),
            code => code < 500,
        },
        kube::Error::SerdeError(_) => true,
        _ => false,
    }
}

pub fn denied(error: &kube::Error) -> ChangeError {
    ChangeError::Denied(roadstead_platform::cluster::describe(error))
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_is_sent_until_it_gets_a_verdict() {
        use EarlierTries::{Harmless, InDoubt};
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
            let (health, left) = (ApiServerHealth::default(), Mutex::new(answers.iter()));
            let send = || async {
                let &(code, message) = left.lock().next().unwrap();
                let status = kube::core::Status::failure(message, "").with_code(code);
                Err::<(), _>(kube::Error::Api(status.boxed()))
            };
            let context = WriteContext {
                health: &health,
                scheduler: &WriteScheduler::default(),
                priority: WritePriority::Match,
            };
            let (_, earlier) = until_answered(context, Harmless, send).await;
            assert_eq!((earlier, left.lock().len()), (expected, 0), "{answers:?}");
            assert!(health.is_good());
        }
    }
}
