//! The routes that follow from the table of policies.

use geminga_admin::policies::{
    Effect, Endpoint, Input, Level, Policies, Policy, Rejection, TABLE, affinity, find, keys,
};
use geminga_meta::Txn;
use geminga_model::{Domain, TopicName};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, done, empty, json};
use super::call::Call;
use super::fit::{self, flagged};
use super::route::{NAMESPACE, Route, TOPIC};
use crate::catalog::not_found;
use crate::catalog::records::{self, Namespace, encode};

const QUOTA_TYPE: &str = "backlogQuotaType";
const DEFAULT_QUOTA_TYPE: &str = "destination_storage";
/// Every broker holds every namespace's and topic's policies in memory.
const MAX_POLICY_BYTES: usize = 256 << 10;

pub(super) fn routes() -> Vec<Route> {
    let mut routes = vec![
        Route::new(Method::GET, NAMESPACE, "All of a namespace's policies", object),
        Route::new(Method::DELETE, format!("{TOPIC}/policies"), "Remove a topic's policies, but permissions", clear),
    ];
    for (level, base) in [(Level::Namespace, NAMESPACE), (Level::Topic, TOPIC)] {
        routes.extend(At::all(level).flat_map(|at| at.routes(base)));
        let path = format!("{base}/backlogQuotaMap");
        routes.push(Route::new(Method::GET, path, "The backlog quotas", move |call| quotas(call, level)));
    }
    routes
}

/// One policy at one level.
#[derive(Clone, Copy)]
struct At {
    policy: &'static Policy,
    endpoint: &'static Endpoint,
    level: Level,
}

impl At {
    fn all(level: Level) -> impl Iterator<Item = Self> {
        TABLE.iter().filter_map(move |policy| Some(Self { policy, endpoint: policy.endpoint(level)?, level }))
    }

    fn routes(self, base: &str) -> Vec<Route> {
        let Self { policy, endpoint, level } = self;
        let path = format!("{base}/{}", endpoint.path);
        let summary = match policy.effect {
            Effect::Enforced => policy.summary.to_owned(),
            Effect::StoredOnly => format!("{} (stored only)", policy.summary),
            Effect::NotBuilt => format!("{} (cannot be set)", policy.summary),
        };
        let applied: &[_] = if level == Level::Topic && policy.default.is_some() { &["applied"] } else { &[] };
        let get = Route::new(Method::GET, &path, &summary, move |call| self.get(call)).parameters(applied);
        let set = Route::new(endpoint.write.clone(), &path, &summary, move |call| self.set(call));
        let remove = endpoint.removal.map(|removal| {
            Route::new(Method::DELETE, format!("{base}/{removal}"), &summary, move |call| self.remove(call))
        });
        match endpoint.input {
            Input::Body | Input::RequiredBody => [get, set.body(policy.shape)].into_iter().chain(remove).collect(),
            Input::Query => [get, set.parameters(&[endpoint.path])].into_iter().chain(remove).collect(),
            Input::Quota(DEFAULT_QUOTA_TYPE) => {
                [set.body(policy.shape)].into_iter().chain(remove).map(|it| it.parameters(&[QUOTA_TYPE])).collect()
            }
            Input::Entries if level == Level::Namespace => vec![get],
            Input::Quota(_) | Input::Entries => Vec::new(),
        }
    }

    /// The one that a call means, of those that share its route.
    fn meant(self, call: &Call) -> Result<Self, Refusal> {
        let (Input::Quota(_), Some(wanted)) = (self.endpoint.input, call.parameter(QUOTA_TYPE)) else {
            return Ok(self);
        };
        Self::all(self.level)
            .find(|at| matches!(at.endpoint.input, Input::Quota(kind) if kind == wanted))
            .ok_or_else(|| Refusal::malformed(format!("{QUOTA_TYPE} must be destination_storage or message_age")))
    }

