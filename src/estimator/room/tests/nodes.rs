//! Checks which nodes a pod fits on, and how many times.

use super::*;

fn port(number: u16, protocol: &str, address: &str) -> Value {
    let port =
        json!({"containerPort": 80, "hostPort": number, "protocol": protocol, "hostIP": address});
    json!({"containers": [{"name": "game", "ports": [port]}]})
}

fn affinity(terms: Value) -> Value {
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json!({"affinity": {"nodeAffinity": required}})
}

fn anti_affinity(labels: Value) -> Value {
    let term = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "zone"});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[test]
fn a_total_hides_no_fragmentation() {
    let nodes: Vec<_> = (0..10).map(|it| node(&it.to_string(), "8")).collect();
    let room = TestCluster::new(&nodes, &[]).copies_of(spec("12"));
    assert_eq!(
        (limiting_factor(&room), &*room.message),
        ((0, "cpu"), "cpu on 10 nodes")
    );
    assert_eq!((room.with_more_nodes, room.unmodelled.len()), (None, 0));
}

#[test]
fn a_pod_needs_what_the_scheduler_reckons() {
    let gpus = json!({"status": {"allocatable": {"example.com/gpu": "3"}}});
    let cluster = TestCluster::new(&[with(node("a", "12"), gpus)], &[]);
    let sidecar = |cpu| with(container(cpu), json!({"restartPolicy": "Always"}));
    let only = |resources| json!({"containers": [{"name": "game", "resources": resources}]});
    for (change, expected) in [
        (json!({}), (12, "cpu")),
        (
            json!({"containers": [container("0.1"), container("0.2")]}),
            (40, "cpu"),
        ),
        (json!({"initContainers": [container("3")]}), (4, "cpu")),
        (json!({"initContainers": [sidecar("1")]}), (6, "cpu")),
        (
            json!({"initContainers": [sidecar("1"), container("3")]}),
            (3, "cpu"),
        ),
        (
            json!({"initContainers": [container("3"), sidecar("1")]}),
            (4, "cpu"),
        ),
        (json!({"resources": {"requests": {"cpu": 4}}}), (3, "cpu")),
        (
            json!({"resources": {"limits": {"cpu": 4, "memory": "8Gi"}}}),
            (8, "memory"),
        ),
        (json!({"tolerations": null}), (12, "cpu")),
        (only(json!({})), (100, "pods")),
        (only(json!({"limits": {"memory": "30Gi"}})), (2, "memory")),
        (
            only(json!({"limits": {"example.com/gpu": 2}})),
            (1, "example.com/gpu"),
        ),
        (
            only(json!({"limits": {"example.com/fpga": 1}})),
            (0, "example.com/fpga"),
        ),
        (only(json!({"requests": {"memory": "9e99"}})), (0, "memory")),
    ] {
        assert_eq!(
            limiting_factor(&cluster.copies_of(with(spec("1"), change.clone()))),
            expected,
            "{change}"
        );
    }
}

#[test]
fn a_node_is_ruled_out_by_name() {
    let taint =
        |effect| json!({"spec": {"taints": [{"key": "k", "value": "v", "effect": effect}]}});
    let tolerate = |toleration| json!({"tolerations": [toleration]});
    let cores = |operator, value| {
        affinity(
            json!([{"matchExpressions": [{"key": "cores", "operator": operator, "values": [value]}]}]),
        )
    };
    let named = json!([{"key": "metadata.name", "operator": "In", "values": ["a"]}]);
    let cordon = json!({"spec": {"unschedulable": true}});
    let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let (plain, fits) = (json!({}), "cpu");
    for (of_node, of_pod, expected) in [
        (&plain, json!({"nodeSelector": {"cores": "8"}}), fits),
        (
            &plain,
            json!({"nodeSelector": {"cores": "9"}}),
            "nodeSelector",
        ),
        (&plain, json!({"nodeName": "b"}), "nodeName"),
        (&plain, cores("Gt", "7"), fits),
        (&plain, cores("Lt", "8"), "nodeAffinity"),
        (&plain, cores("NotIn", "8"), "nodeAffinity"),
        (&plain, affinity(json!([{}])), "nodeAffinity"),
        (&plain, affinity(json!([{}, {"matchFields": named}])), fits),
        (&silent, tolerate(json!({"operator": "Exists"})), "notReady"),
        (&cordon, json!({}), "cordoned"),
        (&cordon, tolerate(json!({"operator": "Exists"})), fits),
        (&taint("PreferNoSchedule"), json!({}), fits),
        (&taint("NoSchedule"), json!({}), "taints"),
        (&taint("NoSchedule"), json!({"nodeName": "a"}), fits),
        (
            &taint("NoSchedule"),
            tolerate(json!({"key": "k", "value": "v"})),
            fits,
        ),
        (
            &taint("NoSchedule"),
            tolerate(json!({"key": "k", "value": "w"})),
            "taints",
        ),
        (
            &taint("NoExecute"),
            tolerate(json!({"operator": "Exists", "effect": "NoSchedule"})),
            "taints",
        ),
    ] {
        let labelled = with(
            node("a", "2"),
            json!({"metadata": {"labels": {"cores": "8"}}}),
        );
        let cluster = TestCluster::new(&[with(labelled, of_node.clone())], &[]);
        let room = cluster.copies_of(with(spec("1"), of_pod.clone()));
        let count = if expected == fits { 2 } else { 0 };
        assert_eq!(
            limiting_factor(&room),
            (count, expected),
            "{of_node} {of_pod}"
        );
    }
}

