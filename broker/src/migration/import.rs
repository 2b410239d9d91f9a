//! The target's part in a topic's move, on the coordinator's orders.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_ledger::{Ledgers, Pace};
use geminga_meta::Version;
use geminga_migrate::{Error, Import, Stage};
use geminga_model::{NamespaceName, TopicName};
use geminga_rpc::broker::migration_server::{Migration, MigrationServer};
use geminga_rpc::broker::{ImportReply, ImportRequest, ReadLogReply, ReadLogRequest, SurveyReply, SurveyRequest};
use http::Method;
use prometheus::IntCounter;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Source;
use super::shelves::Copier;
use crate::service::Shared;

const MAX_IMPORTS: usize = 1024;
/// Of stream topics that are leaving. Each has about 4 MiB in memory.
const MAX_LOG_READS: usize = 16;
/// A topic whose coordinator has gone gets this long to finish moving, since its clients may be waiting.
const ORPHAN_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Importer {
    shared: Arc<Shared>,
    turns: Arc<Semaphore>,
    reads: Semaphore,
}

pub(crate) fn service(shared: Arc<Shared>) -> MigrationServer<Importer> {
    MigrationServer::new(Importer {
        shared,
        turns: Arc::new(Semaphore::new(MAX_IMPORTS)),
        reads: Semaphore::new(MAX_LOG_READS),
    })
}

/// Asks the coordinator, which keeps the whole migration to its rate.
struct Granted {
    wishes: mpsc::Sender<Result<ImportReply, Status>>,
    grants: Mutex<Streaming<ImportRequest>>,
    bytes_in: IntCounter,
}

impl Pace for Granted {
    async fn admit(&self, bytes: usize) {
        let mut grants = self.grants.lock().await;
        _ = self.wishes.send(Ok(ImportReply { bytes: bytes as u64 })).await;
        if !matches!(grants.message().await, Ok(Some(_))) {
            std::future::pending::<()>().await;
        }
        self.bytes_in.inc_by(bytes as u64);
    }
}

fn status(error: Error) -> Status {
    match error {
        Error::Retry(why) => Status::aborted(why),
        Error::NotFound(why) => Status::not_found(why),
        Error::Blocked(why) => Status::failed_precondition(why),
    }
}

#[tonic::async_trait]
impl Migration for Importer {
    type ImportStream = ReceiverStream<Result<ImportReply, Status>>;

    async fn survey(&self, request: Request<SurveyRequest>) -> Result<Response<SurveyReply>, Status> {
        self.shared.survey(request.into_inner()).await.map(Response::new).map_err(status)
    }

    async fn read_log(&self, request: Request<ReadLogRequest>) -> Result<Response<ReadLogReply>, Status> {
        let _turn = self.reads.acquire().await;
        self.shared.read_log(request.into_inner()).await.map(Response::new).map_err(status)
    }

    async fn import(&self, request: Request<Streaming<ImportRequest>>) -> Result<Response<Self::ImportStream>, Status> {
        let turn =
            self.turns.clone().try_acquire_owned().map_err(|_| Status::aborted("the broker has too many imports"))?;
        let (mut grants, (wishes, replies), shared) = (request.into_inner(), mpsc::channel(1), self.shared.clone());
        let task = grants.message().await?.ok_or_else(|| Status::invalid_argument("there is no task"))?;
        tokio::spawn(async move {
            let pace = Granted { wishes, grants: grants.into(), bytes_in: shared.migrations.bytes_in.clone() };
            let orphaned = async {
                pace.wishes.closed().await;
                tokio::time::sleep(if task.hold_ms > 0 { ORPHAN_GRACE } else { Duration::ZERO }).await;
            };
            tokio::select! {
                biased;
                done = shared.take_in(&task, &pace) => if let Err(error) = done {
                    _ = pace.wishes.send(Err(status(error))).await;
                },
                () = orphaned => {}
            }
            drop(turn);
        });
        Ok(Response::new(ReceiverStream::new(replies)))
    }
}

impl Shared {
    pub(super) fn import<'a>(
        &'a self,
        topic: &'a TopicName,
        migration: u64,
        source: &'a Source,
        ledgers: &'a Ledgers,
        copier: Option<&'a Copier<'a>>,
    ) -> Import<'a> {
        Import {
            topic,
            migration,
            source: &source.meta,
            source_ledgers: ledgers,
            target: &self.meta,
            target_ledgers: &self.ledgers,
            shelves: copier.map(|it| it as _),
            placement: self.catalog.config(topic).placement,
            turns: &self.migrations.copy_turns,
        }
    }

    pub(super) async fn source_of(
        &self,
        namespace: &NamespaceName,
        task: &ImportRequest,
    ) -> Result<Arc<Source>, Error> {
        self.catalog.catch_up().await;
        let passage =
            self.catalog.passage(namespace).filter(|it| (it.id, it.stage) == (task.migration, Stage::Arriving));
        let passage = passage.ok_or_else(|| Error::Retry(format!("{namespace} is not arriving")))?;
        self.migrations.source(&passage.other).await
    }

    async fn take_in(&self, task: &ImportRequest, pace: &Granted) -> Result<(), Error> {
        if !task.namespace.is_empty() {
            return self.take_in_streams(task, pace).await;
        }
        let topic: TopicName = task.topic.parse()?;
        let source = self.source_of(topic.namespace(), task).await?;
        let copier = self.copier(&source);
        let import = self.import(&topic, task.migration, &source, self.ledgers_of(&source).await?, copier.as_ref());
        match task.hold_ms {
            0 => import.copy(pace).await,
            _ => import.switch(pace, ask_to_seal(&source, &topic, task)).await,
        }
    }
}

async fn ask_to_seal(source: &Source, topic: &TopicName, task: &ImportRequest) -> Result<Version, Error> {
    let path = crate::admin::seal_path(topic, task.migration, task.hold_ms);
    let reply = source.gateway.call(&Method::POST, &path, &Bytes::new(), 0).await?;
    let answer: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let refused = || Error::Retry(format!("{topic} was not sealed: {}", answer["reason"].as_str().unwrap_or_default()));
    answer["attempt"].as_u64().ok_or_else(refused)
}
