//! The hub's API server in memory, as far as the journal writes to it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio::time::sleep;

#[derive(Default)]
pub struct Contents {
    pub pages: Vec<ConfigMap>,
    pub delay: Duration,
    pub is_down: bool,
}

#[derive(Clone, Default)]
pub struct FakePages(pub Arc<Mutex<Contents>>);

impl FakePages {
    pub async fn create(self, mut page: ConfigMap) -> Result<(), String> {
        let delay = self.0.lock().delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let mut contents = self.0.lock();
        if contents.is_down {
            return Err("it is down".into());
        }
        page.metadata.name = Some(format!("page-{}", contents.pages.len()));
        contents.pages.push(page);
        Ok(())
    }

    pub fn pages(&self) -> Vec<ConfigMap> {
        self.0.lock().pages.clone()
    }
}
