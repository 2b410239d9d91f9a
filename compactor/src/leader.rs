//! The election, and the leader's round of the topics. Each topic is visited by a task of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use geminga_lake::table::{MARKS_PREFIX, SETTINGS_PREFIX, Settings, TableId};
use geminga_meta::{LeaseId, Mirror, Txn, Version};
use geminga_model::NamespaceName;
use geminga_stream::Topic;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::board::LEADER_KEY;
use crate::schedule::{Ending, Schedule, Sight};
use crate::service::Shared;
use crate::visit::{Table, Visit};
use crate::{Error, sweep};

const MAX_TICK: Duration = Duration::from_secs(1);
/// At one time: of tables, of other topics, and of either whose last visit failed. So no kind holds up another.
const MAX_VISITS: [usize; 3] = [64, 8, 4];

/// One node's time as the leader.
pub(crate) struct Term {
    pub lease: LeaseId,
    pub version: Version,
    tasks: AtomicU64,
}

impl Term {
    /// What every write of the leader starts from.
    pub fn fence(&self) -> Txn {
        Txn::new().if_version(LEADER_KEY, self.version)
    }

    /// Ids sort by age.
    pub fn next_task(&self) -> String {
        format!("{:012x}-{:010x}", self.version, self.tasks.fetch_add(1, Ordering::Relaxed))
    }
}

/// Waits until nobody leads, and then leads until the future is dropped.
pub(crate) async fn stand(shared: &Arc<Shared>, lease: LeaseId) -> Result<Infallible, Error> {
    let mut changes = shared.board.changes();
    loop {
        if !shared.board.read(|board| board.contains_key(LEADER_KEY)) {
            let claim = Txn::new().if_absent(LEADER_KEY).put_leased(LEADER_KEY, shared.config.name.clone(), lease);
            if let Some(won) = shared.meta.commit(claim).await?.committed() {
                tracing::info!("this compactor leads");
                shared.metrics.leader.set(1);
                return lead(shared, Arc::new(Term { lease, version: won.revision, tasks: AtomicU64::new(0) })).await;
            }
        }
        _ = changes.changed().await;
    }
}

async fn lead(shared: &Arc<Shared>, term: Arc<Term>) -> Result<Infallible, Error> {
    tokio::select! {
        failed = make_rounds(shared, &term) => failed,
        failed = crate::offload::run(shared) => failed,
        never = sweep::run(shared, &term) => match never {},
    }
}

/// What the leader can see of one table.
#[derive(Default)]
struct Seen {
    sight: Sight,
    topic: Option<Arc<Topic>>,
    namespace: Option<NamespaceName>,
}

/// `table` is away with its visit, if one is under way.
struct Known {
    schedule: Schedule,
    table: Option<Box<Table>>,
}

async fn make_rounds(shared: &Arc<Shared>, term: &Arc<Term>) -> Result<Infallible, Error> {
    // One that is damaged is left for its own visit to report.
    let settings = Mirror::start(&shared.meta, SETTINGS_PREFIX, |stored| {
        Ok((stored.decode::<Settings>().is_ok_and(|it| it.is_table()), stored.version))
    });
    let (settings, config) = (settings.await?, &shared.config);
    let marks = Mirror::start(&shared.meta, MARKS_PREFIX, |stored| Ok(stored.version)).await?;
    let (mut known, mut visits, mut running) = (BTreeMap::<TableId, Known>::new(), JoinSet::new(), [0; 3]);
    loop {
        let (seen, now) = (look(shared, &settings, &marks), Instant::now());
        known.retain(|id, it| seen.contains_key(id) || it.table.is_none());
        let (mut due, mut lag) = (Vec::new(), Duration::ZERO);
        for (&id, Seen { sight, .. }) in &seen {
            let new =
                || Known { schedule: Schedule::default(), table: Some(Box::new(Table::new(id, &shared.cluster))) };
            let schedule = &mut known.entry(id).or_insert_with(new).schedule;
            schedule.observe(*sight, now);
            due.extend(schedule.is_due(*sight, config, now).then_some((schedule.last_visit(), id)));
            lag = lag.max(schedule.waiting_since().filter(|_| sight.is_table).map_or(lag, |since| now - since));
        }
        shared.metrics.lag_seconds.set(lag.as_secs() as i64);
        shared.metrics.failing_topics.set(known.values().filter(|it| it.schedule.has_error()).count() as i64);
        due.sort_unstable();
        for (_, id) in due {
            let (Some(known), Seen { sight, topic, namespace }) = (known.get_mut(&id), &seen[&id]) else { continue };
            let is_failing = known.schedule.is_failing();
            let kind = if is_failing { 2 } else { usize::from(!sight.is_table) };
            let Some(table) = known.table.take_if(|_| running[kind] < MAX_VISITS[kind]) else { continue };
            running[kind] += 1;
            let visit = Visit {
                shared: shared.clone(),
                term: term.clone(),
                topic: topic.clone(),
                namespace: namespace.clone(),
                converts: known.schedule.start(*sight, config, now),
                is_failing,
                table,
                posted: Vec::new(),
                accepted: 0,
                trouble: None,
            };
            visits.spawn(async move { (id, kind, visit.run().await) });
        }
        let was_full: [bool; 3] = std::array::from_fn(|kind| running[kind] == MAX_VISITS[kind]);
        let tick = now + (config.interval / 2).min(MAX_TICK);
        loop {
            let (id, kind, (table, ending, has_error)) = tokio::select! {
                () = sleep_until(tick) => break,
                Some(ended) = visits.join_next() => ended.map_err(|cause| Error::Failed(cause.to_string()))?,
            };
            running[kind] -= 1;
            if let Some(known) = known.get_mut(&id) {
                known.schedule.end(ending, has_error);
                known.table = Some(table);
            }
            if ending == Ending::Behind || was_full[kind] && running[kind] <= MAX_VISITS[kind] / 2 {
                break;
            }
        }
    }
}

fn look(shared: &Shared, settings: &Mirror<(bool, Version)>, marks: &Mirror<Version>) -> BTreeMap<TableId, Seen> {
    let mut seen = BTreeMap::<TableId, Seen>::new();
    for topic in shared.streams.catalog().all() {
        let mut sight = Sight { topic: topic.version, ..Sight::default() };
        for bounds in topic.logs().filter_map(|log| shared.streams.known_bounds(log)) {
            sight.floors = sight.floors.wrapping_add(bounds.start);
            sight.total_bytes = sight.total_bytes.saturating_add(bounds.total_bytes);
            sight.has_backlog |= bounds.wal_start() < bounds.end;
        }
        let (id, namespace) = (TableId::stream(topic.id), Some(topic.namespace.clone()));
        seen.insert(id, Seen { sight, topic: Some(topic), namespace });
    }
    settings.read(|settings| {
        for (key, &(is_table, version)) in settings {
            let namespace = key[SETTINGS_PREFIX.len()..].rsplit_once('/').and_then(|(it, _)| it.parse().ok());
            let Some(seen) = TableId::at_end_of(key).map(|id| seen.entry(id).or_default()) else { continue };
            (seen.sight.is_table, seen.sight.settings, seen.namespace) = (is_table, version, namespace);
        }
    });
    marks.read(|marks| {
        let ids = marks.iter().filter_map(|(key, version)| Some((TableId::at_end_of(key)?, *version)));
        ids.for_each(|(id, version)| seen.entry(id).or_default().sight.mark = version);
    });
    seen
}
