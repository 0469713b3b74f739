//! A whole federation on one machine.
//!
//! ```text
//! Sandbox (handle) ──stdin, stdout──► supervisor ──► control planes, nodes, hubs, agents
//! cut, heal, down  ──control port───►     └── links between them
//! ```
//!
//! The supervisor is a process of its own, so that a sandbox can outlive the command that
//! started it. `docs/sandbox.md` is the manual.

mod binaries;
mod blame;
mod bootstrap;
mod control;
mod control_plane;
mod credentials;
mod directory;
mod federation;
mod handle;
mod install;
mod kubernetes_api;
mod layout;
mod link;
mod manifest;
pub mod node;
mod objects;
mod options;
mod orphans;
mod probe;
mod process;
mod roles;
mod supervisor;
mod usable;

use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::control::Order;
use self::directory::Directory;
pub use self::layout::HUB;
pub use self::objects::{DEMO_FLEET, DEMO_NAMESPACE};
pub use self::{handle::Sandbox, link::Cut, manifest::Manifest, options::Options};
use crate::globals::Globals;
use crate::telemetry;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start a hub and its members, and wait until an allocation would succeed
    Up(Up),
    /// Stop everything that the sandbox started
    Down(Location),
    /// Silently drop the traffic between the hub cluster and a member
    Cut {
        /// The member to cut off
        member: String,
        /// Drop only the agent's replies
        #[arg(long)]
        replies: bool,
        #[command(flatten)]
        location: Location,
    },
    /// Delay all that a member sends to the hub cluster, as distance or congestion would
    Delay {
        /// The member to slow down
        member: String,
        /// What to add to each round trip, up to 60000
        #[arg(value_parser = clap::value_parser!(u64).range(1..=60_000))]
        milliseconds: u64,
        #[command(flatten)]
        location: Location,
    },
    /// Undo a cut or a delay
    Heal {
        /// The member to reconnect
        member: String,
        #[command(flatten)]
        location: Location,
    },
    /// Stop one process, such as hub-0, eu-agent-1 or eu-apiserver
    Stop {
        /// The process's name, as in the sandbox's `pids` folder
        name: String,
        /// Send SIGKILL, as in a crash, instead of SIGTERM
        #[arg(long)]
        kill: bool,
        #[command(flatten)]
        location: Location,
    },
    /// Start a stopped process, and wait until it is ready
    Start {
        /// The name that `stop` was given
        name: String,
        /// Return once the process runs, ready or not
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        location: Location,
    },
    #[command(hide = true)]
    Supervise,
}

#[derive(clap::Args)]
struct Up {
    #[command(flatten)]
    options: Options,
    /// Leave the sandbox running in the background, until `sandbox down`
    #[arg(long)]
    detach: bool,
    /// Stop when standard input closes, so that the sandbox ends with the program that runs it
    #[arg(long, conflicts_with = "detach")]
    stop_on_eof: bool,
}

#[derive(clap::Args)]
struct Location {
    /// The sandbox's directory
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let (location, order) = match args.command {
        Command::Up(args) => return up(args, globals).await,
        Command::Supervise => return supervisor::run().await,
        Command::Down(location) => return control::down(&Directory::new(&location.dir)?).await,
        Command::Cut {
            member,
            replies,
            location,
        } => {
            let cut = if replies { Cut::Replies } else { Cut::All };
            (location, Order::Cut { member, cut })
        }
        Command::Delay {
            member,
            milliseconds,
            location,
        } => {
            let cut = Cut::Delay(Duration::from_millis(milliseconds));
            (location, Order::Cut { member, cut })
        }
        Command::Heal { member, location } => (location, Order::Heal { member }),
        Command::Stop {
            name,
            kill,
            location,
        } => (location, Order::Stop { name, kill }),
        Command::Start {
            name,
            no_wait,
            location,
        } => (
            location,
            Order::Start {
                name,
                wait: !no_wait,
            },
        ),
    };
    control::send(&Directory::new(&location.dir)?, order).await
}

async fn up(args: Up, globals: &Globals) -> anyhow::Result<()> {
    let stop = telemetry::stop_signal();
    if args.stop_on_eof {
        tokio::spawn(cancel_on_eof(stop.clone()));
    }
    let mut sandbox = Sandbox::start(args.options, |step| eprintln!("{step}"), &stop).await?;
    match globals.output {
        Some(output) => print!("{}", output.render(sandbox.manifest())?),
        None => print!("{}", summary(&sandbox, args.detach)),
    }
    if args.detach {
        return sandbox.keep().await;
    }
    stop.run_until_cancelled(sandbox.ended()).await;
    sandbox.stop().await
}

async fn cancel_on_eof(stop: CancellationToken) {
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    stop.cancel();
}

fn summary(sandbox: &Sandbox, detached: bool) -> String {
    let kubeconfig = shell_word(&sandbox.kubeconfig(HUB));
    let end = if detached {
        format!("roadstead sandbox down --dir {}", shell_word(sandbox.dir()))
    } else {
        "Ctrl-C".to_owned()
    };
    format!(
        "The sandbox is up.\n  \
         Allocate:  roadstead allocate --kubeconfig {kubeconfig} --fleet {DEMO_FLEET}\n  \
         Stop:      {end}\n"
    )
}

/// Quotes a path where a shell would otherwise split or expand it.
pub fn shell_word(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
