//! The client of a real metastore.

mod commits;
mod leader;
mod queue;
mod reads;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use geminga_node::Dialer;
use geminga_rpc::metastore as rpc;
pub use leader::{Leader, Route};
use queue::{Queue, queue};
use rpc::answer::Answer;
use rpc::command::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::limits::{check_ranges, check_ttl};
use crate::logs::{self, Append, Verdict};
use crate::{Changes, Error, LeaseId, Meta, MetaStore, Outcome, Range, Revision, Snapshot, Txn, Watch};

/// A client of the metastore that has a node at one of these `host:port`s. It learns of the others by itself.
///
/// This does not wait for the metastore; calls do. It must be called inside a tokio runtime.
pub fn connect(addresses: &[String], dialer: &Dialer) -> Result<Meta, Error> {
    let leader = Leader::find(addresses, dialer)?;
    let ((commits, commit_batches), (reads, read_batches)) = (queue(), queue());
    let senders = [
        tokio::spawn(commits::send_commits(leader.clone(), commit_batches)),
        tokio::spawn(reads::send_reads(leader.clone(), read_batches)),
    ];
    Ok(Arc::new(Client { leader, commits, reads, _senders: senders.map(AbortOnDropHandle::new) }))
}

struct Client {
    leader: Leader,
    commits: Queue<rpc::Command, Answer>,
    reads: Queue<rpc::Read, Snapshot>,
    _senders: [AbortOnDropHandle<()>; 2],
}

impl Client {
    /// Grants or revokes. Either is harmless when it is done twice, so neither ends as unknown.
    async fn lease(&self, command: Command) -> Result<LeaseId, Error> {
        loop {
            match self.commits.ask(rpc::Command { command: Some(command.clone()) }, 0).await {
                Ok(Answer::Lease(lease)) => return Ok(LeaseId(lease)),
                Ok(Answer::Invalid(cause)) => return Err(Error::Invalid(cause)),
                Ok(_) | Err(Error::Unknown) => tokio::task::yield_now().await,
                Err(error) => return Err(error),
            }
        }
    }
}

#[async_trait]
impl MetaStore for Client {
    async fn read(&self, ranges: Vec<Range>) -> Result<Snapshot, Error> {
        let bytes = check_ranges(&ranges)?;
        self.reads.ask(rpc::Read { ranges: ranges.into_iter().map(Into::into).collect() }, bytes).await
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome, Error> {
        txn.check()?;
        let bytes = txn.bytes();
        self.commits.ask(rpc::Command { command: Some(Command::Txn(txn.into())) }, bytes).await?.try_into()
    }

    async fn append(&self, append: Append) -> Result<Vec<Verdict>, Error> {
        let bytes = logs::check(&append)?;
        match self.commits.ask(rpc::Command { command: Some(Command::Append(append)) }, bytes).await? {
            Answer::Appended(appended) => Ok(appended.verdicts),
            refusal => Err(Outcome::try_from(refusal).err().unwrap_or(Error::Unknown)),
        }
    }

    fn watch(&self, prefix: &str, after: Revision) -> Watch {
        self.watch_with_hints(prefix, None, after)
    }

    fn watch_with_hints(&self, prefix: &str, hints: Option<&str>, after: Revision) -> Watch {
        let (prefix, hints) = (prefix.to_owned(), hints.map(str::to_owned));
        let request = rpc::WatchRequest { prefix, after, catch_up: true, hints };
        futures::stream::unfold(Some((self.leader.clone(), request)), async |position| {
            let (leader, mut request) = position?;
            let page = next_page(&leader, &mut request).await;
            let position = page.is_ok().then_some((leader, request));
            Some((page, position))
        })
        .fuse()
        .boxed()
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        self.lease(Command::GrantMs(check_ttl(ttl)?)).await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Error> {
        let request = rpc::KeepAliveRequest { lease: lease.0 };
        let reply = self.leader.call(|mut route| async move { route.control.keep_alive(request).await }).await?;
        if reply.get_ref().ended { Err(Error::LeaseEnded) } else { Ok(()) }
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.lease(Command::Revoke(lease.0)).await.map(drop)
    }
}

/// Each page is a call of its own, so a watch that is not read holds no buffer and blocks no connection.
async fn next_page(leader: &Leader, request: &mut rpc::WatchRequest) -> Result<Changes, Error> {
    loop {
        let asked = &*request;
        let page = leader.call(|mut route| async move { route.data.watch(asked.clone()).await }).await?.into_inner();
        if page.compacted {
            return Err(Error::Compacted);
        }
        let must_report = request.catch_up && page.revision > request.after;
        request.after = page.revision;
        request.catch_up &= page.more;
        if must_report || !page.changes.is_empty() {
            return Ok(Changes {
                revision: page.revision,
                changes: page.changes.into_iter().map(Into::into).collect(),
            });
        }
    }
}
