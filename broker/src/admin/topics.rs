//! Creating, listing, ending and deleting topics.

use std::collections::BTreeMap;

use geminga_admin::shape::Shape;
use geminga_meta::Txn;
use geminga_model::{Domain, TopicName};
use geminga_schema::Subject;
use geminga_topic::keys;
use http::{Method, StatusCode};

use super::answer::{Answer, Refusal, Reply, done, empty, json};
use super::call::Call;
use super::messages::shown_id;
use super::route::{Place, Route, TOPIC, TOPICS};
use crate::catalog::{Creation, not_found, records};

pub(super) const PROPERTIES: Shape = Shape::Map(&Shape::Text);
/// Of the properties' JSON.
const MAX_PROPERTY_BYTES: usize = 32 << 10;

pub(super) type Properties = BTreeMap<String, String>;

pub(super) fn routes() -> Vec<Route> {
    let at = |rest| format!("{TOPIC}/{rest}");
    vec![
        Route::new(Method::GET, TOPICS, "A namespace's topics, partitions among them", list).parameters(&["bundle"]),
        Route::new(Method::GET, "/admin/v2/non-persistent/{tenant}/{namespace}/{bundle}", "Those of a bundle", list),
        Route::new(Method::PUT, TOPIC, "Create a topic, with any properties", create).body(PROPERTIES),
        Route::new(Method::DELETE, TOPIC, "Delete a topic", delete)
            .at(Place::Owner)
            .parameters(&["force", IF_CONSUMED]),
        Route::new(Method::PUT, at("unload"), "Close a topic; its clients connect again", unload).at(Place::EachOwner),
        Route::new(Method::POST, at("terminate"), "Take no more messages, ever", terminate).at(Place::Owner),
        Route::new(Method::POST, at("trim"), "Free what nothing needs, now", trim).at(Place::EachOwner),
        Route::new(Method::DELETE, at("truncate"), "Drop every message", truncate).at(Place::EachOwner),
        Route::new(Method::GET, at("properties"), "A topic's properties", properties).at(Place::Owner),
        Route::new(Method::PUT, at("properties"), "Add properties", edit_properties).at(Place::Owner).body(PROPERTIES),
        Route::new(Method::DELETE, at("properties"), "Remove a property", edit_properties)
            .at(Place::Owner)
            .parameters(&["key"]),
    ]
}

pub(super) fn listed(topics: &[TopicName]) -> Reply {
    json(&topics.iter().map(ToString::to_string).collect::<Vec<_>>())
}

/// The outcome of a call, for a caller to whom it is all the same if the thing has gone.
pub(super) fn unless_gone(answer: Answer) -> Result<(), Refusal> {
    answer.map(drop).or_else(|refusal| if refusal.status == StatusCode::NOT_FOUND { Ok(()) } else { Err(refusal) })
}

pub(super) fn bounded(properties: Properties) -> Result<Properties, Refusal> {
    match records::encode(&properties).len() {
        ..=MAX_PROPERTY_BYTES => Ok(properties),
        bytes => Err(Refusal::invalid(format!("the properties have {bytes} bytes, and may have {MAX_PROPERTY_BYTES}"))),
    }
}

/// The deletion of a topic's policies, schemas and table, for the transaction that deletes the topic.
pub(super) async fn belongings(call: &Call, topic: &TopicName) -> Result<Txn, Refusal> {
    if topic.as_partition().is_some() {
        return Ok(Txn::new());
    }
    let txn = call.shared.table_deletion(topic).await?.delete(records::topic_policies_key(topic));
    // The topic of the same name in the other domain shares the schemas.
    let other = if topic.domain() == Domain::Persistent { Domain::NonPersistent } else { Domain::Persistent };
    let twin = TopicName::new(other, topic.namespace().clone(), topic.local())?;
    let twin_keys = [keys::record(&twin), records::partitioned_key(&twin)];
    for key in &twin_keys {
        if call.shared.meta.get(key).await?.is_some() {
            return Ok(txn.if_exists(key));
        }
    }
    Ok(twin_keys.into_iter().fold(txn, Txn::if_absent).delete_prefix(Subject::of(topic).prefix()))
}

async fn list(call: Call) -> Answer {
    let mut topics = super::bundles::topics(&call).await?;
    topics.retain(|topic| (topic.domain() == Domain::Persistent) == (call.part("domain") == "persistent"));
    Ok(listed(&topics))
}

