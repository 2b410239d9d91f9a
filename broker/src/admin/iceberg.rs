//! A read-only Iceberg REST catalog for each namespace. Its one Iceberg namespace has the same name, less the tenant.

use geminga_lake::table::Format;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, json};
use super::call::Call;
use super::route::Route;
use super::tables;

pub(super) const CATALOG: &str = "/iceberg/{tenant}/{namespace}/v1";
/// Clients try nothing else, and say so themselves.
const ENDPOINTS: [&str; 4] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

pub(super) fn routes() -> Vec<Route> {
    fn route<F: Future<Output = Result<Value, Refusal>> + Send + 'static>(
        path: &str,
        summary: &str,
        handler: fn(Call) -> F,
    ) -> Route {
        let missing = if path.ends_with("{topic}") { "NoSuchTableException" } else { "NoSuchNamespaceException" };
        let answer = move |call| async move { in_icebergs_words(handler(call).await, missing) };
        Route::new(Method::GET, format!("{CATALOG}{path}"), format!("Iceberg's REST catalog: {summary}"), answer)
    }
    vec![
        route("/config", "its configuration", config).parameters(&["warehouse"]),
        route("/namespaces", "its one namespace", namespaces).parameters(&["parent"]),
        route("/namespaces/{schema}", "that namespace's properties", namespace),
        route("/namespaces/{schema}/tables", "the tables", list),
        route("/namespaces/{schema}/tables/{topic}", "a table's metadata", load),
    ]
}

fn in_icebergs_words(outcome: Result<Value, Refusal>, missing: &str) -> Answer {
    match outcome {
        Err(Refusal { status: status @ StatusCode::NOT_FOUND, reason }) => {
            let error = json!({"message": reason, "type": missing, "code": status.as_u16()});
            let mut reply = json(&json!({"error": error, "reason": reason}));
            *reply.status_mut() = status;
            Ok(reply)
        }
        outcome => Ok(json(&outcome?)),
    }
}

/// The catalog's one namespace, if the path names that or none.
fn own_name(call: &Call) -> Result<&str, Refusal> {
    call.namespace()?;
    match (call.part("namespace"), call.part("schema")) {
        (own, asked) if asked.is_empty() || asked == own => Ok(own),
        (own, _) => Err(Refusal::not_found(format!("this catalog has only the namespace {own:?}"))),
    }
}

async fn config(call: Call) -> Result<Value, Refusal> {
    own_name(&call)?;
    Ok(json!({"defaults": {}, "overrides": {}, "endpoints": ENDPOINTS}))
}

async fn namespaces(call: Call) -> Result<Value, Refusal> {
    let top = Some([own_name(&call)?]).filter(|_| call.parameter("parent").is_none_or(|it| it.is_empty()));
    Ok(json!({"namespaces": Vec::from_iter(top)}))
}

async fn namespace(call: Call) -> Result<Value, Refusal> {
    Ok(json!({"namespace": [own_name(&call)?], "properties": {}}))
}

async fn list(call: Call) -> Result<Value, Refusal> {
    let (own, tables) = (own_name(&call)?, tables::all(&call).await?);
    let tables = tables.iter().filter(|it| it.settings.has(Format::Iceberg));
    Ok(
        json!({"identifiers": tables.map(|it| json!({"namespace": [own], "name": it.settings.name})).collect::<Value>()}),
    )
}

async fn load(call: Call) -> Result<Value, Refusal> {
    own_name(&call)?;
    let (found, objects) = (tables::find(&call).await?, tables::objects(&call)?);
    if !found.settings.has(Format::Iceberg) {
        return Err(Refusal::not_found(format!(
            "Topic {}/{} is not an Iceberg table",
            found.namespace, found.settings.name
        )));
    }
    let object = found.iceberg_metadata(&call, &found.id.status(&call.shared.meta).await?).await?;
    let stored = objects.get(&object).await.map_err(|cause| Refusal::unavailable(cause.to_string()))?;
    let metadata: Value = serde_json::from_slice(&stored).map_err(|cause| Refusal::unavailable(cause.to_string()))?;
    Ok(json!({"metadata-location": objects.url(&object), "metadata": metadata, "config": {}}))
}
