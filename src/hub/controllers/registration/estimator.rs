//! What a member's estimator should look like.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{ApiResource, DynamicObject};
use kube::{Resource, ResourceExt};
use roadstead_model::resources::member_cluster::{ESTIMATOR_LABEL, MemberCluster};
use serde_json::{Value, json};

use super::args::Args;
use crate::members::estimator_pods::{API_PORT, KUBECONFIG_KEY, estimator_name};

/// `kubectl rollout restart` sets this, and undoing it would undo the restart.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
const MOUNT: &str = "/etc/roadstead";
const OPS_PORT: u16 = 8080;
/// This is the customary user of images that run without root.
const USER: u32 = 65532;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Secret,
    Service,
    Deployment,
}

impl Kind {
    /// They are written in this order, because a pod must find its Secret.
    pub const ALL: [Self; 3] = [Self::Secret, Self::Service, Self::Deployment];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
        }
    }

    /// Returns the top-level field that is wholly the hub's.
    pub fn body(self) -> &'static str {
        match self {
            Self::Secret => "data",
            Self::Service | Self::Deployment => "spec",
        }
    }
}

/// Returns the three objects, by `Kind`. Each is the live one with the hub's parts put right, so
/// other people's labels and annotations stay and a write is conditional on the version seen.
pub fn objects(
    member: &MemberCluster,
    live: [Option<&DynamicObject>; 3],
    kubeconfig: &[u8],
    mut secret_data: Value,
    args: &Args,
) -> [DynamicObject; 3] {
    let member_name = member.name_any();
    secret_data[KUBECONFIG_KEY] = STANDARD.encode(kubeconfig).into();
    let settings = &args.estimator_pod;
    let mut annotations = json!(settings.annotations.clone().unwrap_or_default());
    let restarted_at = live[Kind::Deployment as usize]
        .and_then(|it| it.data["spec"]["template"]["metadata"]["annotations"].get(RESTARTED_AT));
    if let Some(time) = restarted_at {
        annotations[RESTARTED_AT] = time.clone();
    }
    let labels = [
        ("app.kubernetes.io/name", "roadstead"),
        ("app.kubernetes.io/component", "estimator"),
        (ESTIMATOR_LABEL, &member_name),
    ]
    .map(|(key, value)| (key.to_owned(), value.to_owned()));
    let mut pod_labels = settings.labels.clone().unwrap_or_default();
    pod_labels.extend(labels.clone());
    let selector = json!({ESTIMATOR_LABEL: member_name});
    // A second stream from one cluster would show its matches at a member that cannot answer.
    let replicas = u8::from(!member.is_duplicate());

    Kind::ALL.map(|kind| {
        let mut object =
            DynamicObject::new(&estimator_name(&member_name), &kind.resource()).data(json!({}));
        if let Some(live) = live[kind as usize] {
            object.metadata = live.metadata.clone();
            object.data = live.data.clone();
        }
        object.labels_mut().extend(labels.clone());
        // The owner lets Kubernetes clean up if somebody removes the finalizer by hand.
        object.metadata.owner_references = member.controller_owner_ref(&()).map(|it| vec![it]);
        object.data[kind.body()] = match kind {
            Kind::Secret => secret_data.clone(),
            Kind::Service => json!({
                "selector": selector,
                "ports": [
                    {"name": "api", "port": API_PORT, "targetPort": "api"},
                    {"name": "ops", "port": OPS_PORT, "targetPort": "ops"},
                ],
            }),
            Kind::Deployment => json!({
                "replicas": replicas,
                "revisionHistoryLimit": 2,
                "selector": {"matchLabels": selector},
                "template": {
                    "metadata": {
                        "labels": pod_labels,
                        "annotations": annotations,
                    },
                    "spec": pod(&member_name, member.spec.is_agones(), args),
                },
            }),
        };
        object
    })
}

/// The pod meets the restricted Pod Security profile, and has no rights in the hub's cluster.
fn pod(member: &str, is_agones: bool, args: &Args) -> Value {
    let mut flags = json!([
        "--member",
        member,
        "--kubeconfig",
        format!("{MOUNT}/{KUBECONFIG_KEY}"),
        "--tls-dir",
        MOUNT,
        "--listen",
        format!("$(POD_IP):{API_PORT}"),
        "--ops-listen",
        format!("$(POD_IP):{OPS_PORT}"),
    ]);
    if let Some(flags) = flags
        .as_array_mut()
        .filter(|_| args.allow_unsafe_kubeconfig)
    {
        flags.push("--allow-unsafe-kubeconfig".into());
    }
    if let Some(flags) = flags.as_array_mut().filter(|_| is_agones) {
        flags.push("--provider=agones".into());
    }
    let container = json!({
        "name": "estimator",
        "image": args.estimator_image,
        "command": ["roadstead", "estimator"],
        "args": flags,
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [
            {"name": "api", "containerPort": API_PORT},
            {"name": "ops", "containerPort": OPS_PORT},
        ],
        "readinessProbe": {
            "httpGet": {"path": "/readyz", "port": OPS_PORT},
            "periodSeconds": 1,
            "failureThreshold": 10,
        },
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": OPS_PORT}, "timeoutSeconds": 5},
        // There is no limit, because its memory grows with the member's servers.
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "credentials", "mountPath": MOUNT, "readOnly": true}],
    });
    let mut spec = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{
            "name": "credentials",
            "secret": {"secretName": estimator_name(member), "defaultMode": 0o440},
        }],
    });
    args.estimator_pod.apply(&mut spec);
    spec
}
