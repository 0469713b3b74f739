//! The flags that concern members and their estimators.

use super::pod_settings::PodSettings;

#[derive(clap::Args, Clone)]
#[group(id = "registration")]
pub struct Args {
    /// A DNS name or IP address at which callers reach the hub; may be repeated
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    pub tls_san: Vec<String>,
    /// The image that estimators run
    #[arg(long, value_name = "IMAGE", required_unless_present = "uninstall")]
    pub(super) estimator_image: Option<String>,
    /// Estimator pods' labels, annotations, imagePullSecrets, imagePullPolicy, resources,
    /// nodeSelector, tolerations, affinity, topologySpreadConstraints and priorityClassName
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = PodSettings::parse)]
    pub(super) estimator_pod: Box<PodSettings>,
    /// Let members' kubeconfigs skip TLS verification, run programs and read files in our pods
    #[arg(long)]
    pub allow_unsafe_kubeconfig: bool,
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    match rustls::pki_types::ServerName::try_from(text.strip_prefix("*.").unwrap_or(text)) {
        Ok(_) => Ok(text.into()),
        Err(_) => Err("expected a DNS name or an IP address, without a scheme or a port"),
    }
}
