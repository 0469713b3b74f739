//! `roadstead status`: the members, the fleets, and what needs an operator.

mod view;

use std::io::Write;
use std::time::Duration;

use super::caller::{self, Caller};
use super::exit::{Exit, Failure};
use super::terminal::{Palette, is_screen};
use crate::allocation::Error;
use crate::api::DEFAULT_TIMEOUT;
use crate::globals::{Globals, Output};
use crate::proto::v1::status_service_client::StatusServiceClient;
use crate::proto::v1::{FederationStatus, GetStatusRequest};

/// As often as an estimator's heartbeat.
const REFRESH: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// A federation with many thousands of fleets passes gRPC's usual 4 MiB.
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
    caller: caller::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let caller = Caller::new(&args.caller, globals).await?;
    let status = match ask(&caller, globals).await? {
        Ok(status) if args.watch => return watch(status, caller, &args, globals).await,
        answer => answer,
    };
    let problems = status.as_ref().map_or(0, |it| it.problems.len());
    caller::print(status, globals.output, describe)?;
    if args.check && problems > 0 {
        return Err(Failure(Exit::Problems, format!("problems found: {problems}")).into());
    }
    Ok(())
}

fn describe(status: &FederationStatus) -> String {
    view::describe(status, Palette::of_stdout())
}

/// Without -n it asks for every namespace, whichever the kubeconfig names.
async fn ask(
    caller: &Caller,
    globals: &Globals,
) -> anyhow::Result<Result<FederationStatus, Error>> {
    let message = GetStatusRequest {
        namespace: globals.namespace.clone().unwrap_or_default(),
    };
    let answer = caller.call_channel(message, DEFAULT_TIMEOUT, async |channel, call| {
        let client = StatusServiceClient::new(channel);
        let mut client = client.max_decoding_message_size(MAX_REPLY_BYTES);
        client.get_status(call).await
    });
    answer.await
}

/// Ends only when standard output does. An outage of the hub is reported and waited out.
async fn watch(
    first: FederationStatus,
    mut caller: Caller,
    args: &Args,
    globals: &Globals,
) -> anyhow::Result<()> {
    let redraws = is_screen() && globals.output.is_none();
    let (mut latest, mut shown) = (Ok::<_, String>(first), None);
    loop {
        let news = Some(latest.clone().map(without_clocks));
        match &latest {
            Ok(status) if redraws || news != shown => {
                let time = jiff::Timestamp::now().strftime("%F %T UTC");
                let text = match globals.output {
                    Some(output @ Output::Yaml) => format!("---\n{}", output.render(status)?),
                    Some(output) => output.render(status)?,
                    None if redraws => format!("{CLEAR_SCREEN}{time}\n\n{}", describe(status)),
                    None => format!("{time}\n\n{}\n", describe(status)),
                };
                std::io::stdout().write_all(text.as_bytes())?;
            }
            Err(error) if news != shown => eprintln!("warning: {error}; trying again"),
            _ => {}
        }
        shown = news;
        tokio::time::sleep(REFRESH).await;
        // A borrowed token lasts ten minutes, and the hub's address can change.
        if latest.is_err()
            && let Ok(renewed) = Caller::new(&args.caller, globals).await
        {
            caller = renewed;
        }
        latest = match ask(&caller, globals).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(error) => Err(format!("{error:#}")),
        };
    }
}

fn without_clocks(mut status: FederationStatus) -> FederationStatus {
    status.time = None;
    for member in &mut status.members {
        member.estimate_age = None;
    }
    status
}
