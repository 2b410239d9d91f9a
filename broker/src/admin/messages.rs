//! Finding and reading single entries, without a consumer.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use geminga_admin::stats::timestamp;
use geminga_model::TopicName;
use geminga_pulsar::proto::ServerError;
use geminga_topic::{Entry, Error, MessageId, Position};
use http::{HeaderValue, Method, StatusCode};
use prost::Message;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, json, typed};
use super::call::Call;
use super::route::{Place, Route, TOPIC};
use super::subscriptions::{self, MARK, Mark};

const MAX_UNCOMPRESSED_BYTES: usize = 64 << 20;
/// HTTP clients refuse much more than this.
const MAX_HEADER_BYTES: usize = 256 << 10;
const MAX_KEYS_SHOWN: usize = 32;

pub(super) fn routes() -> Vec<Route> {
    let at = |rest| format!("{TOPIC}/{rest}");
    let routes = [
        Route::new(Method::GET, at("lastMessageId"), "The id of the last message", last),
        Route::new(Method::GET, at("messageid/{timestamp}"), "The first id from a publish time on", by_time),
        Route::new(Method::GET, at("ledger/{ledger}/entry/{entry}"), "An entry, by its id", by_id),
        Route::new(Method::GET, at("subscription/{subscription}/position/{position}"), "An entry of a backlog", peek),
        Route::new(Method::GET, at("examinemessage"), "An entry, counted from either end", examine)
            .parameters(&["initialPosition", "messagePosition"]),
        Route::new(Method::PUT, at("backlogSize"), "The bytes from a message on", backlog_size).body(MARK),
    ];
    routes.map(|route| route.at(Place::Owner)).into()
}

pub(super) fn shown_id(topic: &TopicName, id: MessageId, batch_index: i32) -> Value {
    json!({
        "ledgerId": id.segment,
        "entryId": id.entry,
        "partitionIndex": topic.as_partition().map_or(-1, |(_, index)| i64::from(index)),
        "batchIndex": batch_index,
        "batchSize": batch_index.saturating_add(1),
    })
}

async fn last(call: Call) -> Answer {
    let id = call.handle().await?.last_message_id().await.map_err(not_stored)?;
    Ok(json(&shown_id(&call.topic()?, (&id).into(), id.batch_index())))
}

pub(super) fn not_stored(error: Error) -> Refusal {
    match error {
        Error::Refused(ServerError::NotAllowedError, why) => Refusal::not_allowed(why),
        error => error.into(),
    }
}

async fn by_time(call: Call) -> Answer {
    let (handle, time_ms) = (call.single().await?, u64::try_from(call.number::<i64>("timestamp")?).unwrap_or(0));
    let last = MessageId::from(&handle.last_message_id().await.map_err(not_stored)?);
    let next = MessageId { entry: last.entry + i64::from(last != MessageId::EARLIEST), ..last };
    let id = handle.entry(Position::PublishedAt(time_ms)).await?.map_or(next, |(id, _)| id);
    Ok(json(&shown_id(&call.topic()?, id, -1)))
}

async fn by_id(call: Call) -> Answer {
    let wanted = MessageId { segment: call.number("ledger")?, entry: call.number("entry")? };
    let handle = call.single().await?;
    let wanted = handle.resolve(wanted).await?;
    let found = handle.entry(Position::At(wanted)).await.map_err(not_stored)?;
    shown(found.filter(|(id, _)| *id == wanted).ok_or_else(|| Refusal::not_found("Message id not found"))?)
}

async fn peek(call: Call) -> Answer {
    let handle = call.single().await?;
    let skip =
        call.number::<u64>("position")?.checked_sub(1).ok_or_else(|| Refusal::invalid("positions start at 1"))?;
    let found = match handle.peek(subscriptions::name(&call)?, skip).await {
        // Clients count on seeing what a new subscription would. None is made, since it would hold a backlog for ever.
        Err(Error::Refused(ServerError::SubscriptionNotFound, _)) => {
            let is_there = skip < handle.internal_stats().await?.number_of_entries;
            handle.nth(skip, false).await.map(|found| found.filter(|_| is_there))
        }
        found => found,
    };
    shown(found.map_err(not_stored)?.ok_or_else(|| Refusal::not_found("Message not found"))?)
}

async fn examine(call: Call) -> Answer {
    let from_end = call.parameter("initialPosition").is_none_or(|end| !end.eq_ignore_ascii_case("earliest"));
    let skip = call.parsed_parameter::<u64>("messagePosition")?.unwrap_or(1).saturating_sub(1);
    let found = call.single().await?.nth(skip, from_end).await.map_err(not_stored)?;
    shown(found.ok_or_else(|| Refusal::invalid("Could not examine messages: the topic has none"))?)
}

