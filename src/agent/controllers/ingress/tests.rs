use std::sync::Arc;
use std::time::Duration;

use roadstead_model::fixtures::server;
use roadstead_model::resources::game_server::State;
use roadstead_model::resources::server_spec::ServerSpec;
use serde_json::{Value, json};

use super::observed::{Acceptance, ObservedObject};
use super::*;

fn wish(mut ingress: Value) -> Result<DesiredRoute, String> {
    let mut server = server("a", State::Ready);
    server.status_mut().ports = serde_json::from_value(json!([
        {"name": "voice", "port": 7000},
        {"name": "web-tcp", "port": 7001, "containerPort": 8080},
        {"name": "web-udp", "port": 7001, "containerPort": 8080},
    ]))
    .unwrap();
    let fields = ingress.as_object_mut().unwrap();
    fields.entry("mode").or_insert(json!("Domain"));
    fields.insert("hosts".into(), json!(["one.test", "two.test"]));
    let ports = json!([{"name": "voice"}, {"name": "web", "protocol": "TCPUDP"}]);
    let spec: ServerSpec =
        serde_json::from_value(json!({"ports": ports, "ingress": ingress})).unwrap();
    desired(&server, &spec, spec.ingress.as_deref().unwrap())
}

fn observed(kind: Kind, manifest: &Value, edit: impl FnOnce(&mut Value)) -> ObservedObject {
    let mut object = manifest.clone();
    edit(&mut object);
    ObservedObject::new(kind, serde_json::from_value(object).unwrap())
}

fn accept(ingress: &mut Value) {
    ingress["status"] = json!({"loadBalancer": {"ingress": [{"hostname": "proxy.test"}]}});
}

#[test]
fn the_url_follows_the_mode_and_tls() {
    for (ingress, url) in [
        (json!({}), "ws://a.one.test"),
        (json!({"tls": {}}), "wss://a.one.test"),
        (json!({"mode": "Path", "tls": {}}), "wss://one.test/a"),
        (
            json!({"mode": "Path", "url": {"scheme": "https", "port": 8443}}),
            "https://one.test:8443/a",
        ),
    ] {
        assert_eq!(wish(ingress).unwrap().url, url);
    }
}

#[test]
fn the_service_leads_to_the_chosen_port() {
    for (ingress, ports) in [
        (json!({}), [7001, 8080]),
        (json!({"port": "voice"}), [7000, 7000]),
    ] {
        let port = &wish(ingress).unwrap().service["spec"]["ports"][0];
        assert_eq!(json!([port["port"], port["targetPort"]]), json!(ports));
    }
    assert!(
        wish(json!({"port": "other"}))
            .unwrap_err()
            .starts_with("ingress.port:")
    );
}

#[test]
fn each_host_has_a_shared_or_its_own_certificate() {
    let own = ["one-test-a-tls", "two-test-a-tls"];
    for (tls, secret, awaited) in [
        (json!({}), json!(null), &[][..]),
        (json!({"secretName": "all"}), json!("all"), &[][..]),
        (
            json!({"secretName": "all", "issuer": "ca"}),
            json!("all"),
            &[][..],
        ),
        (json!({"clusterIssuer": "ca"}), json!(own[1]), &own[..]),
    ] {
        let desired = wish(json!({"tls": tls})).unwrap();
        let expected = json!({"hosts": ["a.two.test"], "secretName": secret});
        assert_eq!(desired.route["spec"]["tls"][1], expected);
        assert_eq!(desired.certificates, awaited);
        let annotations = &desired.route["metadata"]["annotations"];
        assert_eq!(annotations["cert-manager.io/issuer"], tls["issuer"]);
        assert_eq!(
            annotations["cert-manager.io/cluster-issuer"],
            tls["clusterIssuer"]
        );
    }
}

#[test]
fn a_bad_template_is_named() {
    let problem = wish(json!({"service": {"labels": {"a/b": "{{ .Host }}"}}})).unwrap_err();
    assert!(
        problem.starts_with("ingress.service.labels[a/b]: "),
        "{problem}"
    );
}

#[test]
fn only_a_change_to_what_is_ours_needs_a_repair() {
    let desired = wish(json!({"service": {"annotations": {"ours": "{{ .Port }}"}}})).unwrap();
    let edited = |parent: &str, key: &str, value: Value| {
        observed(Kind::Service, &desired.service, |it| {
            it.pointer_mut(parent).unwrap()[key] = value
        })
    };
    for (parent, key, value, matches) in [
        ("/metadata/annotations", "theirs", json!("x"), true),
        ("/metadata/annotations", "ours", json!("7001"), true),
        ("/spec", "sessionAffinity", json!("None"), true),
        ("/metadata/annotations", "ours", json!("x"), false),
        ("/metadata", "ownerReferences", json!([]), false),
        ("/spec", "publishNotReadyAddresses", json!(true), false),
        ("/spec/ports/0", "targetPort", json!(1), false),
        ("/spec/selector", "extra", json!("x"), false),
    ] {
        let observed = edited(parent, key, value);
        assert_eq!(
            observed.matches(&desired.service),
            matches,
            "{parent}/{key}"
        );
        assert!(observed.belongs_to("uid-a"));
    }
    let without_ours = wish(json!({})).unwrap().service;
    let observed = edited("/spec/selector", "extra", json!("x"));
    let patch = observed.repair(&without_ours);
    for removed in ["/spec/selector/extra", "/metadata/annotations/ours"] {
        assert_eq!(patch.pointer(removed), Some(&Value::Null), "{removed}");
    }
}

