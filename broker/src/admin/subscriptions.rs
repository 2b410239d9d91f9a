//! Creating, moving and deleting subscriptions, on one topic or across a namespace.

use std::collections::{BTreeMap, BTreeSet};

use geminga_admin::shape::{Field, Shape};
use geminga_model::{Domain, TopicName, check_subscription};
use geminga_pulsar::proto::ServerError;
use geminga_topic::{Error, MessageId, Position, wall_clock_ms};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, done, json, parse};
use super::call::{Call, decode_form, encode_name, topic_path};
use super::forward::{answer_all, partitions};
use super::route::{NAMESPACE, Place, Route, TOPIC};
use super::topics::{PROPERTIES, unless_gone};

pub(super) const MARK: Shape = Shape::Object(&[
    Field::new("ledgerId", Shape::Long).or("0"),
    Field::new("entryId", Shape::Long).or("0"),
    Field::new("batchIndex", Shape::Int).or("-1"),
    Field::new("isExcluded", Shape::Bool).formerly("excluded").or("false"),
    Field::new("properties", PROPERTIES).or("{}"),
]);

/// A message id, as requests have it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Mark {
    ledger_id: i64,
    entry_id: i64,
    batch_index: i32,
    is_excluded: bool,
    properties: BTreeMap<String, String>,
}

impl Mark {
    pub fn required(call: &Call) -> Result<Self, Refusal> {
        call.body(&MARK)?.ok_or_else(|| Refusal::malformed("the body must be a message id"))
    }

    pub fn id(&self) -> MessageId {
        MessageId { segment: self.ledger_id, entry: self.entry_id }
    }

    fn position(&self) -> Position {
        if self.is_excluded { Position::After(self.id()) } else { Position::At(self.id()) }
    }
}

pub(super) fn routes() -> Vec<Route> {
    let at = |rest| format!("{TOPIC}/subscription/{{subscription}}{rest}");
    let each = [
        Route::new(Method::DELETE, at(""), "Delete a subscription", delete).parameters(&["force"]),
        Route::new(Method::POST, at("/skip_all"), "Acknowledge the whole backlog", skip_all),
        Route::new(Method::POST, at("/expireMessages/{seconds}"), "Acknowledge what is older than this", expire),
        Route::new(
            Method::POST,
            format!("{TOPIC}/all_subscription/expireMessages/{{seconds}}"),
            "The same, for all",
            expire,
        ),
        Route::new(Method::POST, at("/resetcursor/{timestamp}"), "Move to a publish time, in milliseconds", rewind),
        Route::new(Method::GET, at("/properties"), "A subscription's properties", properties),
        Route::new(Method::PUT, at("/properties"), "Replace its properties", set_properties).body(PROPERTIES),
        Route::new(Method::POST, at("/replicatedSubscriptionStatus"), "Have its progress follow it", set_replicated)
            .body(Shape::Bool),
    ];
    let one = [
        Route::new(Method::GET, at("/replicatedSubscriptionStatus"), "Whether its progress follows it", is_replicated),
        Route::new(Method::GET, format!("{TOPIC}/subscriptions"), "A topic's subscriptions", list),
        Route::new(Method::POST, at("/skip/{count}"), "Acknowledge the first entries of the backlog", skip).once(),
        Route::new(Method::POST, at("/expireMessages"), "Acknowledge up to a message", expire_to).body(MARK),
        Route::new(Method::POST, at("/resetcursor"), "Move to a message", reset).body(MARK),
        Route::new(Method::PUT, at(""), "Create a subscription, at a message or at the end", create).body(MARK),
    ];
    let mut routes = Vec::from(each.map(|route| route.at(Place::EachOwner)));
    routes.extend(one.map(|route| route.at(Place::Owner)));
    for scope in [NAMESPACE.to_owned(), format!("{NAMESPACE}/{{bundle}}")] {
        let post = |path, summary| Route::new(Method::POST, format!("{scope}/{path}"), summary, across);
        routes.push(post("clearBacklog", "Acknowledge every backlog of every topic"));
        routes.push(post("clearBacklog/{subscription}", "Acknowledge this subscription's backlog on every topic"));
        routes.push(post("unsubscribe/{subscription}", "Delete this subscription from every topic"));
    }
    routes
}

