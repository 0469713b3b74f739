//! A model of etcd's data, for tests. The simulation's tests hold it to a real etcd.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use parking_lot::Mutex;
use roadstead_proto::etcd::compare::TargetUnion;
use roadstead_proto::etcd::request_op::Request;
use roadstead_proto::etcd::response_op::Response;
use roadstead_proto::etcd::{
    Compare, DeleteRangeResponse, KeyValue, PutResponse, RangeResponse, RequestOp, ResponseHeader,
    ResponseOp, StatusResponse, TxnRequest, TxnResponse,
};

use super::etcd::{Etcd, Unavailable};

const MAX_OPERATIONS: usize = 128;

#[derive(Default)]
pub struct MemoryEtcd(Mutex<Data>);

#[derive(Clone, Default)]
pub struct Data {
    keys: BTreeMap<Vec<u8>, KeyValue>,
    /// An empty etcd has the revision 1, so the revision is one more than this.
    changes: i64,
}

impl MemoryEtcd {
    pub fn wipe(&self) {
        self.restore(Data::default());
    }

    pub fn backup(&self) -> Data {
        self.0.lock().clone()
    }

    pub fn restore(&self, data: Data) {
        *self.0.lock() = data;
    }

    pub fn revision(&self) -> i64 {
        self.0.lock().changes + 1
    }

    pub fn keys(&self) -> Vec<String> {
        let text = |key: &Vec<u8>| String::from_utf8_lossy(key).into_owned();
        self.0.lock().keys.keys().map(text).collect()
    }

    pub fn apply(&self, mut request: TxnRequest) -> Result<TxnResponse, Unavailable> {
        validate(&request, MAX_OPERATIONS)?;
        let (mut data, mut changed) = (self.0.lock(), false);
        data.choose_branches(&mut request);
        let mut response = data.run(request, &mut changed);
        data.changes += i64::from(changed);
        response.header = Some(ResponseHeader {
            revision: data.changes + 1,
            ..ResponseHeader::default()
        });
        Ok(response)
    }
}

/// Returns the keys that the transaction may put.
fn validate(request: &TxnRequest, allowed: usize) -> Result<HashSet<&[u8]>, Unavailable> {
    let branches = [&request.success, &request.failure];
    let count = (branches.iter().map(|it| it.len())).fold(request.compare.len(), usize::max);
    let left = allowed.checked_sub(count);
    let left = left.ok_or_else(|| Unavailable("too many operations in txn request".into()))?;
    let mut all = HashSet::new();
    for branch in branches {
        let mut puts = HashSet::new();
        for operation in branch {
            let keys = match &operation.request {
                Some(Request::RequestPut(put)) => [put.key.as_slice()].into(),
                Some(Request::RequestTxn(nested)) => validate(nested, left)?,
                _ => HashSet::new(),
            };
            if !keys.into_iter().all(|key| puts.insert(key)) {
                return Err(Unavailable("duplicate key given in txn request".into()));
            }
        }
        all.extend(puts);
    }
    Ok(all)
}

impl Data {
    fn holds(&self, compare: &Compare) -> bool {
        let stored = self.keys.get(&compare.key);
        match &compare.target_union {
            Some(TargetUnion::ModRevision(it)) => stored.map_or(0, |kv| kv.mod_revision) == *it,
            Some(TargetUnion::Value(it)) => stored.is_some_and(|kv| kv.value == *it),
            None => stored.is_none(),
        }
    }

    /// etcd checks the nested conditions too before it writes anything. This leaves only the
    /// conditions that fail.
    fn choose_branches(&self, request: &mut TxnRequest) {
        request.compare.retain(|it| !self.holds(it));
        for operation in request.success.iter_mut().chain(&mut request.failure) {
            if let Some(Request::RequestTxn(nested)) = &mut operation.request {
                self.choose_branches(nested);
            }
        }
    }

    fn run(&mut self, request: TxnRequest, changed: &mut bool) -> TxnResponse {
        let succeeded = request.compare.is_empty();
        let branch = if succeeded {
            request.success
        } else {
            request.failure
        };
        let perform = |operation: RequestOp| ResponseOp {
            response: operation.request.map(|it| self.perform(it, changed)),
        };
        TxnResponse {
            header: None,
            succeeded,
            responses: branch.into_iter().map(perform).collect(),
        }
    }

    fn perform(&mut self, request: Request, changed: &mut bool) -> Response {
        match request {
            Request::RequestRange(range) => {
                let limit = usize::try_from(range.limit).ok().filter(|it| *it > 0);
                let mut all = self.range(&range.key, &range.range_end);
                let kvs = (all.by_ref().take(limit.unwrap_or(usize::MAX)).cloned()).collect();
                let more = all.next().is_some();
                Response::ResponseRange(RangeResponse { kvs, more })
            }
            Request::RequestPut(put) => {
                let stored = KeyValue {
                    key: put.key.clone(),
                    mod_revision: self.changes + 2,
                    value: put.value,
                };
                self.keys.insert(put.key, stored);
                *changed = true;
                Response::ResponsePut(PutResponse {})
            }
            Request::RequestDeleteRange(range) => {
                let keys = self.range(&range.key, &range.range_end);
                for key in Vec::from_iter(keys.map(|it| it.key.clone())) {
                    self.keys.remove(&key);
                    *changed = true;
                }
                Response::ResponseDeleteRange(DeleteRangeResponse {})
            }
            Request::RequestTxn(nested) => Response::ResponseTxn(self.run(nested, changed)),
        }
    }

    fn range<'a>(&'a self, key: &[u8], end: &[u8]) -> impl Iterator<Item = &'a KeyValue> + use<'a> {
        let end = match end {
            [] => Bound::Included(key.to_vec()),
            end => Bound::Excluded(end.max(key).to_vec()),
        };
        let range = self.keys.range((Bound::Included(key.to_vec()), end));
        range.map(|(_, stored)| stored)
    }
}

#[tonic::async_trait]
impl Etcd for MemoryEtcd {
    async fn txn(&self, request: TxnRequest) -> Result<TxnResponse, Unavailable> {
        self.apply(request)
    }

    async fn status(&self) -> Result<StatusResponse, Unavailable> {
        Ok(StatusResponse {
            leader: 1,
            ..StatusResponse::default()
        })
    }
}
