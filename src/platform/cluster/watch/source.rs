//! The requests behind a watch. Objects stay text here, so this is compiled once for all kinds.

use std::io::{self, ErrorKind};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use kube::Client;
use kube::api::{ListMeta, ListParams, WatchParams};
use kube::core::{Request, Status};
use kube::runtime::watcher::Config;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::cluster::describe;

/// The server is asked to end each watch after this many seconds, which shows that it is there.
const WATCH_SECONDS: u32 = 20;
/// How much longer than that a watch may be silent.
const GRACE: Duration = Duration::from_secs(5);
/// This limits the wait for one page of a list, or for the start of a watch.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const MIN_WATCH_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

pub enum RawChange {
    /// A list that does not reach its last page ends in `Lost`.
    Page {
        objects: Vec<Box<RawValue>>,
        is_last: bool,
    },
    Applied(Box<RawValue>),
    Deleted(Box<RawValue>),
    Lost(String),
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
        }
    }

    pub fn path(&self) -> &str {
        &self.request.url_path
    }

    pub async fn next(&mut self) -> RawChange {
        if let Some(pause) = self.pause.take() {
            sleep(pause).await;
        }
        loop {
            match self.step().await {
                Ok(Some(change)) => return change,
                Ok(None) => {}
                Err(cause) => {
                    tracing::warn!(resource = self.path(), cause, "lost a watch");
                    self.start_over();
                    self.pause = self.backoff.next();
                    return RawChange::Lost(cause);
                }
            }
        }
    }

    pub fn start_over(&mut self) {
        (self.version, self.next_page, self.lines) = (None, None, None);
    }

    fn watch_seconds(&self) -> u32 {
        self.config.timeout.unwrap_or(WATCH_SECONDS)
    }

    async fn step(&mut self) -> Result<Option<RawChange>, String> {
        let silence = Duration::from_secs(self.watch_seconds().into()) + GRACE;
        let Some(lines) = &mut self.lines else {
            return match self.version.clone() {
                Some(version) => self.open(&version).await.map(|()| None),
                None => self.list().await.map(Some),
            };
        };
        let line = timeout(silence, lines.next()).await;
        match line.map_err(|_| format!("the watch was silent for {silence:?}"))? {
            Some(Ok(line)) => self.read(&line),
            Some(Err(error)) if !is_cut_short(&error) => {
                Err(describe(&kube::Error::ReadEvents(error)))
            }
            _ => {
                self.lines = None;
                Ok(None)
            }
        }
    }

    fn read(&mut self, line: &str) -> Result<Option<RawChange>, String> {
        let Event { kind, object } = match serde_json::from_str(line) {
            Ok(event) => event,
            // The watch ended in the middle of an event. The next watch brings that event again.
            Err(error) if error.is_eof() => return Ok(None),
            Err(_) => return self.read_failure(line),
        };
        let version = RawMetadata::of(&object).resource_version;
        let change = match kind {
            EventKind::Error => return self.read_failure(object.get()),
            EventKind::Added | EventKind::Modified => Some(RawChange::Applied(object)),
            EventKind::Deleted => Some(RawChange::Deleted(object)),
            EventKind::Bookmark => None,
        };
        (self.version, self.backoff) = (version, backoff());
        Ok(change)
    }

    fn read_failure(&mut self, text: &str) -> Result<Option<RawChange>, String> {
        let status: Status = serde_json::from_str(text).map_err(|error| error.to_string())?;
        if status.code != 410 {
            return Err(describe(&kube::Error::Api(status.boxed())));
        }
        self.start_over();
        Ok(None)
    }

    async fn list(&mut self) -> Result<RawChange, String> {
        let params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit: self.config.page_size,
            continue_token: self.next_page.take(),
            ..Default::default()
        };
        let request = self.request.list(&params).map_err(|e| e.to_string())?;
        let Page { metadata, items } = bounded(self.client.request(request)).await?;
        self.next_page = metadata.continue_.filter(|token| !token.is_empty());
        let is_last = self.next_page.is_none();
        if is_last {
            let version = metadata.resource_version;
            self.version = Some(version.ok_or("the list has no resourceVersion")?);
        }
        let objects = items.unwrap_or_default();
        Ok(RawChange::Page { objects, is_last })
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
        let body = bounded(self.client.request_stream(request)).await?;
        self.lines = Some(body.lines().boxed());
        Ok(())
    }
}

/// Proxies end long requests in these ways. Nothing is missed, since the watch resumes.
fn is_cut_short(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::UnexpectedEof)
}

fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(MAX_BACKOFF)
        .with_jitter()
        .without_max_times()
        .build()
}

async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    (crate::cluster::with_deadline(REQUEST_DEADLINE, call).await).map_err(|error| error.message)
}
