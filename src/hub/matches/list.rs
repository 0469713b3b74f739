//! Lists a namespace's matches by walking its index from the newest to the oldest.
//!
//! etcd counts every key of a range, whatever the limit. So each read covers only a window of time,
//! which widens where there are few matches and narrows where there are many.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use prost::Message;
use roadstead_model::allocation::Error;
use roadstead_model::matches::outcomes_of;
use roadstead_proto::v1::r#match::State;
use roadstead_proto::v1::{ListMatchesRequest, Match};
use tokio::time::Instant;

use super::layout::{self, IndexEntry, Paths, Start, StoredMatch};
use crate::store::{Keyspace, Unavailable, ops};

const FIRST_WINDOW: Duration = Duration::from_secs(10);
const MIN_WINDOW: Duration = Duration::from_millis(1);
const WINDOW_GROWTH: u64 = 4;
/// A filter that few matches pass gives a short page after this long.
const MAX_SEARCH: Duration = Duration::from_millis(400);
/// A search with such a filter reads this many entries at once.
const SEARCH_STEP: usize = 2000;
const RECORDS_PER_REQUEST: usize = 100;
/// By default a gRPC client takes 4 MiB.
const MAX_PAGE_BYTES: usize = 3 << 20;

/// A place in the order of a list. The list goes on with what comes after it.
#[derive(Clone)]
pub struct Position(Start, String);

impl Position {
    pub fn parse(token: &str) -> Result<Self, Error> {
        if token.is_empty() {
            return Ok(Self(Start(u64::MAX), String::new()));
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
        let parsed = str::from_utf8(&bytes).ok().and_then(layout::parse_position);
        let (start, id) =
            parsed.ok_or_else(|| Error::invalid("pageToken", "is not one that a list gave"))?;
        Ok(Self(start, id.into()))
    }

    fn key(&self) -> String {
        format!("{}/{}", self.0, self.1)
    }

    fn token(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.key())
    }
}

/// Returns the matches, and the token of the next page.
pub async fn page(
    store: &Keyspace,
    query: &ListMatchesRequest,
    after: Position,
) -> Result<(Vec<Match>, String), Unavailable> {
    let paths = Paths::new(store, &query.namespace);
    let (found, rest) = search(store, &paths, query, after).await?;
    let (mut matches, mut bytes) = (Vec::new(), 0);
    for positions in found.chunks(RECORDS_PER_REQUEST) {
        let reads = positions
            .iter()
            .map(|it| ops::get(&paths.record(&it.1, it.0)));
        for (position, stored) in positions.iter().zip(store.read(reads.collect()).await?) {
            // It may have ended or expired since the index was read.
            let record = stored
                .first()
                .and_then(layout::decode::<StoredMatch>)
                .map(|it| it.record);
            let record = record.filter(|it| is_in_group(query, it.state(), &it.outcome));
            bytes += record.as_ref().map_or(0, Message::encoded_len);
            matches.extend(record);
            if bytes > MAX_PAGE_BYTES {
                return Ok((matches, position.token()));
            }
        }
    }
    Ok((matches, rest.map(|it| it.token()).unwrap_or_default()))
}

fn passes(filter: &str, value: &str) -> bool {
    filter.is_empty() || filter == value
}

fn is_in_group(query: &ListMatchesRequest, state: State, outcome: &str) -> bool {
    passes(&query.state, state.as_str_name()) && passes(&query.outcome, outcome)
}

/// Returns a page's positions, and where to go on unless the index has ended.
async fn search(
    store: &Keyspace,
    paths: &Paths,
    query: &ListMatchesRequest,
    mut after: Position,
) -> Result<(Vec<Position>, Option<Position>), Unavailable> {
    let over = [State::Ended, State::Refused].into_iter();
    let groups = over.flat_map(|state| outcomes_of(state).into_iter().map(move |it| (state, it)));
    let groups = groups.chain([(State::Held, ""), (State::Allocated, "")]);
    let groups = groups.filter(|(state, outcome)| is_in_group(query, *state, outcome));
    let groups = Vec::from_iter(groups.map(|(state, outcome)| paths.group(state, outcome)));

    let (size, began, mut found) = (query.page_size as usize, Instant::now(), Vec::new());
    let (mut window, mut limit) = (FIRST_WINDOW.as_nanos() as u64, size + 1);
    let now = u64::try_from(Timestamp::now().as_nanosecond()).unwrap_or(0);
    loop {
        let newest = after.0.0.min(now);
        let mut end = Position(Start(newest.saturating_sub(window)), String::new());
        let read = |group| {
            ops::range(
                format!("{group}/{}\0", after.key()),
                format!("{group}/{}", end.key()),
                limit,
            )
        };
        let lists = store.read(groups.iter().map(read).collect()).await?;
        window = window.saturating_mul(WINDOW_GROWTH);

        let (mut entries, mut end_key) = (Vec::new(), end.key());
        for (group, list) in groups.iter().zip(&lists) {
            for (number, stored) in (1..).zip(list) {
                let Some(key) = layout::name_in(group, stored) else {
                    continue;
                };
                let Some((start, id)) = layout::parse_position(key) else {
                    continue;
                };
                let position = || Position(start, id.into());
                // Past a list that was cut short, the others are not the whole story.
                if number == limit && *key < *end_key {
                    (end, end_key) = (position(), key.into());
                    let covered = newest.saturating_sub(start.0);
                    window = covered.saturating_mul(2).max(MIN_WINDOW.as_nanos() as u64);
                }
                let entry: IndexEntry = layout::decode(stored).unwrap_or_default();
                if passes(&query.fleet, &entry.fleet) && passes(&query.cluster, &entry.cluster) {
                    entries.push((key, position()));
                }
            }
        }
        entries.retain(|(key, _)| **key <= *end_key);
        entries.sort_by_key(|(key, _)| *key);
        found.extend(entries.into_iter().map(|(_, position)| position));

        if found.len() > size {
            found.truncate(size);
            let last = found.last().cloned();
            return Ok((found, last));
        } else if end.0.0 == 0 {
            return Ok((found, None));
        } else if began.elapsed() > MAX_SEARCH {
            return Ok((found, Some(end)));
        }
        if !end.1.is_empty() {
            limit = SEARCH_STEP;
        }
        after = end;
    }
}
