//! Applies committed entries. Every member that applies the same entries has the same state, and gives the same replies.

mod clients;
mod export;
mod sled_keys;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use clients::Clients;
#[cfg(test)]
pub use clients::MAX_CLIENTS;
use export::Exporting;
use geminga_journal::Disk;
use geminga_meta::state::{History, Keys, State, Summary};
use geminga_meta::{LeaseId, Range, Snapshot, Txn};
use geminga_rpc::metastore::answer::Answer;
use geminga_rpc::metastore::command::Command;
use geminga_rpc::metastore::{self as rpc, CommitReply, CommitRequest, Membership, SnapshotHead, SnapshotPart};
use geminga_rpc::raft::{Entry, Proposal};
use parking_lot::RwLock;
use prost::Message;
pub use sled_keys::SledKeys;

use crate::Error;
use crate::files::snapshot;

/// What to apply next: the snapshot that has this index, if any, and then the entries.
#[derive(Debug, Default)]
pub struct Job {
    pub load: Option<u64>,
    pub entries: Vec<Entry>,
}

/// What a [`Job`] did.
#[derive(Debug, Default)]
pub struct Applied {
    pub index: u64,
    /// By the index of the request's entry.
    pub replies: Vec<(u64, CommitReply)>,
    /// All the leases, if they have changed.
    pub leases: Option<BTreeMap<LeaseId, Duration>>,
}

type NewKeys<K> = Box<dyn Fn() -> Result<K, Error> + Send>;

pub struct Machine<K> {
    disk: Arc<dyn Disk>,
    new_keys: NewKeys<K>,
    state: State<Exporting<K>>,
    clients: Clients,
    /// Its index, term, membership and cluster are kept up to date.
    head: SnapshotHead,
    leases_changed: bool,
}

impl<K: Keys<Fault: Into<Error>>> Machine<K> {
    /// The state of the snapshot `base`, or an empty one if that is 0. `new_keys` makes empty storage.
    pub fn open(disk: Arc<dyn Disk>, base: u64, new_keys: NewKeys<K>) -> Result<Self, Error> {
        let reader = (base > 0).then(|| snapshot::Reader::open(&*disk, &snapshot::name(base))).transpose()?;
        let head = reader.as_ref().map(|reader| reader.head.clone()).unwrap_or_default();
        let state = State::new(Exporting::new(new_keys()?), summary(&head));
        let mut machine = Self { disk, new_keys, state, clients: Clients::default(), head, leases_changed: true };
        reader.map(|reader| machine.fill(reader)).transpose()?;
        Ok(machine)
    }

    pub fn head(&self) -> &SnapshotHead {
        &self.head
    }

    pub fn summary(&self) -> &Summary {
        self.state.summary()
    }

    pub fn history(&self) -> Arc<RwLock<History>> {
        self.state.history().clone()
    }

    pub fn read(&self, ranges: &[Range]) -> Result<Result<Snapshot, geminga_meta::Error>, Error> {
        self.state.read(ranges)
    }

    pub fn apply(&mut self, job: Job) -> Result<Applied, Error> {
        if let Some(index) = job.load {
            let reader = snapshot::Reader::open(&*self.disk, &snapshot::name(index))?;
            self.state.reset(Exporting::new((self.new_keys)()?), summary(&reader.head));
            (self.clients, self.head, self.leases_changed) = (Clients::default(), reader.head.clone(), true);
            self.fill(reader)?;
        }
        let mut replies = Vec::new();
        for Entry { index, term, proposal, membership } in job.entries {
            (self.head.index, self.head.term) = (index, term);
            if !membership.is_empty() {
                self.head.membership = Some(Membership::decode(membership).map_err(|_| self.not_understood())?);
            }
            let proposal = Proposal::decode(proposal).map_err(|_| self.not_understood())?;
            for lease in proposal.expired {
                self.revoke(lease)?;
            }
            if let Some(request) = proposal.commit {
                replies.push((index, self.commit(request)?));
            }
        }
        let leases = std::mem::take(&mut self.leases_changed).then(|| self.summary().leases.clone());
        Ok(Applied { index: self.head.index, replies, leases })
    }

    /// Starts a snapshot of the state as it is now, and returns its head.
    pub fn begin_snapshot(&mut self) -> SnapshotHead {
        let Summary { revision, last_lease, leases } = self.summary().clone();
        let leases = leases.into_iter().map(|(id, ttl)| rpc::Lease { id: id.0, ttl_ms: ttl.as_millis() as u64 });
        let (leases, format) = (leases.collect(), snapshot::FORMAT);
        let head = SnapshotHead { revision, last_lease, leases, format, ..self.head.clone() };
        self.state.keys_mut().begin(head.clone(), self.clients.all());
        head
    }

    /// `None` if a newer snapshot has been loaded since this one began.
    pub fn next_part(&mut self) -> Result<Option<SnapshotPart>, Error> {
        self.state.keys_mut().next_part()
    }

    fn fill(&mut self, reader: snapshot::Reader) -> Result<(), Error> {
        for part in reader {
            let part = part?;
            part.clients.into_iter().for_each(|client| self.clients.remember(client));
            part.keys.into_iter().try_for_each(|stored| self.state.load(stored.into()))?;
        }
        Ok(())
    }

    fn commit(&mut self, request: CommitRequest) -> Result<CommitReply, Error> {
        let (used, CommitRequest { client, nonce, sequence, .. }) = (self.head.index, &request);
        let (client, nonce, sequence) = (*client, *nonce, *sequence);
        let reply = if client == 0 {
            CommitReply { client: used, answers: Vec::new() }
        } else if let Some(reply) = self.clients.repeated(&request) {
            return Ok(reply);
        } else {
            let answers = request.commands.into_iter().map(|command| self.execute(command));
            CommitReply { client, answers: answers.collect::<Result<_, _>>()? }
        };
        self.clients.remember(rpc::Client { nonce, sequence, used, reply: Some(reply.clone()) });
        Ok(reply)
    }

    fn execute(&mut self, command: rpc::Command) -> Result<rpc::Answer, Error> {
        let answer = match command.command.ok_or_else(|| self.not_understood())? {
            Command::Txn(txn) => {
                let txn = Txn::try_from(txn).map_err(|_| self.not_understood())?;
                self.state.commit(txn)?.map(Answer::from)
            }
            Command::Append(append) => {
                self.state.append(append)?.map(|verdicts| Answer::Appended(rpc::Appended { verdicts }))
            }
            Command::GrantMs(ttl_ms) => {
                self.leases_changed = true;
                self.state.grant(Duration::from_millis(ttl_ms)).map(|lease| Answer::Lease(lease.0))
            }
            Command::Revoke(lease) => Ok(self.revoke(lease).map(|()| Answer::Lease(lease))?),
        };
        Ok(rpc::Answer { answer: Some(answer.unwrap_or_else(Answer::from)) })
    }

    fn revoke(&mut self, lease: u64) -> Result<(), Error> {
        self.leases_changed = true;
        self.state.revoke(LeaseId(lease))
    }

    /// A leader proposes only what it understands. To skip that would make this member's state differ from the others'.
    fn not_understood(&self) -> Error {
        Error::Newer(format!("entry {} of the metastore's log", self.head.index))
    }
}

fn summary(head: &SnapshotHead) -> Summary {
    let leases = head.leases.iter().map(|lease| (LeaseId(lease.id), Duration::from_millis(lease.ttl_ms)));
    Summary { revision: head.revision, last_lease: head.last_lease, leases: leases.collect() }
}
