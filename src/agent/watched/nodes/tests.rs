use clap::ValueEnum;
use serde_json::{Value, json};

use super::address;
use super::*;

fn summary(node: Value, preference: &str, pool: Option<&str>) -> NodeSummary {
    let kinds = preference.split(',');
    let rules = NodeRules {
        address_preference: kinds
            .map(|kind| AddressKind::from_str(kind, false).unwrap())
            .collect(),
        node_pool: pool.map(|label| parse_label(label).unwrap()),
    };
    NodeSummary::new(serde_json::from_value(node).unwrap(), &rules)
}

#[test]
fn the_address_follows_the_preference_unless_it_is_overridden() {
    const USUAL: &str = "ExternalDNS,ExternalIP,InternalDNS,InternalIP";
    let internal = ("InternalIP", "10.0.0.1");
    let (v4, v6) = (("ExternalIP", "203.0.113.1"), ("ExternalIP", "2001:db8::1"));
    let name = ("ExternalDNS", "n1.example.com");
    let cases = [
        (vec![internal, v4, v6], USUAL, None, Some(v4.1)),
        (vec![internal, v4, v6], "ExternalIPv6", None, Some(v6.1)),
        (vec![v6, v4], "ExternalIPv4,ExternalIP", None, Some(v4.1)),
        (vec![internal, v6], USUAL, None, Some(v6.1)),
        (vec![v4, name], USUAL, None, Some(name.1)),
        (vec![("ExternalDNS", ""), v4], USUAL, None, Some(v4.1)),
        (vec![internal], USUAL, None, Some(internal.1)),
        (vec![internal], "ExternalIP", None, None),
        (vec![internal], USUAL, Some(v6.1), Some(v6.1)),
        (vec![name], USUAL, Some("nat.example"), Some("nat.example")),
        (vec![internal], USUAL, Some("nat.example:7000"), None),
        (vec![internal], USUAL, Some("203.0.113.999"), None),
        (vec![internal], USUAL, Some(""), None),
    ];
    for (number, (addresses, preference, forced, expected)) in cases.into_iter().enumerate() {
        let addresses: Vec<_> = (addresses.iter())
            .map(|(kind, address)| json!({"type": kind, "address": address}))
            .collect();
        let annotations = forced.map(|text| json!({(address::ANNOTATION): text}));
        let node =
            json!({"metadata": {"annotations": annotations}, "status": {"addresses": addresses}});
        let summary = summary(node, preference, None);
        assert_eq!(summary.address.as_deref().ok(), expected, "case {number}");
        let is_listed = |chosen| summary.addresses.iter().any(|it| it.address == chosen);
        assert!(expected.is_none_or(is_listed), "case {number}");
    }
}

#[test]
fn only_ready_schedulable_nodes_of_the_pool_take_pods() {
    let drain = json!({"taints": [{"key": DRAIN_TAINTS[0], "effect": "NoSchedule"}]});
    let cordon = json!({"unschedulable": true});
    for (spec, ready, pool, takes_pods, trouble) in [
        (json!({}), "True", None, true, None),
        (json!({}), "True", Some("pool=games"), true, None),
        (json!({}), "True", Some("pool=other"), false, None),
        (json!({}), "Unknown", None, false, Some(NODE_NOT_READY)),
        (cordon, "True", None, false, Some(NODE_CORDONED)),
        (drain, "True", None, false, Some(NODE_CORDONED)),
    ] {
        let node = json!({
            "metadata": {"labels": {"pool": "games"}},
            "spec": spec,
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        });
        let summary = summary(node.clone(), "ExternalIP", pool);
        assert_eq!(summary.takes_pods, takes_pods, "{node}");
        assert_eq!(
            NodeSummary::reason_to_withhold(Some(&summary)),
            trouble,
            "{node}"
        );
    }
    for bad in ["pool", "=x", "a=b,c=d", "a!=b"] {
        assert!(parse_label(bad).is_err(), "{bad}");
    }
}
