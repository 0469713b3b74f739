//! The hub's account in a member: which objects it consists of, and how to remove them.

use anyhow::bail;
use kube::api::DeleteParams;
use kube::{Client, ResourceExt};
use roadstead_model::resources::member_cluster::Provider;
use roadstead_platform::cluster;
use serde_json::Value;

use super::agones;
use super::args::Args;
use super::fleets::FleetRights;
use super::manifest::{self, ACCOUNT};
use crate::kubernetes::failed;

pub fn name(provider: Provider) -> &'static str {
    match provider {
        Provider::Roadstead => ACCOUNT,
        Provider::Agones => agones::ACCOUNT,
    }
}

pub fn objects(
    provider: Provider,
    args: &Args,
    lacks_endpoints: bool,
) -> anyhow::Result<Vec<Value>> {
    let rights = &args.fleet_rights;
    match provider {
        Provider::Roadstead => {
            Ok([manifest::member_objects(lacks_endpoints), rights.objects()].concat())
        }
        Provider::Agones if rights.is_asked_for() => bail!(
            "--fleet-namespace, --all-fleet-namespaces: the hub makes no Fleet in an Agones cluster"
        ),
        Provider::Agones => Ok(agones::member_objects(&args.member.name, lacks_endpoints)),
    }
}

pub async fn remove(member: &Client) -> anyhow::Result<()> {
    // A binding left behind would apply to the next hub's account, which has the same name.
    let rights = FleetRights::granted_in(member).await?;
    let objects = [manifest::member_objects(false), rights.objects()];
    delete_objects(member, objects.concat()).await
}

pub async fn delete_objects(member: &Client, objects: Vec<Value>) -> anyhow::Result<()> {
    for object in objects.into_iter().rev() {
        let object = serde_json::from_value(object)?;
        let (api, name) = (cluster::api_for(member, &object)?, object.name_any());
        let deleted = api.delete(&name, &DeleteParams::default()).await;
        cluster::unless_gone(deleted).map_err(failed(&format!("delete {name} in the member")))?;
    }
    Ok(())
}
