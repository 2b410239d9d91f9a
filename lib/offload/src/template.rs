//! What a row keeps of its entry's bytes: all but those that its key, headers and value have.
//!
//! A template is steps. Each is a number, `length << 3 | kind`, then so many bytes of the entry, and then stands for
//! what its kind names. An entry is its rows' templates filled in, one after another, up to an [`END`].

use geminga_lake::Record;
use prost::encoding::{WireType, decode_key, decode_varint, encode_varint};

const KEY: u64 = 1;
const VALUE: u64 = 2;
/// Of the row's next header.
const HEADER_KEY: u64 = 3;
/// Of the header whose key was the last.
const HEADER_VALUE: u64 = 4;
const END: u64 = 5;
const KIND_BITS: u32 = 3;

/// The numbers of two fields in a kind of metadata.
#[derive(Clone, Copy)]
pub(crate) struct Fields {
    pub key: u32,
    pub properties: u32,
}

/// Makes the templates of one entry's rows. Every slice that it is given is a part of that entry.
pub(crate) struct Cutter<'a> {
    entry: &'a [u8],
    done: usize,
    template: Vec<u8>,
}

impl<'a> Cutter<'a> {
    pub fn new(entry: &'a [u8]) -> Self {
        Self { entry, done: 0, template: Vec::new() }
    }

    /// Leaves out what the row has, wherever the client put it. Anything unexpected stays in the template.
    pub fn metadata(&mut self, mut metadata: &'a [u8], fields: Fields, row: &Record<'_>) {
        let mut headers = row.headers.iter().peekable();
        while let Some((number, mut field)) = next_bytes(&mut metadata) {
            if number == fields.key && row.key == Some(field) {
                self.cut(field, KEY);
            } else if number == fields.properties
                && let (Some((_, key)), Some((_, value))) = (next_bytes(&mut field), next_bytes(&mut field))
                && headers.next_if(|it| (it.key, it.value) == (key, Some(value))).is_some()
            {
                self.cut(key, HEADER_KEY);
                self.cut(value, HEADER_VALUE);
            }
        }
    }

    pub fn value(&mut self, value: &'a [u8], row: &Record<'_>) {
        if row.value == Some(value) {
            self.cut(value, VALUE);
        }
    }

    /// The template of a row that has another after it.
    pub fn next_row(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.template)
    }

    pub fn last_row(&mut self) -> Vec<u8> {
        self.cut(&self.entry[self.entry.len()..], END);
        self.next_row()
    }

    fn cut(&mut self, part: &'a [u8], kind: u64) {
        let start = part.as_ptr().addr() - self.entry.as_ptr().addr();
        let kept = &self.entry[self.done..start];
        encode_varint(((kept.len() as u64) << KIND_BITS) | kind, &mut self.template);
        self.template.extend_from_slice(kept);
        self.done = start + part.len();
    }
}

/// The next field of a protobuf message that has a length, with its number.
fn next_bytes<'a>(message: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    loop {
        match decode_key(message).ok()? {
            (_, WireType::Varint) => _ = decode_varint(message).ok()?,
            (number, WireType::LengthDelimited) => {
                let length = decode_varint(message).ok()?.try_into().ok()?;
                return Some((number, message.split_off(..length)?));
            }
            _ => return None,
        }
    }
}

/// Adds a row's part of its entry, and says whether that was the last. `None` if the row does not fit its template.
pub(crate) fn fill(row: &Record<'_>, entry: &mut Vec<u8>) -> Option<bool> {
    let (mut template, mut headers, mut header) = (row.envelope.unwrap_or_default(), row.headers.iter(), None);
    while !template.is_empty() {
        let step = decode_varint(&mut template).ok()?;
        entry.extend_from_slice(template.split_off(..(step >> KIND_BITS).try_into().ok()?)?);
        entry.extend_from_slice(match step & ((1 << KIND_BITS) - 1) {
            KEY => row.key?,
            VALUE => row.value?,
            HEADER_KEY => header.insert(headers.next()?).key,
            HEADER_VALUE => header?.value?,
            END => return Some(true),
            _ => return None,
        });
    }
    Some(false)
}
