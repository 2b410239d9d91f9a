//! Creating, listing and deleting namespaces.

use geminga_admin::policies::{Level, Policies, TABLE, keys::REPLICATION};
use geminga_admin::shape::{Field, Shape};
use geminga_meta::Txn;
use geminga_migrate::{Stage, forget_namespace, move_key};
use geminga_model::Domain;
use geminga_stream::keys as stream_keys;
use http::Method;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, done, json};
use super::call::{Call, topic_path};
use super::clusters::names_under;
use super::forward::answer_all;
use super::route::{NAMESPACE, Route};
use super::{fit, migration, policies, tenants, topics};
use crate::balance::MAX_BUNDLES_PER_NAMESPACE;
use crate::catalog::records::{self, Namespace, encode};

pub(super) const DEFAULT_BUNDLES: u32 = 4;
const BUNDLES: Shape =
    Shape::Object(&[Field::new("numBundles", Shape::Int), Field::new("boundaries", Shape::Set(&Shape::Text))]);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/admin/v2/namespaces/{tenant}", "A tenant's namespaces", list),
        Route::new(Method::PUT, NAMESPACE, "Create a namespace, with any policies", create),
        Route::new(Method::DELETE, NAMESPACE, "Delete a namespace", delete).parameters(&["force"]),
        Route::new(Method::GET, format!("{NAMESPACE}/topics"), "A namespace's topics", list_topics)
            .parameters(&["mode"]),
    ]
}

async fn list(call: Call) -> Answer {
    tenants::read(&call).await?;
    let tenant = call.part("tenant");
    let names = names_under(&call, &tenants::namespaces(&call)).await?;
    let has_left = |name: &String| call.shared.catalog.move_record(name).is_some_and(|(it, _)| it.stage == Stage::Left);
    Ok(json(&names.iter().map(|name| format!("{tenant}/{name}")).filter(|name| !has_left(name)).collect::<Vec<_>>()))
}

/// A namespace with the bundles that a request asks for, by their boundaries or their number.
fn with_bundles(given: &Value) -> Result<Namespace, Refusal> {
    let given = if given.is_null() { json!({}) } else { BUNDLES.read(given).map_err(Refusal::malformed)? };
    let boundaries = given["boundaries"].as_array().filter(|boundaries| !boundaries.is_empty());
    let count = given["numBundles"].as_u64().filter(|&count| count > 0).map_or(DEFAULT_BUNDLES, |count| count as u32);
    if boundaries.map_or(count as usize, |it| it.len() - 1) > MAX_BUNDLES_PER_NAMESPACE {
        return Err(Refusal::invalid(format!("a namespace may have {MAX_BUNDLES_PER_NAMESPACE} bundles")));
    }
    let Some(boundaries) = boundaries else { return Ok(Namespace::with_bundles(count)) };
    let hashes = boundaries.iter().map(|it| u32::from_str_radix(it.as_str()?.strip_prefix("0x")?, 16).ok());
    match hashes.collect::<Option<Vec<_>>>().filter(|it| it.is_sorted_by(|a, b| a < b)).as_deref() {
        Some([starts @ .., u32::MAX]) if starts.first() == Some(&0) => {
            Ok(Namespace { bundles: starts.into(), ..Namespace::default() })
        }
        _ => Err(Refusal::malformed("the boundaries must rise from 0x00000000 to 0xffffffff")),
    }
}

async fn create(call: Call) -> Answer {
    let (name, given, here) = (call.namespace_name()?, call.json()?, &call.shared.cluster.name);
    if !given.is_null() && !given.is_object() {
        return Err(Refusal::malformed("the body must be empty, or an object of policies"));
    }
    let mut namespace = with_bundles(&given["bundles"])?;
    for policy in TABLE.iter() {
        if let Some((value, endpoint)) = policy.given_in(&given, here).zip(policy.endpoint(Level::Namespace)) {
            policy.set(&mut namespace.policies, Some(policy.accept(value, endpoint)?));
        }
    }
    policies::check_size(&namespace.policies)?;
    let mut checked = Policies([(REPLICATION.name.into(), json!([here]))].into());
    checked.0.extend(namespace.policies.0.clone());
    fit::quotas(&call, Level::Namespace, &checked, &checked)?;
    let key = records::namespace_key(&name);
    loop {
        let (_, version) = tenants::read(&call).await?;
        fit::cluster(&call, &checked).await?;
        if call.namespace().is_ok() {
            return Err(Refusal::conflict("Namespace already exists"));
        }
        let mut txn =
            Txn::new().if_version(tenants::key(&call)?, version).if_absent(&key).put(&key, encode(&namespace));
        if call.shared.catalog.move_record(name.as_str()).is_none() {
            txn = txn.if_version(
                move_key(name.tenant()),
                call.shared.catalog.move_record(name.tenant()).map_or(0, |(_, it)| it),
            );
        }
        if call.commit(txn).await? {
            return Ok(fit::flagged(&call, done(), &namespace.policies));
        }
    }
}

async fn delete(call: Call) -> Answer {
    loop {
        let (name, namespace, version) = call.namespace()?;
        let key = records::namespace_key(&name);
        let moved = call.shared.catalog.move_record(name.as_str()).map_or(0, |(_, version)| version);
        migration::check_deletion(&call)?;
        let unchanged = Txn::new().if_version(&key, version).if_version(move_key(name.as_str()), moved);
        let topics = call.shared.catalog.topics(&name).await?;
        let streams = call.shared.catalog.streams(name.as_str()).await?;
        let is_empty = topics.is_empty() && streams.is_empty();
        if !call.flag("force") && (!is_empty || !call.shared.catalog.partitioned_in(&name).is_empty()) {
            return Err(Refusal::conflict("Cannot delete non empty namespace"));
        }
        if is_empty {
            let mut txn = unchanged.if_empty(stream_keys::topics(&name));
            txn = txn.delete_prefix(geminga_kafka::groups::prefix(&name)).delete_prefix(stream_keys::deletions(&name));
            txn = txn.delete_prefix(geminga_lake::table::settings_prefix(&name));
            if !call.flag("force") {
                txn = txn.if_empty(records::partitioned_prefix(&name));
            }
            if call.commit(forget_namespace(txn, &name)).await? {
                return Ok(done());
            }
        } else if namespace.deleting {
            let deletions = topics.iter().map(|topic| call.to(Method::DELETE, topic_path(topic), "force=true"));
            answer_all(deletions.collect()).await.into_iter().try_for_each(topics::unless_gone)?;
            for stream in streams {
                let txn = unchanged.clone().if_version(stream.key(), stream.version).and(stream.removal());
                _ = call.shared.meta.commit(txn).await?;
            }
            call.shared.catalog.catch_up().await;
        } else {
            call.commit(unchanged.put(key, encode(&Namespace { deleting: true, ..(*namespace).clone() }))).await?;
        }
    }
}

async fn list_topics(call: Call) -> Answer {
    let domain = match call.parameter("mode").as_deref() {
        None | Some("PERSISTENT") => Some(Domain::Persistent),
        Some("NON_PERSISTENT") => Some(Domain::NonPersistent),
        Some("ALL") => None,
        Some(_) => return Err(Refusal::malformed("mode must be PERSISTENT, NON_PERSISTENT or ALL")),
    };
    let mut topics = call.shared.catalog.topics(&call.namespace()?.0).await?;
    topics.retain(|topic| domain.is_none_or(|domain| topic.domain() == domain));
    Ok(topics::listed(&topics))
}
