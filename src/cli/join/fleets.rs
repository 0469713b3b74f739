//! The hub's right to write a member's Fleets. A Fleet can run any pod under any account of its
//! namespace, so the right is given only where it is asked for.
//!
//! It has objects of its own, so that a later `join` without these flags leaves it as it is.

use anyhow::ensure;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use roadstead_model::allocation::syntax;
use serde_json::{Value, json};

use super::manifest::{ACCOUNT, grant_to};
use crate::kubernetes::failed;

/// The ClusterRole and each of its bindings have this name.
const NAME: &str = "roadstead-hub-fleets";

#[derive(clap::Args)]
pub struct FleetRights {
    /// Let the hub write Fleets in this namespace of the member, as a FederatedFleet needs; may be
    /// repeated
    #[arg(long, value_name = "NAMESPACE", value_parser = parse_namespace)]
    fleet_namespace: Vec<String>,
    /// The same in every namespace, which makes the hub as strong as the member's administrator
    #[arg(long, conflicts_with = "fleet_namespace")]
    all_fleet_namespaces: bool,
}

impl FleetRights {
    /// Returns every right that the member has granted. The two cluster-wide objects are always
    /// included, whether they exist or not.
    pub async fn granted_in(member: &Client) -> anyhow::Result<Self> {
        let by_name = ListParams::default().fields(&format!("metadata.name={NAME}"));
        let bindings = Api::<RoleBinding>::all(member.clone());
        let found = bindings.list_metadata(&by_name).await;
        let found = found.map_err(failed("list the member's RoleBindings"))?;
        Ok(Self {
            fleet_namespace: found.items.iter().filter_map(|it| it.namespace()).collect(),
            all_fleet_namespaces: true,
        })
    }

    pub fn is_asked_for(&self) -> bool {
        self.all_fleet_namespaces || !self.fleet_namespace.is_empty()
    }

    pub async fn check_namespaces(&self, member: &Client) -> anyhow::Result<()> {
        let namespaces = Api::<Namespace>::all(member.clone());
        for name in &self.fleet_namespace {
            let found = namespaces.get_metadata_opt(name).await;
            ensure!(
                found.map_err(failed("reach the member"))?.is_some(),
                "--fleet-namespace: the member has no namespace {name}; create it first"
            );
        }
        Ok(())
    }

    /// Returns the objects in the order of creation.
    pub fn objects(&self) -> Vec<Value> {
        let rules = json!([{
            "apiGroups": ["roadstead.dev"],
            "resources": ["fleets"],
            "verbs": ["create", "update", "delete"],
        }]);
        let [mut role, mut everywhere] = grant_to(ACCOUNT, "ClusterRole", None, rules);
        role["metadata"]["name"] = NAME.into();
        everywhere["metadata"]["name"] = NAME.into();
        everywhere["roleRef"]["name"] = NAME.into();

        let mut objects = Vec::from_iter(self.is_asked_for().then_some(role));
        for namespace in &self.fleet_namespace {
            let mut binding = everywhere.clone();
            binding["kind"] = "RoleBinding".into();
            binding["metadata"]["namespace"] = namespace.as_str().into();
            objects.push(binding);
        }
        objects.extend(self.all_fleet_namespaces.then_some(everywhere));
        objects
    }
}

fn parse_namespace(text: &str) -> Result<String, String> {
    match syntax::namespace("namespace", text) {
        Ok(()) => Ok(text.to_owned()),
        Err(error) => Err(error.message),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        rights: FleetRights,
    }

    fn objects(flags: &str) -> Option<Vec<String>> {
        let flags = Flags::try_parse_from(format!("join {flags}").split_whitespace()).ok()?;
        let describe = |it: &Value| {
            let namespace = it["metadata"]["namespace"].as_str().unwrap_or_default();
            format!("{}/{namespace}", it["kind"].as_str().unwrap())
        };
        Some(flags.rights.objects().iter().map(describe).collect())
    }

    #[test]
    fn only_what_is_asked_for_is_granted() {
        assert_eq!(objects(""), Some(Vec::new()));
        assert_eq!(
            objects("--fleet-namespace a --fleet-namespace b").unwrap(),
            ["ClusterRole/", "RoleBinding/a", "RoleBinding/b"]
        );
        assert_eq!(
            objects("--all-fleet-namespaces").unwrap(),
            ["ClusterRole/", "ClusterRoleBinding/"]
        );
        for slip in ["=", "=a,b", "=*", "=a --all-fleet-namespaces"] {
            assert_eq!(objects(&format!("--fleet-namespace{slip}")), None, "{slip}");
        }
    }
}
