//! The calls that read the records of matches.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use roadstead_model::allocation::{Error, Key, Reason, one_of, syntax};
use roadstead_model::matches::outcomes_of;
use roadstead_proto::v1;
use roadstead_proto::v1::r#match::State;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::{DEFAULT_TIMEOUT, Service, deadline};
use crate::access::Verb;
use crate::gate::Call;

/// A watch shows its credential only when it begins, so it must not last for ever.
const MAX_WATCH_TIME: Duration = Duration::from_secs(30 * 60);
const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: usize = 500;
const STATES: [State; 4] = [State::Held, State::Allocated, State::Ended, State::Refused];

impl Service {
    pub async fn get_match(&self, call: &Call, key: Key) -> Result<v1::Match, Error> {
        key.validate()?;
        let deadline = deadline(call, DEFAULT_TIMEOUT);
        (self.authorize(call, Verb::Get, &key.namespace, deadline)).await?;
        let mut found = [self.hub_backend()?.matches.get(&key).await?];
        self.hide_logs(call, &mut found).await;
        let [found] = found;
        Ok(found)
    }

    pub async fn list_matches(
        &self,
        call: &Call,
        mut query: v1::ListMatchesRequest,
    ) -> Result<v1::ListMatchesResponse, Error> {
        validate(&query)?;
        if query.page_size == 0 {
            query.page_size = DEFAULT_PAGE_SIZE;
        }
        let deadline = deadline(call, DEFAULT_TIMEOUT);
        (self.authorize(call, Verb::Get, &query.namespace, deadline)).await?;
        let mut page = self.hub_backend()?.matches.list(&query).await?;
        self.hide_logs(call, &mut page.matches).await;
        Ok(page)
    }

    pub async fn watch_matches(
        self: Arc<Self>,
        call: Call,
        v1::WatchMatchesRequest { namespace, cursor }: v1::WatchMatchesRequest,
    ) -> Result<BoxStream<'static, v1::MatchChange>, Error> {
        syntax::namespace("namespace", &namespace)?;
        let deadline = deadline(&call, DEFAULT_TIMEOUT);
        (self.authorize(&call, Verb::Get, &namespace, deadline)).await?;
        let overloaded = || Error::new(Reason::Overloaded, "too many watches are open here");
        let permit = self.watches.take(&call.user.name).ok_or_else(overloaded)?;
        let mut changes = (self.hub_backend()?.matches.watch(&namespace, &cursor)).await?;
        let (sender, receiver) = mpsc::channel(1);
        // A task of its own ends the watch on time, even if its caller has stopped reading.
        tokio::spawn(timeout(MAX_WATCH_TIME, async move {
            let _permit = permit;
            let forward = async {
                // The permission may have been withdrawn since the watch began.
                while let Some(mut change) = changes.next().await
                    && self.may(&call, Verb::Get, &namespace).await
                {
                    self.hide_logs(&call, change.r#match.as_mut_slice()).await;
                    let _ = sender.send(change).await;
                }
            };
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = forward => {}
            }
        }));
        Ok(ReceiverStream::new(receiver).boxed())
    }

    /// The matches are all of one namespace.
    async fn hide_logs(&self, call: &Call, matches: &mut [v1::Match]) {
        if let Some(with_log) = matches.iter().find(|it| !it.log_tail.is_empty())
            && !self.may(call, Verb::GetLog, &with_log.namespace).await
        {
            matches.iter_mut().for_each(|it| it.log_tail.clear());
        }
    }

    async fn may(&self, call: &Call, verb: Verb, namespace: &str) -> bool {
        let deadline = Instant::now() + DEFAULT_TIMEOUT;
        (self.authorize(call, verb, namespace, deadline).await).is_ok()
    }
}

/// A mistyped state or outcome would otherwise give an empty list.
fn validate(query: &v1::ListMatchesRequest) -> Result<(), Error> {
    syntax::namespace("namespace", &query.namespace)?;
    syntax::at_most(
        "pageSize",
        query.page_size as usize,
        MAX_PAGE_SIZE,
        "matches",
    )?;
    for (field, name) in [("fleet", &query.fleet), ("cluster", &query.cluster)] {
        if !name.is_empty() {
            syntax::object_name(field, name)?;
        }
    }
    if !query.state.is_empty() {
        one_of("state", &query.state, &STATES, |it| it.as_str_name())?;
    }
    if !query.outcome.is_empty() {
        let outcomes = Vec::from_iter(STATES.into_iter().flat_map(outcomes_of));
        one_of("outcome", &query.outcome, &outcomes, |it| it)?;
    }
    Ok(())
}