pub(super) fn name(call: &Call) -> Result<String, Refusal> {
    let name = decode_form(call.part("subscription"));
    Ok(check_subscription(&name).map(|()| name)?)
}

pub(super) fn path(topic: &TopicName, subscription: &str) -> String {
    format!("{}/subscription/{}", topic_path(topic), encode_name(&encode_name(subscription)))
}

/// The subscriptions of each of these topics. One that has gone has none.
pub(super) async fn of_each(call: &Call, topics: &[TopicName]) -> Result<Vec<Vec<String>>, Refusal> {
    let list = |topic| call.to(Method::GET, format!("{}/subscriptions", topic_path(topic)), "");
    let names = |answer: Answer| match answer {
        Ok(reply) => parse(&reply),
        refused => unless_gone(refused).map(|()| Vec::new()),
    };
    answer_all(topics.iter().map(list).collect()).await.into_iter().map(names).collect()
}

async fn set_replicated(call: Call) -> Answer {
    let wanted = call.body(&Shape::Bool)?.ok_or_else(|| Refusal::malformed("the body must be true or false"))?;
    Ok(call.handle().await?.set_replicated(name(&call)?, wanted).await.map(|()| done())?)
}

/// By topic, or by partition.
async fn is_replicated(call: Call) -> Answer {
    let mut found = BTreeMap::<String, bool>::new();
    if let Some(partitions) = partitions(&call)? {
        for answer in answer_all(partitions.iter().map(|partition| call.for_topic(partition)).collect()).await {
            found.append(&mut parse(&answer?)?);
        }
    } else {
        let stats = call.handle().await?.stats(false).await?.subscriptions.remove(&name(&call)?);
        let stats = stats.ok_or_else(|| Refusal::not_found("Subscription not found"))?;
        found.insert(call.topic()?.to_string(), stats.is_replicated);
    }
    Ok(json(&found))
}

async fn list(call: Call) -> Answer {
    Ok(match partitions(&call)? {
        Some(partitions) => json(&of_each(&call, &partitions).await?.into_iter().flatten().collect::<BTreeSet<_>>()),
        None => json(&call.handle().await?.subscriptions().await?),
    })
}

async fn create(call: Call) -> Answer {
    let (topic, name, mark) = (call.topic()?, name(&call)?, call.body::<Mark>(&MARK)?);
    if topic.domain() == Domain::NonPersistent {
        return Err(Refusal::malformed("Create subscription on non-persistent topic can only be done through client"));
    }
    call.namespace()?;
    match call.shared.catalog.partitions(&topic, true).await {
        Err(Error::Refused(ServerError::TopicNotFound, why)) => {
            return Err(Refusal::invalid(format!("{why}, and its namespace does not create topics automatically")));
        }
        result => result?,
    };
    if let Some(partitions) = partitions(&call)? {
        return super::forward::on_each(&call, &partitions).await;
    }
    let start = mark.as_ref().map_or(Position::At(MessageId::LATEST), Mark::position);
    let properties = mark.map(|mark| mark.properties).unwrap_or_default();
    let handle = call.shared.topic(&topic, true).await?;
    match handle.create_subscription(name.clone(), start, properties).await {
        Err(Error::Refused(ServerError::ConsumerBusy, why)) => Err(Refusal::conflict(why)),
        Ok(()) if call.flag("replicated") => Ok(handle.set_replicated(name, true).await.map(|()| done())?),
        result => Ok(result.map(|()| done())?),
    }
}

async fn delete(call: Call) -> Answer {
    call.handle().await?.delete_subscription(name(&call)?, call.flag("force")).await?;
    Ok(done())
}

async fn skip_all(call: Call) -> Answer {
    call.handle().await?.skip_to(name(&call)?, Position::At(MessageId::LATEST)).await?;
    Ok(done())
}

async fn skip(call: Call) -> Answer {
    call.single().await?.skip(name(&call)?, call.number("count")?).await?;
    Ok(done())
}

