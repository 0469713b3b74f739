//! A model of a Kubernetes API server: its HTTP interface, and how it fails.
//!
//! The tests send the same requests to this and to a real one.

mod objects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::request::Parts;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use self::objects::{BAD_REQUEST, NOT_FOUND};
pub use self::objects::{Event, EventKind, Failure, Objects, Target};
use crate::runtime::clock;
use crate::runtime::remote::Remote;
use crate::unreliable::Unreliable;

#[derive(Clone, Default)]
pub struct ApiServer {
    objects: Arc<Mutex<Objects>>,
    changes: watch::Sender<()>,
    pub requests: Unreliable,
    /// Watches get no events before this time.
    pub watches_lag_until: Arc<Mutex<clock::Time>>,
}

type Parameters = BTreeMap<String, String>;

impl ApiServer {
    /// Reads or writes at once, as a client that no fault reaches.
    pub fn with<T>(&self, act: impl FnOnce(&mut Objects) -> T) -> T {
        let mut objects = self.objects.lock();
        let (before, outcome) = (objects.version(), act(&mut objects));
        if objects.version() != before {
            self.changes.send_replace(());
        }
        outcome
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// A client on another host.
    pub fn client(&self, remote: Remote, namespace: &str) -> kube::Client {
        let api = self.clone();
        let send = move |request| {
            let (answer, remote) = (api.clone().answer(request), remote.clone());
            async move {
                let response = remote.call(answer).await?;
                // Only a watch has a body of unknown size, whose parts cross one by one.
                if response.size_hint().exact().is_some() {
                    return io::Result::Ok(response);
                }
                let parts = remote.stream(response.into_body().into_data_stream())?;
                Ok(Body::from_stream(parts).into_response())
            }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }

    async fn answer(self, request: http::Request<kube::client::Body>) -> Response {
        self.try_answer(request).await.into_response()
    }

    async fn try_answer(
        self,
        request: http::Request<kube::client::Body>,
    ) -> Result<Response, Failure> {
        let (Parts { method, uri, .. }, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(|_| BAD_REQUEST)?;
        let Query(parameters) = Query::<Parameters>::try_from_uri(&uri).map_err(|_| BAD_REQUEST)?;
        let mut target = Target::parse(uri.path()).ok_or(NOT_FOUND)?;
        let selector = parameters.get("fieldSelector");
        target.only = selector.and_then(|it| Some(it.strip_prefix("metadata.name=")?.to_owned()));
        let labels = parameters.get("labelSelector").into_iter();
        target.labels = labels
            .flat_map(|it| it.split(','))
            .map(String::from)
            .collect();
        if parameters.contains_key("watch") {
            return Ok(self.watch(target, &parameters));
        }
        let requests = self.requests.clone();
        let outcome = requests.pass(move || self.perform(&method, &target, &body));
        Ok(outcome
            .await
            .ok_or(Failure(504, "Timeout"))??
            .into_response())
    }

    fn perform(&self, method: &Method, target: &Target, body: &[u8]) -> Result<Bytes, Failure> {
        self.with(|objects| match *method {
            Method::GET if target.name.is_none() => Ok(objects.list(target)),
            Method::GET => objects.get(target),
            Method::POST => objects.create(target, body),
            Method::PUT => objects.replace(target, body),
            Method::DELETE => objects.delete(target),
            _ => Err(Failure(405, "MethodNotAllowed")),
        })
    }

    fn watch(self, target: Target, parameters: &Parameters) -> Response {
        let number = |name: &str| parameters.get(name).and_then(|it| it.parse().ok());
        let version = number("resourceVersion").unwrap_or(0);
        let end = tokio::time::sleep(Duration::from_secs(
            number("timeoutSeconds").unwrap_or(1800),
        ));
        let start = (self.subscribe(), self, target, Some(version));
        let chunks =
            futures::stream::unfold(start, |(mut changes, api, target, version)| async move {
                let mut version = version?;
                loop {
                    let lag = api.watches_lag_until.lock().saturating_sub(clock::now());
                    if lag > 0 {
                        clock::sleep(lag).await;
                    }
                    changes.mark_unchanged();
                    match api.with(|objects| objects.watch(&target, &mut version)) {
                        Ok(lines) if lines.is_empty() => changes.changed().await.ok()?,
                        Ok(lines) => return Some((lines, (changes, api, target, Some(version)))),
                        Err(failure) => {
                            let line = format!(
                                "{}\n",
                                json!({"type": "ERROR", "object": status(failure)})
                            );
                            return Some((line.into(), (changes, api, target, None)));
                        }
                    }
                }
            });
        Body::from_stream(chunks.take_until(end).map(Ok::<_, Infallible>)).into_response()
    }
}

fn status(Failure(code, reason): Failure) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason})
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let code = StatusCode::from_u16(self.0).unwrap_or_default();
        (code, Json(status(self))).into_response()
    }
}
