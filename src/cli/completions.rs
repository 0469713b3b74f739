//! `roadstead completions`

use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> anyhow::Result<()> {
    // The generator panics when a write fails, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "roadstead", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
