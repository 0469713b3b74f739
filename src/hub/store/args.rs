//! The flags that say where the store is.

use roadstead_platform::transport;

#[derive(clap::Args)]
#[group(id = "store-flags")]
pub struct Args {
    /// Every member of the etcd that keeps the request ids
    #[arg(long, value_name = "HOST:PORT", required_unless_present = "uninstall", value_delimiter = ',', value_parser = parse_endpoint)]
    pub store: Vec<String>,
    /// A Secret with ca.crt, tls.crt and tls.key for an etcd of your own [default: the hub's CA]
    #[arg(long, value_name = "NAME")]
    pub store_secret: Option<String>,
    /// What the hub's keys begin with; two federations must not share one
    #[arg(long, value_name = "PREFIX", default_value = "/roadstead")]
    pub store_prefix: String,
    /// The size at which etcd refuses writes, so that the hub can warn before that
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 30)]
    pub store_quota: u64,
}

fn parse_endpoint(text: &str) -> Result<String, String> {
    let address = text
        .trim()
        .trim_start_matches("https://")
        .trim_end_matches('/');
    match transport::split_address(address) {
        Some(_) => Ok(address.to_owned()),
        None => Err("expected HOST:PORT, where etcd serves TLS".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_may_be_written_as_etcd_writes_it() {
        for (text, expected) in [
            ("etcd-0.db:2379", Some("etcd-0.db:2379")),
            (" https://10.0.0.1:2379/", Some("10.0.0.1:2379")),
            ("[::1]:2379", Some("[::1]:2379")),
            ("http://etcd:2379", None),
            ("etcd", None),
        ] {
            assert_eq!(parse_endpoint(text).ok().as_deref(), expected, "{text}");
        }
    }
}
