//! Takes tasks from the board, writes their files, and reports. A worker changes neither index nor table.

pub(crate) mod convert;
mod fetch;
mod letters;
mod rewrite;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_lake::table::{DataFile, Part, TableId};
use geminga_lake::{TableSchema, Written};
use geminga_meta::{KeyValue, LeaseId, Txn};
use geminga_model::NamespaceName;
use geminga_schema::Registry;
use prost::Message;
use tokio::task::JoinSet;

use crate::Error;
use crate::board::{self, CLAIMS, REPORTS, Report, TASKS, Task};
use crate::service::Shared;

const TASK_TIMEOUT: Duration = Duration::from_secs(300);
/// For one read or write, so that a topic whose data is out of reach does not keep a worker for long.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn work(shared: &Arc<Shared>, lease: LeaseId) -> Result<Infallible, Error> {
    let (mut changes, mut running) = (shared.board.changes(), JoinSet::new());
    loop {
        let open: Vec<KeyValue> = shared.board.read(|board| {
            let is_free = |id: &str| [CLAIMS, REPORTS].iter().all(|it| !board.contains_key(&format!("{it}{id}")));
            let open = board.values().filter(|it| it.key.strip_prefix(TASKS).is_some_and(is_free));
            open.take(shared.config.workers - running.len()).cloned().collect()
        });
        for stored in open {
            let id = stored.key[TASKS.len()..].to_owned();
            let (claim, report) = (format!("{CLAIMS}{id}"), format!("{REPORTS}{id}"));
            let txn =
                Txn::new().if_exists(&stored.key).if_absent(&claim).if_absent(report).put_leased(&claim, "", lease);
            if shared.meta.commit(txn).await?.committed().is_some() {
                running.spawn(perform(shared.clone(), id, stored));
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(ended) = running.join_next() => ended.map_err(|cause| Error::Failed(cause.to_string()))??,
        }
    }
}

async fn perform(shared: Arc<Shared>, id: String, stored: KeyValue) -> Result<(), Error> {
    let write = async {
        shared.check_store().await?;
        let task: Task = stored.decode()?;
        let namespace = task.namespace.parse().map_err(|cause| stored.corrupt(cause))?;
        let job = Job { shared: &shared, id: &id, table: TableId::stream(task.topic), namespace, task };
        match job.task.inputs.is_empty() {
            true => Ok(("converted", job.convert().await?)),
            false => Ok(("rewritten", job.rewrite().await?)),
        }
    };
    let (outcome, report) = match within(TASK_TIMEOUT, "a task", write).await {
        Ok((outcome, file)) => (outcome, Report { file: Some(file), error: String::new() }),
        Err(cause) => ("failed", Report { file: None, error: cause.to_string() }),
    };
    shared.metrics.tasks.with_label_values(&[outcome]).inc();
    // The report goes with its leader. One that has gone has taken the task along, and the file is an orphan.
    let (release, key) = (Txn::new().delete(format!("{CLAIMS}{id}")), format!("{REPORTS}{id}"));
    let report = geminga_meta::Op::Put { key: key.clone(), value: report.encode_to_vec().into(), lease: stored.lease };
    let txn = release.clone().if_exists(&stored.key).if_absent(key).then(report);
    match board::commit(&shared.meta, txn).await {
        Ok(()) => Ok(()),
        Err(_) => board::commit(&shared.meta, release).await,
    }
}

async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(limit, work).await.map_err(|_| Error::Failed(format!("{what} took more than {limit:?}")))?
}

/// A task in hand.
struct Job<'a> {
    shared: &'a Shared,
    id: &'a str,
    table: TableId,
    namespace: NamespaceName,
    task: Task,
}

impl Job<'_> {
    fn registry(&self) -> Registry {
        Registry::new(self.shared.meta.clone(), &self.namespace)
    }

    /// Stores a file, if it has exactly these parts.
    async fn store(&self, written: Written, columns: &TableSchema, parts: Vec<Part>) -> Result<DataFile, Error> {
        let rows: u64 = parts.iter().map(|part| part.end - part.start).sum();
        if rows != written.summary.rows || rows == 0 {
            return Err(Error::Failed(format!("a file has {} rows in place of {rows}", written.summary.rows)));
        }
        let mut file = DataFile::new(board::file_name(self.id), self.task.day, &written.summary);
        (file.parts, file.width) = (parts, columns.last_id() as u32);
        self.shared.objects.put(&self.table.object(self.shared.cluster.id, &file.name), written.bytes).await?;
        self.shared.metrics.written_bytes.inc_by(file.bytes);
        Ok(file)
    }
}
