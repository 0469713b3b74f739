//! `roadstead completions`: prints a shell's completion script.

use std::io::Write;

use clap::Command;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub fn run(args: Args, command: Command) -> anyhow::Result<()> {
    let mut command = without_hidden(&command).version(env!("CARGO_PKG_VERSION"));
    // The script is buffered, because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "roadstead", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// Copies the command without its hidden subcommands, which the generator would offer too. clap has
/// no way to remove a subcommand.
pub fn without_hidden(command: &Command) -> Command {
    if !command.has_subcommands() {
        return command.clone();
    }
    let name: &'static str = command.get_name().to_owned().leak();
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    Command::new(name)
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments().cloned())
        .subcommands(shown.map(without_hidden))
}
