//! `roadstead allocate`: asks for a game server, as a matchmaker would.

mod seats;
mod selector;

use std::time::Duration;

use jiff::SignedDuration;
use roadstead_api::MAX_TIMEOUT;
use roadstead_model::allocation::{
    DEFAULT_POLICY, MAX_HOLD, MetadataPatch, Player, Reason, Request, Scheduling, Selector,
    Session, one_of,
};
use roadstead_platform::globals::Globals;
use roadstead_proto::v1;
use uuid::Uuid;

use super::client::{self, ApiClient};
use super::flags::parse_pair;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("servers").required(true).multiple(true)))]
pub struct Args {
    /// Take a server of this fleet
    #[arg(long, value_name = "NAME", group = "servers")]
    fleet: Option<String>,
    /// Take a server with these labels, as in kubectl: 'mode=duel,map in (a,b)'. Repeat it to give
    /// fallbacks
    #[arg(
        short = 'l',
        long = "selector",
        value_name = "SELECTOR",
        group = "servers"
    )]
    #[arg(value_parser = selector::parse)]
    selectors: Vec<Selector>,
    /// The same id gets the same server while its match lives [default: a new UUID]
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// The AllocationPolicy that orders the members
    #[arg(long, value_name = "NAME", default_value = DEFAULT_POLICY)]
    policy: String,
    /// A label to put on the server; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_pair)]
    labels: Vec<(String, String)>,
    /// An annotation to put on the server; may be repeated
    #[arg(long = "annotation", value_name = "KEY=VALUE", value_parser = parse_pair)]
    annotations: Vec<(String, String)>,
    /// The time for all members and retries together, such as 500ms or 1m [default: 10s, and more while a game loads]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| parse_time(text, MAX_TIMEOUT))]
    pub timeout: Option<Duration>,
    /// When every member is full, wait in line until the timeout
    #[arg(long, visible_alias = "wait")]
    wait_for_capacity: bool,
    /// Only hold the server or the seats for this long, until `roadstead commit`
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| parse_time(text, MAX_HOLD))]
    hold_for: Option<Duration>,
    /// A player's latencies in milliseconds: ana:eu-west=20,us-east=110; may be repeated
    #[arg(long = "player", value_name = "ID:REGION=MS,...", value_parser = parse_player)]
    players: Vec<Player>,
    /// Regions to try before the others, best first
    #[arg(
        long = "preferred-region",
        value_name = "REGION",
        value_delimiter = ','
    )]
    preferred_regions: Vec<String>,
    /// Packed, Distributed or NewestNode [default: the fleet's]
    #[arg(long, value_name = "ORDER", value_parser = parse_scheduling)]
    scheduling: Option<Scheduling>,
    /// Text for a PlayFab game
    #[arg(long, value_name = "TEXT")]
    session_cookie: Option<String>,
    /// A player that a PlayFab game should expect; may be repeated
    #[arg(long = "initial-player", value_name = "ID")]
    initial_players: Vec<String>,
    #[command(flatten)]
    seats: seats::Args,
    #[command(flatten)]
    pub(super) connection: client::Args,
}

impl Args {
    pub fn into_message(self, namespace: &str) -> v1::AllocateRequest {
        let mut request = Request {
            namespace: namespace.into(),
            // The id is generated here and not by the hub, so that it is safe to ask a second
            // address.
            request_id: (self.request_id.filter(|id| !id.is_empty()))
                .unwrap_or_else(|| Uuid::new_v4().to_string()),
            fleet: self.fleet,
            policy: self.policy,
            selectors: self.selectors,
            metadata: MetadataPatch {
                labels: self.labels.into_iter().collect(),
                annotations: self.annotations.into_iter().collect(),
            },
            players: self.players,
            preferred_regions: self.preferred_regions,
            wait_for_capacity: self.wait_for_capacity,
            hold_for: self.hold_for,
            // The API treats an empty session as no session.
            session: Some(Session {
                cookie: self.session_cookie.unwrap_or_default(),
                initial_players: self.initial_players,
            }),
            scheduling: self.scheduling,
            ..Request::default()
        };
        self.seats.add_to(&mut request);
        v1::AllocateRequest {
            timeout: self.timeout.map(Into::into),
            ..request.into()
        }
    }
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let api = ApiClient::new(&args.connection, globals).await?;
    let timeout = args.timeout.unwrap_or(MAX_TIMEOUT);
    let message = args.into_message(api.namespace());
    let retry = format!(
        "to ask again for the same match, add --request-id {}",
        message.request_id
    );
    let answer = api.call(message, timeout, async |client, call| {
        client.allocate(call).await
    });
    let answer = answer.await;
    let may_have_happened = answer.as_ref().map_or(true, |answer| {
        (answer.as_ref())
            .is_err_and(|it| matches!(it.reason, Reason::Unreachable | Reason::Deadline))
    });
    if may_have_happened {
        eprintln!("note: {retry}");
    }
    client::report(answer?, globals.output)
}

fn parse_player(text: &str) -> Result<Player, &'static str> {
    let latency = |pair: &str| {
        let (region, milliseconds) = pair.split_once('=')?;
        Some((region.to_owned(), milliseconds.parse().ok()?))
    };
    let player = text.rsplit_once(':').and_then(|(id, latencies)| {
        Some(Player {
            id: id.into(),
            latency_ms: latencies.split(',').map(latency).collect::<Option<_>>()?,
        })
    });
    player.ok_or("expected ID:REGION=MS,..., such as ana:eu-west=20,us-east=110")
}

fn parse_scheduling(text: &str) -> Result<Scheduling, String> {
    one_of("scheduling", text, &Scheduling::ALL, Scheduling::as_str).map_err(|error| error.message)
}

fn parse_time(text: &str, most: Duration) -> Result<Duration, String> {
    let timeout = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|span| span.try_into().ok());
    timeout
        .filter(|timeout: &Duration| !timeout.is_zero() && *timeout <= most)
        .ok_or_else(|| format!("expected a time such as 10s, above zero and up to {most:?}"))
}
