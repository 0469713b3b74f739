//! What is sent, and how its replies are read. Every body is encoded before the clock starts.

use anyhow::Context;
use bytes::Bytes;
use http::Method;
use prost::Message;
use roadstead_proto::{agones_allocation as agones, v1};
use serde::{Deserialize, Serialize};

/// Whether the message is compressed, and its length.
const GRPC_PREFIX: usize = 5;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    /// Paths and bodies, for an API server.
    Put(Vec<(String, String)>),
    MergePatch(Vec<(String, String)>),
    Post(Vec<(String, String)>),
    Delete(Vec<(String, String)>),
    /// Each call adds its number to the request id, unless that is empty.
    Allocate {
        request: Box<v1::AllocateRequest>,
        count: usize,
        /// Each match is released as soon as it is made.
        #[serde(default)]
        releases: bool,
    },
    AllocateFromAgones {
        request: Box<agones::AllocationRequest>,
        count: usize,
    },
}

pub struct Call {
    pub method: Method,
    pub path: String,
    pub content_type: &'static str,
    pub body: Bytes,
    pub read: Reader,
    /// This follows if the call succeeds, and counts as a part of it.
    pub next: Option<Box<Call>>,
}

type Reader = fn(Bytes) -> anyhow::Result<Answer>;

#[derive(Default, Serialize)]
pub struct Answer {
    pub cluster: String,
    pub server: String,
    pub error: String,
}

impl Work {
    pub fn is_grpc(&self) -> bool {
        matches!(
            self,
            Self::Allocate { .. } | Self::AllocateFromAgones { .. }
        )
    }

    pub fn calls(self) -> Vec<Call> {
        match self {
            Self::Put(all) => writes(Method::PUT, "application/json", all),
            Self::MergePatch(all) => writes(Method::PATCH, "application/merge-patch+json", all),
            Self::Post(all) => writes(Method::POST, "application/json", all),
            Self::Delete(all) => writes(Method::DELETE, "application/json", all),
            Self::Allocate {
                request,
                count,
                releases,
            } => (0..count)
                .map(|number| {
                    let mut request = request.clone();
                    if !request.request_id.is_empty() {
                        request.request_id += &format!("-{number}");
                    }
                    let next = releases.then(|| Box::new(release(&request)));
                    Call {
                        next,
                        ..allocate(&request)
                    }
                })
                .collect(),
            Self::AllocateFromAgones { request, count } => {
                let path = "/allocation.AllocationService/Allocate";
                (0..count)
                    .map(|_| grpc(path, &request, read_agones))
                    .collect()
            }
        }
    }
}

pub fn allocate(request: &v1::AllocateRequest) -> Call {
    grpc(
        "/roadstead.v1.AllocationService/Allocate",
        request,
        read_allocation,
    )
}

pub fn release(request: &v1::AllocateRequest) -> Call {
    let release = v1::ReleaseRequest {
        namespace: request.namespace.clone(),
        request_id: request.request_id.clone(),
    };
    grpc(
        "/roadstead.v1.AllocationService/Release",
        &release,
        read_allocation,
    )
}

fn writes(method: Method, content_type: &'static str, all: Vec<(String, String)>) -> Vec<Call> {
    let call = |(path, body): (String, String)| Call {
        method: method.clone(),
        path,
        content_type,
        body: body.into(),
        read: |_| Ok(Answer::default()),
        next: None,
    };
    all.into_iter().map(call).collect()
}

fn grpc(path: &str, message: &impl Message, read: Reader) -> Call {
    let message = message.encode_to_vec();
    let length = (message.len() as u32).to_be_bytes();
    Call {
        method: Method::POST,
        path: path.to_owned(),
        content_type: "application/grpc",
        body: [&[0][..], &length, &message].concat().into(),
        read,
        next: None,
    }
}

fn decode<M: Message + Default>(body: &[u8]) -> anyhow::Result<M> {
    Ok(M::decode(
        body.get(GRPC_PREFIX..).context("the reply is empty")?,
    )?)
}

fn read_allocation(body: Bytes) -> anyhow::Result<Answer> {
    let allocation: v1::Allocation = decode(&body)?;
    Ok(Answer {
        cluster: allocation.cluster,
        server: allocation.game_server,
        ..Answer::default()
    })
}

fn read_agones(body: Bytes) -> anyhow::Result<Answer> {
    Ok(Answer {
        server: decode::<agones::AllocationResponse>(&body)?.game_server_name,
        ..Answer::default()
    })
}
