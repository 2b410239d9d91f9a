//! The routes of the region itself: clusters, routes and migrations.

use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{API_PATH, Answer, Call, json};
use crate::error::Refusal;
use crate::records::Scope;

/// Each with its method, its path below [`API_PATH`], and what it does. `{scope}` is a tenant, or tenant/namespace.
const ROUTES: &[(&str, &str, &str)] = &[
    ("GET", "clusters", "The region's clusters"),
    ("POST", "clusters", "Register a cluster"),
    ("GET", "clusters/{cluster}", "One cluster"),
    ("PATCH", "clusters/{cluster}", "Label, weigh, dedicate, cordon, drain or open a cluster"),
    ("DELETE", "clusters/{cluster}", "Take an empty cluster out of the region"),
    ("GET", "region-nodes", "The lookup nodes, and the members of the region's metastore"),
    ("GET", "routes", "Every route"),
    ("GET", "routes/{scope}", "The cluster that a tenant or namespace is routed to"),
    ("PUT", "routes/{scope}", "Choose the cluster of one that does not exist yet"),
    ("POST", "migration-plans", "Check a migration, and estimate it"),
    ("GET", "migrations", "The latest migration of each tenant and namespace"),
    ("POST", "migrations", "Start a migration"),
    ("GET", "migrations/{scope}", "How far a migration has come"),
    ("PATCH", "migrations/{scope}", "Change its rate"),
    ("DELETE", "migrations/{scope}", "Abort it"),
    ("DELETE", "retained/{scope}", "Finalize: delete what former clusters have kept"),
];

pub(super) fn has(parts: &[&str]) -> bool {
    ROUTES.iter().any(|(_, path, _)| path.split('/').next() == parts.first().copied())
}

fn body<T: DeserializeOwned>(call: &Call) -> Result<T, Refusal> {
    serde_json::from_slice(&call.body).map_err(|cause| Refusal::malformed(format!("the body is not valid: {cause}")))
}

pub(super) async fn answer(call: &Call, parts: &[&str]) -> Answer {
    let (shared, scope) = (&call.shared, || parts[1..].join("/").parse::<Scope>());
    // These answer from what the node last saw, if need be.
    if call.method == Method::GET && matches!(parts[0], "routes" | "clusters") {
        shared.refresh().await;
        match parts {
            ["routes"] => return Ok(json(&shared.all_routes())),
            ["routes", ..] => return Ok(json(&shared.route(scope()?)?)),
            ["clusters"] => return Ok(json(&shared.describe_all().await)),
            ["clusters", name] => return Ok(json(&shared.describe(&*shared.directory.cluster(name)?).await)),
            _ => {}
        }
    }
    let work = async {
        shared.directory.catch_up().await;
        Ok(match (call.method.as_str(), parts) {
            ("POST", ["clusters"]) => json(&shared.register(body(call)?).await?),
            ("PATCH", ["clusters", name]) => json(&shared.change_cluster(name, body(call)?).await?),
            ("DELETE", ["clusters", name]) => json(&shared.remove_cluster(name).await?),
            ("PUT", ["routes", _, ..]) => json(&shared.set_route(scope()?, body(call)?).await?),
            ("POST", ["migration-plans"]) => json(&shared.plan(&body(call)?, None).await?),
            ("GET", ["migrations"]) => json(&shared.migrations().await?),
            ("POST", ["migrations"]) => json(&shared.start_migration(&body(call)?, None).await?),
            ("GET", ["migrations", ..]) => json(&shared.migration(&scope()?).await?),
            ("PATCH", ["migrations", _, ..]) => json(&shared.set_rate(&scope()?, body(call)?).await?),
            ("DELETE", ["migrations", _, ..]) => json(&shared.abort(&scope()?).await?),
            ("DELETE", ["retained", _, ..]) => json(&shared.finalize(&scope()?).await?),
            (method, _) => {
                let reason = format!("{API_PATH}/{} does not take {method}", parts.join("/"));
                return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, reason));
            }
        })
    };
    shared.patiently(work).await
}

/// A broker's document, with the region's routes added.
pub(super) async fn openapi(call: &Call) -> Answer {
    let reply = call.send_anywhere().await?;
    let Ok(mut document @ Value::Object(_)) = serde_json::from_slice(reply.body()) else { return Ok(reply) };
    for (method, path, summary) in ROUTES {
        let named = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters =
            named.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        document["paths"][format!("{API_PATH}/{path}")][method.to_ascii_lowercase()] = json!({
            "summary": summary,
            "tags": ["region"],
            "x-allowed": "superuser",
            "parameters": parameters.collect::<Value>(),
            "responses": {"2XX": {"description": "Done"}, "default": {"$ref": "#/components/responses/Refusal"}},
        });
    }
    Ok(if reply.status().is_success() { json(&document) } else { reply })
}
