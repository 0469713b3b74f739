//! `roadstead completions`

use std::io::Write;

use clap::Command;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub fn run(args: Args, command: Command) -> anyhow::Result<()> {
    let mut command = without_hidden(&command).version(env!("CARGO_PKG_VERSION"));
    // The generator panics when a write fails, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "roadstead", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// The generator offers hidden subcommands too, and clap can only add to a command.
fn without_hidden(command: &Command) -> Command {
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

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_commands_of_the_help_are_offered() {
        let (mut command, mut script) = (super::without_hidden(&crate::command()), Vec::new());
        clap_complete::generate(clap_complete::Shell::Bash, &mut command, "r", &mut script);
        let script = String::from_utf8(script).unwrap();
        for shown in ["explain", "heal", "--simulated-nodes", "--kubeconfig"] {
            assert!(script.contains(shown), "{shown}");
        }
        for hidden in ["demo-game", "supervise"] {
            assert!(!script.contains(hidden), "{hidden}");
        }
    }
}
