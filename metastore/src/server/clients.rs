//! Serves clients and operators.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use geminga_meta::LeaseId;
use geminga_rpc::metastore::command::Command;
use geminga_rpc::metastore::metastore_server::Metastore;
use geminga_rpc::metastore::{self as rpc, MAX_BATCH_ITEMS, condition, op};
use geminga_rpc::raft::Proposal;
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Response, Status};

use super::shared::{Shared, unavailable};
use super::{reads, snapshots};
use crate::replica::{Event, Request};

const VIEW_INTERVAL: Duration = Duration::from_millis(200);
/// A watch is answered with no changes after this long if other keys have changed, so that its client can resume
/// from a recent revision, and after the longer time in any case.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const MAX_WATCH_WAIT: Duration = Duration::from_secs(30);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Clients(pub Arc<Shared>);

impl Clients {
    async fn barrier(&self) -> Result<(), Status> {
        self.0.ask(|reply| Event::Request(Request::Barrier(reply))).await
    }

    fn stream<T>(&self, replies: impl futures::Stream<Item = Result<T, Status>> + Send + 'static) -> Reply<Replies<T>> {
        Ok(Response::new(replies.take_until(self.0.stop.clone().cancelled_owned()).boxed()))
    }
}

#[tonic::async_trait]
impl Metastore for Clients {
    type ObserveStream = Replies<rpc::View>;
    type ReadStream = Replies<rpc::ReadReply>;
    type BackupStream = Replies<rpc::SnapshotPart>;

    async fn observe(&self, _: tonic::Request<rpc::ObserveRequest>) -> Reply<Self::ObserveStream> {
        let mut views = self.0.view.subscribe();
        views.mark_changed();
        self.stream(futures::stream::unfold(views, async |mut views| {
            timeout(VIEW_INTERVAL, views.changed()).await.unwrap_or(Ok(())).ok()?;
            let view = views.borrow_and_update().clone();
            Some((Ok(view), views))
        }))
    }

    async fn commit(&self, request: tonic::Request<rpc::CommitRequest>) -> Reply<rpc::CommitReply> {
        let (request, began) = (request.into_inner(), Instant::now());
        check_batch(request.commands.len())?;
        if !request.commands.iter().all(is_understood) {
            return Err(Status::invalid_argument("this release does not know a command: upgrade the metastore"));
        }
        let proposal = Proposal { commit: Some(request), expired: Vec::new() }.encode_to_vec();
        let reply = self.0.ask(|reply| Event::Request(Request::Commit(proposal, reply))).await?;
        self.0.metrics.commands.inc_by(reply.answers.len() as u64);
        self.0.metrics.commit_seconds.observe(began.elapsed().as_secs_f64());
        Ok(Response::new(reply))
    }

    async fn read(&self, request: tonic::Request<rpc::ReadRequest>) -> Reply<Self::ReadStream> {
        let reads = request.into_inner().reads;
        check_batch(reads.len())?;
        self.barrier().await?;
        self.stream(reads::answer(self.0.clone(), reads.into()))
    }

    async fn watch(&self, request: tonic::Request<rpc::WatchRequest>) -> Reply<rpc::WatchReply> {
        let (rpc::WatchRequest { prefix, after, catch_up, hints }, began) = (request.into_inner(), Instant::now());
        let history = &self.0.member()?.history;
        if catch_up || after > history.read().revision() {
            self.barrier().await?;
        }
        let mut reached = after;
        loop {
            let applied = self.0.applied.notified();
            let (page, current) = {
                let history = history.read();
                (history.after_with_hints(&prefix, hints.as_deref(), reached), history.revision())
            };
            if !self.0.view.borrow().leading {
                return Err(unavailable());
            }
            let Ok(page) = page else {
                return Ok(Response::new(rpc::WatchReply { compacted: true, ..rpc::WatchReply::default() }));
            };
            reached = page.revision;
            let deadline = began + if reached > after { PROGRESS_INTERVAL } else { MAX_WATCH_WAIT };
            if catch_up || !page.changes.is_empty() || Instant::now() >= deadline {
                let changes = page.changes.into_iter().map(Into::into).collect();
                let (compacted, more) = (false, reached < current);
                return Ok(Response::new(rpc::WatchReply { revision: reached, changes, compacted, more }));
            }
            drop(self.0.stop.run_until_cancelled(timeout_at(deadline, applied)).await.ok_or_else(unavailable)?);
        }
    }

    async fn keep_alive(&self, request: tonic::Request<rpc::KeepAliveRequest>) -> Reply<rpc::KeepAliveReply> {
        self.0.member()?;
        let (reply, ended) = oneshot::channel();
        self.0.report(Ok(Event::Request(Request::KeepAlive(LeaseId(request.get_ref().lease), reply)))).await;
        Ok(Response::new(rpc::KeepAliveReply { ended: ended.await.map_err(|_| unavailable())? }))
    }

    async fn change_members(&self, request: tonic::Request<rpc::MemberChange>) -> Reply<rpc::Membership> {
        let change = request.into_inner().change.ok_or_else(|| Status::invalid_argument("it names no change"))?;
        let answer = self.0.ask(|reply| Event::Request(Request::ChangeMembers(change, reply))).await?;
        answer.map(Response::new).map_err(Status::failed_precondition)
    }

    async fn backup(&self, _: tonic::Request<rpc::BackupRequest>) -> Reply<Self::BackupStream> {
        let taken_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.barrier().await?;
        let index = self.0.ask(Event::SnapshotWanted).await?;
        self.stream(snapshots::parts(self.0.clone(), index).await?.map_ok(move |mut part| {
            part.head.iter_mut().for_each(|head| head.taken_ms = taken_ms);
            part
        }))
    }
}

fn check_batch(items: usize) -> Result<(), Status> {
    if items > MAX_BATCH_ITEMS {
        return Err(Status::invalid_argument(format!("a batch has {items} items, and the limit is {MAX_BATCH_ITEMS}")));
    }
    Ok(())
}

fn is_understood(command: &rpc::Command) -> bool {
    match &command.command {
        Some(Command::Txn(txn)) => {
            txn.conditions.iter().all(|condition| condition.kind() != condition::Kind::Unspecified)
                && txn.ops.iter().all(|op| op.kind() != op::Kind::Unspecified)
        }
        other => other.is_some(),
    }
}