async fn backlog_size(call: Call) -> Answer {
    let handle = call.single().await?;
    Ok(json(&handle.bytes_from(Position::At(Mark::required(&call)?.id())).await.map_err(not_stored)?))
}

/// The payload as the body, and the metadata as headers. The client splits a batch.
fn shown((id, entry): (MessageId, Entry)) -> Answer {
    let unreadable = |cause: &dyn ToString| {
        Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, format!("entry {id} cannot be shown: {}", cause.to_string()))
    };
    let (metadata, mut body) = geminga_pulsar::split(&entry.payload).map_err(|cause| unreadable(&cause))?;
    let is_encrypted = !metadata.encryption_keys.is_empty();
    if !is_encrypted && metadata.num_chunks_from_msg() <= 1 {
        body = geminga_pulsar::decompress(&metadata, body, MAX_UNCOMPRESSED_BYTES).map_err(|it| unreadable(&it))?;
    }
    let properties: BTreeMap<_, _> = metadata.properties.iter().map(|it| (&it.key, &it.value)).collect();
    let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let is_batch = metadata.num_messages_in_batch.is_some();
    let headers = [
        ("x-pulsar-message-id", Some(id.to_string())),
        ("x-pulsar-property", Some(json!(properties).to_string())),
        ("x-pulsar-publish-time", Some(timestamp(metadata.publish_time))),
        ("x-pulsar-event-time", metadata.event_time.map(timestamp)),
        ("x-pulsar-deliver-at-time", metadata.deliver_at_time.and_then(|ms| ms.try_into().ok()).map(timestamp)),
        ("x-pulsar-num-batch-message", metadata.num_messages_in_batch.map(|count| count.to_string())),
        ("x-pulsar-batch-size", is_batch.then(|| body.len().to_string())),
        ("x-pulsar-producer-name", Some(metadata.producer_name.clone())),
        ("x-pulsar-sequence-id", Some(metadata.sequence_id.to_string())),
        ("x-pulsar-highest-sequence-id", metadata.highest_sequence_id.map(|id| id.to_string())),
        ("x-pulsar-partition-key", metadata.partition_key.clone()),
        ("x-pulsar-partition-key-b64-encoded", metadata.partition_key_b64_encoded.map(|it| it.to_string())),
        ("x-pulsar-base64-ordering-key", metadata.ordering_key.as_deref().map(base64)),
        ("x-pulsar-base64-schema-version", metadata.schema_version.as_deref().map(base64)),
        ("x-pulsar-null-value", metadata.null_value.map(|it| it.to_string())),
        ("x-pulsar-compression", metadata.compression.map(|_| metadata.compression().as_str_name().into())),
        ("x-pulsar-uncompressed-size", metadata.uncompressed_size.map(|bytes| bytes.to_string())),
        ("x-pulsar-is-encrypted", Some(is_encrypted.to_string())),
        ("x-pulsar-encryption-algo", metadata.encryption_algo.clone()),
        ("x-pulsar-base64-encryption-param", metadata.encryption_param.as_deref().map(base64)),
        ("x-pulsar-uuid", metadata.uuid.clone()),
        ("x-pulsar-num-chunks-from-msg", metadata.num_chunks_from_msg.map(|count| count.to_string())),
        ("x-pulsar-total-chunk-msg-size", metadata.total_chunk_msg_size.map(|bytes| bytes.to_string())),
        ("x-pulsar-chunk-id", metadata.chunk_id.map(|index| index.to_string())),
    ];
    let keys = metadata.encryption_keys.iter().take(MAX_KEYS_SHOWN);
    let keys = keys.map(|key| ("x-pulsar-base64-encryption-keys", Some(base64(&key.encode_to_vec()))));
    let (mut reply, mut bytes) = (typed("application/octet-stream", body), 0);
    for (name, text) in headers.into_iter().chain(keys).filter_map(|(name, text)| Some((name, ascii(&text?)))) {
        bytes += text.len();
        let value = HeaderValue::try_from(text).ok().filter(|_| bytes <= MAX_HEADER_BYTES);
        reply.headers_mut().append(name, value.ok_or_else(|| unreadable(&"its metadata is too large for headers"))?);
    }
    Ok(reply)
}

/// All but printable ASCII is escaped as JSON does it.
fn ascii(text: &str) -> String {
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escaped).collect()
}
