//! Lets concurrent calls share a transaction, and keeps the operations on one key in order.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prost::Message;
use roadstead_proto::etcd::{Compare, KeyValue, RequestOp, TxnRequest};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::endpoints::Endpoints;
use super::etcd::Unavailable;
use super::ops;

/// By default etcd takes 128 operations, counting those of one nested transaction, and 1.5 MiB.
const MAX_OPERATIONS: usize = 120;
const MAX_BYTES: usize = 512 << 10;
/// A caller's operation goes at once if nothing is on its way. Any other waits this long for
/// company, since etcd's work depends far more on the number of transactions than on their size.
const PACE: Duration = Duration::from_millis(5);
/// The most that an operation waits for company, however much slack it has.
const MAX_SLACK: Duration = Duration::from_millis(20);
const MAX_IN_FLIGHT: usize = 32;

/// A condition that an operation needs. Operations share a transaction only if theirs are equal.
pub type Guard = Arc<Compare>;

#[derive(Clone, Copy)]
pub struct Urgency {
    pub caller_waits: bool,
    /// The operation may wait until this long after the last transaction, at no cost to its call.
    pub slack: Duration,
}

impl Urgency {
    pub const CALLER_WAITS: Self = Self {
        caller_waits: true,
        slack: Duration::ZERO,
    };
    pub const BACKGROUND: Self = Self {
        caller_waits: false,
        slack: Duration::ZERO,
    };

    pub fn with_slack(self, slack: Duration) -> Self {
        Self { slack, ..self }
    }
}

pub struct Answer {
    /// The store's revision, which is that of the operation's writes.
    pub revision: i64,
    /// See [`ops::found`].
    pub found: Option<Vec<KeyValue>>,
}

struct Job {
    guard: Guard,
    key: String,
    operation: RequestOp,
    puts: bool,
    urgency: Urgency,
    queued: Instant,
    answer: oneshot::Sender<Result<Answer, Unavailable>>,
}

/// The queue needs no bound, because each job has a task that waits for it.
pub struct Batcher(mpsc::UnboundedSender<Job>);

impl Batcher {
    /// Its task ends when it is dropped.
    pub fn start(endpoints: Arc<Endpoints>) -> Self {
        let (sender, jobs) = mpsc::unbounded_channel();
        tokio::spawn(run(endpoints, jobs));
        Self(sender)
    }

    /// Two operations that may write the same keys must give the same `key`.
    pub async fn send(
        &self,
        guard: Guard,
        key: String,
        operation: RequestOp,
        urgency: Urgency,
    ) -> Result<Answer, Unavailable> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Job {
            guard,
            key,
            puts: ops::puts(&operation),
            operation,
            urgency,
            queued: Instant::now(),
            answer,
        });
        let unanswered = |_| Unavailable("it left an operation unanswered".into());
        answered.await.map_err(unanswered)?
    }
}

async fn run(endpoints: Arc<Endpoints>, mut jobs: mpsc::UnboundedReceiver<Job>) {
    let (mut queue, mut arrived) = (Queue::default(), Vec::new());
    let mut in_flight = FuturesUnordered::new();
    let mut last_sent = Instant::now();
    loop {
        let mut due = queue.due(last_sent, in_flight.len());
        if due.take_if(|at| *at <= Instant::now()).is_some() {
            let batch = queue.take();
            if !batch.is_empty() {
                last_sent = Instant::now();
                in_flight.push(send(&endpoints, batch));
                continue;
            }
        }
        tokio::select! {
            biased;
            Some(sent) = in_flight.next() => queue.finish(sent),
            count = jobs.recv_many(&mut arrived, usize::MAX) => match count {
                0 => return,
                _ => queue.waiting.extend(arrived.drain(..)),
            },
            () = sleep_until(due.unwrap_or(last_sent)), if due.is_some() => {}
        }
    }
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Job>,
    /// etcd refuses a transaction that writes a key twice.
    keys_in_flight: HashSet<String>,
    /// A full etcd refuses any transaction that has a put, so reads and deletes then go apart.
    puts_fail: bool,
}

impl Queue {
    fn due(&self, last_sent: Instant, in_flight: usize) -> Option<Instant> {
        let oldest = self.waiting.front().filter(|_| in_flight < MAX_IN_FLIGHT)?;
        let most_slack = match self.waiting.len() < MAX_OPERATIONS {
            true => MAX_SLACK,
            false => Duration::ZERO,
        };
        let due = |job: &Job| {
            let slack = job.urgency.slack.min(most_slack);
            match (job.urgency.caller_waits, in_flight) {
                (true, 0) => last_sent + slack,
                (true, _) => last_sent + slack.max(PACE),
                (false, _) => last_sent.max(oldest.queued) + slack.max(PACE),
            }
        };
        self.waiting.iter().map(due).min()
    }

    fn take(&mut self) -> Vec<Job> {
        let (mut batch, mut passed, mut bytes) = (Vec::<Job>::new(), Vec::new(), 0);
        while batch.len() < MAX_OPERATIONS
            && bytes < MAX_BYTES
            && let Some(job) = self.waiting.pop_front()
        {
            if job.answer.is_closed() {
                continue;
            }
            let fits = batch.first().is_none_or(|first| {
                first.guard == job.guard && (!self.puts_fail || first.puts == job.puts)
            });
            if fits && self.keys_in_flight.insert(job.key.clone()) {
                bytes += job.operation.encoded_len();
                batch.push(job);
            } else {
                passed.push(job);
            }
        }
        for job in passed.into_iter().rev() {
            self.waiting.push_front(job);
        }
        batch
    }

    fn finish(&mut self, sent: Sent) {
        self.puts_fail = sent.puts_failed.unwrap_or(self.puts_fail);
        for key in sent.keys {
            self.keys_in_flight.remove(&key);
        }
    }
}

struct Sent {
    keys: Vec<String>,
    /// This is `None` if the batch had no put.
    puts_failed: Option<bool>,
}

async fn send(endpoints: &Endpoints, mut batch: Vec<Job>) -> Sent {
    let request = TxnRequest {
        compare: Vec::from_iter(batch.first().map(|job| Compare::clone(&job.guard))),
        success: (batch
            .iter_mut()
            .map(|job| std::mem::take(&mut job.operation)))
        .collect(),
        failure: Vec::new(),
    };
    let mut outcome = endpoints
        .txn(request)
        .await
        .and_then(|it| match it.succeeded {
            true => Ok((it.header.unwrap_or_default(), it.responses.into_iter())),
            false => Err(Unavailable("it has been wiped or replaced".into())),
        });
    let puts_failed = (batch.iter().any(|job| job.puts)).then_some(outcome.is_err());
    let answer = |job: Job| {
        let answer = match &mut outcome {
            Ok((header, responses)) => responses.next().map(|response| {
                Ok(Answer {
                    revision: header.revision,
                    found: ops::found(response),
                })
            }),
            Err(error) => Some(Err(error.clone())),
        };
        answer.map(|it| job.answer.send(it));
        job.key
    };
    let keys = batch.into_iter().map(answer).collect();
    Sent { keys, puts_failed }
}
