//! A list and watch that says when it has lost touch.
//!
//! kube's own watcher gives its lists no deadline, reconnects a frozen watch without a word, and
//! stalls on one object that does not parse. A reader here must know when its picture is stale.

use std::marker::PhantomData;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::{ListParams, ObjectList, WatchEvent, WatchParams};
use kube::core::Request;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::describe;

/// The server is asked to end each watch after this many seconds, which shows that it is there.
const WATCH_SECONDS: u32 = 20;
/// How much longer than that a watch may be silent.
const GRACE: Duration = Duration::from_secs(5);
/// For one page of a list, or for the start of a watch.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const MIN_WATCH_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq)]
pub enum Change<K> {
    /// Everything that exists, from a consistent list. What is not in it is gone.
    Listed(Vec<K>),
    Applied(K),
    Deleted(K),
    /// What was seen is stale, for this reason, until the next `Listed`.
    Lost(String),
}

/// Never ends. Of `config` it heeds the selectors, the page size and the timeout (20 s unless
/// given); a frozen connection is `Lost` 5 s after that. An object that does not parse is logged
/// and skipped.
pub fn watch<K>(api: Api<K>, config: Config) -> impl Stream<Item = Change<K>> + Send + Unpin
where
    K: kube::Resource + DeserializeOwned + Send + 'static,
{
    let watcher = Watcher {
        request: Request::new(api.resource_url()),
        client: api.into_client(),
        config,
        version: None,
        events: None,
        next_watch: Instant::now(),
        backoff: backoff(),
        pause: None,
        kind: PhantomData,
    };
    futures::stream::unfold(watcher, |mut watcher| async move {
        Some((watcher.next().await, watcher))
    })
    .boxed()
}

fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(MAX_BACKOFF)
        .with_jitter()
        .without_max_times()
        .build()
}

struct Watcher<K> {
    client: Client,
    request: Request,
    config: Config,
    /// Where to resume; without it, a list comes next.
    version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<Value>>>>,
    next_watch: Instant,
    backoff: ExponentialBackoff,
    pause: Option<Duration>,
    kind: PhantomData<K>,
}

impl<K: DeserializeOwned> Watcher<K> {
    async fn next(&mut self) -> Change<K> {
        if let Some(pause) = self.pause.take() {
            sleep(pause).await;
        }
        loop {
            match self.step().await {
                Ok(Some(change)) => return change,
                Ok(None) => {}
                Err(cause) => {
                    tracing::warn!(resource = self.request.url_path, cause, "lost a watch");
                    self.start_over();
                    self.pause = self.backoff.next();
                    return Change::Lost(cause);
                }
            }
        }
    }

    fn start_over(&mut self) {
        self.version = None;
        self.events = None;
    }

    fn watch_seconds(&self) -> u32 {
        self.config.timeout.unwrap_or(WATCH_SECONDS)
    }

    async fn step(&mut self) -> Result<Option<Change<K>>, String> {
        let silence = Duration::from_secs(self.watch_seconds().into()) + GRACE;
        let Some(events) = &mut self.events else {
            return match self.version.clone() {
                Some(version) => self.open(&version).await.map(|()| None),
                None => self.list().await.map(|all| Some(Change::Listed(all))),
            };
        };
        let event = timeout(silence, events.next()).await;
        let event = event.map_err(|_| format!("the watch was silent for {silence:?}"))?;
        let Some(event) = event else {
            self.events = None;
            return Ok(None);
        };
        match event {
            Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                self.advance(object["metadata"]["resourceVersion"].as_str());
                Ok(self.parse(&object).map(Change::Applied))
            }
            Ok(WatchEvent::Deleted(object)) => {
                self.advance(object["metadata"]["resourceVersion"].as_str());
                let deleted = self.parse(&object);
                if deleted.is_none() {
                    // The reader may hold an earlier version, which only a list can take away.
                    self.start_over();
                }
                Ok(deleted.map(Change::Deleted))
            }
            Ok(WatchEvent::Bookmark(bookmark)) => {
                self.advance(Some(&bookmark.metadata.resource_version));
                Ok(None)
            }
            Ok(WatchEvent::Error(status)) | Err(kube::Error::Api(status)) if status.code == 410 => {
                self.start_over();
                Ok(None)
            }
            Ok(WatchEvent::Error(status)) => Err(describe(&kube::Error::Api(status))),
            Err(error) => Err(describe(&error)),
        }
    }

    fn advance(&mut self, version: Option<&str>) {
        self.version = version.map(str::to_owned);
        self.backoff = backoff();
    }

    async fn list(&mut self) -> Result<Vec<K>, String> {
        let mut params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit: self.config.page_size,
            ..Default::default()
        };
        let mut all = Vec::new();
        loop {
            let request = self.request.list(&params).map_err(|e| e.to_string())?;
            let page: ObjectList<Value> = bounded(self.client.request(request)).await?;
            all.extend(page.items.iter().filter_map(|object| self.parse(object)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = page.metadata.resource_version;
                self.version = Some(version.ok_or("the list has no resourceVersion")?);
                return Ok(all);
            }
        }
    }

    async fn open(&mut self, version: &str) -> Result<(), String> {
        sleep_until(self.next_watch).await;
        self.next_watch = Instant::now() + MIN_WATCH_INTERVAL;
        let params = WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            timeout: Some(self.watch_seconds()),
            ..Default::default()
        };
        let request = self.request.watch(&params, version);
        let request = request.map_err(|error| error.to_string())?;
        let events = bounded(self.client.request_events::<Value>(request)).await?;
        self.events = Some(events.boxed());
        Ok(())
    }

    fn parse(&self, object: &Value) -> Option<K> {
        K::deserialize(object)
            .inspect_err(|error| {
                tracing::warn!(
                    resource = self.request.url_path,
                    namespace = object["metadata"]["namespace"].as_str(),
                    name = object["metadata"]["name"].as_str(),
                    %error,
                    "skipped an object that does not parse"
                );
            })
            .ok()
    }
}

async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    match timeout(REQUEST_DEADLINE, call).await {
        Ok(outcome) => outcome.map_err(|error| describe(&error)),
        Err(_) => Err(format!("no answer in {REQUEST_DEADLINE:?}")),
    }
}

#[cfg(test)]
mod tests;
