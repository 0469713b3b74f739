//! `roadstead matches`: gets, lists and watches the records of matches.

mod view;

use std::io::Write;
use std::time::Duration;

use roadstead_api::DEFAULT_TIMEOUT;
use roadstead_model::allocation::{Error, Reason};
use roadstead_model::matches::{NOT_LOADED, RECLAIMED};
use roadstead_platform::globals::{Globals, Output};
use roadstead_proto::v1;
use roadstead_proto::v1::r#match::State;
use roadstead_proto::v1::match_service_client::MatchServiceClient as Client;

use super::client::{self, ApiClient};
use super::exit::Exit;
use super::terminal::TextRenderer;

const MAX_PAGE_SIZE: u32 = 500;
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Show this id's live match, or else its latest [default: list the newest matches]
    #[arg(conflicts_with_all = ["fleet", "cluster", "state", "outcome", "limit"])]
    request_id: Option<String>,
    /// Print each change from now on. With an id, go on until its match has ended
    #[arg(short, long, conflicts_with = "limit")]
    watch: bool,
    /// Only matches of this fleet
    #[arg(long, value_name = "NAME")]
    fleet: Option<String>,
    /// Only matches in this member
    #[arg(long, value_name = "MEMBER")]
    cluster: Option<String>,
    /// Only matches in this state: HELD, ALLOCATED, ENDED or REFUSED
    #[arg(long)]
    state: Option<String>,
    /// Only matches with this outcome, such as CRASHED or NO_CAPACITY
    #[arg(long)]
    outcome: Option<String>,
    /// The most matches to list
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    connection: client::Args,
}

type Answer<T> = anyhow::Result<Result<T, Error>>;

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let api = ApiClient::new(&args.connection, globals).await?;
    let query = v1::ListMatchesRequest {
        namespace: api.namespace().into(),
        fleet: args.fleet.clone().unwrap_or_default(),
        cluster: args.cluster.clone().unwrap_or_default(),
        state: args.state.as_deref().unwrap_or_default().to_uppercase(),
        outcome: args.outcome.as_deref().unwrap_or_default().to_uppercase(),
        page_size: 1,
        page_token: String::new(),
    };
    let renderer = TextRenderer::of_stdout();
    match &args.request_id {
        _ if args.watch => watch(api, query, &args, globals).await,
        Some(id) => client::print(get(&api, id).await?, globals.output, |it| {
            view::story(it, renderer)
        }),
        None => {
            let list = list(&api, query, args.limit).await?;
            client::print(list, globals.output, |it| view::table(it, renderer))
        }
    }
}

async fn get(api: &ApiClient, request_id: &str) -> Answer<v1::Match> {
    let message = v1::GetMatchRequest {
        namespace: api.namespace().into(),
        request_id: request_id.into(),
    };
    let send = async |channel, call| Client::new(channel).get_match(call).await;
    api.call_channel(message, DEFAULT_TIMEOUT, send).await
}

async fn page(api: &ApiClient, query: v1::ListMatchesRequest) -> Answer<v1::ListMatchesResponse> {
    let send = async |channel, call| Client::new(channel).list_matches(call).await;
    api.call_channel(query, DEFAULT_TIMEOUT, send).await
}

/// Joins pages until they have `limit` matches, since one may be short.
async fn list(
    api: &ApiClient,
    mut query: v1::ListMatchesRequest,
    limit: u32,
) -> Answer<v1::ListMatchesResponse> {
    let mut all = v1::ListMatchesResponse::default();
    loop {
        query.page_size = limit
            .saturating_sub(all.matches.len() as u32)
            .min(MAX_PAGE_SIZE);
        let page = match page(api, query.clone()).await? {
            Ok(page) => page,
            refused => return Ok(refused),
        };
        all.matches.extend(page.matches);
        if all.cursor.is_empty() {
            all.cursor = page.cursor;
        }
        query.page_token = page.next_page_token;
        if query.page_token.is_empty() || all.matches.len() >= limit as usize {
            all.next_page_token = query.page_token;
            return Ok(Ok(all));
        }
    }
}

/// Goes on from its cursor whenever the stream breaks, so it misses nothing.
async fn watch(
    mut api: ApiClient,
    query: v1::ListMatchesRequest,
    args: &Args,
    globals: &Globals,
) -> anyhow::Result<()> {
    let fail = |error| client::print(Err::<(), _>(error), globals.output, |()| String::new());
    // The list checks the filters, and says where to begin.
    let mut cursor = match page(&api, query.clone()).await? {
        Ok(page) => page.cursor,
        Err(error) => return fail(error),
    };
    let id = args.request_id.as_deref();
    let mut last = None;
    let mut show = |cursor: &str, record: v1::Match| {
        // After these, the request may go on with another server.
        let is_replaced = [NOT_LOADED, RECLAIMED].contains(&&*record.outcome);
        let is_last = id.is_some() && record.state() == State::Ended && !is_replaced;
        if is_wanted(&record, &query, id) && last.as_ref() != Some(&record) {
            print_change(cursor, &record, globals.output)?;
            last = Some(record);
            return anyhow::Ok(is_last);
        }
        Ok(false)
    };
    if let Some(id) = id {
        match get(&api, id).await? {
            Ok(record) => {
                if show(&cursor, record)? {
                    return Ok(());
                }
            }
            Err(error) if error.reason == Reason::NotFound => {}
            Err(error) => return fail(error),
        }
    }
    loop {
        let request = v1::WatchMatchesRequest {
            namespace: query.namespace.clone(),
            cursor: cursor.clone(),
        };
        let send = async |channel, call| Client::new(channel).watch_matches(call).await;
        match api.call_channel(request, DEFAULT_TIMEOUT, send).await {
            Ok(Ok(mut changes)) => {
                while let Ok(Some(change)) = changes.message().await {
                    cursor = change.cursor;
                    if show(&cursor, change.r#match.unwrap_or_default())? {
                        return Ok(());
                    }
                }
            }
            Ok(Err(error)) if Exit::from(error.reason) != Exit::NoAnswer => return fail(error),
            Ok(Err(error)) => eprintln!("warning: {error}; trying again"),
            Err(error) => eprintln!("warning: {error:#}; trying again"),
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
        // Our token may last only ten minutes, and the hub's address can change.
        api = ApiClient::new(&args.connection, globals)
            .await
            .unwrap_or(api);
    }
}

fn is_wanted(record: &v1::Match, query: &v1::ListMatchesRequest, id: Option<&str>) -> bool {
    let filters = [
        (id.unwrap_or_default(), &*record.request_id),
        (&query.fleet, &record.fleet),
        (&query.cluster, &record.cluster),
        (&query.state, record.state().as_str_name()),
        (&query.outcome, &record.outcome),
    ];
    (filters.iter()).all(|(wanted, value)| wanted.is_empty() || wanted == value)
}

fn print_change(cursor: &str, record: &v1::Match, output: Option<Output>) -> anyhow::Result<()> {
    let change = v1::MatchChange {
        cursor: cursor.into(),
        r#match: Some(record.clone()),
    };
    let text = match output {
        Some(Output::Json) => serde_json::to_string(&change)? + "\n",
        Some(Output::Yaml) => format!("---\n{}", Output::Yaml.render(&change)?),
        None => view::change(record, TextRenderer::of_stdout()),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
