//! A round of tasks that turn the WAL into files, and the swap of the index.

use std::collections::BTreeMap;

use futures::StreamExt;
use geminga_lake::table::{DataFile, Part};
use geminga_meta::Txn;
use geminga_stream::{self as stream, Bounds, Index, Span, Topic};

use super::Visit;
use crate::Error;
use crate::board::Task;
use crate::plan::{self, Cut, Logs};

const LOGS_IN_FLIGHT: usize = 16;
/// Of one partition, and of all together, in one round.
const MAX_LOG_SPANS: u32 = 10_000;
const MAX_ROUND_SPANS: usize = 200_000;

/// The one span that stands for these, from the offset `start` on, in a file of this size.
pub(super) fn in_file(spans: &[Span], start: u64, object: &str, file_bytes: u64) -> Option<Span> {
    let (whole, before) = (Span::in_file(spans, object, file_bytes)?, spans.first()?.bytes_before(start));
    Some(Span { start, bytes: whole.total_bytes.saturating_sub(before), ..whole })
}

impl Visit {
    /// Returns whether the WAL has more than the round took.
    pub(super) async fn convert(&mut self, topic: &Topic) -> Result<bool, Error> {
        let (logs, file_bytes) = (self.logs(topic).await?, self.shared.config.file_bytes);
        let (backlog, mut failure) = self.backlog(topic, &logs).await;
        let mut cuts = plan::cut(backlog, self.shared.workers(), file_bytes);
        cuts.truncate(self.round_tasks());
        let mut tasks = Vec::new();
        for cut in &cuts {
            let part = |(&partition, spans): (&u32, &Vec<Span>)| {
                let start = spans.first()?.start.max(logs[&partition].wal_start());
                Some(Part { partition, start, end: spans.last()?.end, bytes: 0 })
            };
            let task = Task { parts: cut.spans.iter().filter_map(part).collect(), ..self.task(topic, cut.day) };
            tasks.push(self.post(topic, &task).await?);
        }
        for (task, cut) in tasks.iter().zip(&cuts) {
            match self.file_of(task).await {
                Ok(file) => self.swap(topic, task, cut, file).await?,
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        let after = self.logs(topic).await?;
        let is_behind =
            logs.iter().any(|(partition, was)| after.get(partition).is_some_and(|it| it.wal_start() < was.end));
        // What has been deleted meanwhile cannot be read, and need not be.
        let was_trimmed =
            logs.iter().any(|(partition, was)| after.get(partition).is_some_and(|it| it.start > was.wal_start()));
        failure.filter(|_| !was_trimmed).map_or(Ok(is_behind), Err)
    }

    /// About a round's worth of spans, of the partitions that have waited longest; and why any had to be left out.
    async fn backlog(&self, topic: &Topic, logs: &Logs) -> (BTreeMap<u32, Vec<Span>>, Option<Error>) {
        let mut waiting: Vec<(u32, Bounds)> = logs.iter().map(|(partition, log)| (*partition, *log)).collect();
        waiting.retain(|(_, log)| log.wal_start() < log.end);
        waiting.sort_by_key(|(_, log)| log.compacted_version);
        let index = self.shared.streams.index();
        let locate = |(partition, log): (u32, Bounds)| async move {
            (partition, index.locate(topic.log(partition), log.wal_start(), MAX_LOG_SPANS).await)
        };
        let mut reads = futures::stream::iter(waiting).map(locate).buffered(LOGS_IN_FLIGHT);
        let (mut backlog, mut failure, mut count) = (BTreeMap::new(), None, 0);
        let mut room = self.shared.config.file_bytes.saturating_mul(self.round_tasks() as u64);
        while let Some((partition, located)) = reads.next().await.filter(|_| room > 0 && count < MAX_ROUND_SPANS) {
            match located.map(|it| it.spans) {
                Ok(mut spans) => {
                    spans.retain(|span| {
                        let fits = room > 0;
                        room = room.saturating_sub(span.bytes);
                        fits
                    });
                    count += spans.len();
                    backlog.insert(partition, spans);
                }
                Err(stream::Error::OutOfRange { .. } | stream::Error::NotFound) => {}
                Err(cause) => failure = Some(cause.into()),
            }
        }
        (backlog, failure)
    }

    /// In one commit, consumers turn from the WAL to the file, and the file is listed for the tables.
    async fn swap(&mut self, topic: &Topic, task: &str, cut: &Cut, mut file: DataFile) -> Result<(), Error> {
        let (logs, object) = (self.logs(topic).await?, self.table.id.object(self.shared.cluster.id, &file.name));
        let (mut index, mut times) = (Txn::new(), Vec::new());
        for part in &mut file.parts {
            // A worker whose memory is full takes fewer spans than it was given.
            let given = cut.spans.get(&part.partition).map_or(&[][..], Vec::as_slice);
            let taken = &given[..given.partition_point(|span| span.end <= part.end)];
            let span = in_file(taken, part.start, &object, file.bytes).filter(|span| span.end == part.end);
            let Some((span, log)) = span.zip(logs.get(&part.partition)) else {
                return Err(Error::Failed(format!("the file {object} is not what its task asked for")));
            };
            if part.start > log.wal_start() || part.start < log.compacted {
                // The file before it has failed. This one would leave a gap, so it is made again after that.
                return self.commit(crate::board::withdraw(task).and(self.table.id.remove(&file.name))).await;
            } else if part.end > log.wal_start() {
                index = index.and(Index::adopt(topic.log(part.partition), log, &span));
            }
            times.extend([taken[0].stored_ms, span.stored_ms]);
            part.bytes = span.bytes;
        }
        file.first_stored_ms = times.iter().copied().min().unwrap_or(0);
        file.last_stored_ms = times.iter().copied().max().unwrap_or(0);
        self.accept(topic, task, &file, index).await
    }
}
