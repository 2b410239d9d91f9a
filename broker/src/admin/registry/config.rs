//! The compatibility level of a namespace's registry and of each subject, and their mode, which is fixed.

use geminga_schema::Level;
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::subjects::written;
use super::{guard, refused, registry, route};
use crate::admin::answer::{Answer, Refusal, json};
use crate::admin::call::Call;
use crate::admin::route::Route;

pub(super) fn routes() -> Vec<Route> {
    let of = |rest: &str| {
        let (config, mode) = (format!("/config{rest}"), format!("/mode{rest}"));
        [
            route(Method::GET, &config, "The compatibility level", show).parameters(&["defaultToGlobal"]),
            route(Method::PUT, &config, "Set the compatibility level", set),
            route(Method::DELETE, &config, "Clear the compatibility level", clear),
            route(Method::GET, &mode, "Always READWRITE", async |call: Call| {
                registry(&call).map(|_| json(&json!({"mode": "READWRITE"})))
            }),
        ]
    };
    ["", "/{subject}"].into_iter().flat_map(of).collect()
}

fn subject(call: &Call) -> Option<&str> {
    Some(call.part("subject")).filter(|name| !name.is_empty())
}

async fn show(call: Call) -> Answer {
    let registry = registry(&call)?;
    let own = match subject(&call) {
        Some(name) => registry.subject(name).await?.level,
        None => None,
    };
    if own.is_none() && subject(&call).is_some() && !call.flag("defaultToGlobal") {
        return Err(refused(40408, "The subject does not have subject-level compatibility configured"));
    }
    Ok(json(&json!({"compatibilityLevel": own.or(registry.level().await?).unwrap_or_default()})))
}

/// Returns what it was.
async fn change(call: &Call, level: Option<Level>) -> Result<Option<Level>, Refusal> {
    written(call, registry(call)?.set_level(subject(call), level, &guard(call)?).await).await
}

async fn set(call: Call) -> Answer {
    let body = call.json()?;
    let mut given = body.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    if let Some((name, _)) = given.find(|(name, _)| !["compatibility", "compatibilityLevel"].contains(&name.as_str())) {
        return Err(refused(42203, &format!("Geminga has only the setting \"compatibility\", not {name:.100}")));
    }
    let text = body["compatibility"].as_str().or(body["compatibilityLevel"].as_str()).unwrap_or_default();
    let level = Level::deserialize(Value::from(text.to_ascii_uppercase()))
        .map_err(|cause| refused(42203, &format!("Invalid compatibility level: {:.300}", cause.to_string())))?;
    change(&call, Some(level)).await?;
    Ok(json(&json!({"compatibility": level})))
}

async fn clear(call: Call) -> Answer {
    match (change(&call, None).await?, subject(&call)) {
        (None, Some(name)) => Err(geminga_schema::RegistryError::no_subject(name).into()),
        (before, _) => Ok(json(&json!({"compatibilityLevel": before.unwrap_or_default()}))),
    }
}
