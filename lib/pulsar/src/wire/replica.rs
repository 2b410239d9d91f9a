//! An entry on its way to another cluster: whether it may go, and what changes in it.

use bytes::{BufMut, Bytes};
use prost::encoding::{WireType, encode_key, encode_varint};

use super::fields::{Value, next_field};
use super::{FrameError, payload};

const REPLICATED_FROM: u64 = 5;
const REPLICATE_TO: u64 = 7;
const SCHEMA_VERSION: u64 = 16;

/// What an entry's metadata says about replicating it to one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passport<'a> {
    /// It has no list of clusters, or the cluster is on it.
    pub may_go: bool,
    pub schema_version: Option<&'a [u8]>,
}

impl<'a> Passport<'a> {
    pub fn of(entry: &'a [u8], cluster: &str) -> Result<Self, FrameError> {
        let (mut metadata, _) = payload::parts(entry)?;
        let (mut is_listed, mut schema_version) = (None, None);
        while !metadata.is_empty() {
            match next_field(&mut metadata)? {
                (REPLICATE_TO, Value::Bytes(name)) => is_listed = is_listed.max(Some(name == cluster.as_bytes())),
                (SCHEMA_VERSION, Value::Bytes(version)) => schema_version = Some(version).filter(|it| !it.is_empty()),
                _ => {}
            }
        }
        Ok(Self { may_go: is_listed != Some(false), schema_version })
    }
}

/// The entry as the other cluster's consumers get it. Fields that come again replace the earlier ones.
pub fn replicated(entry: &[u8], from: &str, schema_version: Option<&[u8]>) -> Result<Bytes, FrameError> {
    let ((metadata, body), mut more) = (payload::parts(entry)?, Vec::new());
    for (tag, value) in [(REPLICATED_FROM, Some(from.as_bytes())), (SCHEMA_VERSION, schema_version)] {
        if let Some(value) = value {
            encode_key(tag as u32, WireType::LengthDelimited, &mut more);
            encode_varint(value.len() as u64, &mut more);
            more.put_slice(value);
        }
    }
    Ok(payload::sealed(size_of::<u32>() + metadata.len() + more.len() + body.len(), |out| {
        out.put_u32((metadata.len() + more.len()) as u32);
        [metadata, &more, body].into_iter().for_each(|part| out.put_slice(part));
    }))
}

#[test]
fn a_replica_says_where_it_is_from_and_a_list_of_clusters_is_honoured() {
    use crate::proto::MessageMetadata;
    let entry = |to: &[&str]| {
        let replicate_to = to.iter().map(ToString::to_string).collect();
        crate::join(&MessageMetadata { replicate_to, schema_version: Some("1".into()), ..Default::default() }, b"body")
    };
    let may_go = |to: &[&str]| Passport::of(&entry(to), "west").unwrap().may_go;
    assert_eq!(
        [may_go(&[]), may_go(&["west", "x"]), may_go(&["x"]), may_go(&["__local__"])],
        [true, true, false, false]
    );
    let replica = crate::Payload::from(replicated(&entry(&[]), "east", Some(b"7")).unwrap()).checked().unwrap();
    let (metadata, body) = crate::split(&replica).unwrap();
    assert_eq!((metadata.replicated_from(), metadata.schema_version(), &body[..]), ("east", &b"7"[..], &b"body"[..]));
}
