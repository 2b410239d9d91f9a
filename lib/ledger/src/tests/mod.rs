//! Failure stories over the in-memory cluster, and the words that they share.

mod groups;
mod placement;
mod reader;
mod record;
mod recovery;
mod repair;
mod writer;

use std::time::Duration;

use bytes::Bytes;
use geminga_meta::Txn;
use geminga_model::LedgerId;
use tokio::time::timeout;

use crate::testing::FakeCluster;
use crate::{Event, Fragment, Ledgers, Policy, Writer};

const MOMENT: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

fn policy(quorum: &str) -> Policy {
    Policy { quorum: quorum.parse().unwrap(), min_fault_domains: 2 }
}

fn payload(entry: u64) -> Bytes {
    format!("head:entry {entry}").into()
}

async fn create(ledgers: &Ledgers, quorum: &str) -> Writer {
    ledgers.create(policy(quorum), "topic", &Txn::new(), Txn::new()).await.unwrap()
}

fn append(writer: &mut Writer, entries: std::ops::Range<u64>) {
    for entry in entries {
        assert_eq!(writer.append(payload(entry).slice(..5), payload(entry).slice(5..)), entry);
    }
}

/// Polls the writer for a while, and returns what it says up to its first failure.
async fn run(writer: &mut Writer, time: Duration) -> Vec<Event> {
    let mut events = Vec::new();
    let polling = async {
        while !matches!(events.last(), Some(Event::Failed(_))) {
            events.push(writer.event().await);
        }
    };
    let _ = timeout(time, polling).await;
    events
}

/// Appends entries, which must be confirmed without a pause.
async fn write(writer: &mut Writer, entries: std::ops::Range<u64>) {
    append(writer, entries.clone());
    assert_eq!(run(writer, MOMENT).await.last(), Some(&Event::Confirmed { count: entries.end }));
}

async fn assert_readable(ledgers: &Ledgers, id: LedgerId, count: u64) {
    let mut read = Vec::new();
    while (read.len() as u64) < count {
        read.extend(ledgers.read(id, read.len() as u64, count - 1, 1 << 20).await.unwrap());
    }
    assert_eq!(read, (0..count).map(payload).collect::<Vec<_>>());
}

/// The members' names in the order of their positions, with `-` for a vacancy.
fn names(cluster: &FakeCluster, fragment: &Fragment) -> Vec<String> {
    fragment.members.iter().map(|member| member.as_ref().map_or("-", |it| cluster.name(it.id)).to_owned()).collect()
}

/// Each fragment as its first entry and its members' sorted zones, such as `5:-bc`.
async fn zones(ledgers: &Ledgers, id: LedgerId) -> Vec<String> {
    let describe = |fragment: &Fragment| {
        let mut zones: Vec<&str> =
            fragment.members.iter().map(|it| it.as_ref().map_or("-", |it| &it.location.zone)).collect();
        zones.sort_unstable();
        format!("{}:{}", fragment.first, zones.concat())
    };
    ledgers.record(id).await.unwrap().fragments.iter().map(describe).collect()
}

async fn members(cluster: &FakeCluster, ledgers: &Ledgers, id: LedgerId) -> Vec<String> {
    names(cluster, ledgers.record(id).await.unwrap().last_fragment())
}
