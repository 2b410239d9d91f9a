//! Files that go or are written again: because a floor has passed or cut them, or because they are small.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_lake::table::{DataFile, day_of};
use geminga_meta::{Range, Txn};
use geminga_stream::{Span, Topic, keys, now_ms};

use super::Visit;
use super::convert::in_file;
use crate::Error;
use crate::board::{Input, Task};
use crate::plan::{self, Rules};

const REMOVAL_BYTES: usize = 1 << 20;

impl Visit {
    /// Takes a file out of the index and off the list.
    fn removal(&self, topic: &Topic, file: &DataFile) -> Txn {
        let spans = file.parts.iter().map(|part| keys::file_span(topic.log(part.partition), part.end));
        spans.fold(self.table.id.remove(&file.name), Txn::delete)
    }

    pub(super) async fn remove_dead(&mut self, topic: &Topic) -> Result<(), Error> {
        let logs = self.logs(topic).await?;
        let mut dead: Vec<_> =
            self.table.contents.files.values().filter(|it| plan::is_dead(it, &logs)).cloned().collect();
        let mut txn = Txn::new();
        while let Some(file) = dead.pop() {
            txn = txn.and(self.removal(topic, &file));
            if dead.is_empty() || txn.bytes() > REMOVAL_BYTES {
                self.commit(Self::while_served(topic).and(std::mem::take(&mut txn))).await?;
            }
        }
        Ok(())
    }

    /// Returns whether there is more to write again than the round took.
    pub(super) async fn rewrite(&mut self, topic: &Topic) -> Result<bool, Error> {
        let (logs, contents) = (self.logs(topic).await?, &self.table.contents);
        let rules = Rules {
            is_table: contents.settings.is_table(),
            file_bytes: self.shared.config.file_bytes,
            retention_ms: topic.settings.retention_ms(),
            retention_bytes: topic.settings.retention_bytes(),
            today: day_of(now_ms()),
        };
        let mut groups = plan::rewrites(&contents.files, &logs, &rules);
        // One file that cannot be read must not be the only one that is ever tried.
        let (limit, mut tasks, mut failure) = (self.round_tasks().max(2), Vec::new(), None);
        let is_behind = groups.len() > limit;
        groups.truncate(limit);
        for group in &groups {
            let input = |file: &Arc<DataFile>| Input {
                name: file.name.clone(),
                bytes: file.bytes,
                parts: plan::live_parts(file, &logs).collect(),
                owes_letters: file.owes_letters,
            };
            let task = Task { inputs: group.iter().map(input).collect(), ..self.task(topic, group[0].day) };
            tasks.push(self.post(topic, &task).await?);
        }
        for (task, group) in tasks.iter().zip(&groups) {
            match self.file_of(task).await {
                Ok(file) => self.replace(topic, task, group, file).await?,
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        failure.map_or(Ok(is_behind), Err)
    }

    /// In one commit, the index and the list turn from the old files to the new one.
    async fn replace(
        &mut self,
        topic: &Topic,
        task: &str,
        old: &[Arc<DataFile>],
        mut file: DataFile,
    ) -> Result<(), Error> {
        let starts: BTreeMap<u32, u64> = file.parts.iter().map(|part| (part.partition, part.start)).collect();
        let kept =
            old.iter().flat_map(|it| &it.parts).filter(|it| starts.get(&it.partition).is_some_and(|at| it.end > *at));
        let (partitions, ranges): (Vec<_>, Vec<_>) =
            kept.map(|it| (it.partition, Range::key(keys::file_span(topic.log(it.partition), it.end)))).unzip();
        let mut spans = BTreeMap::<u32, Vec<Span>>::new();
        for (partition, found) in partitions.into_iter().zip(self.shared.meta.read(ranges).await?.ranges) {
            spans.entry(partition).or_default().push(Span::decode(found.first().ok_or(Error::Superseded)?)?);
        }
        let mut index = old.iter().fold(Txn::new(), |txn, old| txn.and(self.removal(topic, old)));
        let object = self.table.id.object(self.shared.cluster.id, &file.name);
        for part in &mut file.parts {
            let span = spans.get(&part.partition).and_then(|spans| in_file(spans, part.start, &object, file.bytes));
            let span = span.filter(|span| span.end == part.end);
            let span =
                span.ok_or_else(|| Error::Failed(format!("the file {object} is not what its task asked for")))?;
            index = index.put(keys::file_span(topic.log(part.partition), span.end), span.encode());
            part.bytes = span.bytes;
        }
        file.is_rewrite = true;
        file.first_stored_ms = old.iter().map(|it| it.first_stored_ms).min().unwrap_or(0);
        file.last_stored_ms = old.iter().map(|it| it.last_stored_ms).max().unwrap_or(0);
        self.accept(topic, task, &file, index).await
    }
}
