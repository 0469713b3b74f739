//! `roadstead release`: ends an allocation.

use roadstead_api::MAX_TIMEOUT;
use roadstead_platform::globals::Globals;
use roadstead_proto::v1;

use super::client::{self, ApiClient};

#[derive(clap::Args)]
pub struct Args {
    /// The id that the allocation was made under. A server that it had to itself is shut down, even
    /// during a match
    request_id: String,
    #[command(flatten)]
    connection: client::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let api = ApiClient::new(&args.connection, globals).await?;
    let message = v1::ReleaseRequest {
        namespace: api.namespace().into(),
        request_id: args.request_id,
    };
    let answer = api.call(message, MAX_TIMEOUT, async |client, call| {
        client.release(call).await
    });
    client::report(answer.await?, globals.output)
}
