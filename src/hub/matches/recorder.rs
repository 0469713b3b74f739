//! Records what each request to allocate or commit came to.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_api::Allocator;
use roadstead_model::allocation::wire::write_time;
use roadstead_model::allocation::{self, Allocation, Error, Operation, Request};
use roadstead_model::matches::CANCELLED;
use roadstead_model::resources::game_server::{AGONES_FLEET_LABEL, FLEET_LABEL};
use roadstead_proto::v1::r#match::State;
use roadstead_proto::v1::{Decision, Match};
use tokio::time::Instant;

use super::decision::{CURRENT, Notes};
use super::record::bounded;
use super::writer::Writer;
use crate::members::directory::Directory;

/// In a second, a replica records at most this many refusals of one namespace and reason.
const REFUSALS_PER_SECOND: u32 = 20;
/// And it does so for at most this many pairs of namespace and reason.
const MAX_KINDS_PER_SECOND: usize = 64;

type CountsByKind = HashMap<(String, &'static str), u32>;

pub struct Recorder<A> {
    inner: A,
    writer: Arc<Writer>,
    directory: Directory,
    /// The current second, and its refusals so far.
    refusals: Mutex<(i64, CountsByKind)>,
}

#[tonic::async_trait]
impl<A: Allocator> Allocator for Recorder<A> {
    async fn perform(&self, operation: Operation, deadline: Instant) -> Result<Allocation, Error> {
        match &operation {
            Operation::Allocate(request) => {
                let mut pending = Pending::begin(self, request);
                let call = self.inner.perform(operation, deadline);
                let answer = CURRENT.scope(pending.notes.clone(), call).await;
                pending.answered(&answer);
                answer
            }
            Operation::Commit { key, .. } => {
                let namespace = key.namespace.clone();
                let allocation = self.inner.perform(operation, deadline).await?;
                self.offer(of_allocation(namespace, &allocation));
                Ok(allocation)
            }
            // The member reports every ending, a release among them.
            Operation::Get(_) | Operation::Release { .. } => {
                self.inner.perform(operation, deadline).await
            }
        }
    }
}

impl<A> Recorder<A> {
    pub fn new(inner: A, writer: Arc<Writer>, directory: Directory) -> Self {
        Self {
            inner,
            writer,
            directory,
            refusals: Mutex::default(),
        }
    }

    fn offer(&self, news: Match) {
        if let Some(news) = bounded(news, Timestamp::now()) {
            self.writer.offer(news);
        }
    }

    fn samples(&self, namespace: &str, reason: &'static str, now: Timestamp) -> bool {
        let (second, counts) = &mut *self.refusals.lock();
        if std::mem::replace(second, now.as_second()) != now.as_second() {
            counts.clear();
        }
        let kind = (namespace.to_owned(), reason);
        if counts.len() >= MAX_KINDS_PER_SECOND && !counts.contains_key(&kind) {
            return false;
        }
        let count = counts.entry(kind).or_default();
        *count += 1;
        *count <= REFUSALS_PER_SECOND
    }
}

/// A request in progress. It is recorded when this is dropped, so also if its caller hangs up.
struct Pending<'a, A> {
    recorder: &'a Recorder<A>,
    record: Match,
    refusal: Option<&'static str>,
    policy: String,
    wait_for_capacity: bool,
    notes: Arc<Mutex<Notes>>,
    started: Instant,
}

impl<'a, A> Pending<'a, A> {
    fn begin(recorder: &'a Recorder<A>, request: &Request) -> Self {
        Self {
            recorder,
            record: Match {
                request_id: request.request_id.clone(),
                namespace: request.namespace.clone(),
                fleet: request.fleet.clone().unwrap_or_default(),
                state: State::Refused.into(),
                ..Match::default()
            },
            refusal: Some(CANCELLED),
            policy: request.policy.clone(),
            wait_for_capacity: request.wait_for_capacity,
            notes: Arc::default(),
            started: Instant::now(),
        }
    }

    fn answered(&mut self, answer: &Result<Allocation, Error>) {
        self.refusal = answer.as_ref().err().map(|error| error.reason.as_str());
        match answer {
            Ok(it) => self.record = of_allocation(std::mem::take(&mut self.record.namespace), it),
            Err(error) => self.record.message.clone_from(&error.message),
        }
    }
}

impl<A> Drop for Pending<'_, A> {
    fn drop(&mut self) {
        let (mut record, now) = (std::mem::take(&mut self.record), Timestamp::now());
        if let Some(reason) = self.refusal {
            if !self.recorder.samples(&record.namespace, reason, now) {
                return;
            }
            record.outcome = reason.into();
            (record.start_time, record.end_time) = (Some(write_time(now)), Some(write_time(now)));
        }
        let federation = self.recorder.directory.borrow().clone();
        let region = |member: &str| {
            let member = federation.members.get(member);
            member.map_or_else(String::new, |it| it.profile.spec.region.clone())
        };
        record.decision = Some(Decision {
            policy: std::mem::take(&mut self.policy),
            wait_for_capacity: self.wait_for_capacity,
            duration: Some(self.started.elapsed().into()),
            ..std::mem::take(&mut *self.notes.lock()).into_decision(region)
        });
        self.recorder.offer(record);
    }
}

fn of_allocation(namespace: String, allocation: &Allocation) -> Match {
    let state = match allocation.state {
        allocation::State::Held => State::Held,
        _ => State::Allocated,
    };
    let label = |key| allocation.labels.get(key);
    let fleet = label(FLEET_LABEL).or(label(AGONES_FLEET_LABEL));
    Match {
        request_id: allocation.request_id.clone(),
        namespace,
        state: state.into(),
        fleet: fleet.cloned().unwrap_or_default(),
        revision: allocation.revision.clone(),
        cluster: allocation.cluster.clone(),
        region: allocation.region.clone(),
        game_server: allocation.game_server.clone(),
        node_name: allocation.node_name.clone(),
        start_time: allocation.start_time.map(write_time),
        ..Match::default()
    }
}
