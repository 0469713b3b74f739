use kube::ResourceExt;
use roadstead_api::{BuildLocations, Catalog};
use roadstead_model::resources::fleet::BUILD_LABEL;
use roadstead_proto::estimator as wire;

use super::*;
use crate::allocate::catalog::HubCatalog;

#[tokio::test(start_paused = true)]
async fn labels_choose_a_policy_of_the_namespace() {
    let (_, _, hub) = world(1, 1).await;
    hub.federation.send_modify(|federation| {
        let policies = &mut std::sync::Arc::make_mut(federation).policies;
        let model = policies.values().next().unwrap().as_ref().clone();
        for (namespace, name, site) in [
            ("games", "c", "cloud"),
            ("games", "b", "cloud"),
            ("games", "a", "metal"),
            ("tenant", "a", "moon"),
        ] {
            let mut policy = model.clone();
            policy.labels_mut().insert("site".into(), site.into());
            policies.insert((namespace.into(), name.into()), policy.into());
        }
    });
    let catalog = HubCatalog(hub.federation.subscribe());
    for (namespace, site, expected) in [
        ("games", None, "default"),
        ("games", Some("metal"), "a"),
        ("games", Some("cloud"), "b"),
        ("games", Some("moon"), "NO_POLICY"),
        ("tenant", None, "a"),
        ("empty", None, "default"),
    ] {
        let labels = site.iter().map(|it| ("site".into(), it.to_string()));
        let chosen = catalog.policy(namespace, &labels.collect());
        let chosen = chosen.map_or_else(|error| error.reason.to_string(), Option::unwrap);
        assert_eq!(chosen, expected, "{namespace} {site:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_build_is_found_under_the_hubs_name_for_its_namespace() {
    let (_, _, hub) = world(1, 1).await;
    let fleet = |namespace: &str, build: &str| wire::Fleet {
        namespace: namespace.into(),
        name: "arena".into(),
        labels: [(BUILD_LABEL.into(), build.into())].into(),
        ..Default::default()
    };
    let update = wire::Update {
        fresh: true,
        fleets: vec![fleet("theirs", "b1"), fleet("unmapped", "b1")],
        ..Default::default()
    };
    let connection = hub.federation.borrow().members["us"].connection.clone();
    connection.estimate.write().apply(update);
    hub.edit("us", |profile| {
        profile.spec.namespaces = Some([("ours".into(), "theirs".into())].into());
    });
    let catalog = HubCatalog(hub.federation.subscribe());
    let mut expected = BuildLocations::default();
    assert_eq!(catalog.find_build("b2").await, expected);
    expected.seen.insert("ours".into());
    assert_eq!(catalog.find_build("b1").await, expected);

    hub.lose_estimators();
    expected.possible.insert("games".into());
    assert_eq!(catalog.find_build("b1").await, expected);
}
