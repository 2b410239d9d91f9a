//! Takes entries apart, and keeps the messages that a search asks for.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use geminga_admin::search::{Found, Page};
use geminga_pulsar::proto::{MessageMetadata, SingleMessageMetadata};
use geminga_pulsar::{decompress, split, unpack_batch};
use geminga_topic::{Entry, MessageId};

use super::query::{Bookmark, Query};

const MAX_UNCOMPRESSED_BYTES: usize = 32 << 20;
/// Of one message's body, and again of its properties.
const MAX_SHOWN_BYTES: usize = 64 << 10;
/// A page ends once it has shown this much, or looked through this much.
pub(super) const MAX_PAGE_BYTES: usize = 1 << 20;
const MAX_SCANNED_BYTES: usize = 256 << 20;

pub(super) struct Sieve {
    pub query: Query,
    pub page: Page,
    topic: String,
    shown_bytes: usize,
    scanned_bytes: usize,
}

/// What follows some entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Then {
    ReadOn,
    /// The page is full, and `query.after` says where the next begins.
    Pause,
    End,
}

impl Sieve {
    pub fn new(topic: String, mut query: Query) -> Self {
        if let Some(id) = query.id.filter(|&id| id > query.after.id()) {
            query.after = Bookmark::at(id, 0);
        }
        Self { query, page: Page::default(), topic, shown_bytes: 0, scanned_bytes: 0 }
    }

    pub fn take(&mut self, entries: Vec<(MessageId, Entry)>) -> Then {
        if entries.is_empty() {
            return Then::End;
        }
        for (id, entry) in entries {
            if entry.stored_ms() > self.query.to_ms || self.query.id.is_some_and(|wanted| wanted != id) {
                return Then::End;
            }
            if self.query.after.id() != id {
                self.query.after = Bookmark::at(id, 0);
            }
            if self.scanned_bytes >= MAX_SCANNED_BYTES || !self.take_entry(id, &entry) {
                return Then::Pause;
            }
            self.query.after = Bookmark::at(MessageId { entry: id.entry + 1, ..id }, 0);
        }
        if self.query.id.is_some() { Then::End } else { Then::ReadOn }
    }

    /// Returns whether the page had room for all of it.
    fn take_entry(&mut self, id: MessageId, entry: &Entry) -> bool {
        self.page.scanned += 1;
        self.scanned_bytes += entry.payload.len();
        let Ok((metadata, body)) = split(&entry.payload) else {
            self.page.unreadable += 1;
            return true;
        };
        let is_batch = metadata.num_messages_in_batch.is_some();
        if !is_batch && !self.wants(metadata.partition_key.as_deref(), metadata.partition_key_b64_encoded()) {
            return true;
        }
        self.scanned_bytes += MAX_UNCOMPRESSED_BYTES.min(metadata.uncompressed_size() as usize);
        let (messages, opaque) = match unpack(&metadata, &body) {
            Ok(messages) => (messages, None),
            Err(why) => (vec![(as_single(&metadata), body)], Some(why)),
        };
        self.page.unreadable += u64::from(is_batch && opaque.is_some());
        for (index, (single, body)) in messages.into_iter().enumerate().skip(self.query.after.batch_index) {
            if !self.wants(single.partition_key.as_deref(), single.partition_key_b64_encoded()) {
                continue;
            }
            if self.page.messages.len() >= self.query.limit || self.shown_bytes >= MAX_PAGE_BYTES {
                self.query.after.batch_index = index;
                return false;
            }
            let found = Found {
                topic: self.topic.clone(),
                id: id.to_string(),
                batch_index: (is_batch && opaque.is_none()).then_some(index as u32),
                producer: metadata.producer_name.clone(),
                time: entry.stored_ms(),
                publish_time: metadata.publish_time,
                opaque: opaque.clone(),
                ..shown(single, &body)
            };
            self.shown_bytes += weight_bytes(&found);
            self.page.messages.push(found);
        }
        true
    }

    /// A key that was given as bytes is found by those, and by its Base64.
    fn wants(&self, key: Option<&str>, is_base64: bool) -> bool {
        let Some(wanted) = &self.query.key else { return true };
        key.is_some_and(|key| key == wanted || (is_base64 && key == BASE64_STANDARD.encode(wanted)))
    }
}

pub(super) fn weight_bytes(found: &Found) -> usize {
    let properties = found.properties.iter().flat_map(|(name, value)| [name, value]);
    let texts = [&found.key, &found.body, &found.body_base64].into_iter().flatten().chain([&found.producer]);
    texts.chain(properties).map(String::len).sum()
}

/// An entry's messages, or why they cannot be had.
fn unpack(metadata: &MessageMetadata, body: &Bytes) -> Result<Vec<(SingleMessageMetadata, Bytes)>, String> {
    let unpacked = if !metadata.encryption_keys.is_empty() {
        return Err("it is encrypted".into());
    } else if metadata.num_chunks_from_msg() > 1 {
        return Err(format!(
            "it is chunk {} of {}",
            i64::from(metadata.chunk_id()) + 1,
            metadata.num_chunks_from_msg()
        ));
    } else if metadata.num_messages_in_batch.is_some() {
        unpack_batch(metadata, body.clone(), MAX_UNCOMPRESSED_BYTES)
    } else {
        decompress(metadata, body.clone(), MAX_UNCOMPRESSED_BYTES).map(|body| vec![(as_single(metadata), body)])
    };
    unpacked.map_err(|cause| cause.to_string())
}

fn as_single(metadata: &MessageMetadata) -> SingleMessageMetadata {
    SingleMessageMetadata {
        properties: metadata.properties.clone(),
        partition_key: metadata.partition_key.clone(),
        partition_key_b64_encoded: metadata.partition_key_b64_encoded,
        ..Default::default()
    }
}

fn shown(single: SingleMessageMetadata, whole: &[u8]) -> Found {
    let (mut properties, mut property_bytes) = (BTreeMap::new(), 0);
    for pair in single.properties {
        property_bytes += pair.key.len() + pair.value.len() + 8;
        properties.extend((property_bytes <= MAX_SHOWN_BYTES).then_some((pair.key, pair.value)));
    }
    let body = std::str::from_utf8(whole).ok().map(|text| {
        let end = (0..=MAX_SHOWN_BYTES.min(text.len())).rfind(|&end| text.is_char_boundary(end));
        text[..end.unwrap_or(0)].to_owned()
    });
    Found {
        key: single.partition_key,
        properties,
        size: whole.len() as u64,
        body_base64: body.is_none().then(|| BASE64_STANDARD.encode(&whole[..whole.len().min(MAX_SHOWN_BYTES)])),
        body,
        is_truncated: whole.len().max(property_bytes) > MAX_SHOWN_BYTES,
        ..Found::default()
    }
}
