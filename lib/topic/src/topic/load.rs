//! Making a topic, and bringing one from the metastore and the bookies into memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::FuturesUnordered;
use geminga_meta::{KeyValue, Range, Txn, trailing_number};
use geminga_model::{Domain, TopicName};
use geminga_node::CancellationToken;
use geminga_pulsar::Summary;
use geminga_pulsar::proto::ServerError;
use geminga_sabotage::{Rule, broken};
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::producers::MAX_PRODUCER_NAME_BYTES;
use super::{Compactor, Mail, Offloader, Producers, Saver, StateRecord, Throttle, Topic, Upkeep};
use crate::compaction::Compacted;
use crate::cursor::{Cursor, CursorRecord};
use crate::dedup::{Dedup, Sequence, Snapshot};
use crate::due::DueSet;
use crate::geo::Geo;
use crate::keys::{self, Keys};
use crate::log::{self, Log, SegmentRecord, Segments, Stage, Tail, View};
use crate::offload::{self, Shelf};
use crate::rate::Rate;
use crate::request::due_ms;
use crate::subscription::Subscription;
use crate::trace::{Book, Tracer};
use crate::{Env, Error, Meter, TopicConfig, TopicHandle};

const MAILBOX_REQUESTS: usize = 1024;
/// Storage that cannot answer is tried again for this long, since a client that is refused backs off for much longer.
const LOAD_PATIENCE: Duration = Duration::from_secs(20);
const CURSOR_KEYS_PER_READ: u32 = 1024;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(25);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Adds the making of a topic to a transaction. Its last condition is that the topic does not exist.
pub fn create(txn: Txn, topic: &TopicName, properties: BTreeMap<String, String>, now_ms: u64) -> Txn {
    let state = StateRecord { properties, created_ms: now_ms, ..StateRecord::default() };
    txn.if_absent(keys::record(topic))
        .put(keys::record(topic), Bytes::new())
        .put(Keys::of(topic).state(), state.encode_to_vec())
}

/// A topic's task, and a handle on it. The task ends when the topic is unloaded, deleted or lost, or cannot be loaded.
///
/// `owner` has the conditions that hold for as long as this process owns the topic. Cancelling `revoked` sends the
/// clients away at once. The same process must not open the topic again under the same conditions until the task ends.
pub fn open(
    env: Arc<Env>,
    name: TopicName,
    config: Arc<TopicConfig>,
    owner: Txn,
    revoked: CancellationToken,
) -> (TopicHandle, impl Future<Output = ()> + Send) {
    let (sender, mailbox) = mpsc::channel(MAILBOX_REQUESTS);
    let (report, loaded) = watch::channel(None);
    let work_done = Arc::<AtomicU64>::default();
    let handle = TopicHandle::new(sender, loaded, work_done.clone());
    let (unwanted, meter) = (handle.unwanted.clone(), handle.meter().clone());
    let task = async move {
        let loading = Box::pin(load_patiently(&env, &name, &config, &owner, &unwanted));
        match revoked.run_until_cancelled(loading).await.unwrap_or(Err(Error::Unloading)) {
            Ok(stored) => {
                let is_interrupted = stored.is_interrupted;
                let mut topic = Box::new(Topic::new(env, name, config, mailbox, work_done, meter, stored));
                topic.apply_rates();
                topic.apply_replication();
                if is_interrupted {
                    topic.note_interruption();
                }
                report.send_replace(Some(Ok(())));
                topic.run(revoked).await;
            }
            Err(error) => {
                if matches!(error, Error::Unavailable(_)) {
                    tracing::warn!("{name} cannot be loaded: {error}");
                }
                report.send_replace(Some(Err(error.clone())));
                super::close::refuse_mail(&mut { mailbox }, &error).await;
            }
        }
    };
    (handle, task)
}

struct Stored {
    guard: Txn,
    state: StateRecord,
    segments: Segments,
    cursors: Vec<(Arc<str>, CursorRecord, Cursor)>,
    due: DueSet,
    dedup: Option<Dedup>,
    saver: Saver,
    geo: Geo,
    has_trace: bool,
    has_orders: bool,
    /// Its last owner left a ledger open.
    is_interrupted: bool,
}

async fn load_patiently(
    env: &Env,
    name: &TopicName,
    config: &TopicConfig,
    owner: &Txn,
    unwanted: &CancellationToken,
) -> Result<Stored, Error> {
    let (deadline, mut delay) = (Instant::now() + LOAD_PATIENCE, FIRST_RETRY_DELAY);
    loop {
        match load(env, name, config, owner).await {
            Err(Error::Unavailable(_)) if unwanted.is_cancelled() => return Err(Error::Unloading),
            Err(Error::Unavailable(_)) if Instant::now() < deadline => tokio::time::sleep(delay).await,
            result => return result,
        }
        delay = (delay * 2).min(MAX_RETRY_DELAY);
    }
}

