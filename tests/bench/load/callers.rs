//! Matchmakers under stress: each has a deadline, retries with its request id, and then gives up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::try_join_all;
use roadstead_proto::v1;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep_until, timeout};
use tonic_types::StatusExt;

use crate::calls::{self, Answer};
use crate::connections::{Connections, Target};
use crate::{Outcome, PATIENCE};

/// Calls leave together this often. A write for each would cost more than the hubs spend on it.
const TICK_MICROS: u64 = 5000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Callers {
    target: Target,
    /// Each caller adds its number to the request id, and hangs up at the timeout.
    request: v1::AllocateRequest,
    /// New callers a second, and for how many seconds, one after another.
    phases: Vec<(u32, u32)>,
    #[serde(flatten)]
    manners: Manners,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manners {
    tries: u32,
    /// Retries at once, and always releases. Otherwise it does as the manual says: it waits for the
    /// hint with jitter, and releases only if a try may have taken a server.
    impatient: bool,
}

#[derive(Serialize)]
pub struct Caller {
    #[serde(flatten)]
    outcome: Outcome,
    /// Its tries and its release.
    calls: u32,
    /// In seconds from when it was due until its first try.
    lag: f64,
}

impl Callers {
    pub async fn send(self) -> anyhow::Result<Vec<Caller>> {
        let limit = self.request.timeout.context("the request has no timeout")?;
        let limit = Duration::try_from(limit)?;
        let connections = Arc::new(Connections::open(self.target, true).await?);
        let (began, mut tasks) = (Instant::now(), Vec::new());
        let mut phase_began = began;
        for (rate, seconds) in self.phases {
            for number in 0..rate * seconds {
                let due = phase_began + Duration::from_secs(number.into()) / rate;
                if due > Instant::now() {
                    sleep_until(tick_after(began, due).into()).await;
                }
                let (connections, mut request) = (connections.clone(), self.request.clone());
                request.request_id += &format!("-{}", tasks.len());
                tasks.push(tokio::spawn(async move {
                    let lag = due.elapsed().as_secs_f64();
                    let (answer, calls) =
                        call(&connections, &request, limit, self.manners, began).await;
                    // From when it was due, so that a generator that falls behind hides nothing.
                    let (sent, took) = ((due - began).as_secs_f64(), due.elapsed().as_secs_f64());
                    let outcome = Outcome { sent, took, answer };
                    Caller {
                        outcome,
                        calls,
                        lag,
                    }
                }));
            }
            phase_began += Duration::from_secs(seconds.into());
        }
        Ok(try_join_all(tasks).await?)
    }
}

fn tick_after(began: Instant, due: Instant) -> Instant {
    let micros = (due - began).as_micros() as u64;
    began + Duration::from_micros(micros.next_multiple_of(TICK_MICROS))
}

async fn call(
    connections: &Connections,
    request: &v1::AllocateRequest,
    limit: Duration,
    Manners { tries, impatient }: Manners,
    began: Instant,
) -> (Answer, u32) {
    let (mut error, mut releases) = (String::new(), impatient);
    for number in 1..=tries {
        let call = calls::allocate(request);
        let read = call.read;
        let reply = timeout(limit, connections.exchange(call)).await;
        let failure = match reply.unwrap_or_else(|late| Err(late.into())).and_then(read) {
            Ok(answer) => return (answer, number),
            Err(failure) => failure,
        };
        let details = failure
            .downcast_ref::<tonic::Status>()
            .map(StatusExt::get_error_details);
        let details = details.unwrap_or_default();
        error = details
            .error_info()
            .map_or_else(|| failure.to_string(), |it| it.reason.clone());
        releases |= !matches!(&*error, "OVERLOADED" | "NO_CAPACITY");
        let hint = details.retry_info().and_then(|it| it.retry_delay);
        if let Some(hint) = hint.filter(|_| !impatient && number < tries) {
            let due = Instant::now() + hint.mul_f64(rand::random_range(1.0..1.5));
            sleep_until(tick_after(began, due).into()).await;
        }
    }
    if releases {
        // As a rule the id has nothing, and the answer is NOT_FOUND.
        let _ = timeout(PATIENCE, connections.exchange(calls::release(request))).await;
    }
    let answer = Answer {
        error,
        ..Answer::default()
    };
    (answer, tries + u32::from(releases))
}
