//! A broker's part in moving stream topics: at the source it reads their records, and at the target it appends them.

use geminga_ledger::Pace;
use geminga_migrate::{Error, MAX_STRETCHES, Piece, Stretch, copy_stretches, read_piece};
use geminga_rpc::broker::migration_client::MigrationClient;
use geminga_rpc::broker::{self as rpc, ImportRequest, ReadLogReply, ReadLogRequest};
use geminga_stream::{LogId, MAX_IMPORT_BYTES, Streams};

use crate::service::Shared;

impl Shared {
    pub(super) fn streams_to_move(&self) -> Result<&Streams, Error> {
        let here = &self.cluster.name;
        let lacking = || format!("{here} has no object store, which stream topics and tables need: see --object-store");
        self.streaming.as_ref().map(|streaming| &streaming.streams).ok_or_else(|| Error::Blocked(lacking()))
    }

    pub(super) async fn read_log(&self, request: ReadLogRequest) -> Result<ReadLogReply, Error> {
        let ReadLogRequest { topic, partition, from } = request;
        let reader = self.streams_to_move()?.reader();
        let Piece { records, end, stored_ms } = read_piece(reader, LogId { topic, partition }, from).await?;
        Ok(ReadLogReply { records, end, stored_ms })
    }

    pub(super) async fn take_in_streams(&self, task: &ImportRequest, pace: &impl Pace) -> Result<(), Error> {
        let way_out = |why| Error::Blocked(format!("{why}; or delete the stream topics of {}", task.namespace));
        let streams = self.streams_to_move().map_err(way_out)?;
        let source = self.source_of(&task.namespace.parse()?, task).await?;
        if task.stretches.len() > MAX_STRETCHES {
            return Err(Error::Blocked(format!("a broker copies {MAX_STRETCHES} partitions in one task")));
        }
        let link = source.gateway.link().await?;
        let failed =
            |cause: &str| Error::Retry(format!("broker {} does not give its records: {cause}", link.broker.name));
        let channel = self.node.dialer.channel(&link.broker.peer_address).map_err(|it| failed(&it.to_string()))?;
        let client = MigrationClient::new(channel).max_decoding_message_size(MAX_IMPORT_BYTES);
        let read = |LogId { topic, partition }, from| {
            let (mut client, failed) = (client.clone(), &failed);
            async move {
                let reply = client.read_log(ReadLogRequest { topic, partition, from }).await;
                let ReadLogReply { records, end, stored_ms } = reply.map_err(|it| failed(it.message()))?.into_inner();
                Ok(Piece { records, end, stored_ms })
            }
        };
        let stretch =
            |&rpc::Stretch { topic, partition, from, to }| Stretch { log: LogId { topic, partition }, from, to };
        let stretches = task.stretches.iter().map(stretch).collect();
        tokio::select! {
            biased;
            copied = copy_stretches(streams, stretches, read, &self.migrations.copy_room, pace) => copied,
            () = source.gateway.given_up(&link) => Err(failed("it has gone silent")),
        }
    }
}