#[test]
fn what_other_pods_take() {
    let resizing = |conditions| {
        let status = json!({"name": "game", "resources": {"requests": {"cpu": "1"}}});
        json!({"status": {"containerStatuses": [status], "conditions": conditions}})
    };
    let refused =
        json!({"status": {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}});
    let claim = json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {}}]}});
    let terminating = json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}});
    for (on, change, fits, unmodelled) in [
        ("a", json!({}), 7, ""),
        ("gone", json!({}), 10, ""),
        ("a", json!({"spec": spec("99")}), 0, ""),
        ("a", terminating.clone(), 7, ""),
        ("a", json!({"status": {"phase": "Succeeded"}}), 10, ""),
        (
            "a",
            with(resizing(json!([])), json!({"spec": spec("0")})),
            9,
            "",
        ),
        (
            "a",
            resizing(json!([{"type": "PodResizePending", "reason": "Infeasible"}])),
            9,
            "",
        ),
        (
            "a",
            json!({"spec": anti_affinity(json!({}))}),
            7,
            "podAntiAffinity",
        ),
        (
            "a",
            json!({"spec": anti_affinity(json!({"app": "dns"}))}),
            7,
            "",
        ),
        ("", json!({}), 7, "pendingPods"),
        ("", refused.clone(), 7, "pendingPods"),
        ("", with(refused, claim), 10, ""),
        ("", terminating, 10, ""),
        ("", json!({"spec": spec("11")}), 10, ""),
        (
            "",
            json!({"spec": {"nodeSelector": {"no": "node"}}}),
            10,
            "",
        ),
        (
            "",
            json!({"spec": {"schedulingGates": [{"name": "wait"}]}}),
            10,
            "",
        ),
        ("", json!({"status": {"nominatedNodeName": "a"}}), 7, ""),
    ] {
        let cluster = TestCluster::new(
            &[node("a", "10")],
            &[with(pod("p", on, "3"), change.clone())],
        );
        let room = cluster.copies_of(spec("1"));
        assert_eq!(
            (room.fits, &*room.unmodelled.concat()),
            (fits, unmodelled),
            "{on} {change}"
        );
    }
}

#[test]
fn a_fixed_host_port_allows_one_on_each_node_where_it_is_free() {
    let holder = with(
        pod("p", "a", "0"),
        json!({"spec": port(53, "UDP", "10.0.0.1")}),
    );
    let cluster = TestCluster::new(&[node("a", "1"), node("b", "1")], &[holder]);
    let on_host = json!({"hostNetwork": true, "containers": [{"ports": [{"containerPort": 53, "protocol": "UDP"}]}]});
    for (spec, fits) in [
        (port(53, "UDP", ""), 1),
        (port(53, "UDP", "0.0.0.0"), 1),
        (port(53, "UDP", "10.0.0.1"), 1),
        (port(53, "UDP", "10.0.0.2"), 2),
        (port(53, "TCP", ""), 2),
        (on_host, 1),
    ] {
        assert_eq!(
            limiting_factor(&cluster.copies_of(spec.clone())),
            (fits, "hostPorts"),
            "{spec}"
        );
    }
}

#[test]
fn a_long_queue_for_one_port_is_seated_within_the_tries() {
    let nodes: Vec<_> = (0..1000).map(|it| node(&it.to_string(), "2")).collect();
    let waiting = |number: u32| {
        let mut pod = with(
            pod(&number.to_string(), "", "1"),
            json!({"spec": port(53, "UDP", "")}),
        );
        pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1"}});
        pod
    };
    let cluster = TestCluster::new(&nodes, &Vec::from_iter((0..1200).map(waiting)));
    assert_eq!(cluster.copies_of(spec("1")).fits, 1000);
}

#[test]
fn what_is_not_modelled_is_named() {
    let cluster = TestCluster::new(&[node("a", "2")], &[]);
    let spread = |when| json!({"topologySpreadConstraints": [{"whenUnsatisfiable": when}]});
    let together = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}});
    for (change, name) in [
        (json!({"affinity": together}), "podAffinity"),
        (anti_affinity(json!({})), "podAntiAffinity"),
        (spread("DoNotSchedule"), "topologySpreadConstraints"),
        (spread("ScheduleAnyway"), ""),
        (
            json!({"volumes": [{"name": "v", "ephemeral": {}}]}),
            "volumes",
        ),
        (json!({"volumes": [{"name": "v", "emptyDir": {}}]}), ""),
        (json!({"resourceClaims": [{}]}), "resourceClaims"),
        (json!({"schedulerName": "other"}), "schedulerName"),
        (json!({"schedulingGates": [{}]}), "schedulingGates"),
    ] {
        let room = cluster.copies_of(with(spec("1"), change));
        assert_eq!((room.fits, &*room.unmodelled.concat()), (2, name));
    }
}
