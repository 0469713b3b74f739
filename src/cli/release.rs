//! `roadstead release`: ends an allocation.

use super::caller::{self, Caller};
use crate::api::DEFAULT_TIMEOUT;
use crate::globals::Globals;
use crate::proto::v1;

#[derive(clap::Args)]
pub struct Args {
    /// The id that the allocation was made under. A server that it had to itself is shut down, even during a match
    request_id: String,
    #[command(flatten)]
    caller: caller::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let caller = Caller::new(&args.caller, globals).await?;
    let message = v1::ReleaseRequest {
        namespace: caller.namespace().into(),
        request_id: args.request_id,
    };
    let answer = caller.call(message, DEFAULT_TIMEOUT, async |client, call| {
        client.release(call).await
    });
    caller::report(answer.await?, globals.output)
}
