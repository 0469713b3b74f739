//! The part of `hack/bench` that must be cheap: sending load, and answering it from memory.
//!
//! It reads a job as one line of JSON, and answers in JSON. It has one thread, so that it never
//! takes more than a core from what it measures. With the argument `game`, it is a pod's game.

mod callers;
mod calls;
mod connections;
mod endings;
mod estimator;
mod game;
mod members;

use std::sync::Arc;
use std::time::{Duration, Instant};

use calls::{Answer, Call, Work};
use connections::{Connections, Target};
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Longer than an allocation's own deadline.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Job {
    Load(Box<Load>),
    Callers(Box<callers::Callers>),
    Members(members::Members),
    Estimator(estimator::Options),
}

#[derive(Deserialize)]
struct Load {
    target: Target,
    pace: Pace,
    work: Work,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Pace {
    /// Each sends its next call when its last is answered.
    Clients(usize),
    /// Calls leave on time, however many are still unanswered.
    PerSecond(u32),
}

#[derive(Serialize)]
struct Outcome {
    /// In seconds since the first call.
    sent: f64,
    took: f64,
    #[serde(flatten)]
    answer: Answer,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if std::env::args().nth(1).is_some_and(|it| it == "game") {
        return game::play().await;
    }
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    match serde_json::from_str(&line)? {
        Job::Load(load) => println!("{}", serde_json::to_string(&send(*load).await?)?),
        Job::Callers(callers) => println!("{}", serde_json::to_string(&callers.send().await?)?),
        Job::Members(members) => members.serve().await?,
        Job::Estimator(options) => estimator::run(options).await?,
    }
    Ok(())
}

async fn send(Load { target, pace, work }: Load) -> anyhow::Result<Vec<Outcome>> {
    let connections = Arc::new(Connections::open(target, work.is_grpc()).await?);
    let calls = work.calls();
    let began = Instant::now();
    let mut tasks = Vec::new();
    match pace {
        Pace::Clients(clients) => {
            let calls = Arc::new(Mutex::new(calls.into_iter()));
            for _ in 0..clients {
                let (calls, connections) = (calls.clone(), connections.clone());
                tasks.push(tokio::spawn(async move {
                    let mut outcomes = Vec::new();
                    let next = || calls.lock().next();
                    while let Some(call) = next() {
                        outcomes.push(time(&connections, call, began).await);
                    }
                    outcomes
                }));
            }
        }
        Pace::PerSecond(rate) => {
            for (number, call) in (0..).zip(calls) {
                let due = began + Duration::from_secs(number) / rate.max(1);
                tokio::time::sleep_until(due.into()).await;
                let connections = connections.clone();
                tasks.push(tokio::spawn(async move {
                    vec![time(&connections, call, began).await]
                }));
            }
        }
    }
    let mut outcomes = Vec::new();
    for finished in join_all(tasks).await {
        outcomes.extend(finished?);
    }
    Ok(outcomes)
}

async fn time(connections: &Connections, mut call: Call, began: Instant) -> Outcome {
    let (sent, read, next) = (Instant::now(), call.read, call.next.take());
    let exchange = async {
        let reply = connections.exchange(call).await?;
        if let Some(next) = next {
            connections.exchange(*next).await?;
        }
        Ok(reply)
    };
    let reply = tokio::time::timeout(PATIENCE, exchange).await;
    let took = sent.elapsed().as_secs_f64();
    let answer = reply.unwrap_or_else(|late| Err(late.into())).and_then(read);
    Outcome {
        sent: (sent - began).as_secs_f64(),
        took,
        answer: answer.unwrap_or_else(|error| Answer {
            error: format!("{error:#}"),
            ..Answer::default()
        }),
    }
}
