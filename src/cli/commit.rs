//! `roadstead commit`: turns a hold into an allocation.

use roadstead_api::MAX_TIMEOUT;
use roadstead_platform::globals::Globals;
use roadstead_proto::v1;

use super::client::{self, ApiClient};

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
    connection: client::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let api = ApiClient::new(&args.connection, globals).await?;
    let message = v1::CommitRequest {
        namespace: api.namespace().into(),
        request_id: args.request_id,
        cluster: args.cluster.unwrap_or_default(),
        game_server: args.game_server,
    };
    let answer = api.call(message, MAX_TIMEOUT, async |client, call| {
        client.commit(call).await
    });
    client::report(answer.await?, globals.output)
}