#[test]
fn a_gateway_must_accept_this_very_generation() {
    let route = wish(json!({"gateway": {"name": "edge"}})).unwrap().route;
    let answer = |parent: &str, generation: i64, accepted: &str, resolved: &str| {
        let conditions = [("Accepted", accepted), ("ResolvedRefs", resolved)].map(|(type_, status)| {
            json!({"type": type_, "status": status, "reason": type_, "observedGeneration": generation})
        });
        json!({"parentRef": {"name": parent}, "conditions": conditions})
    };
    let (good, bad) = (
        answer("edge", 2, "True", "True"),
        answer("edge", 2, "False", "True"),
    );
    for (parents, expected) in [
        (json!([]), Acceptance::Unanswered),
        (json!([good]), Acceptance::Good),
        (json!([bad, good]), Acceptance::Good),
        (json!([bad]), Acceptance::Refused("Accepted".into())),
        (
            json!([answer("edge", 2, "True", "False")]),
            Acceptance::Refused("ResolvedRefs".into()),
        ),
        (
            json!([answer("edge", 1, "True", "True")]),
            Acceptance::Unanswered,
        ),
        (
            json!([answer("other", 2, "True", "True")]),
            Acceptance::Unanswered,
        ),
    ] {
        let observed = observed(Kind::HttpRoute, &route, |it| {
            it["metadata"]["generation"] = json!(2);
            it["status"] = json!({"parents": parents});
        });
        assert_eq!(observed.acceptance, expected, "{parents}");
    }
}

#[test]
fn the_route_follows_the_endpoint_and_each_step_is_awaited() {
    let desired = wish(json!({"tls": {"issuer": "ca"}})).unwrap();
    let next = |view: &ObservedRoute, wait_for_status| {
        let blocker = RouteProgress::new("uid-a".into()).blocker(&desired, view, wait_for_status);
        blocker.map(|it| (it.reason, it.write))
    };
    let route =
        |edit: fn(&mut Value)| Some(Arc::new(observed(Kind::Ingress, &desired.route, edit)));
    let mut view = ObservedRoute {
        certificates: vec![Acceptance::Good, Acceptance::Unanswered],
        ..ObservedRoute::default()
    };
    assert_eq!(
        next(&view, true),
        Some(("RoutePending", Some(Kind::Service)))
    );
    view.service = Some(Arc::new(observed(Kind::Service, &desired.service, |_| {})));
    assert_eq!(next(&view, true), Some(("EndpointNotReady", None)));
    view.has_endpoint = true;
    assert_eq!(
        next(&view, true),
        Some(("RoutePending", Some(Kind::Ingress)))
    );
    view.route = route(|it| it["metadata"]["ownerReferences"][0]["uid"] = json!("other"));
    assert_eq!(next(&view, true), Some(("NameTaken", None)));
    view.route = route(|_| {});
    assert_eq!(next(&view, true), Some(("RouteNotAccepted", None)));
    assert_eq!(next(&view, false), Some(("CertificateNotReady", None)));
    view.route = route(accept);
    view.certificates[1] = Acceptance::Good;
    assert_eq!(next(&view, true), None);
    view.has_endpoint = false;
    assert_eq!(next(&view, false), Some(("EndpointNotReady", None)));
}

#[test]
fn what_a_webhook_made_of_a_write_is_not_fought() {
    let desired = wish(json!({"className": "asked"})).unwrap();
    let admitted = observed(Kind::Ingress, &desired.route, |it| {
        it["spec"]["ingressClassName"] = json!("got")
    });
    let view = ObservedRoute {
        service: Some(Arc::new(observed(Kind::Service, &desired.service, |_| {}))),
        has_endpoint: true,
        route: Some(Arc::new(admitted.clone())),
        certificates: Vec::new(),
    };
    let mut progress = RouteProgress::new("uid-a".into());
    assert!(progress.blocker(&desired, &view, false).is_some());
    (progress.writes(Kind::Ingress)).succeeded(&desired.route, admitted, Instant::now());
    assert_eq!(progress.blocker(&desired, &view, false), None);
}

#[test]
fn a_routine_wait_withholds_at_once_and_is_reported_when_it_lasts() {
    let routine = |reason| RouteBlocker::routine(reason, "");
    for (state, blocker, lasted, reported) in [
        (
            State::Ready,
            routine("RouteNotAccepted"),
            Duration::ZERO,
            false,
        ),
        (State::Ready, routine("RouteNotAccepted"), FAULT_AFTER, true),
        (
            State::Starting,
            routine("EndpointNotReady"),
            FAULT_AFTER,
            false,
        ),
        (State::Ready, routine("EndpointNotReady"), FAULT_AFTER, true),
        (State::Ready, RouteBlocker::settling(), FAULT_AFTER, false),
        (
            State::Allocated,
            RouteBlocker::name_taken(Kind::Service),
            Duration::ZERO,
            true,
        ),
    ] {
        let (mut server, url) = (server("a", state), Some("ws://a.test".to_owned()));
        let condition = blocker.condition(&server, lasted);
        server.set_route(url.clone(), Some(condition));
        assert!(!server.is_available() && !server.is_joinable());
        let obstacle = server.obstacle().map(|(reason, _)| reason);
        assert_eq!(obstacle, reported.then_some(blocker.reason), "{blocker:?}");
        server.set_route(url, None);
        assert!(server.is_reachable() && server.status().withheld.is_none());
    }
}
