//! What a drill did and found. Serialised, this is the JSON report.

mod chart;
mod html;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crc_fast::{CrcAlgorithm, Digest};
use serde::Serialize;
use text::Span;

use crate::check::history::TopicHistory;
use crate::check::measure::{self, Bucket, Pause, millis};
use crate::check::{Counts, check};
use crate::local::{Node, Role};
use crate::steps::Record;
use crate::{Drill, Error, Venue};

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    #[default]
    Passed,
    Interrupted,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EventKind {
    Fault,
    Action,
    Wait,
    Check,
}

/// One thing that was done. Times count from the start of the load.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub(crate) at_ms: u64,
    pub(crate) took_ms: u64,
    pub(crate) kind: EventKind,
    pub(crate) what: String,
    pub(crate) nodes: Vec<String>,
    pub(crate) ok: bool,
    /// The evidence that it took effect, or why it did not.
    pub(crate) outcome: String,
    /// For a fault that lasts.
    pub(crate) undone_at_ms: Option<u64>,
}

/// The figures of one run, or the sums and worst cases of several.
#[derive(Clone, Debug, Default, Serialize)]
struct Totals {
    verdict: Verdict,
    sent: u64,
    acknowledged: u64,
    ack_receipts: u64,
    #[serde(flatten)]
    anomalies: Counts,
    longest_pause_ms: u64,
    /// Of clients that were cut off with their zone.
    longest_cut_off_pause_ms: u64,
    full_redundancy_ms: Option<u64>,
    /// This and the next only with regions.
    #[serde(skip_serializing_if = "Option::is_none")]
    stranded: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Member {
    name: String,
    role: Role,
    zone: String,
    rack: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RunReport {
    pub(crate) seed: u64,
    /// When the load started, in RFC 3339.
    started_at: String,
    #[serde(flatten)]
    totals: Totals,
    /// Whether the history was checked. If not, the counts mean nothing.
    checked: bool,
    problems: Vec<String>,
    longest_pause: Pause,
    pub(crate) namespace: String,
    pub(crate) server_version: Option<String>,
    pub(crate) kept_in: Option<PathBuf>,
    /// Why the namespace is still on an existing cluster.
    pub(crate) left_behind: Option<String>,
    pub(crate) nodes: Vec<Member>,
    pub(crate) events: Vec<Event>,
    load_ms: u64,
    timeline: Vec<Bucket>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    scenario: String,
    description: String,
    #[serde(flatten)]
    totals: Totals,
    max_pause_ms: Option<u64>,
    /// Between regions.
    #[serde(skip_serializing_if = "Option::is_none")]
    round_trip_ms: Option<u64>,
    /// Of an existing cluster.
    service_url: Option<String>,
    load: LoadFacts,
    build: Build,
    scenario_source: String,
    runs: Vec<RunReport>,
}

#[derive(Clone, Debug, Default, Serialize)]
struct LoadFacts {
    topics: usize,
    producers: usize,
    messages_per_second: usize,
    message_bytes: usize,
    quorum: Option<String>,
    /// Of a Kafka load.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    wals: Vec<&'static str>,
}

/// The binary that ran the drill, and its own cluster's nodes.
#[derive(Clone, Debug, Default, Serialize)]
struct Build {
    version: &'static str,
    optimised: bool,
    binary_bytes: u64,
    binary_crc32: String,
    machine: String,
}

impl From<&Node> for Member {
    fn from(node: &Node) -> Self {
        Self { name: node.name.clone(), role: node.role, zone: node.zone.clone(), rack: node.rack.clone() }
    }
}

impl Build {
    fn of(binary: &Path) -> io::Result<Self> {
        let (mut file, mut digest) =
            (BufReader::new(std::fs::File::open(binary)?), Digest::new(CrcAlgorithm::Crc32IsoHdlc));
        while let bytes @ [_, ..] = file.fill_buf()? {
            digest.update(bytes);
            let length = bytes.len();
            file.consume(length);
        }
        let cores = std::thread::available_parallelism()?;
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            optimised: !cfg!(debug_assertions),
            binary_bytes: digest.get_amount(),
            binary_crc32: format!("{:08x}", digest.finalize()),
            machine: format!("{} on {}, {cores} cores", std::env::consts::OS, std::env::consts::ARCH),
        })
    }
}

impl Report {
    pub(crate) fn new(drill: &Drill) -> Result<Self, Error> {
        let (scenario, load) = (&drill.scenario, &drill.scenario.load);
        Ok(Self {
            scenario: scenario.name.clone(),
            description: scenario.description.clone(),
            max_pause_ms: scenario.max_pause.map(millis),
            round_trip_ms: scenario.cluster.round_trip.map(millis),
            service_url: match &drill.venue {
                Venue::Existing { service_url, .. } => Some(service_url.clone()),
                Venue::Local { .. } => None,
            },
            load: LoadFacts {
                topics: load.topics,
                producers: load.producers(),
                messages_per_second: load.rate,
                message_bytes: load.size,
                quorum: load.quorum.map(|quorum| quorum.to_string()),
                wals: load.wals.iter().map(|wal| wal.name()).collect(),
            },
            build: Build::of(&drill.binary).map_err(Error::cannot(format!("read {}", drill.binary.display())))?,
            scenario_source: scenario.source.clone(),
            ..Self::default()
        })
    }

