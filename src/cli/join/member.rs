//! The member that `join` or `leave` is about, and how the operator reaches it.

use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::config::Kubeconfig;
use kube::{Api, Client, ResourceExt};
use roadstead_model::resources::member_cluster::{AGENT_TLS_SECRET, HUB_CA, MEMBER_ANNOTATION};
use roadstead_platform::globals::{Globals, SYSTEM_NAMESPACE};
use roadstead_platform::transport::pki;

use crate::flags::parse_short_name;
use crate::kubernetes::failed;

#[derive(clap::Args)]
pub struct MemberArgs {
    /// The member's name in the hub
    #[arg(value_parser = parse_name)]
    pub name: String,
    /// An administrator's kubeconfig for the member [default: the hub's kubeconfig]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
    /// The member's context [default: NAME, or else the current one of --member-kubeconfig]
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,
}

impl MemberArgs {
    pub async fn kube_config(&self, globals: &Globals) -> anyhow::Result<kube::Config> {
        let own_file = self.member_kubeconfig.as_ref();
        let lacks_name = own_file
            .and_then(|path| Kubeconfig::read_from(path).ok())
            .is_some_and(|file| file.contexts.iter().all(|named| named.name != self.name));
        let by_name = (!lacks_name).then(|| self.name.clone());
        let flags = Globals {
            kubeconfig: own_file.or(globals.kubeconfig.as_ref()).cloned(),
            context: self.member_context.clone().or(by_name),
            ..Default::default()
        };
        let config = flags.kube_config().await;
        config.context("cannot find the member; see --member-kubeconfig and --member-context")
    }

    /// Returns the name that the hub has given this cluster, if it differs from the one on the
    /// command line.
    pub async fn other_name(&self, client: &Client) -> anyhow::Result<Option<String>> {
        let secrets = Api::<Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let secret = secrets.get_metadata_opt(AGENT_TLS_SECRET).await;
        let secret = secret.map_err(failed("reach the member"))?;
        let name = secret.and_then(|secret| secret.annotations().get(MEMBER_ANNOTATION).cloned());
        Ok(name.filter(|name| *name != self.name))
    }
}

/// Whether another hub's CA signed the member's certificate.
pub async fn has_other_hub(member: &Client, hub: &Client, namespace: &str) -> anyhow::Result<bool> {
    let secrets = Api::<Secret>::namespaced(member.clone(), SYSTEM_NAMESPACE);
    let secret = secrets.get_opt(AGENT_TLS_SECRET).await;
    let secret = secret.map_err(failed("reach the member"))?;
    let Some(theirs) = secret.and_then(|it| it.data?.remove("ca.crt")) else {
        return Ok(false);
    };
    let maps = Api::<ConfigMap>::namespaced(hub.clone(), namespace);
    let map = maps
        .get_opt(HUB_CA)
        .await
        .map_err(failed("reach the hub"))?;
    // A hub that has never run has signed nothing.
    let ours = map.and_then(|it| it.data?.remove("ca.crt"));
    Ok(ours
        .is_none_or(|ours| pki::share_no_certificate(&String::from_utf8_lossy(&theirs.0), &ours)))
}

fn parse_name(name: &str) -> Result<String, &'static str> {
    if name == "local" {
        return Err("agents use that name for themselves");
    }
    parse_short_name(name)
}