    async fn value(self, call: &Call) -> Result<Option<Value>, Refusal> {
        let (shared, policy) = (&call.shared, self.policy);
        let own = policy.value(&read(call, self.level).await?).cloned();
        let is_applied = self.level == Level::Topic && policy.default.is_some() && call.flag("applied");
        let value = if policy.name == keys::REPLICATION.name && (is_applied || self.level == Level::Namespace) {
            let inherited = || policy.value(&call.namespace().ok()?.1.policies).cloned();
            own.or_else(inherited).or(Some(json!([shared.catalog.region()])))
        } else if !is_applied {
            own
        } else if policy.name == keys::SCHEMA_COMPATIBILITY.name {
            Some(json!(shared.schema_strategy(&call.topic()?)))
        } else {
            let default = if policy.name == keys::PERSISTENCE.name {
                let quorum = shared.config.default_quorum;
                Some(json!({
                    "bookkeeperEnsemble": quorum.ensemble(),
                    "bookkeeperWriteQuorum": quorum.write(),
                    "bookkeeperAckQuorum": quorum.ack(),
                    "managedLedgerMaxMarkDeleteRate": 1.0,
                }))
            } else {
                policy.default.clone()
            };
            policy.value(&shared.catalog.policies(&call.topic()?)).cloned().or(default)
        };
        Ok(value.filter(|value| !value.is_null()))
    }

    async fn get(self, call: Call) -> Answer {
        Ok(match self.value(&call).await? {
            Some(mut value) => {
                let stored = Policies([(self.policy.name.into(), value.clone())].into());
                if self.policy.name == keys::BOOKIE_AFFINITY.name {
                    affinity::reveal(&mut value);
                }
                flagged(&call, json(&value), &stored)
            }
            None if self.endpoint.unset.is_null() => empty(self.endpoint.unset_status),
            None => json(&self.endpoint.unset),
        })
    }

    async fn set(self, call: Call) -> Answer {
        let Self { policy, endpoint, level } = self.meant(&call)?;
        let given = match endpoint.input {
            Input::Query => call.parameter(endpoint.path).into(),
            Input::RequiredBody | Input::Quota(_) if call.body.is_empty() => {
                return Err(Refusal::malformed(format!("{}: the body cannot be empty", endpoint.path)));
            }
            _ if policy.effect == Effect::NotBuilt => true.into(),
            _ => call.json()?,
        };
        let value = (!given.is_null()).then(|| policy.accept(&given, endpoint)).transpose();
        // As in Pulsar, a body that cannot be read is reported before a missing topic, and a wrong value after it. A
        // missing namespace is reported last.
        let is_malformed = matches!(value, Err(Rejection(StatusCode::BAD_REQUEST, _)));
        if level == Level::Topic && (!is_malformed || policy.shape.read(&given).is_ok()) {
            read(&call, level).await?;
        }
        let value = value?;
        let mut change = Policies::default();
        policy.set(&mut change, value.clone());
        fit::cluster(&call, &change).await?;
        edit(&call, level, |policies| {
            policy.set(policies, value.clone());
            fit::quotas(&call, level, policies, &change)
        })
        .await?;
        Ok(flagged(&call, empty(endpoint.written), &change))
    }

    async fn remove(self, call: Call) -> Answer {
        let Self { policy, level, .. } = self.meant(&call)?;
        let remove = |policies: &mut Policies| {
            policy.set(policies, None);
            Ok(())
        };
        edit(&call, level, remove).await.map(|()| done())
    }
}

async fn quotas(call: Call, level: Level) -> Answer {
    let mut quotas = json!({});
    for at in At::all(level) {
        if let Input::Quota(kind) = at.endpoint.input
            && let Some(quota) = at.value(&call).await?
        {
            quotas[kind] = quota;
        }
    }
    Ok(json(&quotas))
}

async fn object(call: Call) -> Answer {
    let ((name, namespace, _), catalog) = (call.namespace()?, &call.shared.catalog);
    let mut object = namespace.policies.to_object(&call.shared.cluster.name);
    let granted = catalog.with_policies_in(&name).into_iter().filter_map(|topic| {
        Some((topic.to_string(), find(&keys::PERMISSIONS).value(&catalog.topic_policies(&topic).0)?.clone()))
    });
    object["auth_policies"]["destination_auth"] = granted.collect();
    if object.get("replication_clusters").is_none() {
        object["replication_clusters"] = json!([catalog.region()]);
    }
    object["bundles"] = super::bundles::shown(&namespace);
    object["latency_stats_sample_rate"] = json!({});
    object["deleted"] = namespace.deleting.into();
    object["migrated"] = false.into();
    Ok(flagged(&call, json(&object), &namespace.policies))
}