async fn create(call: Call) -> Answer {
    let (topic, catalog) = (call.topic()?, &call.shared.catalog);
    if topic.as_partition().is_some() && !catalog.is_partition(&topic) {
        return Err(Refusal::invalid(format!("{topic} has the name of a partition, and no partitioned topic has it")));
    }
    match catalog.create_topic(&topic, 0, bounded(call.body(&PROPERTIES)?.unwrap_or_default())?).await? {
        Creation::Made => Ok(done()),
        Creation::Exists => Err(Refusal::conflict("This topic already exists")),
        Creation::Full(why) => Err(Refusal::conflict(why)),
    }
}

/// The parameter of a deletion that is to be refused if anything is unconsumed.
pub(super) const IF_CONSUMED: &str = "ifConsumed";

pub(super) fn is_retained(policies: &geminga_admin::policies::Policies) -> bool {
    policies.get(&geminga_admin::policies::keys::RETENTION).is_some_and(|it| it.minutes != 0 && it.mebibytes != 0)
}

async fn delete(call: Call) -> Answer {
    let topic = call.topic()?;
    super::migration::check_deletion(&call)?;
    if call.shared.catalog.partitioned(&topic).is_some() {
        return Err(Refusal::conflict(format!("{topic} is a partitioned topic: delete it through its /partitions")));
    }
    let handle = call.handle().await?;
    let (force, with) = (call.flag("force"), belongings(&call, &topic).await?);
    if call.flag(IF_CONSUMED) {
        let is_retained = is_retained(&call.shared.catalog.policies(&topic));
        handle.delete_if_consumed(force, is_retained, with).await?;
    } else {
        handle.delete_with(force, with).await?;
    }
    Ok(done())
}

async fn unload(call: Call) -> Answer {
    let topic = call.topic()?;
    match call.shared.topics.get(&topic).filter(|handle| !handle.is_closed()) {
        Some(handle) => handle.unload().await,
        None if call.shared.catalog.exists(&topic).await? => {}
        None => return Err(not_found(&topic).into()),
    }
    Ok(done())
}

pub(super) fn persistent(call: &Call, status: StatusCode) -> Result<TopicName, Refusal> {
    let topic = Some(call.topic()?).filter(|topic| topic.domain() == Domain::Persistent);
    topic.ok_or_else(|| Refusal::new(status, "Need to provide a persistent topic name"))
}

async fn terminate(call: Call) -> Answer {
    let topic = persistent(&call, StatusCode::NOT_ACCEPTABLE)?;
    let last = call.single().await?.terminate().await?;
    Ok(json(&shown_id(&topic, (&last).into(), -1)))
}

async fn trim(call: Call) -> Answer {
    persistent(&call, StatusCode::METHOD_NOT_ALLOWED)?;
    call.handle().await?.trim().await?;
    Ok(empty(StatusCode::OK))
}

async fn truncate(call: Call) -> Answer {
    persistent(&call, StatusCode::PRECONDITION_FAILED)?;
    call.handle().await?.truncate().await?;
    Ok(done())
}

async fn properties(call: Call) -> Answer {
    Ok(match call.shared.catalog.partitioned(&persistent(&call, StatusCode::NOT_ACCEPTABLE)?) {
        Some((partitioned, _)) if partitioned.properties.is_empty() => empty(StatusCode::OK),
        Some((partitioned, _)) => json(&partitioned.properties),
        None => json(&call.handle().await?.properties().await?),
    })
}

async fn edit_properties(call: Call) -> Answer {
    let topic = persistent(&call, StatusCode::NOT_ACCEPTABLE)?;
    let (added, removed) = match call.method {
        Method::PUT => (call.body(&PROPERTIES)?.unwrap_or_default(), None),
        _ => (Properties::new(), call.parameter("key")),
    };
    let edit = move |properties: &mut Properties| {
        properties.retain(|key, _| Some(key) != removed.as_ref());
        properties.extend(added.clone());
    };
    while let Some((partitioned, version)) = call.shared.catalog.partitioned(&topic) {
        let (key, mut changed) = (records::partitioned_key(&topic), records::Partitioned::clone(&partitioned));
        edit(&mut changed.properties);
        changed.properties = bounded(changed.properties)?;
        if call.commit(Txn::new().if_version(&key, version).put(key, records::encode(&changed))).await? {
            return Ok(done());
        }
    }
    call.handle().await?.edit_properties(edit).await?;
    Ok(done())
}
