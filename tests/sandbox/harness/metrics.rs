//! Reads a role's `/metrics`.

use std::time::Duration;

pub struct Metrics(pub String);

impl Metrics {
    pub async fn scrape(ops_url: &str) -> anyhow::Result<Self> {
        get(ops_url, "/metrics").await.map(Self)
    }

    /// The total of the series that have this full name and these labels; zero if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let samples = self
            .0
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| {
                let has = |pair: String| series.split(['{', ',', '}']).any(|label| label == pair);
                labels
                    .iter()
                    .all(|(key, value)| has(format!("{key}=\"{value}\"")))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum()
    }
}

pub async fn get(ops_url: &str, path: &str) -> anyhow::Result<String> {
    super::install_crypto();
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_secs(10))
        .build()?;
    Ok(client
        .get(format!("{ops_url}{path}"))
        .send()
        .await?
        .error_for_status()?
        .text()
        .await?)
}
