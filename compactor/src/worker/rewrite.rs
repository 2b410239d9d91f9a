//! From files to a file: their rows as they are, less those below a floor.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use geminga_lake::table::{DataFile, Part};
use geminga_lake::{Decoders, FileReader, FileWriter, Rows, TableSchema};
use geminga_stream::batch::Record;

use super::letters::Letters;
use super::{Job, STEP_TIMEOUT, within};
use crate::Error;
use crate::error::blocking;

/// A file that is read from start to end, one row group at a time.
struct Source {
    file: FileReader,
    group: Option<(usize, Arc<Rows>)>,
}

impl Source {
    /// The next rows of a part, as far as they are in one group.
    async fn next(&mut self, Part { partition, start, end, .. }: Part) -> Result<(Arc<Rows>, Range<usize>), Error> {
        let lacking =
            || Error::Failed(format!("{} lacks the offset {start} of partition {partition}", self.file.name()));
        let group = self.file.group_of(partition as i32, start as i64).ok_or_else(lacking)?;
        let rows = match self.group.take().filter(|(held, _)| *held == group) {
            Some((_, rows)) => rows,
            None => Arc::new(within(STEP_TIMEOUT, "reading a file", async { Ok(self.file.read(group).await?) }).await?),
        };
        let first = rows.position(partition as i32, start as i64).ok_or_else(lacking)?;
        let taken = first..rows.len().min(first + (end - start) as usize);
        let last = rows.record(taken.end - 1);
        if (last.partition as u32, last.offset as u64) != (partition, start + taken.len() as u64 - 1) {
            return Err(lacking());
        }
        self.group = Some((group, rows.clone()));
        Ok((rows, taken))
    }
}

impl Job<'_> {
    pub(super) async fn rewrite(&self) -> Result<DataFile, Error> {
        let (schema, _) = self.table.schema(&self.shared.meta).await?;
        let (mut sources, mut pieces) = (Vec::new(), BTreeMap::new());
        for (index, input) in self.task.inputs.iter().enumerate() {
            let object = self.table.object(self.shared.cluster.id, &input.name);
            let open = async { Ok(FileReader::open(&self.shared.objects, &object, input.bytes).await?) };
            sources.push(Source { file: within(STEP_TIMEOUT, "reading a file", open).await?, group: None });
            pieces.extend(input.parts.iter().map(|part| ((part.partition, part.start), (index, *part))));
        }
        // Columns that the table has gained since would hold only nulls, and swell the footer.
        let widest = sources.iter().map(|it| it.file.table()).max_by_key(|it| it.last_id()).unwrap_or(&schema).clone();
        let mut writer = FileWriter::new(&widest, Decoders::default(), self.task.day)?;
        let (mut letters, mut parts) = (Letters::new(self), Vec::<Part>::new());
        for (index, mut part) in pieces.into_values() {
            match parts.last_mut().filter(|last| last.partition == part.partition) {
                Some(last) => last.end = part.end,
                None => parts.push(part),
            }
            while part.start < part.end {
                let (rows, taken) = sources[index].next(part).await?;
                part.start += taken.len() as u64;
                if self.task.sends_letters && self.task.inputs[index].owes_letters {
                    self.send_late_letters(&rows, taken.clone(), schema.clone(), &mut letters).await?;
                }
                let copy = move || {
                    taken.into_iter().try_for_each(|row| writer.copy(&rows, row))?;
                    Ok(writer)
                };
                writer = blocking(copy).await?;
            }
        }
        letters.finish().await?;
        let mut file = self.store(blocking(move || Ok(writer.finish()?)).await?, &widest, parts).await?;
        file.owes_letters = !self.task.sends_letters && self.task.inputs.iter().any(|it| it.owes_letters);
        Ok(file)
    }

    /// Decodes rows again, only to find those that fail, and why.
    async fn send_late_letters(
        &self,
        rows: &Arc<Rows>,
        taken: Range<usize>,
        mut schema: TableSchema,
        letters: &mut Letters<'_>,
    ) -> Result<(), Error> {
        let mut decoders = Decoders::of_topic(&self.registry(), &self.task.name, &mut schema).await?;
        for row in taken.clone() {
            if let Some(value) = rows.record(row).value.filter(|value| !decoders.is_ready_for(value)) {
                decoders.learn(value, &mut schema).await?;
            }
        }
        let (mut writer, input) = (FileWriter::new(&schema, decoders, self.task.day)?, rows.clone());
        let decode = move || {
            taken.into_iter().try_for_each(|row| writer.push(&input.record(row)))?;
            Ok(writer.finish()?.undecodable)
        };
        for undecodable in blocking(decode).await? {
            let Some(row) = rows.position(undecodable.partition, undecodable.offset) else { continue };
            let geminga_lake::Record { partition, offset, timestamp_ms, key, value, headers, .. } = rows.record(row);
            let headers = headers.iter().map(|it| (str::from_utf8(it.key).unwrap_or_default(), it.value)).collect();
            let record = Record { offset: offset as u64, time_ms: timestamp_ms, key, value, headers };
            letters.send(partition as u32, record, &undecodable.reason).await?;
        }
        Ok(())
    }
}