async fn load(env: &Env, name: &TopicName, config: &TopicConfig, owner: &Txn) -> Result<Stored, Error> {
    let keys = Keys::of(name);
    let singles = [keys::record(name), keys.state(), keys.dedup(), keys.geo()].map(Range::key);
    let lists = [
        Range::prefix(keys.segments()),
        cursor_page(&keys),
        Range::prefix(keys.due()),
        Range::prefix(keys.compaction()),
        Range::prefix(keys.trace_segments()),
        Range::prefix(offload::orders_prefix(name)).limit(1),
    ];
    let snapshot = env.meta.read(singles.into_iter().chain(lists).collect()).await?;
    let [record, state, dedup, geo, listed, cursors, due, compaction, trace, orders] = &snapshot.ranges[..] else {
        return Err(Error::Unavailable("the metastore answered with the wrong number of ranges".into()));
    };
    if record.iter().any(|record| !record.value.is_empty()) && !broken(Rule::G2) {
        return Err(Error::Unloading);
    }
    let (Some(record), Some(state)) = (record.first(), state.first()) else {
        return Err(Error::refused(ServerError::TopicNotFound, format!("Topic {name} not found")));
    };
    let (guard, state): (_, StateRecord) = (owner.clone().if_version(&record.key, record.version), state.decode()?);

    let mut segments = log::recover(&env.ledgers, &guard, state.trimmed.unwrap_or_default(), listed).await?;
    for (segment, stored) in segments.iter_mut().zip(listed) {
        segment.shelf = stored.decode::<SegmentRecord>()?.offloaded.map(|record| {
            let (archive, is_fallback) = (env.archive.get().cloned(), config.offload.prefers_bookies);
            Arc::new(Shelf { record, topic: name.clone(), archive, is_fallback })
        });
    }
    segments.compacted = Compacted::load(&env.meta, &keys, &guard, compaction).await?.map(Arc::new);
    let view = View { ledgers: env.ledgers.clone(), segments };
    let mut saver = Saver::default();
    let mut cursors = cursors.clone();
    let mut is_full = cursors.len() == CURSOR_KEYS_PER_READ as usize;
    while let Some(last) = cursors.last().filter(|_| is_full) {
        let page = env.meta.scan(cursor_page(&keys).after(&last.key)).await?;
        is_full = page.len() == CURSOR_KEYS_PER_READ as usize;
        cursors.extend(page);
    }
    let cursors = load_cursors(&keys, &cursors, &view.segments, &mut saver)?;
    let due = load_due(&view, due, state.delayed_saved, &mut saver).await?;

    let mut snapshot = dedup.first().map(KeyValue::decode::<Snapshot>).transpose()?;
    if config.deduplication && snapshot.is_none() {
        // Without this, a crash before the first save would leave nothing to say where replay starts.
        let first = snapshot.insert(Dedup::default().snapshot(view.segments.end().entries, 0, |_| false));
        let txn = guard.clone().put(keys.dedup(), first.encode_to_vec());
        env.meta.commit(txn).await?.committed().ok_or(Error::Unloading)?;
    }
    saver.dedup_entries = snapshot.as_ref().map(|snapshot| snapshot.entries);
    let dedup = match snapshot.filter(|_| config.deduplication) {
        Some(snapshot) => Some(replay_dedup(&view, snapshot).await?),
        None => None,
    };
    let geo = Geo::load(&env.meta, &keys, geo.first(), &view).await?;
    let is_open = |stored: &KeyValue| stored.decode::<SegmentRecord>().is_ok_and(|record| record.end.is_none());
    let is_interrupted = view.segments.iter().any(|it| it.stage != Stage::Recorded) || trace.iter().any(is_open);
    let (segments, has_trace, has_orders) = (view.segments, !trace.is_empty(), !orders.is_empty());
    Ok(Stored { guard, state, segments, cursors, due, dedup, saver, geo, has_trace, has_orders, is_interrupted })
}

/// Only the owner writes cursors, so pages that are read one after another fit together.
fn cursor_page(keys: &Keys) -> Range {
    Range::prefix(keys.cursors()).limit(CURSOR_KEYS_PER_READ)
}

