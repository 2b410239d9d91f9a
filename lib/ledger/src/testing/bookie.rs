//! A bookie that keeps its entries in memory, and answers at once.

use std::collections::BTreeMap;

use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{Add, Entry, Purpose, Read, Reply, Request, Status};
use roaring::RoaringTreemap;

#[derive(Default)]
pub(super) struct Ledger {
    pub entries: BTreeMap<u64, Entry>,
    pub in_limbo: bool,
    fenced: bool,
    confirmed: u64,
}

#[derive(Default)]
pub(super) struct Store {
    pub ledgers: BTreeMap<u64, Ledger>,
    pub read_only: bool,
    pub frames: usize,
    pub reads: usize,
    pub refuses_reads: bool,
}

impl Store {
    pub fn answer(&mut self, request: Request) -> Reply {
        let mut reply = Reply { tag: request.tag, status: Status::Ok.into(), ..Reply::default() };
        let Some(operation) = request.operation else { return reply };
        let ledger = self.ledgers.entry(request.ledger).or_default();
        match operation {
            Operation::Add(add) => reply.set_status(ledger.add(request.ledger, add, self.read_only)),
            Operation::Read(read) if ledger.in_limbo && !ledger.entries.contains_key(&read.first) => {
                reply.set_status(Status::Unknown);
            }
            Operation::Read(_) if self.refuses_reads => reply.set_status(Status::Unknown),
            Operation::Read(read) => {
                self.reads += 1;
                ledger.read(read, &mut reply);
            }
            Operation::Fence(_) => ledger.fenced = true,
            Operation::ReadConfirmed(_) => {}
            Operation::WriteConfirmed(write) => ledger.confirmed = ledger.confirmed.max(write.confirmed),
            Operation::ListEntries(_) => {
                let intact = ledger.entries.values().filter(|entry| entry.is_intact(request.ledger));
                let (held, mut bytes) = (intact.map(|entry| entry.id).collect::<RoaringTreemap>(), Vec::new());
                held.serialize_into(&mut bytes).expect("a vector takes any bytes");
                (reply.held, reply.doubt_below) = (bytes.into(), if ledger.in_limbo { u64::MAX } else { 0 });
            }
        }
        Reply { confirmed: ledger.confirmed, ..reply }
    }
}

impl Ledger {
    fn add(&mut self, id: u64, add: Add, read_only: bool) -> Status {
        if self.fenced && add.purpose() == Purpose::Write {
            return Status::Fenced;
        }
        if read_only && add.purpose() != Purpose::Recovery {
            return Status::ReadOnly;
        }
        for mut entry in add.entries {
            entry.body = [std::mem::take(&mut entry.head), entry.body].concat().into();
            if !entry.is_intact(id) || self.entries.get(&entry.id).is_some_and(|old| old.is_intact(id) && *old != entry)
            {
                return Status::Invalid;
            }
            self.confirmed = self.confirmed.max(entry.confirmed);
            self.entries.insert(entry.id, entry);
        }
        Status::Ok
    }

    fn read(&mut self, read: Read, reply: &mut Reply) {
        self.fenced |= read.fence;
        reply.absent_below = read.last.saturating_add(1);
        let mut bytes = 0;
        for (&id, entry) in self.entries.range(read.first..).take_while(|(id, _)| **id <= read.last) {
            reply.entries.push(entry.clone());
            bytes += entry.payload_bytes();
            if bytes >= read.max_bytes as usize {
                reply.absent_below = id + 1;
                break;
            }
        }
    }
}
