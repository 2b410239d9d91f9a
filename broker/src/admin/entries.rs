//! The policies that are maps, and change an entry at a time: permissions, properties and subscriptions' rates.

use geminga_admin::policies::{Level, Policies, Policy, find, keys};
use geminga_admin::shape::Shape;
use http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::answer::{Answer, Refusal, done, empty, json, typed};
use super::call::Call;
use super::policies::{edit, read};
use super::route::{NAMESPACE, Route, TOPIC};
use super::topics::PROPERTIES;

type Entries = Map<String, Value>;

pub(super) fn routes() -> Vec<Route> {
    let (permissions, rates) = (find(&keys::PERMISSIONS), find(&keys::SUBSCRIPTION_RATES));
    let (roles, properties) = (find(&keys::SUBSCRIPTION_PERMISSIONS), find(&keys::PROPERTIES));
    let namespace = |path| format!("{NAMESPACE}/{path}");
    let mut routes = vec![
        Route::new(Method::GET, format!("{TOPIC}/permissions"), "What each role may do, by any grant", granted),
        Route::new(Method::GET, format!("{TOPIC}/{{subscription}}/dispatchRate"), rates.summary, rate)
            .parameters(&["applied"]),
        Route::new(Method::DELETE, namespace("permissions/{subscription}/{role}"), "Revoke a role's use of it", revoke),
        Route::new(Method::PUT, namespace("properties"), "Add properties", move |call: Call| async move {
            let added: Entries = call.body(&PROPERTIES)?.unwrap_or_default();
            change(&call, Level::Namespace, properties, |all| all.extend(added.clone())).await
        })
        .body(PROPERTIES),
        Route::new(Method::DELETE, namespace("properties"), "Remove every property", move |call: Call| async move {
            change(&call, Level::Namespace, properties, Entries::clear).await
        }),
        Route::new(Method::PUT, namespace("property/{key}/{value}"), "Set a property", move |call: Call| async move {
            let set = |all: &mut Entries| _ = all.insert(call.part("key").into(), call.part("value").into());
            change(&call, Level::Namespace, properties, set).await
        }),
        Route::new(Method::GET, namespace("property/{key}"), "A property, as text", property),
        Route::new(Method::DELETE, namespace("property/{key}"), "Remove a property, and show it", property),
    ];
    let maps = [
        (permissions, Level::Namespace, namespace("permissions/{role}"), "role"),
        (permissions, Level::Topic, format!("{TOPIC}/permissions/{{role}}"), "role"),
        (roles, Level::Namespace, namespace("permissions/subscription/{subscription}"), "subscription"),
        (rates, Level::Topic, format!("{TOPIC}/{{subscription}}/dispatchRate"), "subscription"),
    ];
    for (policy, level, path, part) in maps {
        let (Shape::Map(&shape), summary) = (policy.shape, policy.summary) else { continue };
        let set = move |call: Call| async move {
            read(&call, level).await?;
            let value: Value = call.body(&shape)?.ok_or_else(|| Refusal::malformed("the body cannot be empty"))?;
            change(&call, level, policy, |all| _ = all.insert(call.part(part).into(), value.clone())).await
        };
        routes.push(Route::new(Method::POST, &path, summary, set).body(shape));
        if policy.name != roles.name {
            routes.push(Route::new(Method::DELETE, path, summary, move |call: Call| async move {
                change(&call, level, policy, |all| _ = all.remove(call.part(part))).await
            }));
        }
    }
    routes
}

fn entries(policy: &Policy, policies: &Policies) -> Entries {
    policy.value(policies).and_then(Value::as_object).cloned().unwrap_or_default()
}

async fn change(call: &Call, level: Level, policy: &Policy, change: impl Fn(&mut Entries)) -> Answer {
    let apply = |policies: &mut Policies| {
        let mut all = entries(policy, policies);
        change(&mut all);
        policy.set(policies, (!all.is_empty()).then(|| all.into()));
        Ok(())
    };
    edit(call, level, apply).await.map(|()| done())
}

async fn granted(call: Call) -> Answer {
    let mut granted = call.namespace()?.1.policies.get(&keys::PERMISSIONS).unwrap_or_default();
    for (role, actions) in read(&call, Level::Topic).await?.get(&keys::PERMISSIONS).unwrap_or_default() {
        let all = granted.entry(role).or_default();
        all.retain(|action| !actions.contains(action));
        all.extend(actions);
    }
    Ok(json(&granted))
}

async fn revoke(call: Call) -> Answer {
    let (subscription, role) = (call.part("subscription"), call.part("role"));
    change(&call, Level::Namespace, find(&keys::SUBSCRIPTION_PERMISSIONS), |all| {
        all.get_mut(subscription).and_then(Value::as_array_mut).into_iter().for_each(|it| it.retain(|it| it != role));
        all.retain(|_, roles| *roles != json!([]));
    })
    .await
}

async fn property(call: Call) -> Answer {
    let value = call.namespace()?.1.policies.get(&keys::PROPERTIES).and_then(|mut all| all.remove(call.part("key")));
    if call.method == Method::DELETE {
        change(&call, Level::Namespace, find(&keys::PROPERTIES), |all| _ = all.remove(call.part("key"))).await?;
    }
    Ok(typed("text/plain; charset=utf-8", value.unwrap_or_default()))
}

async fn rate(call: Call) -> Answer {
    match entries(find(&keys::SUBSCRIPTION_RATES), &read(&call, Level::Topic).await?).get(call.part("subscription")) {
        Some(rate) => Ok(json(rate)),
        None if call.flag("applied") => {
            let path = format!("{}/subscriptionDispatchRate", super::call::topic_path(&call.topic()?));
            call.to(Method::GET, path, "applied=true").answer().await
        }
        None => Ok(empty(StatusCode::OK)),
    }
}