async fn expire(call: Call) -> Answer {
    let (handle, age_ms) = (call.handle().await?, call.number::<u64>("seconds")?.saturating_mul(1000));
    let subscriptions = handle.stats(false).await?.subscriptions;
    let names = match call.part("subscription") {
        "" => subscriptions.keys().cloned().collect(),
        _ => vec![name(&call)?],
    };
    for name in &names {
        handle.skip_to(name.clone(), Position::PublishedAt(wall_clock_ms().saturating_sub(age_ms))).await?;
    }
    // As in Pulsar, it is a conflict to expire messages where there are none.
    if !names.is_empty() && names.iter().all(|name| subscriptions.get(name).is_some_and(|it| it.msg_backlog == 0)) {
        return Err(Refusal::conflict("Expire message by timestamp not issued: there is no backlog"));
    }
    Ok(done())
}

async fn expire_to(call: Call) -> Answer {
    let (handle, mark) = (call.single().await?, Mark::required(&call)?);
    let is_whole = mark.batch_index < 0 && !mark.is_excluded;
    handle.skip_to(name(&call)?, if is_whole { Position::After(mark.id()) } else { Position::At(mark.id()) }).await?;
    Ok(done())
}

async fn rewind(call: Call) -> Answer {
    let time_ms = u64::try_from(call.number::<i64>("timestamp")?).unwrap_or(0);
    call.handle().await?.reset_subscription(name(&call)?, Position::PublishedAt(time_ms)).await?;
    Ok(done())
}

async fn reset(call: Call) -> Answer {
    let (handle, mark, at) = (call.single().await?, Mark::required(&call)?, Position::At);
    let entry = if mark.batch_index >= 0 { handle.entry(at(mark.id())).await? } else { None };
    let size = entry.filter(|(id, _)| *id == mark.id()).and_then(|(_, entry)| entry.batch_size());
    let first = mark.batch_index.unsigned_abs() + u32::from(mark.is_excluded);
    let (next, remaining) = match size {
        Some(size) if first < size => {
            let mut words = vec![0_i64; size.div_ceil(64) as usize];
            (first..size).for_each(|index| words[index as usize / 64] |= 1 << (index % 64));
            (at(mark.id()), words)
        }
        Some(_) => (Position::After(mark.id()), Vec::new()),
        None => (mark.position(), Vec::new()),
    };
    handle.reset_into_batch(name(&call)?, next, remaining).await?;
    Ok(done())
}

async fn properties(call: Call) -> Answer {
    let (stats, name) = (call.handle().await?.stats(false).await?, name(&call)?);
    let missing = Refusal::not_found(format!("Subscription {name} not found for topic {}", call.topic()?));
    Ok(json(&stats.subscriptions.get(&name).ok_or(missing)?.subscription_properties))
}

async fn set_properties(call: Call) -> Answer {
    let handle = call.handle().await?;
    handle.set_subscription_properties(name(&call)?, call.body(&PROPERTIES)?.unwrap_or_default()).await?;
    Ok(done())
}

/// Clears backlogs, or unsubscribes, across a namespace or a bundle.
async fn across(call: Call) -> Answer {
    let mut topics = super::bundles::topics(&call).await?;
    topics.retain(|topic| topic.domain() == Domain::Persistent);
    let names = match call.part("subscription") {
        "" => of_each(&call, &topics).await?,
        _ => vec![vec![name(&call)?]; topics.len()],
    };
    let is_unsubscribing = !call.part("subscription").is_empty() && call.path.rsplit('/').nth(1) == Some("unsubscribe");
    let paths = topics.iter().zip(&names).flat_map(|(topic, names)| names.iter().map(move |name| path(topic, name)));
    let calls = paths.map(|path| match is_unsubscribing {
        true => call.to(Method::DELETE, path, ""),
        false => call.to(Method::POST, format!("{path}/skip_all"), ""),
    });
    answer_all(calls.collect()).await.into_iter().try_for_each(unless_gone).map(|()| done())
}

/// The body that creates a subscription at the first message.
pub(super) fn earliest() -> Value {
    json!({"ledgerId": MessageId::EARLIEST.segment, "entryId": MessageId::EARLIEST.entry})
}
