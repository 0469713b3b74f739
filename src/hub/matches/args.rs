//! The flags that say how much history is kept.

use std::time::Duration;

use anyhow::ensure;

#[derive(clap::Args)]
#[group(id = "history-flags")]
pub struct Args {
    /// How long the record of a match is kept after its end
    #[arg(long, value_name = "SECONDS", default_value_t = 24 * 3600, value_parser = clap::value_parser!(u32).range(1..))]
    history_seconds: u32,
    /// Above this size, the oldest records go early [default: a quarter of --store-quota]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    history_size: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub age: Duration,
    pub bytes: u64,
    /// No record is written while the store uses more than this, so that request ids have the rest.
    pub store_bytes: u64,
}

impl Args {
    pub fn limits(&self, quota: u64) -> anyhow::Result<Limits> {
        let bytes = self.history_size.unwrap_or(quota / 4);
        ensure!(
            bytes <= quota / 2,
            "--history-size: it may be at most half of --store-quota"
        );
        Ok(Limits {
            age: Duration::from_secs(self.history_seconds.into()),
            bytes,
            store_bytes: quota / 4 * 3,
        })
    }
}
