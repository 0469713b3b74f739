//! `roadstead status`: the members, the fleets, and what needs an operator.

mod outage;
pub(crate) mod revisions;
mod view;

use std::io::Write;
use std::time::Duration;

use roadstead_api::DEFAULT_TIMEOUT;
use roadstead_model::allocation::Error;
use roadstead_platform::globals::{Globals, Output};
use roadstead_proto::v1::status_service_client::StatusServiceClient;
use roadstead_proto::v1::{FederationStatus, GetStatusRequest};

use super::client::{self, ApiClient};
use super::exit::{Exit, ExitError};
use super::terminal::{TextRenderer, is_screen};

/// This matches the period of an estimator's heartbeat.
const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The status of many thousands of fleets exceeds gRPC's usual limit of 4 MiB.
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Keep the screen current. Into a pipe, or with -o, print again at each change
    #[arg(short, long)]
    watch: bool,
    /// Exit with 8 if there is a problem
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    #[command(flatten)]
    connection: client::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let api = outage::connect(&args.connection, globals).await?;
    let status = match get_status(&api, globals).await? {
        Ok(status) if args.watch => return watch(status, api, &args, globals).await,
        answer => answer,
    };
    let problems = status.as_ref().map_or(0, |it| it.problems.len());
    client::print(status, globals.output, describe)?;
    if args.check && problems > 0 {
        return Err(ExitError(Exit::Problems, format!("problems found: {problems}")).into());
    }
    Ok(())
}

fn describe(status: &FederationStatus) -> String {
    view::describe(status, TextRenderer::of_stdout())
}

/// Without -n it asks for every namespace, whichever the kubeconfig names.
async fn get_status(
    api: &ApiClient,
    globals: &Globals,
) -> anyhow::Result<Result<FederationStatus, Error>> {
    let message = GetStatusRequest {
        namespace: globals.namespace.clone().unwrap_or_default(),
    };
    let answer = api.call_channel(message, DEFAULT_TIMEOUT, async |channel, call| {
        let client = StatusServiceClient::new(channel);
        let mut client = client.max_decoding_message_size(MAX_REPLY_BYTES);
        client.get_status(call).await
    });
    Ok(answer.await?.map_err(outage::advise))
}

/// Returns only when standard output closes. If the hub is down, it says so and keeps trying.
async fn watch(
    first: FederationStatus,
    mut api: ApiClient,
    args: &Args,
    globals: &Globals,
) -> anyhow::Result<()> {
    let redraws = is_screen() && globals.output.is_none();
    let (mut latest, mut shown) = (Ok::<_, String>(first), None);
    loop {
        let comparable = Some(latest.clone().map(without_timestamps));
        match &latest {
            Ok(status) if redraws || comparable != shown => {
                let time = jiff::Timestamp::now().strftime("%F %T UTC");
                let text = match globals.output {
                    Some(output @ Output::Yaml) => format!("---\n{}", output.render(status)?),
                    Some(output) => output.render(status)?,
                    None if redraws => format!("{CLEAR_SCREEN}{time}\n\n{}", describe(status)),
                    None => format!("{time}\n\n{}\n", describe(status)),
                };
                std::io::stdout().write_all(text.as_bytes())?;
            }
            Err(error) if comparable != shown => eprintln!("warning: {error}; trying again"),
            _ => {}
        }
        shown = comparable;
        tokio::time::sleep(REFRESH).await;
        // We connect again after an error, since our token may last only ten minutes and the hub's
        // address can change.
        if latest.is_err()
            && let Ok(renewed) = ApiClient::new(&args.connection, globals).await
        {
            api = renewed;
        }
        latest = match get_status(&api, globals).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(error) => Err(format!("{error:#}")),
        };
    }
}

fn without_timestamps(mut status: FederationStatus) -> FederationStatus {
    status.time = None;
    for member in &mut status.members {
        member.estimate_age = None;
    }
    status
}
