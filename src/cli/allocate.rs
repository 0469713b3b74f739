//! `roadstead allocate`: asks for a game server, as a matchmaker would.

mod selector;

use std::time::Duration;

use jiff::SignedDuration;
use uuid::Uuid;

use super::Globals;
use super::caller::{self, Caller};
use crate::allocation::{DEFAULT_POLICY, MetadataPatch, Reason, Request, Selector};
use crate::api::MAX_TIMEOUT;
use crate::proto::v1;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("servers").required(true).multiple(true)))]
pub struct Args {
    /// Take a server of this fleet
    #[arg(long, value_name = "NAME", group = "servers")]
    fleet: Option<String>,
    /// Take a server with these labels, as in kubectl: 'mode=duel,map in (a,b)'. Repeat it to give fallbacks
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
    /// The time for all members and retries together, such as 500ms or 1m
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    caller: caller::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let caller = Caller::new(&args.caller, globals).await?;
    let request = Request {
        namespace: caller.namespace().into(),
        // Made up here and not by the hub, so that asking at a second address is safe.
        request_id: (args.request_id.filter(|id| !id.is_empty()))
            .unwrap_or_else(|| Uuid::new_v4().to_string()),
        fleet: args.fleet,
        policy: args.policy,
        selectors: args.selectors,
        metadata: MetadataPatch {
            labels: args.labels.into_iter().collect(),
            annotations: args.annotations.into_iter().collect(),
        },
        ..Request::default()
    };
    let retry = format!(
        "to ask again for the same match, add --request-id {}",
        request.request_id
    );
    let message = v1::AllocateRequest {
        timeout: Some(args.timeout.into()),
        ..request.into()
    };
    let answer = caller.call(message, args.timeout, async |client, call| {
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
    caller::report(answer?, globals.output)
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|span| span.try_into().ok());
    timeout
        .filter(|timeout: &Duration| !timeout.is_zero() && *timeout <= MAX_TIMEOUT)
        .ok_or_else(|| format!("expected a time such as 10s, above zero and up to {MAX_TIMEOUT:?}"))
}
