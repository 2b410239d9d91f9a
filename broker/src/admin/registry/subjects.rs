//! Subjects and their versions.

use geminga_admin::policies::keys;
use geminga_auth::Need;
use geminga_schema::{Entry, Format, Reference, RegistryError, Revision};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{bare, guard, need_to_read, page, permit, refused, registry, route, shown, topic_of};
use crate::admin::answer::{Answer, Refusal, json};
use crate::admin::call::Call;
use crate::admin::route::Route;

pub(super) fn routes() -> Vec<Route> {
    let (subject, versions) = ("/subjects/{subject}", "/subjects/{subject}/versions");
    let one = |rest| format!("{versions}/{{version}}{rest}");
    let (listed, shaped) = (["deleted", "offset", "limit"], ["deleted", "format"]);
    vec![
        route(Method::GET, "/subjects", "The subjects", all).parameters(&[
            "subjectPrefix",
            "deleted",
            "deletedOnly",
            "offset",
            "limit",
        ]),
        route(Method::POST, subject, "The version that equals a schema", lookup).parameters(&shaped),
        route(Method::DELETE, subject, "Delete every version", delete).parameters(&["permanent"]).once(),
        route(Method::GET, versions, "A subject's versions", numbers).parameters(&listed),
        route(Method::POST, versions, "Add a version, if it is compatible, and get its id", register),
        route(Method::GET, &one(""), "One version, or `latest`", async |call| Ok(json(&version(&call).await?)))
            .parameters(&shaped),
        route(Method::DELETE, &one(""), "Delete one version", delete).parameters(&["permanent"]).once(),
        route(Method::GET, &one("/schema"), "A version's text", async |call| bare(&version(&call).await?))
            .parameters(&shaped),
        route(Method::GET, &one("/referencedby"), "The ids that refer to a version", users).parameters(&listed[1..]),
        route(Method::POST, &format!("/compatibility{versions}"), "Whether a schema could be added", test),
        route(Method::POST, &format!("/compatibility{}", one("")), "Whether it could follow one version", test),
    ]
}

/// The version that the path names, if it names one. -1 is the latest.
fn named_version(call: &Call) -> Result<Option<i64>, Refusal> {
    match call.part("version") {
        "" => Ok(None),
        "latest" | "-1" => Ok(Some(-1)),
        text => text
            .parse::<i32>()
            .ok()
            .filter(|number| *number > 0)
            .map(|number| Some(number.into()))
            .ok_or_else(|| refused(42202, "a version is a number from 1 to 2147483647, or \"latest\"")),
    }
}

/// The schema in the body. Its sender may read the subjects that it refers to.
async fn submitted(call: &Call) -> Result<Entry, Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        schema: String,
        schema_type: Option<Format>,
        references: Option<Vec<Reference>>,
        metadata: Option<Value>,
        rule_set: Option<Value>,
        id: Option<i64>,
        version: Option<i64>,
    }
    let body: Body = serde_json::from_value(call.json()?)
        .map_err(|cause| refused(42201, &format!("Invalid schema: {:.500}", cause.to_string())))?;
    if body.metadata.is_some() || body.rule_set.is_some() {
        return Err(refused(42201, "Geminga keeps no metadata or rules with a schema"));
    }
    if body.id.max(body.version).is_some_and(|number| number > 0) {
        return Err(refused(42205, "Geminga has no import mode: it chooses ids and versions itself"));
    }
    let references = body.references.unwrap_or_default();
    for reference in &references {
        permit(call, need_to_read(call, Some(&reference.subject))).await?;
    }
    Ok(Entry { schema_type: body.schema_type.unwrap_or_default(), schema: body.schema, references })
}

async fn described(call: &Call, revision: &Revision) -> Result<Value, Refusal> {
    let mut all = shown(call, revision.id).await?;
    (all["subject"], all["version"], all["id"]) =
        (call.part("subject").into(), revision.version.into(), revision.id.into());
    Ok(all)
}

async fn named(call: &Call) -> Result<Revision, Refusal> {
    let (name, number) = (call.part("subject"), named_version(call)?.unwrap_or(-1));
    Ok(registry(call)?.subject(name).await?.find(name, number, call.flag("deleted"))?.clone())
}

async fn version(call: &Call) -> Result<Value, Refusal> {
    described(call, &named(call).await?).await
}

async fn all(call: Call) -> Answer {
    // That prefix stands for every context.
    let prefix = call.parameter("subjectPrefix").filter(|prefix| prefix != ":*:").unwrap_or_default();
    let mut subjects = registry(&call)?.subjects().await?;
    subjects.retain(|(name, line)| {
        let (is_live, exists) = (line.live().next().is_some(), !line.revisions.is_empty());
        name.starts_with(&prefix)
            && exists
            && if call.flag("deletedOnly") { !is_live } else { is_live || call.flag("deleted") }
    });
    page(&call, subjects.iter().map(|(name, _)| name))
}

async fn numbers(call: Call) -> Answer {
    let (name, is_deleted_only) = (call.part("subject"), call.flag("deletedOnly"));
    let (line, with_deleted) = (registry(&call)?.subject(name).await?, is_deleted_only || call.flag("deleted"));
    line.find(name, -1, with_deleted)?;
    page(&call, line.shown(with_deleted).filter(|it| it.is_deleted || !is_deleted_only).map(|it| it.version))
}

async fn lookup(call: Call) -> Answer {
    let found = registry(&call)?.lookup(call.part("subject"), submitted(&call).await?, call.flag("deleted")).await?;
    Ok(json(&described(&call, &found).await?))
}

async fn register(call: Call) -> Answer {
    let (registry, name, entry) = (registry(&call)?, call.part("subject"), submitted(&call).await?);
    // Serializers register their schema at every start. That needs no right to add one, and goes on in a migration.
    let revision = match registry.lookup(name, entry.clone(), false).await {
        Err(RegistryError::Refused(40401 | 40403, _)) => {
            let policy =
                topic_of(&call, name).and_then(|it| call.shared.catalog.policies(&it).get(&keys::SCHEMA_AUTO_UPDATE));
            if policy == Some(false) {
                permit(&call, Some(Need::TenantAdmin(call.part("tenant").into()))).await?;
            }
            registry.register(name, entry, &guard(&call)?).await
        }
        known => known,
    };
    Ok(json(&json!({"id": written(&call, revision).await?.id})))
}

/// Brings the catalog up to date if a write's guard has failed.
pub(super) async fn written<T>(call: &Call, outcome: Result<T, RegistryError>) -> Result<T, Refusal> {
    if matches!(outcome, Err(RegistryError::Superseded)) {
        call.shared.catalog.catch_up().await;
    }
    Ok(outcome?)
}

async fn delete(call: Call) -> Answer {
    let (registry, only) = (registry(&call)?, named_version(&call)?);
    let deleted = registry.delete(call.part("subject"), only, call.flag("permanent"), &guard(&call)?).await;
    let deleted = written(&call, deleted).await?;
    Ok(if only.is_some() { json(&deleted.first()) } else { json(&deleted) })
}

async fn users(call: Call) -> Answer {
    let users = registry(&call)?.users(call.part("subject"), &named(&call).await?).await?;
    page(&call, users.into_iter().map(|(_, id)| id).collect::<std::collections::BTreeSet<_>>())
}

async fn test(call: Call) -> Answer {
    let (registry, entry) = (registry(&call)?, submitted(&call).await?);
    let objection = registry.objection(call.part("subject"), named_version(&call)?, entry).await?;
    Ok(json(&json!({"is_compatible": objection.is_none(), "messages": objection.as_slice()})))
}