fn load_cursors(
    keys: &Keys,
    stored: &[KeyValue],
    segments: &Segments,
    saver: &mut Saver,
) -> Result<Vec<(Arc<str>, CursorRecord, Cursor)>, Error> {
    let (mut cursors, prefix) = (Vec::<(Arc<str>, CursorRecord, Cursor)>::new(), keys.cursors());
    for stored in stored {
        match (stored.key.strip_prefix(&prefix).and_then(|rest| rest.split_once('\0')), cursors.last_mut()) {
            (Some((name, "")), _) => {
                let record: CursorRecord = stored.decode()?;
                let cursor = Cursor::stored_at(record.floor.clamp(segments.first(), segments.end().entries));
                saver.versions.insert(name.into(), stored.version);
                cursors.push((name.into(), record, cursor));
            }
            (Some((name, _)), Some((last, _, cursor))) if **last == *name => cursor.load_page(stored)?,
            _ => return Err(stored.corrupt("it belongs to no cursor").into()),
        }
    }
    Ok(cursors)
}

/// The stored blocks, and the delayed entries that came after they were last saved.
async fn load_due(view: &View, stored: &[KeyValue], saved: u64, saver: &mut Saver) -> Result<DueSet, Error> {
    let mut due = DueSet::default();
    for stored in stored {
        due.blocks
            .insert(trailing_number(&stored.key).ok_or_else(|| stored.corrupt("it has no number"))?, stored.decode()?);
    }
    let first_unsaved = view.search(|tally| tally.delayed > saved).await?;
    view.scan(first_unsaved, |entry| {
        let due_ms = Summary::of(&entry.payload).map_or(0, |summary| due_ms(&summary));
        if due_ms > entry.tally.stored_ms {
            saver.due_blocks.insert(due.insert(entry.index()..entry.index() + 1, due_ms));
        }
    })
    .await?;
    Ok(due)
}

async fn replay_dedup(view: &View, snapshot: Snapshot) -> Result<Dedup, Error> {
    let (from, mut dedup) = (snapshot.entries, Dedup::restore(snapshot));
    view.scan(from, |entry| {
        let summary = Summary::of(&entry.payload).ok().filter(|_| entry.tally.origin == 0);
        if let Some(summary) = summary.filter(|it| it.producer_name.len() <= MAX_PRODUCER_NAME_BYTES) {
            dedup.stored(
                &String::from_utf8_lossy(summary.producer_name),
                Sequence::of(&summary),
                entry.tally.stored_ms,
            );
        }
    })
    .await?;
    Ok(dedup)
}

impl Topic {
    fn new(
        env: Arc<Env>,
        name: TopicName,
        config: Arc<TopicConfig>,
        mailbox: mpsc::Receiver<Mail>,
        work_done: Arc<AtomicU64>,
        meter: Arc<Meter>,
        stored: Stored,
    ) -> Self {
        let Stored { guard, state, segments, cursors, due, dedup, saver, geo, has_trace, has_orders, .. } = stored;
        let (now, partition) = (env.now(), name.as_partition().map(|(_, index)| index));
        let subscriptions = cursors.into_iter().map(|(name, record, cursor)| {
            let mut subscription = Subscription::new(name.clone(), cursor, true, partition, &env.reads, now);
            (subscription.properties, subscription.active_ms) = (record.properties, record.active_ms);
            subscription.following = record.following.unwrap_or_default();
            (name, subscription)
        });
        let upkeep = Upkeep::new(now.instant);
        let book = Book::new(env.clone(), name.clone(), guard.clone(), has_trace);
        Self {
            subscriptions: subscriptions.collect(),
            log: Log::new(env.clone(), name.clone(), Keys::segments, guard.clone(), segments),
            tracer: Tracer::new(env.clone(), book, config.trace.is_on && name.domain() == Domain::Persistent),
            tail: Tail::new(&env.reads),
            keys: Keys::of(&name),
            timer: Box::pin(tokio::time::sleep_until(upkeep.next_at)),
            stored: Rate::new(now.instant),
            recent: crate::figures::Recent::new(now.instant),
            producers: Producers::default(),
            pending: VecDeque::new(),
            consumers: BTreeMap::new(),
            opening: BTreeMap::new(),
            stirred: BTreeSet::new(),
            all_stirred: false,
            work: FuturesUnordered::new(),
            compactor: Compactor::default(),
            offloader: Offloader::new(has_orders),
            throttle: Throttle::default(),
            ending: None,
            lost: None,
            env,
            name,
            guard,
            config,
            now,
            mailbox,
            work_done,
            meter,
            state,
            due,
            dedup,
            saver,
            geo,
            upkeep,
        }
    }
}
