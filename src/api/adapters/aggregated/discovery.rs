//! The discovery and OpenAPI documents that an API server fetches from an extension server.
//!
//! Anyone may read them. They are the same in every installation, and an extension that does not
//! answer holds up the deletion of every namespace.

use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::schema::SCHEMA;
use crate::api_group::{Group, KIND, RESOURCE};

/// `/apis` is left out, so the API server builds its aggregated discovery from these.
pub fn routes(groups: &[Group]) -> Router {
    let mut index = json!({});
    // Only version 3 has the schema, but the API server logs an error every minute without version
    // 2.
    let version_2 = json!({"swagger": "2.0", "info": info(), "paths": {}});
    let mut documents = vec![("/openapi/v2".to_owned(), version_2)];
    for &group in groups {
        let path = format!("apis/{}/v1", group.name());
        let url = format!("/openapi/v3/{path}");
        index[&path] = json!({"serverRelativeURL": url});
        documents.extend([
            (format!("/{path}"), resources(group)),
            (url, openapi(group)),
        ]);
    }
    documents.push(("/openapi/v3".into(), json!({"paths": index})));
    (documents.into_iter()).fold(Router::new(), |routes, (path, document)| {
        routes.route(
            &path,
            get(move || std::future::ready(Json(document.clone()))),
        )
    })
}

fn info() -> Value {
    json!({"title": "Roadstead", "version": "v1"})
}

/// The only verb is create, so the garbage collector and the namespace controller skip this
/// resource.
fn resources(group: Group) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": format!("{}/v1", group.name()),
        "resources": [{
            "name": RESOURCE,
            "singularName": KIND.to_lowercase(),
            "shortNames": ["gsa"],
            "kind": KIND,
            "namespaced": true,
            "verbs": ["create"],
        }],
    })
}

fn openapi(group: Group) -> Value {
    let kind = json!({"group": group.name(), "version": "v1", "kind": KIND});
    let reversed: Vec<_> = group.name().rsplit('.').collect();
    let name = format!("{}.v1.{KIND}", reversed.join("."));
    let reference = format!("#/components/schemas/{name}");
    let content = json!({"application/json": {"schema": {"$ref": reference}}});
    let mut schema = SCHEMA.clone();
    schema["x-kubernetes-group-version-kind"] = json!([kind]);
    let parameter = |name: &str, location: &str| {
        let schema = json!({"type": "string"});
        json!({"name": name, "in": location, "required": location == "path", "schema": schema})
    };
    json!({
        "openapi": "3.0.0",
        "info": info(),
        "paths": {group.path(): {
            "parameters": [parameter("namespace", "path")],
            "post": {
                "parameters": [parameter("dryRun", "query"), parameter("fieldValidation", "query")],
                "requestBody": {"required": true, "content": content},
                "responses": {"201": {"description": "Created", "content": content}},
                "x-kubernetes-action": "post",
                "x-kubernetes-group-version-kind": kind,
            },
            // kubectl looks only here to learn that the server validates fields. Failing that it
            // lists the cluster's CRDs, which a matchmaker may not.
            "patch": {
                "description": "Always refused. A GameServerAllocation can only be created.",
                "parameters": [parameter("fieldValidation", "query")],
                "responses": {"405": {"description": "Method Not Allowed"}},
                "x-kubernetes-action": "patch",
                "x-kubernetes-group-version-kind": kind,
            },
        }},
        "components": {"schemas": {name: schema}},
    })
}
