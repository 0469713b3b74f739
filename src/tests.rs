//! Tests that need the whole tree of commands, which only the binary has.

use roadstead_cli::completions::without_hidden;

#[test]
fn flags_do_not_clash() {
    crate::command().debug_assert();
}

#[test]
fn only_the_commands_of_the_help_are_offered() {
    let (mut command, mut script) = (without_hidden(&crate::command()), Vec::new());
    clap_complete::generate(clap_complete::Shell::Bash, &mut command, "r", &mut script);
    let script = String::from_utf8(script).unwrap();
    for shown in ["explain", "heal", "--simulated-nodes", "--kubeconfig"] {
        assert!(script.contains(shown), "{shown}");
    }
    for hidden in ["demo-game", "supervise"] {
        assert!(!script.contains(hidden), "{hidden}");
    }
}

/// Splits the first command of the line into words, as a shell would.
fn words(line: &str) -> Vec<&str> {
    let command = line.split(['|', '>']).next().unwrap();
    let parts = command.split('\'').zip([false, true].into_iter().cycle());
    let words = parts.flat_map(|(part, quoted)| match quoted {
        true => vec![part],
        false => part.split_whitespace().collect(),
    });
    words.collect()
}

#[test]
fn every_command_has_examples_that_parse() {
    let root = crate::command();
    let mut commands: Vec<_> = root.get_subcommands().collect();
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands());
        let help = command.get_after_help().map(ToString::to_string);
        let help = help.unwrap_or_default();
        let lines = help.lines().map(str::trim);
        let examples: Vec<_> = lines.filter(|it| it.starts_with("roadstead ")).collect();
        let name = command.get_name();
        let shown = examples.iter().any(|it| words(it).contains(&name));
        assert!(shown || command.is_hide_set(), "{name} has no example");
        for example in examples {
            let parsed = root.clone().try_get_matches_from(words(example));
            parsed.unwrap_or_else(|error| panic!("{example}\n{error}"));
        }
    }
}