    pub(crate) fn add(&mut self, run: RunReport) {
        let (all, one) = (&mut self.totals, &run.totals);
        all.verdict = all.verdict.max(one.verdict);
        all.sent += one.sent;
        all.acknowledged += one.acknowledged;
        all.ack_receipts += one.ack_receipts;
        all.anomalies.add(&one.anomalies);
        all.longest_pause_ms = all.longest_pause_ms.max(one.longest_pause_ms);
        all.longest_cut_off_pause_ms = all.longest_cut_off_pause_ms.max(one.longest_cut_off_pause_ms);
        all.full_redundancy_ms = all.full_redundancy_ms.max(one.full_redundancy_ms);
        all.stranded = all.stranded.into_iter().chain(one.stranded).reduce(u64::saturating_add);
        all.replayed = all.replayed.into_iter().chain(one.replayed).reduce(u64::saturating_add);
        self.runs.push(run);
    }

    pub fn passed(&self) -> bool {
        self.totals.verdict == Verdict::Passed
    }

    /// A page that needs no other file, and runs no script.
    pub fn to_html(&self) -> String {
        html::Page(self).to_string()
    }
}

impl RunReport {
    pub(crate) fn new(seed: u64) -> Self {
        let mut run = Self { seed, ..Self::default() };
        run.mark_start(Duration::ZERO);
        run
    }

    pub(crate) fn mark_start(&mut self, ago: Duration) {
        self.started_at =
            humantime::format_rfc3339_millis((SystemTime::now() - ago).max(SystemTime::UNIX_EPOCH)).to_string();
    }

    pub(crate) fn note(&mut self, outcome: Result<(), Error>) {
        self.problems.extend(outcome.err().map(|error| error.to_string()));
    }

    pub(crate) fn judge(&mut self, topics: &[TopicHistory], record: Record, load_ended: Duration) {
        let findings = check(topics, record.max_replay);
        let has_regions = topics.iter().any(|topic| !topic.stays.is_empty());
        let gave_up =
            record.events.iter().find(|event| event.kind == EventKind::Check).map(|stop| stop.at_ms + stop.took_ms);
        let end = gave_up.map_or(load_ended, Duration::from_millis);
        let [pause, cut_off_pause] = measure::longest_pauses(topics, &record.isolations, end);
        let producers = || topics.iter().flat_map(|topic| &topic.producers);
        let deliveries = topics.iter().flat_map(|topic| &topic.deliveries);
        self.totals = Totals {
            verdict: Verdict::default(),
            sent: producers().map(|producer| producer.sent_at.len() as u64).sum(),
            acknowledged: producers().map(|producer| producer.receipts.len() as u64).sum(),
            ack_receipts: deliveries.filter(|delivery| delivery.ack_receipt_at.is_some()).count() as u64,
            anomalies: findings.counts,
            longest_pause_ms: pause.length_ms,
            longest_cut_off_pause_ms: cut_off_pause.length_ms,
            full_redundancy_ms: record.full_redundancy_ms,
            stranded: has_regions.then_some(findings.stranded),
            replayed: has_regions.then_some(findings.replayed),
        };
        self.problems.extend(topics.iter().find_map(|topic| topic.failure.clone()));
        self.problems.extend(findings.examples);
        let has_acks = topics.iter().any(|topic| !topic.has_offsets);
        if self.totals.acknowledged == 0 || (has_acks && self.totals.ack_receipts == 0) {
            self.problems
                .push("no send, or no acknowledgement, got a receipt, so there was nothing to check".to_owned());
        }
        (self.checked, self.longest_pause, self.load_ms) = (true, pause, millis(load_ended));
        self.timeline = measure::timeline(topics, &record.isolations, load_ended);
        self.events = record.events;
    }

    pub(crate) fn conclude(&mut self, max_pause: Option<Duration>, interrupted: bool) {
        let Pause { topic, length_ms, .. } = &self.longest_pause;
        if let Some(limit_ms) = max_pause.map(millis).filter(|limit_ms| length_ms > limit_ms) {
            self.problems.push(format!(
                "writes to {topic} paused for {}; the limit is {}",
                Span(*length_ms),
                Span(limit_ms)
            ));
        }
        self.totals.verdict = match (self.checked, self.problems.is_empty()) {
            (true, true) => Verdict::Passed,
            (false, _) if interrupted => Verdict::Interrupted,
            _ => Verdict::Failed,
        };
    }
}
