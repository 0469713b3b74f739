//! `roadstead commit`: turns a hold into an allocation.

use super::caller::{self, Caller};
use crate::api::DEFAULT_TIMEOUT;
use crate::globals::Globals;
use crate::proto::v1;

#[derive(clap::Args)]
pub struct Args {
    /// The id that the hold was made under
    request_id: String,
    /// The member in the hold's reply. An agent does not need it
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The server in the hold's reply
    #[arg(long, value_name = "NAME")]
    game_server: String,
    #[command(flatten)]
    caller: caller::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let caller = Caller::new(&args.caller, globals).await?;
    let message = v1::CommitRequest {
        namespace: caller.namespace().into(),
        request_id: args.request_id,
        cluster: args.cluster.unwrap_or_default(),
        game_server: args.game_server,
    };
    let answer = caller.call(message, DEFAULT_TIMEOUT, async |client, call| {
        client.commit(call).await
    });
    caller::report(answer.await?, globals.output)
}
