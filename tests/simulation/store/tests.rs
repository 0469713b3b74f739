//! Sends the same random transactions to the model and to a real etcd.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use roadstead_proto::etcd::compare::{CompareTarget, TargetUnion};
use roadstead_proto::etcd::kv_client::KvClient;
use roadstead_proto::etcd::request_op::Request as Operation;
use roadstead_proto::etcd::response_op::Response as Answer;
use roadstead_proto::etcd::{Compare, DeleteRangeRequest, PutRequest, RangeRequest, RequestOp};
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::*;
use crate::real;

struct Generator {
    random: StdRng,
    /// Conditions name these revisions, so that they often hold.
    revisions: Vec<i64>,
}

impl Generator {
    /// The hub never deletes and puts one key in a transaction, so deletions get turns of their own.
    fn transaction(&mut self, depth: u32, deletes: bool) -> TxnRequest {
        let [conditions, successes, failures] = [3, 4, 3].map(|it| self.random.random_range(0..it));
        TxnRequest {
            compare: (0..conditions).map(|_| self.condition()).collect(),
            success: (0..successes)
                .map(|_| self.operation(depth, deletes))
                .collect(),
            failure: (0..failures)
                .map(|_| self.operation(depth, deletes))
                .collect(),
        }
    }

    fn key(&mut self) -> Vec<u8> {
        format!(
            "/{}/{}",
            self.random.random_range(0..2),
            self.random.random_range(0..4)
        )
        .into()
    }

    fn value(&mut self) -> Vec<u8> {
        vec![b'x'; self.random.random_range(0..2)]
    }

    fn condition(&mut self) -> Compare {
        let revision = self
            .revisions
            .iter()
            .rev()
            .nth(self.random.random_range(0..4));
        let (target, expected) = match (
            revision.copied().unwrap_or(0),
            self.random.random_range(0..3),
        ) {
            (_, 0) => (CompareTarget::Value, TargetUnion::Value(self.value())),
            (_, 1) => (CompareTarget::Mod, TargetUnion::ModRevision(0)),
            (revision, _) => (CompareTarget::Mod, TargetUnion::ModRevision(revision)),
        };
        Compare {
            target: target.into(),
            key: self.key(),
            target_union: Some(expected),
        }
    }

    fn operation(&mut self, depth: u32, deletes: bool) -> RequestOp {
        let (key, end) = (self.key(), self.key());
        let range_end = if self.random.random() {
            end
        } else {
            Vec::new()
        };
        wrap(match self.random.random_range(0..5) {
            0 if depth < 2 => Operation::RequestTxn(self.transaction(depth + 1, deletes)),
            0 | 1 => Operation::RequestRange(RangeRequest {
                key,
                range_end,
                limit: self.random.random_range(0..3),
            }),
            _ if deletes => Operation::RequestDeleteRange(DeleteRangeRequest { key, range_end }),
            _ => Operation::RequestPut(PutRequest {
                key,
                value: self.value(),
            }),
        })
    }
}

fn wrap(operation: Operation) -> RequestOp {
    RequestOp {
        request: Some(operation),
    }
}

/// `outer` reads, one of which is a transaction of `inner` reads.
fn reads(outer: usize, inner: usize) -> TxnRequest {
    let read = wrap(Operation::RequestRange(RangeRequest {
        key: "/0/0".into(),
        ..RangeRequest::default()
    }));
    let of = |count| TxnRequest {
        success: vec![read.clone(); count],
        ..TxnRequest::default()
    };
    let mut request = of(outer);
    request.success[0] = wrap(Operation::RequestTxn(of(inner)));
    request
}

fn without_headers(mut response: TxnResponse) -> TxnResponse {
    response.header = None;
    for answer in &mut response.responses {
        if let Some(Answer::ResponseTxn(nested)) = &mut answer.response {
            *nested = without_headers(std::mem::take(nested));
        }
    }
    response
}

#[tokio::test]
async fn the_model_answers_as_etcd_does() {
    let etcd = real::etcd().await;
    let channel = Channel::from_shared(etcd.url.clone())
        .unwrap()
        .connect_lazy();
    let (mut real, model) = (KvClient::new(channel), MemoryEtcd::default());
    real::eventually(async || real.txn(TxnRequest::default()).await).await;

    let mut generator = Generator {
        random: StdRng::seed_from_u64(1),
        revisions: Vec::new(),
    };
    let mut limits = [(128, 0), (129, 0), (100, 28), (100, 29)].into_iter();
    let mut kinds = BTreeSet::new();
    for turn in 0..3000 {
        let request = match limits.next() {
            Some((outer, inner)) => reads(outer, inner),
            None => generator.transaction(0, turn % 4 == 0),
        };
        let refusal = |it: Status| Unavailable(it.message().replace("etcdserver: ", ""));
        let answers = [
            (real.txn(request.clone()).await.map(Response::into_inner)).map_err(refusal),
            model.apply(request.clone()),
        ];
        let [expected, found] =
            answers.map(|it| it.map(|it| (it.header.unwrap().revision, without_headers(it))));
        assert_eq!(found, expected, "turn {turn}: {request:?}");
        generator
            .revisions
            .extend(found.as_ref().ok().map(|(revision, _)| *revision));
        generator.revisions.dedup();
        kinds.insert(found.map(|(_, it)| it.succeeded).map_err(|it| it.0));
    }
    assert_eq!(
        kinds.len(),
        4,
        "success, failure and both refusals: {kinds:?}"
    );
}
