//! What to try on a sandbox that the demo has left running. Each command works as it is printed,
//! so none names a tool that this machine lacks.

use std::net::SocketAddr;
use std::path::Path;

use super::matchmaker::Match;
use super::tour::PREFERRED;
use crate::bootstrap::objects::DEMO_FLEET;
use crate::handle::Sandbox;
use crate::layout::HUB;
use crate::shell::shell_word;

pub fn text(sandbox: &Sandbox, running: &Match, page_link: &str) -> anyhow::Result<String> {
    let roadstead = invocation(&std::env::current_exe()?);
    let dir = shell_word(sandbox.dir());
    let hub = shell_word(&sandbox.kubeconfig(HUB));
    let member = shell_word(&sandbox.kubeconfig(PREFERRED));
    let allocate = format!("{roadstead} allocate --kubeconfig {hub} --fleet {DEMO_FLEET}");
    let matches = format!("{roadstead} matches --kubeconfig {hub}");
    let look = [
        format!("kubectl --kubeconfig {hub} get memberclusters"),
        format!("kubectl --kubeconfig {member} get fleets,gameservers,pods"),
    ];
    let look_at_hub = [
        format!("{roadstead} status --kubeconfig {hub}"),
        format!("{roadstead} explain --kubeconfig {hub} --fleet {DEMO_FLEET}"),
    ];
    let sections = [
        ("Allocate a server", vec![allocate.clone()]),
        ("Ping a game", ping(running.address).into_iter().collect()),
        (
            "See the capacity, and where a request would go",
            look_at_hub.into(),
        ),
        (
            "Look around",
            look.into_iter().filter(|_| installed("kubectl")).collect(),
        ),
        (
            "End a match",
            vec![format!(
                "{roadstead} release --kubeconfig {hub} {}",
                running.id
            )],
        ),
        (
            "See what became of each match, and of that one",
            vec![matches.clone(), format!("{matches} {}", running.id)],
        ),
        (
            "Fail over and back",
            vec![
                format!("{roadstead} sandbox cut {PREFERRED} --dir {dir}"),
                allocate,
                format!("{roadstead} sandbox heal {PREFERRED} --dir {dir}"),
            ],
        ),
        (
            "Stop everything",
            vec![format!("{roadstead} sandbox down --dir {dir}")],
        ),
    ];
    let mut lines = vec![format!(
        "\nWatch it in a browser, which will warn that it does not know the sandbox's CA:\n\n  \
         {page_link}\n\nThe sandbox is still running, in {dir}. Things to try:"
    )];
    for (title, commands) in sections.iter().filter(|(_, commands)| !commands.is_empty()) {
        lines.push(format!("\n  # {title}"));
        lines.extend(commands.iter().map(|command| format!("  {command}")));
    }
    Ok(lines.join("\n"))
}

/// Under `cargo run` this program is not on the PATH, and another version of it may be.
fn invocation(executable: &Path) -> String {
    let on_path = which::which("roadstead")
        .ok()
        .and_then(|path| path.canonicalize().ok());
    if on_path.is_some() && on_path == executable.canonicalize().ok() {
        return "roadstead".to_owned();
    }
    shell_word(executable)
}

/// This uses bash, because the variants of netcat disagree on when to give up waiting.
fn ping(game: SocketAddr) -> Option<String> {
    let (host, port) = (game.ip(), game.port());
    installed("bash").then(|| {
        format!("bash -c 'exec 3<>/dev/udp/{host}/{port}; echo PING >&3; dd count=1 <&3 2>/dev/null; echo'")
    })
}

fn installed(program: &str) -> bool {
    which::which(program).is_ok()
}
