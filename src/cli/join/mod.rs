//! `roadstead join`: an account in the member, and its kubeconfig and MemberCluster in the hub.

pub(super) mod agones;
mod fleets;
mod kubeconfig;
pub(super) mod manifest;
pub(super) mod member;
mod preview;

use std::io::Write;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use self::fleets::FleetRights;
use self::manifest::ACCOUNT;
use self::member::{Member, has_other_hub};
use super::flags::parse_pair;
use super::kubernetes::{failed, impatient};
use crate::cluster::{self, kubeconfig::is_server_url};
use crate::globals::Globals;
use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::member_cluster::{MemberCluster, Provider, is_endpoint};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    member: Member,
    /// The member's API server as the hub reaches it [default: the one in the member's context]
    #[arg(long, value_name = "URL", value_parser = parse_server)]
    member_server: Option<String>,
    /// The proxy through which the hub reaches that server; empty for none [default: the
    /// proxy-url in the member's context, unless --member-server is given]
    #[arg(long, value_name = "URL")]
    member_proxy: Option<String>,
    /// Where the member is, such as eu-west
    #[arg(long)]
    region: Option<String>,
    /// What runs its game servers [default: roadstead]
    #[arg(long, ignore_case = true)]
    provider: Option<Provider>,
    /// Where its agent or Agones's allocator listens; may be repeated [default: its load balancer,
    /// or else a tunnel to the agent]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_endpoint)]
    endpoint: Vec<String>,
    /// A label for policies to select; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    fleet_rights: FleetRights,
    /// Take the cluster from the hub that has it now, which loses its access
    #[arg(long, conflicts_with = "dry_run")]
    take_over: bool,
    /// Print the objects and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print only the objects that belong in this cluster
    #[arg(long, value_name = "CLUSTER", requires = "dry_run")]
    only: Option<Side>,
    /// Print the kubeconfig too, with its token; the member's objects must exist
    #[arg(long, requires = "dry_run")]
    show_secret: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Side {
    Member,
    Hub,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let text = if args.dry_run {
        preview::text(&args, globals).await?
    } else {
        let joined = join(&args, globals).await?;
        let name = &args.member.name;
        if joined.spec.is_agones() {
            let (namespace, secret) = (
                globals.system_namespace(),
                joined.spec.allocator_secret(name),
            );
            eprintln!(
                "note: the hub calls Agones's allocator with tls.crt, tls.key and ca.crt of the \
                 Secret {namespace}/{secret}, which is yours to create"
            );
        }
        match globals.output {
            Some(output) => output.render(&joined)?,
            None => format!("Joined {name}. `kubectl get membercluster {name}` shows its state.\n"),
        }
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

async fn join(args: &Args, globals: &Globals) -> anyhow::Result<MemberCluster> {
    let (name, namespace) = (&args.member.name, globals.system_namespace());
    let hub = impatient(globals.kube_config().await?)?;
    let config = args.member.kube_config(globals).await?;
    let member = impatient(config.clone())?;
    let members = Api::<MemberCluster>::all(hub.clone());
    let wanted = manifest::member_cluster(namespace, args);

    // What the hub would refuse is found out before the member is touched.
    kubeconfig::proxy(args, &config)?;
    let planned = register(&members, name, &wanted, true).await?;
    let provider = planned.spec.provider;
    let objects = member_objects(provider, args, planned.spec.endpoints.is_empty())?;
    args.fleet_rights.check_namespaces(&member).await?;
    if provider == Provider::Agones {
        // Nothing there says which hub has the token, so a new one is all that taking over means.
        if args.take_over {
            remove(&member, objects.clone()).await?;
        }
    } else if has_other_hub(&member, &hub, namespace).await? {
        ensure!(
            args.take_over,
            "that cluster belongs to another hub; leave there first, or add --take-over"
        );
        remove_member_objects(&member).await?;
    }
    let other_name = match provider {
        Provider::Roadstead => args.member.other_name(&member).await?,
        Provider::Agones => agones::joined_as(&member).await?.filter(|it| it != name),
    };
    if let Some(other) = other_name {
        let registered = members
            .get_opt(&other)
            .await
            .map_err(failed("reach the hub"))?;
        ensure!(
            registered.is_none(),
            "that cluster has already joined as {other}; `roadstead leave {other}` frees it"
        );
    }

    let namespaces = Api::<Namespace>::all(member.clone());
    let found = namespaces.get_metadata_opt(SYSTEM_NAMESPACE).await;
    let missing = found
        .map_err(failed("read the member's namespace"))?
        .is_none();
    let new_namespace = missing.then(manifest::member_namespace);
    for object in new_namespace.into_iter().chain(objects) {
        apply(&member, object).await.context("in the member")?;
    }
    let token = kubeconfig::wait_for_token(&member, account(provider)).await?;
    let kubeconfig = kubeconfig::render(args, &config, &token)?;
    let secret = manifest::kubeconfig_secret(namespace, name, Some(&kubeconfig));
    apply(&hub, secret).await.context("in the hub")?;
    register(&members, name, &wanted, false).await
}

fn account(provider: Provider) -> &'static str {
    match provider {
        Provider::Roadstead => ACCOUNT,
        Provider::Agones => agones::ACCOUNT,
    }
}

fn member_objects(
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

pub(super) async fn remove_member_objects(member: &Client) -> anyhow::Result<()> {
    // A binding that stayed would hold again for the next hub's account, which has the same name.
    let rights = FleetRights::granted_in(member).await?;
    let objects = [manifest::member_objects(false), rights.objects()];
    remove(member, objects.concat()).await
}

pub(super) async fn remove(member: &Client, objects: Vec<Value>) -> anyhow::Result<()> {
    for object in objects.into_iter().rev() {
        let object = serde_json::from_value(object)?;
        let (api, name) = (cluster::api_for(member, &object)?, object.name_any());
        let deleted = api.delete(&name, &DeleteParams::default()).await;
        cluster::unless_gone(deleted).map_err(failed(&format!("delete {name} in the member")))?;
    }
    Ok(())
}

async fn apply(client: &Client, object: Value) -> anyhow::Result<()> {
    cluster::apply(client, &serde_json::from_value(object)?).await
}

/// Merges rather than applies: joining again for a new token must not drop the labels that
/// policies select, just because their flags were left out.
async fn register(
    members: &Api<MemberCluster>,
    name: &str,
    wanted: &Value,
    dry_run: bool,
) -> anyhow::Result<MemberCluster> {
    let written = match members
        .get_opt(name)
        .await
        .map_err(failed("reach the hub"))?
    {
        Some(old) if old.metadata.deletion_timestamp.is_some() => {
            bail!("{name} is still leaving; `roadstead leave {name}` waits until it has left")
        }
        Some(_) => {
            let params = PatchParams {
                dry_run,
                ..Default::default()
            };
            members.patch(name, &params, &Patch::Merge(wanted)).await
        }
        None => {
            let params = PostParams {
                dry_run,
                ..Default::default()
            };
            let new = serde_json::from_value(wanted.clone())?;
            members.create(&params, &new).await
        }
    };
    if written.as_ref().err().and_then(cluster::status_code) == Some(404) {
        bail!("this cluster has no MemberCluster resource; is the context the hub's?");
    }
    written.map_err(failed("register the member"))
}

fn parse_server(text: &str) -> Result<String, &'static str> {
    is_server_url(text)
        .then(|| text.to_owned())
        .ok_or("expected https://HOST:PORT")
}

fn parse_endpoint(text: &str) -> Result<String, &'static str> {
    is_endpoint(text)
        .then(|| text.to_owned())
        .ok_or("expected HOST:PORT")
}
