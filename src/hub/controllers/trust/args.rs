//! The flags that choose the CA and the serving certificate.

#[derive(clap::Args)]
#[group(id = "trust")]
pub struct Args {
    /// A TLS Secret with a CA of your own [default: roadstead-ca, which the hub generates]
    #[arg(long, value_name = "NAME")]
    pub(super) ca_secret: Option<String>,
    /// A TLS Secret with a certificate to show callers that dial one of its names
    #[arg(long, value_name = "NAME")]
    pub(super) serving_secret: Option<String>,
}
