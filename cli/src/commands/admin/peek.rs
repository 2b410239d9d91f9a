//! Showing the first entries of a backlog.

use std::collections::BTreeMap;

use anyhow::ensure;
use bytes::Bytes;
use geminga_model::TopicName;
use geminga_pulsar::proto::MessageMetadata;
use http::{Method, Response, StatusCode};
use serde::Serialize;
use serde_json::Value;

use super::api::{has_status, topic_path};
use super::{stats, subscriptions};
use crate::commands::status::AdminArgs;

/// Of one partition.
pub const MAX_ENTRIES: i64 = 1000;
/// Of all the entries, which are held until they are printed.
const MAX_BYTES: usize = 256 << 20;
/// Of a key or a value in the table.
const MAX_CELL_CHARS: usize = 100;

#[derive(Clone, Serialize)]
struct Message {
    topic: String,
    id: String,
    publish_time: String,
    key: Option<String>,
    properties: BTreeMap<String, String>,
    /// If it is UTF-8.
    value: Option<String>,
    /// If it is not.
    value_hex: Option<String>,
}

impl Message {
    fn with_value(self, bytes: &[u8]) -> Self {
        let value = std::str::from_utf8(bytes).ok().map(String::from);
        let value_hex = value.is_none().then(|| bytes.iter().map(|byte| format!("{byte:02x}")).collect());
        Self { value, value_hex, ..self }
    }

    fn row(&self) -> [String; 4] {
        let hex = || self.value_hex.as_ref().map(|hex| format!("0x{hex}"));
        [self.id.clone(), self.publish_time.clone(), cut(self.key.clone()), cut(self.value.clone().or_else(hex))]
    }
}

pub(super) fn cut(text: Option<String>) -> String {
    let text = text.unwrap_or_default();
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

pub async fn run(admin: &AdminArgs, topic: &TopicName, subscription: &str, count: u16) -> anyhow::Result<()> {
    // For a subscription that is not there, the server shows what a new one would get.
    let names: Vec<String> = admin.get(&format!("{}/subscriptions", topic_path(topic))).await?;
    ensure!(names.iter().any(|name| name == subscription), stats::no_subscription(topic, subscription));
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for part in admin.parts(topic).await? {
        for position in 1..=count {
            let path = format!("{}/position/{position}", subscriptions::path(&part, subscription));
            let entry = match admin.call(Method::GET, &path, Value::Null).await {
                Err(error) if has_status(&error, StatusCode::NOT_FOUND) => break,
                entry => entry?,
            };
            bytes += entry.body().len();
            ensure!(bytes <= MAX_BYTES, "these entries are too large to show at once; lower --count");
            messages.extend(unpack(&part, &entry));
        }
    }
    admin.show(&messages, ["ID", "PUBLISHED", "KEY", "VALUE"], messages.iter().map(Message::row))
}

/// A batch that cannot be split, as an encrypted one cannot, is shown as one message.
fn unpack(topic: &TopicName, entry: &Response<Bytes>) -> Vec<Message> {
    let header = |name: &str| entry.headers().get(name).and_then(|value| value.to_str().ok());
    let whole = Message {
        topic: topic.to_string(),
        id: header("x-pulsar-message-id").unwrap_or_default().to_owned(),
        publish_time: header("x-pulsar-publish-time").unwrap_or_default().to_owned(),
        key: header("x-pulsar-partition-key").map(unescape),
        properties: header("x-pulsar-property").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
        value: None,
        value_hex: None,
    };
    let num_messages_in_batch = header("x-pulsar-num-batch-message").and_then(|count| count.parse().ok());
    let metadata = MessageMetadata { num_messages_in_batch, ..Default::default() };
    let Ok(batch) = geminga_pulsar::unpack_batch(&metadata, entry.body().clone(), MAX_BYTES) else {
        return vec![whole.with_value(entry.body())];
    };
    let mut messages = Vec::new();
    for (index, (single, value)) in batch.into_iter().enumerate() {
        let properties = single.properties.into_iter().map(|pair| (pair.key, pair.value)).collect();
        let (id, key) = (format!("{}:{index}", whole.id), single.partition_key);
        messages.push(Message { id, key, properties, ..whole.clone() }.with_value(&value));
    }
    messages
}

/// A header has all but printable ASCII as `\uXXXX`.
fn unescape(text: &str) -> String {
    let quoted = Value::from(text).to_string().replace("\\\\u", "\\u");
    serde_json::from_str(&quoted).unwrap_or_else(|_| text.to_owned())
}