async fn clear(call: Call) -> Answer {
    let clear = |policies: &mut Policies| {
        policies.0.retain(|name, _| name == keys::PERMISSIONS.name);
        Ok(())
    };
    edit(&call, Level::Topic, clear).await.map(|()| done())
}

/// The call's topic, if it is one that can have policies, and the key that exists for as long as it does.
async fn holder(call: &Call) -> Result<(TopicName, String), Refusal> {
    let (topic, catalog) = (call.topic()?, &call.shared.catalog);
    if topic.as_partition().is_some() {
        Err(Refusal::invalid("Not allowed to set/get topic policy for a partition: use its partitioned topic"))
    } else if catalog.partitioned(&topic).is_some() {
        Ok((topic.clone(), records::partitioned_key(&topic)))
    } else if catalog.exists(&topic).await? {
        Ok((topic.clone(), geminga_topic::keys::record(&topic)))
    } else {
        let key = holder_of_grants(call, &topic).await?.ok_or_else(|| not_found(&topic))?;
        Ok((topic, key))
    }
}

/// A stream topic has the grants on its name, and no other policy. They outlast it, until they are revoked.
async fn holder_of_grants(call: &Call, topic: &TopicName) -> Result<Option<String>, Refusal> {
    let is_about_grants = call.path.split('/').filter(|part| !part.is_empty()).nth(6) == Some("permissions");
    if !is_about_grants || topic.domain() != Domain::Persistent {
        return Ok(None);
    }
    let stream = geminga_stream::keys::topic(topic.namespace(), topic.local());
    if call.shared.meta.get(&stream).await?.is_some() {
        return Ok(Some(stream));
    }
    let is_left = call.shared.catalog.topic_policies(topic).1 > 0 && call.method != Method::POST;
    Ok(is_left.then(|| records::topic_policies_key(topic)))
}

/// The policies that are set on the call's namespace or topic itself.
pub(super) async fn read(call: &Call, level: Level) -> Result<Policies, Refusal> {
    if level == Level::Namespace {
        return Ok(call.namespace()?.1.policies.clone());
    }
    let (topic, _) = holder(call).await?;
    Ok(if call.flag("isGlobal") { Policies::default() } else { call.shared.catalog.topic_policies(&topic).0 })
}

/// Changes the policies of the call's namespace or topic.
pub(super) async fn edit(
    call: &Call,
    level: Level,
    change: impl Fn(&mut Policies) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    if call.flag("isGlobal") {
        return Err(Refusal::not_built("Geminga does not support global topic policies: leave out isGlobal"));
    }
    loop {
        let (name, namespace, version) = call.namespace()?;
        let (listed, relisted);
        let txn = if level == Level::Namespace {
            let (key, mut namespace) = (records::namespace_key(&name), Namespace::clone(&namespace));
            listed = namespace.policies.get(&keys::REPLICATION);
            change(&mut namespace.policies)?;
            relisted = namespace.policies.get(&keys::REPLICATION);
            check_size(&namespace.policies)?;
            Txn::new().if_version(&key, version).put(key, encode(&namespace))
        } else {
            let (topic, existence) = holder(call).await?;
            let (mut policies, version) = call.shared.catalog.topic_policies(&topic);
            listed = policies.get(&keys::REPLICATION);
            change(&mut policies)?;
            relisted = policies.get(&keys::REPLICATION);
            check_size(&policies)?;
            let key = records::topic_policies_key(&topic);
            let txn = Txn::new().if_exists(existence).if_version(&key, version);
            if policies.0.is_empty() { txn.delete(key) } else { txn.put(key, encode(&policies)) }
        };
        let may_unlink = listed != relisted && call.shared.catalog.linked(name.as_str()).contains_key(&name);
        if call.commit(txn).await? {
            if may_unlink {
                super::follow::await_look(call, &name).await;
            }
            return Ok(());
        }
    }
}

pub(super) fn check_size(policies: &Policies) -> Result<(), Refusal> {
    match encode(policies).len() {
        ..=MAX_POLICY_BYTES => Ok(()),
        bytes => {
            Err(Refusal::invalid(format!("the policies would have {bytes} bytes, and may have {MAX_POLICY_BYTES}")))
        }
    }
}
