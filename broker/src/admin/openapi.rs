//! The OpenAPI document, which follows from the routes.

use http::Method;
use serde_json::{Value, json};

use super::ROUTES;
use super::answer::json;
use super::route::Route;
use super::rules::Rule;

pub(super) fn routes() -> Vec<Route> {
    let serve = async |_| Ok(json(&document()));
    vec![Route::new(Method::GET, "/admin/geminga/openapi.json", "This document", serve).survives_outage()]
}

fn document() -> Value {
    let mut paths = json!({});
    for route in ROUTES.iter() {
        paths[&route.path][route.method.as_str().to_ascii_lowercase()] = operation(route);
    }
    let reason = json!({"type": "object", "properties": {"reason": {"type": "string"}}});
    json!({
        "openapi": "3.0.3",
        "info": {"title": "Geminga's admin API", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{"token": []}, {"password": []}, {}],
        "components": {
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
                "password": {"type": "http", "scheme": "basic"},
            },
            "responses": {"Refusal": {"description": "Why not", "content": {"application/json": {"schema": reason}}}},
        },
    })
}

fn operation(route: &Route) -> Value {
    let named = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameters = named.map(|name| (name, "path")).chain(route.parameters.iter().map(|&name| (name, "query")));
    let parameters = parameters.map(|(name, place)| {
        let schema = match name {
            "domain" => json!({"type": "string", "enum": ["persistent", "non-persistent"]}),
            _ => json!({"type": "string"}),
        };
        json!({"name": name, "in": place, "required": place == "path", "schema": schema})
    });
    let tag = route.path.split('/').nth(3).filter(|part| !["{domain}", "non-persistent", "topic"].contains(part));
    let mut operation = json!({
        "summary": route.summary,
        "x-allowed": route.rule.map(Rule::name),
        "tags": [tag.unwrap_or("topics")],
        "parameters": parameters.collect::<Value>(),
        "responses": {"2XX": {"description": "Done"}, "default": {"$ref": "#/components/responses/Refusal"}},
    });
    if let Some(shape) = route.body {
        operation["requestBody"] = json!({"content": {"application/json": {"schema": shape.schema()}}});
    }
    operation
}

#[test]
fn no_route_hides_another() {
    let mut seen = std::collections::BTreeSet::new();
    for route in ROUTES.iter() {
        let parts: Vec<_> = route.path.split('/').map(|part| if part.starts_with('{') { "*" } else { part }).collect();
        assert!(seen.insert((route.method.as_str(), parts)), "{} {}", route.method, route.path);
    }
}
