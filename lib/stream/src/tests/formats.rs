//! Version 1 of what is stored, spelt out, which every later release must read.

use geminga_meta::Txn;

use super::rig::*;
use crate::WalKind;

const BATCH: &[u8] =
    b"\0\0\0\0\0\0\0\0\0\0\0\x40\xff\xff\xff\xff\x02CRC!\0\0\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x07\
    \xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\x01\x1c\0\0\0\x01\x10\0\0\0\0\0\0\0\x07\0";

#[tokio::test(start_paused = true)]
async fn version_1_opens_whole() {
    let rig = Rig::start().await;
    let records: [(&str, &'static [u8]); 4] = [
        ("streams/topics/acme/logs/t", b"\x08\x09\x10\x01\x1a\x16\x0a\x0bgeminga.wal\x12\x07bookies"),
        ("streams/logs/00000000000009/0000/head", b"\x08\x05\x10\x7f\x18\x07"),
        ("streams/logs/00000000000009/0000/floor", b"\x08\x04\x10\x33"),
        (
            "streams/wal/00000000000009/0000/0000000000000005",
            b"\x08\x04\x10\x05\x18\x4c\x20\x7f\x28\x07\x38\x07\x42\x06\x08\x02\x20\x03\x28\x54\x48\x08",
        ),
    ];
    let txn = records.into_iter().fold(Txn::new(), |txn, (key, value)| txn.put(key, value));
    _ = rig.fake.meta.commit(txn).await.unwrap();
    let checksum = crc_fast::crc32_iscsi(&BATCH[21..]).to_be_bytes();
    let object = [b"GMNGWAL\x01", &BATCH[..17], &checksum, &BATCH[21..]].concat();
    let name = format!("wal/{}/0000000000000002-0000000000000003", rig.fake.cluster.id);
    rig.store.held.lock().insert(name, object.into());

    let broker = rig.broker("a").await;
    let topic = broker.catalog().get(&namespace(), "t").unwrap();
    assert_eq!((topic.partitions, topic.settings.wal()), (1, WalKind::Bookies));
    assert_eq!(broker.index().bounds(topic.log(0)).await.unwrap().bytes(), 76);
    assert_eq!(values(&broker, topic.log(0)).await, [7]);
}
