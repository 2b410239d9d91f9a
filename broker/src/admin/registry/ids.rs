//! Schemas by their ids.

use geminga_schema::RegistryError;
use http::Method;
use serde_json::{Value, json};

use super::{bare, need_to_read, page, permit, registry, route, shown};
use crate::admin::answer::{Answer, Refusal, json};
use crate::admin::call::Call;
use crate::admin::route::Route;

pub(super) fn routes() -> Vec<Route> {
    let (shaped, listed) = (["subject", "format"], ["deleted", "offset", "limit"]);
    let types = async |call: Call| registry(&call).map(|_| json(&["AVRO", "JSON", "PROTOBUF"]));
    vec![
        route(Method::GET, "/schemas/types", "The formats of schemas", types),
        route(Method::GET, "/schemas/ids/{id}", "A schema", async |call| Ok(json(&schema(&call).await?)))
            .parameters(&shaped),
        route(Method::GET, "/schemas/ids/{id}/schema", "A schema's text", async |call| bare(&schema(&call).await?))
            .parameters(&shaped),
        route(Method::GET, "/schemas/ids/{id}/subjects", "The subjects that have a schema", subjects)
            .parameters(&listed),
        route(Method::GET, "/schemas/ids/{id}/versions", "The versions that are a schema", versions)
            .parameters(&listed),
    ]
}

fn id(call: &Call) -> Result<u32, Refusal> {
    Ok(call.part("id").parse().map_err(|_| RegistryError::no_schema())?)
}

/// Whoever was admitted for the subject in the query gets only the schemas that are in it.
async fn schema(call: &Call) -> Result<Value, Refusal> {
    let (registry, id) = (registry(call)?, id(call)?);
    let line = match call.parameter("subject") {
        Some(subject) => registry.subject(&subject).await.unwrap_or_default(),
        None => Default::default(),
    };
    if !line.revisions.iter().any(|revision| revision.id == id) {
        permit(call, need_to_read(call, None)).await?;
    }
    shown(call, id).await
}

/// Each subject and version that is the schema.
async fn places(call: &Call) -> Result<Vec<(String, i64)>, Refusal> {
    let (registry, id, with_deleted) = (registry(call)?, id(call)?, call.flag("deleted"));
    registry.entry(id).await?.ok_or_else(RegistryError::no_schema)?;
    let subjects = registry.subjects().await?;
    let all = subjects.iter().flat_map(|(name, line)| line.shown(with_deleted).map(move |revision| (name, revision)));
    Ok(all.filter(|(_, revision)| revision.id == id).map(|(name, revision)| (name.clone(), revision.version)).collect())
}

async fn subjects(call: Call) -> Answer {
    let mut names: Vec<_> = places(&call).await?.into_iter().map(|(name, _)| name).collect();
    names.dedup();
    page(&call, names)
}

async fn versions(call: Call) -> Answer {
    page(&call, places(&call).await?.into_iter().map(|(name, version)| json!({"subject": name, "version": version})))
}
