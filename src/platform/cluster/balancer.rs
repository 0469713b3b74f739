//! Where a Service can be reached from outside its cluster.

use k8s_openapi::api::core::v1::Service;

/// Returns each address as HOST:PORT. The list is empty if the Service has no load balancer, or no
/// port of that name.
pub fn balancer_addresses(service: &Service, port_name: &str) -> Vec<String> {
    let mut ports = service.spec.iter().flat_map(|it| it.ports.iter().flatten());
    let Some(named) = ports.find(|port| port.name.as_deref() == Some(port_name)) else {
        return Vec::new();
    };
    let balancers = service.status.iter().flat_map(|it| &it.load_balancer);
    balancers
        .flat_map(|balancer| balancer.ingress.iter().flatten())
        .filter_map(|ingress| ingress.ip.as_ref().or(ingress.hostname.as_ref()))
        .map(|host| host_and_port(host, named.port))
        .collect()
}

/// Puts an IPv6 address in brackets.
pub fn host_and_port(host: &str, port: i32) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}
