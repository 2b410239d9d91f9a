//! The layout of each request, as far as finding its lengths and counts needs.

use kafka_protocol::messages::ApiKey;

use super::bounds::Field::{self, Blob, Fixed, List, Since, Struct, Tagged, Text, Until};
use super::bounds::Shape;

/// For a request that lists partitions or members.
const MANY: usize = 100_000;
/// For one whose every element costs a write, or a long answer.
const FEW: usize = 20_000;

const UUID: Field = Fixed(16);
const NAMES: Field = List(&Text);
const NUMBERS: Field = List(&Fixed(4));
const NAMED_BLOBS: Field = List(&Struct(&[Text, Blob]));
const SETTINGS: Field = List(&Struct(&[Text, Text]));
const PARTITIONS_BY_TOPIC: Field = List(&Struct(&[Text, NUMBERS]));

const PRODUCE: Field = Struct(&[Text, Fixed(6), List(&Struct(&[Text, List(&Struct(&[Fixed(4), Blob]))]))]);

const FETCH_PARTITION: Field = Struct(&[Fixed(16), Since(5, &Fixed(8)), Since(9, &Fixed(4)), Since(12, &Fixed(4))]);

const FETCH: Field = Tagged(
    &[
        Fixed(17),
        Since(7, &Fixed(8)),
        List(&Struct(&[Text, List(&FETCH_PARTITION)])),
        Since(7, &PARTITIONS_BY_TOPIC),
        Since(11, &Text),
    ],
    &[Text],
);

const LIST_OFFSETS: Field = Struct(&[
    Fixed(4),
    Since(2, &Fixed(1)),
    List(&Struct(&[Text, List(&Struct(&[Fixed(12), Since(4, &Fixed(4))]))])),
    Since(10, &Fixed(4)),
]);

const METADATA: Field = Struct(&[
    List(&Struct(&[Since(10, &UUID), Text])),
    Since(4, &Fixed(1)),
    Since(8, &Until(10, &Fixed(1))),
    Since(8, &Fixed(1)),
]);

const CREATE_TOPICS: Field =
    Struct(&[List(&Struct(&[Text, Fixed(6), List(&Struct(&[Fixed(4), NUMBERS])), SETTINGS])), Fixed(5)]);

const JOIN_GROUP: Field =
    Struct(&[Text, Fixed(4), Since(1, &Fixed(4)), Text, Since(5, &Text), Text, NAMED_BLOBS, Since(8, &Text)]);

const SYNC_GROUP: Field =
    Struct(&[Text, Fixed(4), Text, Since(3, &Text), Since(5, &Text), Since(5, &Text), NAMED_BLOBS]);

const CONSUMER_GROUP_HEARTBEAT: Field = Struct(&[
    Text,
    Text,
    Fixed(4),
    Text,
    Text,
    Fixed(4),
    NAMES,
    Since(1, &Text),
    Text,
    List(&Struct(&[UUID, NUMBERS])),
]);

const OFFSET_COMMIT: Field = Struct(&[
    Text,
    Fixed(4),
    Text,
    Since(7, &Text),
    Until(4, &Fixed(8)),
    List(&Struct(&[Text, List(&Struct(&[Fixed(12), Since(6, &Fixed(4)), Text]))])),
]);

const OFFSET_FETCH: Field = Struct(&[
    Until(7, &Text),
    Until(7, &PARTITIONS_BY_TOPIC),
    Since(8, &List(&Struct(&[Text, Since(9, &Text), Since(9, &Fixed(4)), PARTITIONS_BY_TOPIC]))),
    Since(7, &Fixed(1)),
]);

pub(super) fn of(key: ApiKey) -> Option<Shape> {
    use ApiKey::*;
    let (versions, max_elements, body) = match key {
        ApiVersions => (0..=4, 100, Struct(&[Since(3, &Text), Since(3, &Text)])),
        SaslHandshake => (0..=1, 100, Struct(&[Text])),
        SaslAuthenticate => (0..=2, 100, Struct(&[Blob])),

        Metadata => (0..=13, MANY, METADATA),
        Produce => (3..=12, MANY, PRODUCE),
        InitProducerId => (0..=5, 100, Struct(&[Text, Fixed(4), Since(3, &Fixed(10))])),
        Fetch => (4..=12, MANY, FETCH),
        ListOffsets => (1..=10, MANY, LIST_OFFSETS),

        CreateTopics => (2..=7, FEW, CREATE_TOPICS),
        DeleteTopics => (1..=6, FEW, Struct(&[Since(6, &List(&Struct(&[Text, UUID]))), Until(5, &NAMES), Fixed(4)])),
        CreatePartitions => {
            (0..=3, FEW, Struct(&[List(&Struct(&[Text, Fixed(4), List(&Struct(&[NUMBERS]))])), Fixed(5)]))
        }
        DeleteRecords => (0..=2, FEW, Struct(&[List(&Struct(&[Text, List(&Struct(&[Fixed(12)]))])), Fixed(4)])),
        DescribeConfigs => {
            (1..=4, FEW, Struct(&[List(&Struct(&[Fixed(1), Text, NAMES])), Fixed(1), Since(3, &Fixed(1))]))
        }
        AlterConfigs => (0..=2, FEW, Struct(&[List(&Struct(&[Fixed(1), Text, SETTINGS])), Fixed(1)])),
        IncrementalAlterConfigs => {
            (0..=1, FEW, Struct(&[List(&Struct(&[Fixed(1), Text, List(&Struct(&[Text, Fixed(1), Text]))])), Fixed(1)]))
        }
        DescribeCluster => (0..=2, 100, Struct(&[Fixed(1), Since(1, &Fixed(1)), Since(2, &Fixed(1))])),

        FindCoordinator => (0..=6, MANY, Struct(&[Until(3, &Text), Since(1, &Fixed(1)), Since(4, &NAMES)])),
        JoinGroup => (0..=9, MANY, JOIN_GROUP),
        SyncGroup => (0..=5, MANY, SYNC_GROUP),
        Heartbeat => (0..=4, 100, Struct(&[Text, Fixed(4), Text, Since(3, &Text)])),
        LeaveGroup => {
            (0..=5, MANY, Struct(&[Text, Until(2, &Text), Since(3, &List(&Struct(&[Text, Text, Since(5, &Text)])))]))
        }
        OffsetCommit => (2..=9, MANY, OFFSET_COMMIT),
        OffsetFetch => (1..=9, MANY, OFFSET_FETCH),
        OffsetDelete => (0..=0, MANY, Struct(&[Text, PARTITIONS_BY_TOPIC])),
        ListGroups => (0..=5, 100, Struct(&[Since(4, &NAMES), Since(5, &NAMES)])),
        DescribeGroups => (0..=6, FEW, Struct(&[NAMES, Since(3, &Fixed(1))])),
        DeleteGroups => (0..=2, FEW, Struct(&[NAMES])),
        ConsumerGroupHeartbeat => (0..=1, FEW, CONSUMER_GROUP_HEARTBEAT),
        _ => return None,
    };
    Some(Shape { versions, max_elements, body })
}
