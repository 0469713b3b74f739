//! A list and watch that says when it has lost touch.
//!
//! kube's own watcher gives its lists no deadline, reconnects a frozen watch without a word, and
//! stalls on one object that does not parse. A reader here must know when its picture is stale.

mod request;
mod source;

use std::marker::PhantomData;

use futures::{Stream, StreamExt};
use kube::Api;
use kube::core::Request;
use kube::runtime::watcher::Config;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use source::{RawChange, RawMetadata, Source};

use super::key::ObjectKey;

#[derive(Debug, Clone, PartialEq)]
pub enum Change<K> {
    /// Everything that exists, from a consistent list. What is not in it is gone.
    Listed(Vec<K>),
    Applied(K),
    Deleted(K),
    /// What was seen is stale, for this reason, until the next `Listed` or `Resumed`.
    Lost(String),
    /// A lost watch is back, and has brought the changes that were missed.
    Resumed,
}

impl<K> Change<K> {
    pub fn map<V>(self, convert: impl Fn(K) -> V) -> Change<V> {
        match self {
            Self::Listed(all) => Change::Listed(all.into_iter().map(convert).collect()),
            Self::Applied(object) => Change::Applied(convert(object)),
            Self::Deleted(object) => Change::Deleted(convert(object)),
            Self::Lost(cause) => Change::Lost(cause),
            Self::Resumed => Change::Resumed,
        }
    }

    /// Gives the form that a cache takes: each object's key, and what `reduce` makes of it.
    pub fn keyed<V>(self, reduce: impl Fn(K) -> V) -> Change<(ObjectKey, V)>
    where
        K: kube::Resource,
    {
        self.map(|object| (ObjectKey::of(&object), reduce(object)))
    }
}

/// The stream never ends. It uses only the selectors, the page size and the timeout of `config`.
/// The timeout is 20 s by default, and a frozen connection is `Lost` 5 s after it. An object that
/// does not parse is logged and skipped.
pub fn watch<K>(api: Api<K>, config: Config) -> impl Stream<Item = Change<K>> + Send + Unpin
where
    K: kube::Resource + DeserializeOwned + Send + 'static,
{
    futures::stream::unfold(Watcher::new(api, config), |mut watcher| async move {
        Some((watcher.next(std::convert::identity).await, watcher))
    })
    .boxed()
}

/// [`watch`] for a reader of many objects, which keeps less of each than the API server sends.
pub struct Watcher<K> {
    source: Source,
    kind: PhantomData<fn() -> K>,
}

impl<K: DeserializeOwned> Watcher<K> {
    pub fn new(api: Api<K>, config: Config) -> Self
    where
        K: kube::Resource,
    {
        Self::reading(api, config)
    }

    /// Reads the objects of `api` as a type that need not be a resource.
    pub fn reading(api: Api<impl kube::Resource>, config: Config) -> Self {
        let request = Request::new(api.resource_url());
        Self {
            source: Source::new(api.into_client(), request, config),
            kind: PhantomData,
        }
    }

    /// `reduce` gets each object as soon as it is read, so a whole list is never in memory. This is
    /// not safe to cancel, unless the watcher is dropped too.
    pub async fn next<D>(&mut self, reduce: impl Fn(K) -> D) -> Change<D> {
        let mut listed = Vec::new();
        loop {
            let change = self.source.next().await;
            let read = |object: &RawValue| self.parse(object).map(&reduce);
            match change {
                RawChange::Page { objects, is_last } => {
                    listed.extend(objects.into_iter().filter_map(|object| read(&object)));
                    if is_last {
                        return Change::Listed(listed);
                    }
                }
                RawChange::Applied(object) => {
                    if let Some(object) = read(&object) {
                        return Change::Applied(object);
                    }
                }
                RawChange::Deleted(object) => match read(&object) {
                    Some(object) => return Change::Deleted(object),
                    // The reader may hold an earlier version, which only a list can take away.
                    None => self.source.start_over(),
                },
                RawChange::Lost(cause) => return Change::Lost(cause),
                RawChange::Resumed => return Change::Resumed,
            }
        }
    }

    /// The resourceVersion up to which `next` has given every change, or 0 before a list.
    pub fn version(&self) -> u64 {
        self.source.version().unwrap_or(0)
    }

    fn parse(&self, object: &RawValue) -> Option<K> {
        serde_json::from_str(object.get())
            .inspect_err(|error| warn_of_skipped(self.source.path(), object, error))
            .ok()
    }
}

fn warn_of_skipped(resource: &str, object: &RawValue, error: &serde_json::Error) {
    let RawMetadata {
        namespace, name, ..
    } = RawMetadata::of(object);
    tracing::warn!(resource, namespace, name, %error, "skipped an object that does not parse");
}

#[cfg(test)]
mod tests;
