mod registration;

use crate::cli::Globals;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, _: &Globals) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
