//! Which files to write: from the WAL, and from other files. Nothing here makes a request.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_lake::FileWriter;
use geminga_lake::table::{DataFile, Files, Part, day_of};
use geminga_stream::{Bounds, Span};

/// Work is spread over the workers, but not in pieces of less than this share of a full file.
const SMALLEST_SHARE: u64 = 8;
/// These bound a file's record, a commit of the index, and a worker's memory.
const MAX_PARTS: usize = 2000;
const MAX_SPANS: usize = 50_000;
const MAX_ROWS: u64 = 2_000_000;
const MAX_MERGED_PARTS: usize = 16_000;
/// A merge takes between these many files; from two, if no more can ever join them.
const MIN_INPUTS: usize = 8;
const MAX_INPUTS: usize = 16;
/// Retention takes a file's part as a whole, so a merged file covers at most this share of it.
const RETENTION_SHARE: u64 = 10;

/// By partition.
pub type Logs = BTreeMap<u32, Bounds>;

/// The WAL's spans for one file.
#[derive(Debug, Default)]
pub struct Cut {
    pub day: i32,
    pub spans: BTreeMap<u32, Vec<Span>>,
    count: usize,
    bytes: u64,
    rows: u64,
}

/// Cuts each partition's next spans into files. A partition's offsets rise from one cut to the next.
pub fn cut(backlog: BTreeMap<u32, Vec<Span>>, workers: usize, file_bytes: u64) -> Vec<Cut> {
    let total: u64 = backlog.values().flatten().map(|span| span.bytes).sum();
    let size = total.div_ceil(workers as u64).clamp(file_bytes / SMALLEST_SHARE, file_bytes);
    let spans = backlog.into_iter().flat_map(|(partition, spans)| spans.into_iter().map(move |it| (partition, it)));
    let mut spans: Vec<_> = spans.collect();
    spans.sort_by_key(|(partition, span)| (day_of(span.stored_ms), *partition, span.start));
    let mut cuts = Vec::<Cut>::new();
    for (partition, span) in spans {
        let day = day_of(span.stored_ms);
        let has_room = |it: &Cut| {
            it.day == day && it.bytes < size && it.rows < MAX_ROWS && it.count < MAX_SPANS && it.spans.len() < MAX_PARTS
        };
        if !cuts.last().is_some_and(has_room) {
            cuts.push(Cut { day, ..Cut::default() });
        }
        if let Some(cut) = cuts.last_mut() {
            (cut.count, cut.bytes, cut.rows) =
                (cut.count + 1, cut.bytes + span.bytes, cut.rows + span.end - span.start);
            cut.spans.entry(partition).or_default().push(span);
        }
    }
    cuts
}

/// The parts of a file that a consumer can still read.
pub fn live_parts<'a>(file: &'a DataFile, logs: &'a Logs) -> impl Iterator<Item = Part> + 'a {
    let live = |part: &Part| Some(Part { start: part.start.max(logs.get(&part.partition)?.start), ..*part });
    file.parts.iter().filter_map(live).filter(|part| part.start < part.end)
}

/// Whether the log has no use for the file: it is all below the floors, or it is of an earlier stay of a topic that has
/// moved away and back.
pub fn is_dead(file: &DataFile, logs: &Logs) -> bool {
    let is_ahead = |part: &Part| logs.get(&part.partition).is_none_or(|log| part.end > log.wal_start());
    file.parts.iter().any(is_ahead) || live_parts(file, logs).next().is_none()
}

pub struct Rules {
    pub is_table: bool,
    pub file_bytes: u64,
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
    pub today: i32,
}

/// Groups of files, each to be written again as one. Those that make a table wrong come first.
pub fn rewrites(files: &Files, logs: &Logs, rules: &Rules) -> Vec<Vec<Arc<DataFile>>> {
    let (mut groups, mut sound) = (Vec::new(), Vec::new());
    for file in files.values().filter(|file| !is_dead(file, logs)) {
        let live: u64 = live_parts(file, logs).map(|part| part.end - part.start).sum();
        // A table has exactly the rows that a consumer reads. Otherwise only the space matters.
        if if rules.is_table { live < file.rows || file.owes_letters } else { live < file.rows / 2 } {
            groups.push(vec![file.clone()]);
        } else if file.bytes < rules.file_bytes / 2 {
            sound.push(file.clone());
        }
    }
    sound.sort_by(|a, b| (a.day, a.first_stored_ms, &a.name).cmp(&(b.day, b.first_stored_ms, &b.name)));
    let mut rest = &sound[..];
    while !rest.is_empty() {
        let group = &rest[..joinable(rest, logs, rules)];
        let (largest, rows) = group.iter().fold((0, 0), |(largest, sum), it| (it.rows.max(largest), sum + it.rows));
        // A row's file then at least doubles with each merge, so it is copied a few times only.
        let is_balanced = largest <= rows.div_ceil(2);
        let is_enough = group.len() >= MIN_INPUTS || group.len() < rest.len();
        if group.len() >= 2 && (is_balanced && is_enough || group[0].day < rules.today) {
            groups.push(group.to_vec());
            rest = &rest[group.len()..];
        } else {
            rest = &rest[1..];
        }
    }
    groups
}

/// How many of the first files could be one: at least the first.
fn joinable(files: &[Arc<DataFile>], logs: &Logs, rules: &Rules) -> usize {
    let (first, mut joined) = (&files[0], BTreeMap::<u32, Part>::new());
    let (mut bytes, mut parts, mut rows, mut width) = (0, 0, 0, 0);
    for (count, file) in files.iter().take(MAX_INPUTS).enumerate() {
        let mut fits = true;
        for part in live_parts(file, logs) {
            let so_far = joined.entry(part.partition).or_insert(Part { end: part.start, bytes: 0, ..part });
            fits &= so_far.end == part.start;
            (so_far.end, so_far.bytes) = (part.end, so_far.bytes + part.bytes);
            fits &= rules.retention_bytes.is_none_or(|limit| so_far.bytes <= limit / RETENTION_SHARE);
        }
        (bytes, parts) = (bytes + file.bytes, parts + file.parts.len());
        // Every row gets the columns of the widest file, and they all add to the footer.
        (rows, width) = (rows + file.rows, file.width.max(width));
        fits &= rows <= FileWriter::max_rows(width);
        let age_ms = file.last_stored_ms.saturating_sub(first.first_stored_ms);
        fits &= rules.retention_ms.is_none_or(|limit| age_ms <= limit / RETENTION_SHARE);
        fits &= file.day == first.day && bytes <= rules.file_bytes;
        if !(fits && parts <= MAX_MERGED_PARTS && joined.len() <= MAX_PARTS) {
            return count.max(1);
        }
    }
    files.len().min(MAX_INPUTS)
}
