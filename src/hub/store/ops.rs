//! Builds etcd's operations, and reads their answers.

use roadstead_proto::etcd::compare::{CompareTarget, TargetUnion};
use roadstead_proto::etcd::request_op::Request;
use roadstead_proto::etcd::response_op::Response;
use roadstead_proto::etcd::{
    Compare, DeleteRangeRequest, KeyValue, PutRequest, RangeRequest, RequestOp, ResponseOp,
    TxnRequest,
};

fn op(request: Request) -> RequestOp {
    RequestOp {
        request: Some(request),
    }
}

pub fn get(key: &str) -> RequestOp {
    op(Request::RequestRange(RangeRequest {
        key: key.into(),
        ..RangeRequest::default()
    }))
}

/// Reads up to `limit` keys of a folder, in order, beginning with the first after `after`.
pub fn list(folder: &str, after: &[u8], limit: usize) -> RequestOp {
    let first = [folder.as_bytes(), b"/", after, b"\0"].concat();
    range(first, end_of(folder), limit)
}

/// Reads up to `limit` keys, from `first` up to but not including `end`. etcd counts all the keys
/// of a range whatever the limit, so a large one is slow.
pub fn range(first: impl Into<Vec<u8>>, end: impl Into<Vec<u8>>, limit: usize) -> RequestOp {
    op(Request::RequestRange(RangeRequest {
        key: first.into(),
        range_end: end.into(),
        limit: limit as i64,
    }))
}

pub fn put(key: &str, value: Vec<u8>) -> RequestOp {
    let key = key.into();
    op(Request::RequestPut(PutRequest { key, value }))
}

pub fn delete(key: &str) -> RequestOp {
    op(Request::RequestDeleteRange(DeleteRangeRequest {
        key: key.into(),
        range_end: Vec::new(),
    }))
}

pub fn delete_folder(folder: &str) -> RequestOp {
    op(Request::RequestDeleteRange(DeleteRangeRequest {
        key: format!("{folder}/").into(),
        range_end: end_of(folder),
    }))
}

/// `0` is the character after `/`.
fn end_of(folder: &str) -> Vec<u8> {
    format!("{folder}0").into()
}

/// Makes the writes if the key has that revision, and otherwise reads the key.
pub fn compare_and_set(key: &str, revision: i64, writes: Vec<RequestOp>) -> TxnRequest {
    TxnRequest {
        compare: vec![has_revision(key, revision)],
        success: writes,
        failure: vec![get(key)],
    }
}

pub fn nested(request: TxnRequest) -> RequestOp {
    op(Request::RequestTxn(request))
}

/// etcd takes a transaction with a nested one for a write, even if that is empty. If the conditions
/// fail, the reply then has one more response at its end.
pub fn send_through_log(request: &mut TxnRequest) {
    request.failure.push(nested(TxnRequest::default()));
}

pub fn puts(operation: &RequestOp) -> bool {
    match &operation.request {
        Some(Request::RequestPut(_)) => true,
        Some(Request::RequestTxn(txn)) => txn.success.iter().chain(&txn.failure).any(puts),
        _ => false,
    }
}

/// A missing key has the revision zero.
pub fn has_revision(key: &str, revision: i64) -> Compare {
    Compare {
        target: CompareTarget::Mod.into(),
        key: key.into(),
        target_union: Some(TargetUnion::ModRevision(revision)),
    }
}

pub fn has_value(key: &str, value: &[u8]) -> Compare {
    Compare {
        target: CompareTarget::Value.into(),
        key: key.into(),
        target_union: Some(TargetUnion::Value(value.into())),
    }
}

/// Returns what a read found, or what a compare-and-set found instead of its revision. It is
/// `None` for a write that was made.
pub fn found(answer: ResponseOp) -> Option<Vec<KeyValue>> {
    match answer.response? {
        Response::ResponseRange(range) => Some(range.kvs),
        Response::ResponseTxn(txn) if !txn.succeeded => found(txn.responses.into_iter().next()?),
        _ => None,
    }
}
