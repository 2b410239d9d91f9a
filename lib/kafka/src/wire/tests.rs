//! The shapes against `kafka-protocol`'s own reading and writing of each request.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::bounds::Field;
use super::{Frame, Hangup, rehearse, shapes};

/// Writes a random request from its shape.
struct Sample {
    bytes: Vec<u8>,
    version: i16,
    is_flexible: bool,
    random: StdRng,
}

impl Sample {
    fn of(key: ApiKey, version: i16, seed: u64) -> Vec<u8> {
        let bytes = [key as i16, version, 0, 7, -1].map(i16::to_be_bytes).concat();
        let is_flexible = key.request_header_version(version) >= 2;
        let mut sample = Self { bytes, version, is_flexible, random: StdRng::seed_from_u64(seed) };
        sample.field(&Field::Struct(&[]));
        sample.field(&shapes::of(key).unwrap().body);
        sample.bytes
    }

    fn field(&mut self, field: &Field) {
        match *field {
            // A flag is written back as 0 or 1.
            Field::Fixed(bytes) => (0..bytes).for_each(|_| self.bytes.push(self.random.random_range(0..2))),
            Field::Text | Field::Blob => {
                let length = self.length(if matches!(field, Field::Text) { 2 } else { 4 }, 20);
                self.bytes.put_bytes(b'x', length);
            }
            Field::List(element) => (0..self.length(4, 4)).for_each(|_| self.field(element)),
            Field::Struct(fields) | Field::Tagged(fields, _) => {
                fields.iter().for_each(|field| self.field(field));
                if self.is_flexible {
                    self.bytes.put_slice(if self.random.random() { &[0][..] } else { &[1, 99, 2, 0xff, 0xff] });
                }
            }
            Field::Since(first, field) if self.version >= first => self.field(field),
            Field::Until(last, field) if self.version <= last => self.field(field),
            Field::Since(..) | Field::Until(..) => {}
        }
    }

    fn length(&mut self, width: usize, below: u64) -> usize {
        let length = self.random.random_range(0..below);
        if self.is_flexible {
            self.bytes.put_u8(length as u8 + 1)
        } else {
            self.bytes.put_uint(length, width)
        }
        length as usize
    }
}

fn rewritten<R: Request>(frame: &Frame) -> Result<Vec<u8>, Hangup> {
    let mut bytes = Vec::new();
    frame.decode::<R>()?.encode(&mut bytes, frame.version).unwrap();
    Ok(bytes)
}

type Rewrite = fn(&Frame) -> Result<Vec<u8>, Hangup>;

/// Every version of every request that has a shape.
fn all() -> Vec<(ApiKey, i16, Rewrite)> {
    macro_rules! rewrites {
        ($($request:ident)*) => { [$(($request::KEY, rewritten::<$request> as Rewrite)),*] };
    }
    let rewrites = rewrites!(
        ApiVersionsRequest SaslHandshakeRequest SaslAuthenticateRequest MetadataRequest ProduceRequest
        InitProducerIdRequest FetchRequest ListOffsetsRequest CreateTopicsRequest DeleteTopicsRequest
        CreatePartitionsRequest DeleteRecordsRequest DescribeConfigsRequest AlterConfigsRequest
        IncrementalAlterConfigsRequest DescribeClusterRequest FindCoordinatorRequest JoinGroupRequest SyncGroupRequest
        HeartbeatRequest LeaveGroupRequest OffsetCommitRequest OffsetFetchRequest OffsetDeleteRequest ListGroupsRequest
        DescribeGroupsRequest DeleteGroupsRequest ConsumerGroupHeartbeatRequest
    );
    let shaped = ApiKey::iter().filter_map(|key| Some((key, shapes::of(key)?.versions)));
    let each = shaped.flat_map(|(key, versions)| {
        let (_, rewrite) =
            *rewrites.iter().find(|(known, _)| *known == key as i16).expect("a new shape is listed here");
        versions.map(move |version| (key, version, rewrite))
    });
    each.collect()
}

#[test]
fn each_shape_is_what_the_decoder_reads_and_the_encoder_writes() {
    for (key, version, rewrite) in all() {
        for seed in 0..20 {
            let sample = Bytes::from(Sample::of(key, version, seed));
            let frame = Frame::parse(sample.clone()).unwrap();
            assert_eq!(rewrite(&frame).as_deref(), Ok(&frame.body[..]), "{key:?} {version} {seed}");
            assert!(Frame::parse(sample.slice(..sample.len() - 1)).is_err(), "{key:?} {version} {seed}");
        }
    }
}

/// The allocation for a count that got through would end the process.
#[test]
fn no_huge_count_reaches_the_decoder_wherever_it_stands() {
    let mut refused = 0;
    for (key, version, rewrite) in all() {
        let sample = Sample::of(key, version, 3);
        for at in 8..sample.len() {
            for huge in [&[0x7f, 0xff, 0xff, 0xff][..], &[0xff, 0xff, 0xff, 0xff, 0x0f]] {
                let edited = [&sample[..at], huge, &sample[sample.len().min(at + huge.len())..]].concat();
                match Frame::parse(edited.into()) {
                    Ok(frame) => drop(rewrite(&frame)),
                    Err(_) => refused += 1,
                }
            }
        }
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn a_tagged_field_cannot_hide_bytes_that_the_decoder_would_read() {
    let mut fetch = [ApiKey::Fetch as i16, 12, 0, 7, -1].map(i16::to_be_bytes).concat();
    fetch.extend([&[0; 26][..], &[1, 1, 1]].concat());
    let with_tags =
        |tags: &[u8]| Frame::parse([&fetch[..], tags].concat().into()).map(drop).map_err(|why| why.to_string());
    assert_eq!(with_tags(&[1, 0, 2, 2, b'c']), Ok(()));
    assert!(with_tags(&[1, 0, 3, 2, b'c', 0]).unwrap_err().contains("not as long as it claims"));
}

#[test]
fn every_version_that_is_offered_can_be_read_and_refused() {
    let offer = crate::apis::versions(Sample::of(ApiKey::ApiVersions, 0, 0).into()).unwrap().parts.concat();
    for api in offer[14..].chunks(6) {
        let [key, first, last] = [0, 2, 4].map(|at| i16::from_be_bytes([api[at], api[at + 1]]));
        let key = ApiKey::try_from(key).unwrap();
        for version in (first..=last).filter(|version| key != ApiKey::Produce || *version >= 3) {
            for seed in 0..5 {
                let outcome = rehearse(Sample::of(key, version, seed).into());
                // That is how a producer without acks is refused.
                assert!(matches!(outcome, Ok(_) | Err(Hangup::Ended(_))), "{outcome:?}");
            }
        }
    }
}
