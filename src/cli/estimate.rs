//! `roadstead estimate`: how many more servers fit in each member, and what limits that.

use std::path::{Path, PathBuf};

use anyhow::Context;
use roadstead_api::DEFAULT_TIMEOUT;
use roadstead_platform::globals::Globals;
use roadstead_proto::v1;
use roadstead_proto::v1::capacity_service_client::CapacityServiceClient;
use serde_json::{Value, json};

use super::client::{self, ApiClient};
use super::exit::{Exit, ExitError};
use super::terminal::{LineStyle, TextRenderer};

#[derive(clap::Args)]
pub struct Args {
    /// The fleet whose servers to count
    #[arg(required_unless_present = "pod", conflicts_with = "pod")]
    fleet: Option<String>,
    /// Count copies of the pod in this YAML or JSON file instead
    #[arg(long, value_name = "FILE")]
    pod: Option<PathBuf>,
    #[command(flatten)]
    connection: client::Args,
}

pub async fn run(args: Args, globals: &Globals) -> anyhow::Result<()> {
    let pod = args.pod.as_deref().map(read_pod).transpose();
    let pod = pod.map_err(|error| ExitError(Exit::Invalid, format!("--pod: {error:#}")))?;
    let api = ApiClient::new(&args.connection, globals).await?;
    let message = v1::EstimateRequest {
        namespace: api.namespace().into(),
        fleet: args.fleet.unwrap_or_default(),
        pod,
    };
    let answer = api.call_channel(message, DEFAULT_TIMEOUT, async |channel, call| {
        CapacityServiceClient::new(channel).estimate(call).await
    });
    let answer = answer.await?;
    let table = answer
        .as_ref()
        .map(|it| table(it, TextRenderer::of_stdout()))
        .unwrap_or_default();
    client::print(answer.map(with_nulls), globals.output, |_| table.clone())
}

/// The file may contain a Pod, a pod template or a bare pod spec.
fn read_pod(path: &Path) -> anyhow::Result<pbjson_types::Struct> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let file: Value =
        serde_saphyr::from_str(&text).context("expected one YAML or JSON document")?;
    let pod = match file.get("spec") {
        Some(spec) => {
            json!({"metadata": {"labels": file.pointer("/metadata/labels")}, "spec": spec})
        }
        None => json!({"spec": file}),
    };
    Ok(serde_json::from_slice(pod.to_string().as_bytes())?)
}

/// Protobuf's JSON omits unknown values. This writes them as null, so that a script finds the same
/// keys in every member.
fn with_nulls(reply: v1::EstimateResponse) -> Value {
    let members = reply.members.iter().map(|member| {
        let mut written = json!(member);
        (written["ready"], written["fits"]) = (json!(member.ready), json!(member.fits));
        written
    });
    json!({"members": Vec::from_iter(members)})
}

fn table(reply: &v1::EstimateResponse, renderer: TextRenderer) -> String {
    let heading = [
        "MEMBER",
        "READY",
        "FITS",
        "LIMITED BY",
        "WITH MORE NODES",
        "STUCK",
        "AGE",
        "WHY",
    ];
    renderer.table(&heading, reply.members.iter().map(row).collect())
}

fn row(member: &v1::MemberEstimate) -> (LineStyle, Vec<String>) {
    let or_dash = |number: Option<u32>| number.map_or_else(|| "-".into(), |it| it.to_string());
    let (line_style, fits) = match member.fits {
        None if member.limited_by == "noFleet" => (LineStyle::Plain, "-".into()),
        None => (LineStyle::Error, "unknown".into()),
        Some(0) => (LineStyle::Warning, "0".into()),
        Some(fits) if member.upper_bound => (LineStyle::Warning, format!("at most {fits}")),
        Some(fits) => (LineStyle::Plain, fits.to_string()),
    };
    let mut notes = vec![member.message.clone()];
    if member.upper_bound {
        notes.push(format!("not counted: {}", member.unmodelled.join(", ")));
    }
    if member.reserved > 0 {
        notes.push(format!("{} of them reserved", member.reserved));
    }
    if let Some(allowed) = member
        .below_max_replicas
        .filter(|it| Some(*it) < member.fits)
    {
        notes.push(format!("maxReplicas allows {allowed}"));
    }
    let cells = vec![
        member.cluster.clone(),
        or_dash(member.ready),
        fits,
        member.fits.map_or("-", |_| &member.limited_by).to_owned(),
        match member.unlimited_with_more_nodes {
            true => "unlimited".into(),
            false => or_dash(member.with_more_nodes),
        },
        or_dash(member.stuck),
        member
            .age
            .map_or_else(|| "-".into(), |it| format!("{}s", it.seconds)),
        notes.join("; "),
    ];
    (line_style, cells)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_unknown_and_unlimited_each_read_differently() {
        let members = json!({"members": [
            {
                "cluster": "eu", "ready": 4, "fits": 12, "limitedBy": "cpu", "message": "cpu on 3 nodes",
                "upperBound": true, "unmodelled": ["volumes"], "unlimitedWithMoreNodes": true,
                "reserved": 2, "belowMaxReplicas": 6, "stuck": 0, "age": "0.300s",
            },
            {
                "cluster": "us", "ready": 0, "fits": 0, "limitedBy": "quota", "message": "used up",
                "withMoreNodes": 0, "stuck": 3, "age": "0s",
            },
            {"cluster": "ap", "limitedBy": "unknown", "message": "not connected", "age": "75s"},
        ]});
        let reply: v1::EstimateResponse = serde_json::from_value(members).unwrap();
        assert_eq!(
            table(&reply, TextRenderer { coloured: false }),
            "\
MEMBER   READY   FITS         LIMITED BY   WITH MORE NODES   STUCK   AGE   WHY
eu       4       at most 12   cpu          unlimited         0       0s    cpu on 3 nodes; not counted: volumes; 2 of them reserved; maxReplicas allows 6
us       0       0            quota        0                 3       0s    used up
ap       -       unknown      -            -                 -       75s   not connected
"
        );
        let written = with_nulls(reply);
        let fits = [0, 1, 2].map(|index| written["members"][index].get("fits").cloned());
        assert_eq!(fits, [json!(12), json!(0), json!(null)].map(Some));
    }
}
