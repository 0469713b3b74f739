//! Converts Agones's GameServerAllocationPolicy. Each of those names one cluster, whereas one of
//! our policies lists them all.

use std::collections::BTreeMap;

use anyhow::Result;
use roadstead_model::resources::allocation_policy::{AllocationPolicySpec, Target};
use serde_json::{Value, json};

use super::metadata::{self, dns_label};
use super::source::Source;

const MAX_CLUSTER_NAME: usize = 43;
const MAX_RANK: u32 = 1_000_000;

type Labels = BTreeMap<String, String>;

struct Policy<'a> {
    source: &'a Source,
    name: String,
    labels: Labels,
    target: Target,
}

/// The policies of one namespace become `default`. A request could select some of them by label,
/// so each set of labels that not all have becomes a further policy.
pub fn merge(sources: &[&Source]) -> Result<Vec<Value>> {
    let policies = (sources.iter().copied().map(read)).collect::<Result<Vec<_>>>()?;
    let mut shared = (policies.first().map(|it| it.labels.clone())).unwrap_or_default();
    shared.retain(|key, value| {
        policies
            .iter()
            .all(|it| it.labels.get(key) == Some(&*value))
    });
    let mut groups = vec![("default".to_owned(), &shared)];
    for (index, policy) in policies.iter().enumerate() {
        if policies[..index]
            .iter()
            .any(|it| it.target.cluster == policy.target.cluster)
        {
            (policy
                .source
                .at("spec")
                .at("connectionInfo")
                .at("clusterName"))
            .warn(
                "an earlier policy has it too; the cluster is listed once, at its first priority",
            );
        }
        if groups.iter().all(|(_, labels)| **labels != policy.labels) {
            let overlaps = (policy.labels.iter())
                .filter(|(key, _)| !shared.contains_key(*key))
                .any(|(key, value)| groups.iter().any(|(_, it)| it.get(key) == Some(value)));
            if overlaps {
                (policy.source.at("metadata").at("labels")).warn(
                    "a policySelector that matches several printed policies uses the first by name",
                );
            }
            let name = match policy.name.as_str() {
                "default" => "default-selected",
                name => name,
            };
            groups.push((name.to_owned(), &policy.labels));
        }
    }
    let namespace = sources.iter().find_map(|it| it.namespace());
    let resources = groups.into_iter().map(|(name, labels)| {
        let mut metadata = json!({"name": name});
        if let Some(namespace) = namespace {
            metadata["namespace"] = json!(namespace);
        }
        if !labels.is_empty() {
            metadata["labels"] = json!(labels);
        }
        let selected = (policies.iter()).filter(|it| {
            labels
                .iter()
                .all(|(key, value)| it.labels.get(key) == Some(value))
        });
        let spec = AllocationPolicySpec {
            targets: targets(selected.map(|it| &it.target).collect()),
            ..AllocationPolicySpec::default()
        };
        metadata::resource("AllocationPolicy", metadata, spec)
    });
    Ok(resources.collect())
}

/// Agones tries a cluster once, at the first priority where its mean weight is not zero.
fn targets(all: Vec<&Target>) -> Vec<Target> {
    let mut weights = BTreeMap::<_, Vec<u64>>::new();
    for target in all {
        let key = (target.priority, &target.cluster);
        weights.entry(key).or_default().push(target.weight.into());
    }
    let mut targets: Vec<Target> = Vec::new();
    for ((priority, cluster), weights) in weights {
        let mean = weights.iter().sum::<u64>() / weights.len() as u64;
        targets.retain(|it| it.cluster != *cluster || it.weight > 0);
        if targets.iter().all(|it| it.cluster != *cluster) {
            targets.push(Target {
                cluster: cluster.clone(),
                cluster_selector: None,
                priority,
                weight: u32::try_from(mean).unwrap_or(MAX_RANK),
            });
        }
    }
    targets
}

fn read(source: &Source) -> Result<Policy<'_>> {
    metadata::skip_envelope(source);
    let name: String = source.at("metadata").at("name").require()?;
    let spec = source.at("spec");
    let connection = spec.at("connectionInfo");
    let given = connection.at("clusterName").take::<String>()?;
    let cluster = dns_label(given.as_deref().unwrap_or(&name), MAX_CLUSTER_NAME);
    if cluster.is_empty() {
        return Err(connection
            .at("clusterName")
            .error("must have a letter or a digit"));
    }
    if given.as_ref() != Some(&cluster) {
        (connection.at("clusterName")).warn(format!("is no name for a member, so it is {cluster}"));
    }
    for key in ["allocationEndpoints", "secretName", "serverCa"] {
        if connection.at(key).take::<Value>()?.is_some() {
            (connection.at(key)).note(format!(
                "has no equivalent here: register the member {cluster}"
            ));
        }
    }
    let remote = connection.at("namespace");
    if remote
        .take::<String>()?
        .is_some_and(|it| it != source.namespace_or_default())
    {
        remote.note(format!(
            "has no equivalent here: map it in the member {cluster}'s spec.namespaces"
        ));
    }
    let rank = |key: &str| -> Result<u32> {
        let field = spec.at(key);
        (field.number(0..=MAX_RANK)?).ok_or_else(|| field.error("is required"))
    };
    Ok(Policy {
        source,
        name,
        labels: source
            .at("metadata")
            .at("labels")
            .take()?
            .unwrap_or_default(),
        target: Target {
            cluster: Some(cluster),
            cluster_selector: None,
            priority: rank("priority")?,
            weight: rank("weight")?,
        },
    })
}
