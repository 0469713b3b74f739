//! The objects that `join` creates and `leave` removes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::resources::SYSTEM_NAMESPACE;
use crate::resources::agent_settings::SETTINGS_CONFIG_MAP;
use crate::resources::member_cluster::{AGENT_SERVICE, AGENT_TLS_SECRET, DEFAULT_KUBECONFIG_KEY};

/// In the member: the name of the hub's account, its token, its roles and their bindings.
pub const ACCOUNT: &str = "roadstead-hub-access";
/// Marks what `join` made, so that `leave` spares a Secret that was applied by hand.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "roadstead-join");
const RBAC: &str = "rbac.authorization.k8s.io";

pub fn kubeconfig_secret_name(member: &str) -> String {
    format!("{member}-kubeconfig")
}

fn metadata(namespace: Option<&str>, name: &str) -> Value {
    let mut metadata = json!({"name": name, "labels": {MANAGED_BY.0: MANAGED_BY.1}});
    if let Some(namespace) = namespace {
        metadata["namespace"] = namespace.into();
    }
    metadata
}

/// The agent shares it, so `leave` does not remove it.
pub fn member_namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}})
}

/// The hub's account in the member, in the order of creation. A member with `endpoints` needs no
/// tunnel.
pub fn member_objects(may_tunnel: bool) -> Vec<Value> {
    let here = Some(SYSTEM_NAMESPACE);
    let mut objects = vec![
        // Made empty here because the hub may not create Secrets: it could make one of a token's
        // type, and so obtain the token of any account in the namespace.
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(here, AGENT_TLS_SECRET)}),
    ];
    objects.extend(account(ACCOUNT));
    let mut everywhere = json!([{
        "apiGroups": ["roadstead.dev"],
        "resources": ["fleets", "gameservers"],
        "verbs": ["list", "watch"],
    }]);
    if let Some(rules) = everywhere.as_array_mut() {
        rules.extend(rules_for_estimates());
    }
    let mut in_namespace = json!([
        {
            "apiGroups": [""],
            "resources": ["configmaps"],
            "resourceNames": [SETTINGS_CONFIG_MAP],
            "verbs": ["list", "watch"],
        },
        {
            "apiGroups": [""],
            "resources": ["services"],
            "resourceNames": [AGENT_SERVICE],
            "verbs": ["get"],
        },
        {
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": [AGENT_TLS_SECRET],
            "verbs": ["get", "patch"],
        },
    ]);
    if let Some(rules) = in_namespace.as_array_mut().filter(|_| may_tunnel) {
        rules.extend([
            json!({"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list"]}),
            // A WebSocket opens with a GET, for which newer API servers ask for `create` too.
            json!({"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]}),
        ]);
    }
    objects.extend(grant_to(ACCOUNT, "ClusterRole", None, everywhere));
    objects.extend(grant_to(ACCOUNT, "Role", here, in_namespace));
    objects
}

/// A ServiceAccount and its token.
pub fn account(name: &str) -> [Value; 2] {
    let metadata = metadata(Some(SYSTEM_NAMESPACE), name);
    let mut token = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "type": "kubernetes.io/service-account-token",
    });
    token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": name});
    let account = json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": metadata,
        "automountServiceAccountToken": false,
    });
    [account, token]
}

pub fn grant_to(account: &str, kind: &str, namespace: Option<&str>, rules: Value) -> [Value; 2] {
    let version = format!("{RBAC}/v1");
    let metadata = metadata(namespace, account);
    [
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": SYSTEM_NAMESPACE}],
        }),
    ]
}

/// What the estimator reads in order to count room.
fn rules_for_estimates() -> [Value; 3] {
    let read = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
    [
        read("", &["limitranges", "nodes", "pods", "resourcequotas"]),
        read("node.k8s.io", &["runtimeclasses"]),
        read("scheduling.k8s.io", &["priorityclasses"]),
    ]
}

/// Without a kubeconfig it has no data at all, rather than a placeholder that could be applied
/// over the real thing.
pub fn kubeconfig_secret(namespace: &str, member: &str, kubeconfig: Option<&str>) -> Value {
    let metadata = metadata(Some(namespace), &kubeconfig_secret_name(member));
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    if let Some(kubeconfig) = kubeconfig {
        secret["data"] = json!({DEFAULT_KUBECONFIG_KEY: STANDARD.encode(kubeconfig)});
    }
    secret
}

/// Has only what was asked for, so that as a merge patch it leaves the rest alone.
pub fn member_cluster(namespace: &str, args: &super::Args) -> Value {
    let name = &args.member.name;
    let mut member = json!({
        "apiVersion": "roadstead.dev/v1",
        "kind": "MemberCluster",
        "metadata": {"name": name},
        "spec": {"kubeconfigSecretRef": {
            "namespace": namespace,
            "name": kubeconfig_secret_name(name),
            "key": DEFAULT_KUBECONFIG_KEY,
        }},
    });
    for (key, value) in &args.label {
        member["metadata"]["labels"][key] = value.as_str().into();
    }
    if let Some(provider) = args.provider {
        member["spec"]["provider"] = json!(provider);
    }
    if let Some(region) = &args.region {
        member["spec"]["region"] = region.as_str().into();
    }
    if !args.endpoint.is_empty() {
        member["spec"]["endpoints"] = json!(args.endpoint);
    }
    member
}
