//! The requests behind a watch. Objects stay text here, so this is compiled once for all kinds.

use std::io::{self, ErrorKind};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, future};
use kube::Client;
use kube::api::{ListMeta, ListParams, WatchParams};
use kube::client::Body;
use kube::core::Request;
use kube::runtime::watcher::Config;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::request::{Failure, FailureKind, send};

/// The server is asked to end each watch after this many seconds, which shows that it is there.
const WATCH_SECONDS: u32 = 20;
/// How much longer than that a watch may be silent.
const GRACE: Duration = Duration::from_secs(5);
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const MIN_WATCH_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// A server accepts a watch before it checks the version. So a lost watch counts as resumed only
/// once it has been open for this long, and the missed changes have stopped coming for `QUIET`.
/// A busy watch is never quiet, and must instead reach the version that the server has by then.
const CATCH_UP: Duration = Duration::from_millis(250);
const QUIET: Duration = Duration::from_millis(50);
/// A watch that has done neither by this time is too far behind, and a list is quicker.
const MAX_CATCH_UP: Duration = Duration::from_secs(5);
/// After a longer outage the server may have been restored from a backup. A watch from a version
/// that it has yet to reach would then be silent, and only a list shows the truth.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

pub enum RawChange {
    /// A list that does not reach its last page ends in `Lost`.
    Page {
        objects: Vec<Box<RawValue>>,
        is_last: bool,
    },
    Applied(Box<RawValue>),
    Deleted(Box<RawValue>),
    Lost(String),
    Resumed,
}

/// What can be read even of an object that does not parse.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RawMetadata {
    pub namespace: Option<String>,
    pub name: Option<String>,
    resource_version: Option<String>,
}

impl RawMetadata {
    pub fn of(object: &RawValue) -> Self {
        #[derive(Default, Deserialize)]
        struct Object {
            metadata: RawMetadata,
        }
        let object: Object = serde_json::from_str(object.get()).unwrap_or_default();
        object.metadata
    }
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: EventKind,
    object: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

pub struct Source {
    client: Client,
    request: Request,
    config: Config,
    /// The watch resumes from this version. If there is none, a list comes next.
    version: Option<String>,
    next_page: Option<String>,
    lines: Option<BoxStream<'static, io::Result<String>>>,
    next_watch: Instant,
    backoff: ExponentialBackoff,
    pause: Option<Duration>,
    lost_at: Option<Instant>,
    /// The earliest time at which a lost watch that is open again counts as resumed.
    resumed_at: Option<Instant>,
    /// The version that such a watch must reach, once it has been asked for.
    goal: Option<u64>,
}

impl Source {
    pub fn new(client: Client, request: Request, config: Config) -> Self {
        Self {
            client,
            request,
            config,
            version: None,
            next_page: None,
            lines: None,
            next_watch: Instant::now(),
            backoff: backoff(),
            pause: None,
            lost_at: None,
            resumed_at: None,
            goal: None,
        }
    }

    pub fn path(&self) -> &str {
        &self.request.url_path
    }

    pub fn version(&self) -> Option<u64> {
        self.version.as_ref()?.parse().ok()
    }

    pub async fn next(&mut self) -> RawChange {
        if let Some(pause) = self.pause.take() {
            sleep(pause).await;
        }
        loop {
            match self.step().await {
                Ok(Some(change)) => return change,
                Ok(None) => {}
                Err(failure) if failure.kind == FailureKind::Expired && self.version.is_some() => {
                    self.start_over();
                }
                Err(failure) => return self.lose(failure),
            }
        }
    }

    /// A list costs the server far more than a watch, so the version is kept where it may serve.
    fn lose(&mut self, Failure { cause, kind }: Failure) -> RawChange {
        tracing::warn!(resource = self.path(), cause, "lost a watch");
        let outage = self.lost_at.get_or_insert_with(Instant::now).elapsed();
        let (keeps_version, delay) = match kind {
            FailureKind::Busy(delay) => (true, delay),
            FailureKind::Unreachable => (outage < MAX_OUTAGE, Duration::ZERO),
            FailureKind::Expired | FailureKind::Other => (false, Duration::ZERO),
        };
        if !keeps_version {
            self.version = None;
        }
        (self.next_page, self.lines, self.resumed_at) = (None, None, None);
        self.pause = self.backoff.next().map(|backoff| delay + backoff);
        RawChange::Lost(cause)
    }

    pub fn start_over(&mut self) {
        (self.version, self.next_page) = (None, None);
        (self.lines, self.resumed_at) = (None, None);
    }

    fn watch_seconds(&self) -> u32 {
        self.config.timeout.unwrap_or(WATCH_SECONDS)
    }

