//! Checks how quotas, limit ranges and classes change the count.

use super::*;

fn cluster() -> TestCluster {
    TestCluster::new(&[node("a", "20")], &[])
}

#[test]
fn a_quota_bounds_the_pods_that_it_covers() {
    let pod = json!({"containers": [{"name": "game", "resources": {"requests": {"cpu": 1}, "limits": {"cpu": 2}}}]});
    let class = |operator| {
        let scope =
            json!({"scopeName": "PriorityClass", "operator": operator, "values": ["usual"]});
        json!({"hard": {"pods": "3"}, "scopeSelector": {"matchExpressions": [scope]}})
    };
    for (quota, used, admits) in [
        (
            json!({"hard": {"pods": "5"}}),
            json!({"pods": "2"}),
            Some(3),
        ),
        (
            json!({"hard": {"pods": "5"}}),
            json!({"pods": "9"}),
            Some(0),
        ),
        (json!({"hard": {"pods": "50"}}), json!({}), Some(50)),
        (
            json!({"hard": {"cpu": "4500m", "count/pods": "9"}}),
            json!({}),
            Some(4),
        ),
        (
            json!({"hard": {"limits.cpu": "8"}}),
            json!({"limits.cpu": "7"}),
            Some(0),
        ),
        (
            json!({"hard": {"requests.memory": "1Ti"}}),
            json!({}),
            Some(0),
        ),
        (
            json!({"hard": {"services": "0", "requests.example.com/gpu": "0"}}),
            json!({}),
            None,
        ),
        (
            json!({"hard": {"count/gameservers.roadstead.dev": "0"}}),
            json!({}),
            None,
        ),
        (
            json!({"hard": {"pods": "3"}, "scopes": ["BestEffort"]}),
            json!({}),
            None,
        ),
        (
            json!({"hard": {"pods": "3"}, "scopes": ["NotTerminating"]}),
            json!({}),
            Some(3),
        ),
        (class("In"), json!({}), Some(3)),
        (class("NotIn"), json!({}), None),
    ] {
        let mut cluster = cluster();
        let usual = json!({"metadata": {"name": "usual"}, "globalDefault": true});
        cluster
            .0
            .admission
            .priority_classes
            .apply(applied_entry(&usual));
        let elsewhere = json!({"metadata": {"namespace": "games-2", "name": "q"}, "spec": {"hard": {"pods": "0"}}});
        for object in [
            in_games("q", json!({"spec": quota, "status": {"used": used}})),
            elsewhere,
        ] {
            cluster.0.admission.quotas.apply(applied_entry(&object));
        }
        let room = cluster.copies_of(pod.clone());
        let expected = admits
            .filter(|it| *it <= 20)
            .map_or((20, "cpu"), |it| (it, "quota"));
        assert_eq!(
            (limiting_factor(&room), room.with_more_nodes),
            (expected, admits),
            "{quota}"
        );
    }
}

#[test]
fn a_limit_range_completes_or_refuses_a_pod() {
    let sized = json!({"requests": {"cpu": 2}, "limits": {"cpu": 5}});
    let refused = (0, "limitRange");
    for (limit, resources, expected) in [
        (
            json!({"defaultRequest": {"cpu": "4"}}),
            json!({}),
            (5, "cpu"),
        ),
        (
            json!({"defaultRequest": {"cpu": "4"}}),
            json!({"limits": {"cpu": 5}}),
            (4, "cpu"),
        ),
        (
            json!({"default": {"cpu": "1"}}),
            json!({"requests": {"cpu": 2}}),
            refused,
        ),
        (
            json!({"min": {"cpu": "2"}, "max": {"cpu": "5"}}),
            sized.clone(),
            (10, "cpu"),
        ),
        (json!({"min": {"cpu": "3"}}), sized.clone(), refused),
        (json!({"max": {"cpu": "4"}}), sized.clone(), refused),
        (
            json!({"maxLimitRequestRatio": {"cpu": "2.5"}}),
            sized.clone(),
            (10, "cpu"),
        ),
        (
            json!({"maxLimitRequestRatio": {"cpu": "2"}}),
            sized.clone(),
            refused,
        ),
        (
            json!({"type": "Pod", "max": {"memory": "1Gi"}}),
            sized.clone(),
            refused,
        ),
    ] {
        let (mut cluster, limit) = (cluster(), with(json!({"type": "Container"}), limit));
        let range = in_games("r", json!({"spec": {"limits": [limit]}}));
        cluster
            .0
            .admission
            .limit_ranges
            .apply(applied_entry(&range));
        let room =
            cluster.copies_of(json!({"containers": [{"name": "game", "resources": resources}]}));
        assert_eq!(limiting_factor(&room), expected, "{limit}");
    }
}

#[test]
fn a_class_must_exist_and_adds_its_overhead() {
    let mut cluster = cluster();
    let class = json!({"metadata": {"name": "vm"}, "overhead": {"podFixed": {"cpu": "250m"}}});
    cluster
        .0
        .admission
        .runtime_classes
        .apply(applied_entry(&class));
    for (change, expected) in [
        (json!({"runtimeClassName": "vm"}), (16, "cpu")),
        (json!({"runtimeClassName": "none"}), (0, "runtimeClass")),
        (json!({"priorityClassName": "none"}), (0, "priorityClass")),
    ] {
        assert_eq!(
            limiting_factor(&cluster.copies_of(with(spec("1"), change))),
            expected
        );
    }
}
