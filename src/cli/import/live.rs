//! Reads objects from a cluster. It only makes list requests, and never reads a Secret.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams};
use roadstead_platform::cluster::with_deadline;
use roadstead_platform::globals::Globals;

use super::agones::SET_LABEL;
use super::source::{KINDS, Kind, Source};

const PAGE_SIZE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn read(globals: &Globals, all_namespaces: bool) -> Result<Vec<Source>> {
    let client = (globals.client().await).context("without -f, import reads a cluster")?;
    let namespace = (globals.namespace.as_deref()).unwrap_or(client.default_namespace());
    let mut sources = Vec::new();
    for (kind, [group, version, name, plural]) in KINDS {
        let gvk = GroupVersionKind::gvk(group, version, name);
        let resource = ApiResource::from_gvk_with_plural(&gvk, plural);
        let api: Api<DynamicObject> = match all_namespaces {
            true => Api::all_with(client.clone(), &resource),
            false => Api::namespaced_with(client.clone(), namespace, &resource),
        };
        let mut params = ListParams::default().limit(PAGE_SIZE);
        if kind == Kind::Server {
            params = params.labels(&format!("!{SET_LABEL}"));
        }
        loop {
            let page = match with_deadline(PAGE_TIMEOUT, api.list(&params)).await {
                Ok(page) => page,
                // The cluster does not have this kind.
                Err(error) if error.code == Some(404) => break,
                Err(error) => bail!("cannot list {plural}.{group}: {error}"),
            };
            for object in page.items {
                sources.push(Source::new(None, serde_json::to_value(object)?));
            }
            params.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    Ok(sources)
}