    async fn step(&mut self) -> Result<Option<RawChange>, Failure> {
        let silence = Duration::from_secs(self.watch_seconds().into()) + GRACE;
        if self.resumed_at.is_some_and(|at| at <= Instant::now()) {
            if self.goal.is_none() {
                self.goal = Some(self.present_version().await?);
            }
            if self.version() >= self.goal {
                return Ok(Some(self.resume()));
            }
        }
        let Some(lines) = &mut self.lines else {
            return match self.version.clone() {
                Some(version) => self.open(&version).await.map(|()| None),
                None => self.list().await.map(Some),
            };
        };
        let now = Instant::now();
        if self.resumed_at.is_some_and(|at| at + MAX_CATCH_UP < now) {
            self.start_over();
            return Ok(None);
        }
        let deadline = (self.resumed_at).map_or(now + silence, |at| at.max(now + QUIET));
        match timeout_at(deadline, lines.next()).await {
            Ok(Some(Ok(line))) => self.read(&line),
            Ok(Some(Err(error))) if error.kind() == ErrorKind::InvalidData => {
                Err(Failure::other(error))
            }
            // Proxies cut long requests short. Nothing is missed, since the next watch goes on.
            Ok(_) => {
                (self.lines, self.resumed_at) = (None, None);
                Ok(None)
            }
            Err(_) if self.resumed_at.is_some() => Ok(Some(self.resume())),
            // A proxy that holds a watch's events back would do so again, but it lets a list pass.
            Err(_) => Err(Failure::other(format!(
                "the watch was silent for {silence:?}"
            ))),
        }
    }

    fn resume(&mut self) -> RawChange {
        (self.lost_at, self.resumed_at, self.backoff) = (None, None, backoff());
        RawChange::Resumed
    }

    fn read(&mut self, line: &str) -> Result<Option<RawChange>, Failure> {
        let Event { kind, object } = match serde_json::from_str(line) {
            Ok(event) => event,
            // The watch ended in the middle of an event. The next watch brings that event again.
            Err(error) if error.is_eof() => return Ok(None),
            Err(_) => return Err(read_failure(line)),
        };
        let version = RawMetadata::of(&object).resource_version;
        let change = match kind {
            EventKind::Error => return Err(read_failure(object.get())),
            EventKind::Added | EventKind::Modified => Some(RawChange::Applied(object)),
            EventKind::Deleted => Some(RawChange::Deleted(object)),
            EventKind::Bookmark => None,
        };
        (self.version, self.backoff) = (version, backoff());
        Ok(change)
    }

    async fn page(&mut self, limit: Option<u32>, token: Option<String>) -> Result<Page, Failure> {
        let params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit,
            continue_token: token,
            ..Default::default()
        };
        let request = self.request.list(&params).map_err(Failure::other)?;
        let text = send(&self.client, request, Body::collect_bytes).await?;
        serde_json::from_slice(&text).map_err(Failure::other)
    }

    async fn present_version(&mut self) -> Result<u64, Failure> {
        let version = self.page(Some(1), None).await?.metadata.resource_version;
        Ok(version.and_then(|it| it.parse().ok()).unwrap_or(u64::MAX))
    }

    async fn list(&mut self) -> Result<RawChange, Failure> {
        let token = self.next_page.take();
        let Page { metadata, items } = self.page(self.config.page_size, token).await?;
        self.next_page = metadata.continue_.filter(|token| !token.is_empty());
        let is_last = self.next_page.is_none();
        if is_last {
            let version = metadata.resource_version;
            let missing = || Failure::other("the list has no resourceVersion");
            (self.version, self.lost_at) = (Some(version.ok_or_else(missing)?), None);
        }
        let objects = items.unwrap_or_default();
        Ok(RawChange::Page { objects, is_last })
    }

    async fn open(&mut self, version: &str) -> Result<(), Failure> {
        sleep_until(self.next_watch).await;
        self.next_watch = Instant::now() + MIN_WATCH_INTERVAL;
        let params = WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            timeout: Some(self.watch_seconds()),
            ..Default::default()
        };
        let request = self.request.watch(&params, version);
        let body = send(&self.client, request.map_err(Failure::other)?, future::ok).await?;
        let chunks = axum::body::Body::new(body).into_data_stream();
        let lines = chunks.map_err(io::Error::other).into_async_read().lines();
        self.lines = Some(lines.boxed());
        self.resumed_at = self.lost_at.map(|_| Instant::now() + CATCH_UP);
        self.goal = None;
        Ok(())
    }
}

fn read_failure(text: &str) -> Failure {
    serde_json::from_str(text).map_or_else(Failure::other, |it| Failure::of_status(it, None))
}

fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(MAX_BACKOFF)
        .with_jitter()
        .without_max_times()
        .build()
}
