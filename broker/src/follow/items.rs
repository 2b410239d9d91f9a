//! Which policies follow, and how they are taken apart into items and put together again.

use geminga_admin::policies::{Effect, Input, Level, Policies, Policy, TABLE, keys};
use serde_json::{Value, json};

use super::book::Part;

/// These speak of a region's own bookies, store and links, or are its operator's to set.
const OWN: [&str; 10] = [
    keys::PERSISTENCE.name,
    keys::BOOKIE_AFFINITY.name,
    keys::OFFLOAD.name,
    keys::REPLICATION.name,
    keys::REPLICATE_MESSAGES.name,
    keys::REPLICATOR_RATE.name,
    keys::ALLOWED_CLUSTERS.name,
    keys::TOTAL_PUBLISH_RATE.name,
    keys::TOTAL_DISPATCH_RATE.name,
    keys::MESSAGE_TRACE.name,
];

fn following(name: &str) -> Option<&'static Policy> {
    TABLE.iter().find(|it| it.name == name && it.effect == Effect::Enforced && !OWN.contains(&name))
}

fn is_map(policy: &Policy, level: Level) -> bool {
    policy.endpoint(level).is_some_and(|endpoint| endpoint.input == Input::Entries)
}

pub(super) fn parts(policies: &Policies, level: Level) -> Vec<(Part, Value)> {
    let mut parts = Vec::new();
    for (name, value) in &policies.0 {
        match following(name) {
            Some(policy) if is_map(policy, level) => {
                let entries = value.as_object().into_iter().flatten();
                parts.extend(entries.map(|(key, value)| (Part::Entry(name.clone(), key.clone()), value.clone())));
            }
            Some(_) => parts.push((Part::Policy(name.clone()), value.clone())),
            None => {}
        }
    }
    parts.retain(|(_, value)| !value.is_null());
    parts
}

/// Sets or removes a part that this region last saw as `seen`. One that has changed since then is left as it is.
pub(crate) fn set_part(
    policies: &mut Policies,
    level: Level,
    part: &Part,
    (seen, value): (Option<&Value>, Option<&Value>),
) -> Result<(), String> {
    let (name, key) = match part {
        Part::Policy(name) => (name, None),
        Part::Entry(name, key) => (name, Some(key)),
        _ => return Err("it is not a policy".into()),
    };
    let known = following(name).filter(|policy| is_map(policy, level) == key.is_some());
    let (policy, endpoint) = known
        .and_then(|policy| Some((policy, policy.endpoint(level)?)))
        .ok_or_else(|| format!("this region does not take the policy {name} from others"))?;
    if let Some(value) = value {
        let whole = key.map_or_else(|| value.clone(), |key| json!({ key: value }));
        policy.accept(&whole, endpoint).map_err(|rejection| rejection.1)?;
    }
    let whole = policies.0.get(name);
    if key.map_or(whole, |key| whole?.get(key)).filter(|it| !it.is_null()) != seen {
        return Ok(());
    }
    let after = match key {
        None => value.cloned(),
        Some(key) => {
            let mut entries = whole.and_then(Value::as_object).cloned().unwrap_or_default();
            entries.remove(key);
            entries.extend(value.map(|value| (key.clone(), value.clone())));
            (!entries.is_empty()).then(|| entries.into())
        }
    };
    policies.0.remove(name);
    policies.0.extend(after.map(|after| (name.clone(), after)));
    Ok(())
}
