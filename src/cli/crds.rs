//! `roadstead crds`

use std::io::Write;

use crate::globals::{Globals, Output};
use crate::resources::crds;

#[derive(clap::Args)]
pub struct Args {
    /// Only those of this kind of cluster [default: both]
    cluster: Option<Cluster>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Cluster {
    Hub,
    Member,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let text = render(args.cluster, globals.output.unwrap_or(Output::Yaml))?;
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn render(cluster: Option<Cluster>, output: Output) -> anyhow::Result<String> {
    let definitions = match cluster {
        Some(Cluster::Hub) => crds::hub(),
        Some(Cluster::Member) => crds::member(),
        None => [crds::hub(), crds::member()].concat(),
    };
    match output {
        Output::Yaml => Ok(serde_saphyr::to_string_multiple(&definitions)?),
        Output::Json => output
            .render(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": definitions})),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_crds_folder_is_current() {
        for (cluster, name) in [(Cluster::Hub, "hub"), (Cluster::Member, "member")] {
            let path = format!("{}/crds/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
            assert!(
                std::fs::read_to_string(path).unwrap()
                    == render(Some(cluster), Output::Yaml).unwrap(),
                "stale; run: cargo run -- crds {name} > crds/{name}.yaml"
            );
        }
    }
}
