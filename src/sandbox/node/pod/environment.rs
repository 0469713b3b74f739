//! What a container's commands run with: its variables, its working directory and its mounts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource};
use tokio::process::Command;

use super::mounts::Mounts;
use super::running::RunningPod;
use super::sources::{self, Data, Sources};

/// These stand in for the variables that an image would set. Nothing else of the user's environment
/// reaches a pod.
const INHERITED: [&str; 3] = ["PATH", "HOME", "RUST_LOG"];

type Variables = BTreeMap<String, String>;

pub struct Environment {
    /// The values are as the container would see them, before mount paths are rewritten.
    variables: Variables,
    mounts: Mounts,
    working_directory: PathBuf,
    executable: PathBuf,
}

impl Environment {
    pub async fn of(pod: &RunningPod<'_>, container: &Container) -> anyhow::Result<Self> {
        let mounts = Mounts::of(pod.pod, container, &pod.directory)?;
        let working_directory = container.working_dir.as_deref().unwrap_or_default();
        Ok(Self {
            variables: variables(pod, container).await?,
            working_directory: pod.directory.join(mounts.rewrite(working_directory)),
            mounts,
            executable: pod.node.executable.clone(),
        })
    }

    pub fn container_command(&self, container: &Container) -> anyhow::Result<Command> {
        let Some(command) = &container.command else {
            bail!("a sandbox pulls no images: give the container a command on this machine");
        };
        self.command(command.iter().chain(container.args.iter().flatten()))
    }

    pub fn command<'a>(&self, words: impl Iterator<Item = &'a String>) -> anyhow::Result<Command> {
        let mut words = words.map(|word| self.mounts.rewrite(&expand(word, &self.variables)));
        let name = words.next().context("the command is empty")?;
        let variables = self.variables.iter();
        let variables: Variables = variables
            .map(|(name, value)| (name.clone(), self.mounts.rewrite(value)))
            .collect();
        let program = if name == "roadstead" {
            self.executable.clone()
        } else {
            which::which_in(&name, variables.get("PATH"), &self.working_directory)
                .ok()
                .with_context(|| format!("this machine has no command {name:?}"))?
        };
        let mut command = Command::new(program);
        command
            .args(words)
            .env_clear()
            .envs(variables)
            .current_dir(&self.working_directory);
        Ok(command)
    }
}

async fn variables(pod: &RunningPod<'_>, container: &Container) -> anyhow::Result<Variables> {
    let sources = pod.sources();
    // Every pod shares 127.0.0.1, so the node's choice of SDK ports overrides the pod's.
    let sdk_ports = Variables::from([
        (
            "AGONES_SDK_GRPC_PORT".to_owned(),
            pod.network.sdk_grpc_port.to_string(),
        ),
        (
            "AGONES_SDK_HTTP_PORT".to_owned(),
            pod.network.sdk_http_port.to_string(),
        ),
    ]);
    let mut variables = sdk_ports.clone();
    for name in INHERITED {
        variables.extend(std::env::var(name).map(|value| (name.to_owned(), value)));
    }
    variables.insert("HOSTNAME".to_owned(), pod.id.name.clone());
    variables.insert("POD_IP".to_owned(), pod.network.address.to_string());
    variables.insert("HOST_IP".to_owned(), pod.node.address.to_string());
    for source in container.env_from.iter().flatten() {
        let prefix = source.prefix.as_deref().unwrap_or_default();
        for (key, value) in all_from(source, &sources).await.context("envFrom")? {
            variables.insert(format!("{prefix}{key}"), text(&value));
        }
    }
    variables.extend(sdk_ports.clone());
    for variable in container.env.iter().flatten() {
        let name = &variable.name;
        let value = match &variable.value_from {
            _ if sdk_ports.contains_key(name) => None,
            Some(source) => one_from(source, &sources)
                .await
                .with_context(|| format!("env {name}"))?,
            None => Some(expand(
                variable.value.as_deref().unwrap_or_default(),
                &variables,
            )),
        };
        variables.extend(value.map(|value| (name.clone(), value)));
    }
    Ok(variables)
}

async fn all_from(source: &EnvFromSource, sources: &Sources<'_>) -> anyhow::Result<Data> {
    match (&source.secret_ref, &source.config_map_ref) {
        (Some(secret), _) => sources.secret(&secret.name, secret.optional).await,
        (_, Some(map)) => sources.config_map(&map.name, map.optional).await,
        (None, None) => bail!("names neither a Secret nor a ConfigMap"),
    }
}

async fn one_from(source: &EnvVarSource, sources: &Sources<'_>) -> anyhow::Result<Option<String>> {
    let value = if let Some(field) = &source.field_ref {
        return sources.field(&field.field_path).map(Some);
    } else if let Some(secret) = &source.secret_key_ref {
        let data = sources.secret(&secret.name, secret.optional).await?;
        sources::pick(&data, &secret.key, secret.optional)?
    } else if let Some(map) = &source.config_map_key_ref {
        let data = sources.config_map(&map.name, map.optional).await?;
        sources::pick(&data, &map.key, map.optional)?
    } else {
        bail!("a sandbox has only fieldRef, secretKeyRef and configMapKeyRef");
    };
    Ok(value.as_deref().map(text))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Expands `$(NAME)` as Kubernetes does: an unknown name stays as it is, and `$$` becomes `$`.
fn expand(text: &str, variables: &Variables) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let reference = after
            .strip_prefix('(')
            .and_then(|open| open.split_once(')'));
        if let Some((name, after)) = reference {
            match variables.get(name) {
                Some(value) => expanded.push_str(value),
                None => expanded.extend(["$(", name, ")"]),
            }
            rest = after;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_as_in_kubernetes() {
        let variables = Variables::from([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expected) in [
            ("$(A):$(A)", "1:1"),
            ("$(B)", "$(A)"),
            ("$(MISSING) $(date +%s)", "$(MISSING) $(date +%s)"),
            ("$$(A) $$$(A)", "$(A) $1"),
            ("$A ${A} $(A $", "$A ${A} $(A $"),
        ] {
            assert_eq!(expand(text, &variables), expected);
        }
    }
}
