use super::*;

/// Imports a fleet and a standalone server with these annotations, which get the prefix `octops`.
fn annotated(annotations: &str) -> [Conversion; 2] {
    let given = yaml(&format!("{{{annotations}}}"));
    let pairs = given.as_object().unwrap().iter();
    let all: serde_json::Map<_, _> = pairs
        .map(|(key, it)| (format!("octops{key}"), it.clone()))
        .collect();
    let ports = "[{name: web, containerPort: 80, protocol: TCP}]";
    let mut server = patched(server(), &format!("spec: {{ports: {ports}}}"));
    server["metadata"]["annotations"] = json!(all);
    let mut fleet = fleet();
    fleet["spec"]["template"] = json!({"metadata": {"annotations": all}, "spec": server["spec"]});
    [import(vec![fleet]), import(vec![server])]
}

const DOMAIN: &str = ".io/gameserver-ingress-mode: domain, .io/gameserver-ingress-domain: a.test";
const PATH: &str =
    ".io/gameserver-ingress-mode: path, .io/gameserver-ingress-fqdn: 'a.test, B.test'";

#[test]
fn each_annotation_is_carried_over_or_named() {
    let tls = ".io/terminate-tls: 'true'";
    let both = format!("{tls}, .io/tls-secret-name: all, .io/issuer-tls-name: ca");
    let gateway = ".io/router-backend: gateway, .io/gateway-name: edge";
    for (mode, more, expected, named) in [
        (DOMAIN, ".io/ingress-ready: 'true'", "{}", None),
        (
            DOMAIN,
            "-kubernetes.io/ingress.class: old",
            "{className: old}",
            None,
        ),
        (
            PATH,
            ".io/ingress-class-name: new, -kubernetes.io/ingress.class: old",
            "{className: new}",
            Some("ingress.class"),
        ),
        (
            DOMAIN,
            ".io/gameserver-ingress-fqdn: b.test",
            "{}",
            Some("fqdn"),
        ),
        (
            DOMAIN,
            ".io/issuer-tls-name: ca",
            "{}",
            Some("issuer-tls-name"),
        ),
        (DOMAIN, tls, "{tls: {}}", Some("terminate-tls")),
        (
            DOMAIN,
            &format!("{tls}, .io/issuer-tls-name: ca"),
            "{tls: {clusterIssuer: ca}}",
            None,
        ),
        (
            DOMAIN,
            &format!("{tls}, -cert-manager.io/issuer: ca"),
            "{tls: {issuer: ca}}",
            None,
        ),
        (
            DOMAIN,
            &both,
            "{tls: {secretName: all}}",
            Some("issuer-tls-name"),
        ),
        (
            DOMAIN,
            &format!("{tls}, .io/tls-secret-name: all, -cert-manager.io/cluster-issuer: ca"),
            "{tls: {secretName: all}}",
            Some("cert-manager.io/cluster-issuer"),
        ),
        (
            DOMAIN,
            &format!("{tls}, .io/issuer-tls-name: ca, -cert-manager.io/issuer: other"),
            "{tls: {clusterIssuer: ca}}",
            Some("cert-manager.io/issuer"),
        ),
        (
            PATH,
            &both,
            "{tls: {secretName: all, clusterIssuer: ca}}",
            None,
        ),
        (
            DOMAIN,
            gateway,
            "{gateway: {name: edge}}",
            Some("router-backend"),
        ),
        (
            PATH,
            &format!(
                "{gateway}, .io/gateway-namespace: front, .io/gateway-section-name: https, {tls}"
            ),
            "{gateway: {name: edge, namespace: front, sectionName: https}, tls: {}}",
            None,
        ),
        (
            PATH,
            "-a/b: '/{{ .Name }}', .service-c: '{{ .Port }}'",
            "{route: {annotations: {a/b: '/{{ .Name }}'}}, service: {annotations: {c: '{{ .Port }}'}}}",
            None,
        ),
        (PATH, "-a: '{{ len .Name }}'", "{}", Some("octops-a")),
        (PATH, ".io/novelty: x", "{}", Some("novelty")),
    ] {
        let base = match mode {
            DOMAIN => "{mode: Domain, hosts: [a.test]}",
            _ => "{mode: Path, hosts: [a.test, b.test]}",
        };
        let pointers = ["/spec/template/spec/ingress", "/spec/ingress"];
        for (conversion, pointer) in annotated(&format!("{mode}, {more}")).iter().zip(pointers) {
            assert_eq!(conversion.errors, [""; 0], "{more}");
            let resource = &conversion.resources[0];
            assert_eq!(
                resource.pointer(pointer),
                Some(&patched(yaml(base), expected)),
                "{more}"
            );
            assert!(!resource.to_string().contains("octops"), "{resource}");
            let warned = fields(&conversion.warnings);
            assert_eq!(warned.len(), usize::from(named.is_some()), "{warned:?}");
            assert!(
                warned
                    .iter()
                    .zip(named)
                    .all(|(it, named)| it.contains(named)),
                "{warned:?}"
            );
        }
    }
}

#[test]
fn what_octops_refuses_is_an_error() {
    for (annotations, named) in [
        (".io/gameserver-ingress-mode: other", "ingress-mode"),
        (".io/gameserver-ingress-mode: path", "ingress-fqdn"),
        (
            &format!("{DOMAIN}, .io/terminate-tls: 'yes'"),
            "terminate-tls",
        ),
        (
            &format!("{DOMAIN}, .io/router-backend: gateway"),
            "gateway-name",
        ),
        (&format!("{DOMAIN}, .service-: x"), "octops.service-"),
    ] {
        for conversion in annotated(annotations) {
            assert!(conversion.resources.is_empty(), "{annotations}");
            assert!(
                fields(&conversion.errors)[0].contains(named),
                "{:?}",
                conversion.errors
            );
        }
    }
}
