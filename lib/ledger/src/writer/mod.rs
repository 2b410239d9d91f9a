//! A ledger's one writer: the shell that connects its pipeline to links and the metastore.

mod inbox;
mod pipeline;
mod steering;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use geminga_meta::Txn;
use geminga_model::{BookieId, EntryId, Groups, LedgerId};
use geminga_rpc::bookie::request::Operation;
use geminga_rpc::bookie::{Add, Purpose, Status, WriteConfirmed};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use inbox::{Answer, Inbox};
use pipeline::Pipeline;
pub(crate) use pipeline::Ticket;

use crate::catalog::Versioned;
use crate::directory::View;
use crate::link::{Link, Sink};
use crate::policy::AckRule;
use crate::{Closed, Error, Ledgers, MAX_PAYLOAD_BYTES, Record, State};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The entries `0..count` are confirmed.
    Confirmed { count: u64 },
    /// Comes once. The writer still works, but a new ledger would have a better layout than this one can reach.
    WantsRoll,
    /// Nothing more will be confirmed, and every later poll says so again. Entries past the confirmed count may yet
    /// be in the ledger (W5): [`Writer::close`] tells.
    Failed(Error),
}

/// The bookie that a position's entries are sent to.
struct Seat {
    id: BookieId,
    link: Arc<Link>,
    /// The version of the view in which sending to it began.
    since: u64,
}

/// Does all its work inside [`Writer::poll_event`], which the caller must keep polling, even with nothing to write.
pub struct Writer {
    ledgers: Ledgers,
    id: LedgerId,
    guard: Txn,
    stored: Versioned,
    pipeline: Pipeline,
    seats: Box<[Option<Seat>]>,
    inbox: Arc<Inbox>,
    answers: Vec<Answer>,
    /// The commit of a new fragment. The mutexes are never locked: they only make the writer `Sync`.
    change: Option<Mutex<BoxFuture<'static, Result<Versioned, Error>>>>,
    /// An idle writer's wait for its turn to change.
    turn: Option<Mutex<BoxFuture<'static, Option<OwnedSemaphorePermit>>>>,
    /// Bookies that failed an add of this ledger for a reason of their own.
    refused_by: Vec<BookieId>,
    /// How long the adds that are sent next may wait for those of other ledgers.
    patience: Duration,
    must_steer: bool,
    /// No safe layout is within reach, so new entries wait.
    halted: bool,
    wants_roll: bool,
    failure: Option<Error>,
    reported_count: u64,
    reported_roll: bool,
}

impl Writer {
    pub(crate) fn new(ledgers: Ledgers, id: LedgerId, stored: Versioned, guard: Txn, view: &View) -> Self {
        let (fragment, inbox) = (stored.record.last_fragment(), Arc::<Inbox>::default());
        let rule = AckRule::new(stored.record.policy, view.kind, fragment);
        ledgers.0.catalog.pin(id, stored.clone());
        ledgers.0.directory.add_writer(id, inbox.clone());
        Self {
            pipeline: Pipeline::new(id, fragment.quorum, rule, fragment.vacant()),
            seats: (0..fragment.members.len()).map(|position| Seat::new(view, fragment.bookie(position)?)).collect(),
            must_steer: ledgers.view().version != view.version,
            ledgers,
            id,
            guard,
            stored,
            inbox,
            answers: Vec::new(),
            change: None,
            turn: None,
            refused_by: Vec::new(),
            patience: Duration::ZERO,
            halted: false,
            wants_roll: false,
            failure: None,
            reported_count: 0,
            reported_roll: false,
        }
    }

    pub fn id(&self) -> LedgerId {
        self.id
    }

    /// As it was last committed.
    pub fn record(&self) -> &Record {
        &self.stored.record
    }

    /// Those that the ledger was made with.
    pub fn groups(&self) -> Groups {
        self.stored.record.policy.groups()
    }

    /// Why new entries wait, while no safe layout is within reach.
    pub fn shortage(&self) -> Option<String> {
        self.halted.then(|| self.ledgers.view().shortage(self.stored.record.policy))
    }

    /// Queues an entry, whose payload is `head` then `body`; only the head is copied. The caller bounds how much it has
    /// queued and unconfirmed. An entry of more than [`MAX_PAYLOAD_BYTES`] fails the writer.
    pub fn append(&mut self, head: Bytes, body: Bytes) -> EntryId {
        let (id, bytes) = (self.pipeline.next_id(), head.len() + body.len());
        if bytes > MAX_PAYLOAD_BYTES {
            self.fail(Error::Invalid(format!("an entry has {bytes} bytes, and the limit is {MAX_PAYLOAD_BYTES}")));
        }
        self.pipeline.append(head, body);
        id
    }

    /// Lets the entries that the next poll sends wait for up to `patience`, to share a sync with those of other ledgers.
    /// Whatever is sent to the same bookie without such leave takes them along at once.
    pub fn allow_wait(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// Sends what is queued, takes answers, and changes the ensemble where it must. Safe to cancel.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        self.work(cx, false);
        let count = self.pipeline.confirmed().entries;
        if std::mem::replace(&mut self.reported_count, count) < count {
            Poll::Ready(Event::Confirmed { count })
        } else if let Some(failure) = &self.failure {
            Poll::Ready(Event::Failed(failure.clone()))
        } else if self.wants_roll && !std::mem::replace(&mut self.reported_roll, true) {
            Poll::Ready(Event::WantsRoll)
        } else {
            Poll::Pending
        }
    }

    /// [`Self::poll_event`], as a future.
    pub async fn event(&mut self) -> Event {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// Tells the bookies the confirmed count, for [`Ledgers::confirmed`] in other processes (W3). Otherwise they learn
    /// it only from the next entry.
    pub fn announce(&self) {
        let operation = Operation::WriteConfirmed(WriteConfirmed { confirmed: self.pipeline.confirmed().entries });
        for seat in self.seats.iter().flatten().filter(|seat| !seat.link.is_full()) {
            seat.link.send(self.id, Some(operation.clone()), Sink::Nobody);
        }
    }

    /// Closes the ledger, and returns the end that its record then has (W6, M4). That is at least the count last
    /// reported, and the entries past it are not in the ledger.
    ///
    /// It waits for adds under way for up to [`crate::Options::close_grace`], and for the metastore without limit.
    /// After [`Error::Retry`], call [`Ledgers::recover`].
    pub async fn close(mut self) -> Result<Closed, Error> {
        let grace = self.ledgers.0.directory.options.close_grace;
        // What has not been answered by then is recorded as a possible hole.
        let _ = tokio::time::timeout(grace, poll_fn(|cx| self.poll_settled(cx))).await;
        self.turn = None;
        if let Some(change) = self.change.take()
            && let Ok(stored) = change.into_inner().await
        {
            self.stored = stored;
            self.pipeline.commit_change();
        }
        let (end, incomplete) = (self.pipeline.confirmed(), !self.pipeline.is_complete());
        let closing = self.ledgers.0.catalog.update(self.id, self.stored.clone(), &self.guard, |record, _| {
            if record.state == State::Open {
                (record.state, record.incomplete) = (State::Closed(end), record.incomplete || incomplete);
            }
            Ok(())
        });
        self.ledgers.recover_from(self.id, closing.await?, &self.guard).await
    }

    fn poll_settled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.work(cx, true);
        let done = !self.pipeline.awaits_answers() && (self.pipeline.is_idle() || self.halted);
        if done || self.failure.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn work(&mut self, cx: &mut Context<'_>, closing: bool) {
        while self.failure.is_none() {
            self.take_answers();
            self.poll_change(cx);
            self.pipeline.confirm();
            if self.must_steer && self.failure.is_none() && !(closing && self.pipeline.is_idle()) && self.steer(cx) {
                continue;
            }
            if self.failure.is_none() {
                self.send();
            }
            let (from, acks) =
                if closing { (0, 1) } else { (self.pipeline.confirmed().entries, self.pipeline.acks_wanted()) };
            if self.inbox.sleep(cx.waker(), from, acks) {
                return;
            }
        }
    }

    fn take_answers(&mut self) {
        let mut answers = std::mem::take(&mut self.answers);
        self.must_steer |= self.inbox.take(&mut answers);
        for Answer { ticket, status } in answers.drain(..) {
            match status {
                _ if !self.pipeline.is_current(ticket) => {}
                Some(Status::Ok) => self.pipeline.acknowledge(ticket),
                Some(Status::Fenced) => self.fail(Error::Fenced),
                _ => {
                    if status.is_some_and(|status| status != Status::ReadOnly) {
                        self.refused_by.extend(self.seats[ticket.position].as_ref().map(|seat| seat.id));
                    }
                    self.pipeline.stop(ticket.position);
                    self.must_steer = true;
                }
            }
        }
        self.answers = answers;
    }

    fn send(&mut self) {
        let patience = std::mem::take(&mut self.patience);
        loop {
            for (position, seat) in self.seats.iter().enumerate() {
                let Some(seat) = seat else { continue };
                while let Some((ticket, entries)) = self.pipeline.next_add(position) {
                    let add = Add { entries, purpose: Purpose::Write.into() };
                    let sink = Sink::Writer(self.inbox.clone(), ticket);
                    seat.link.send_within(patience, self.id, Some(Operation::Add(add)), sink);
                }
            }
            if self.halted || !self.pipeline.can_seal() || !self.has_room() {
                return;
            }
            self.pipeline.seal();
        }
    }

    /// A4: a full link holds the writer up. It is blamed for that only while others show that it need not be full.
    fn has_room(&self) -> bool {
        let links = || self.seats.iter().flatten().map(|seat| &seat.link);
        let Some(full) = links().find(|link| link.is_full()) else { return true };
        let witnesses = self.stored.record.quorum().ack().min(links().count() - 1).max(1);
        if links().filter(|link| link.keeps_up()).count() >= witnesses && full.blame() {
            self.ledgers.metrics().stragglers.inc();
            self.ledgers.0.directory.publish();
        }
        full.wait_for_room(&self.inbox);
        false
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.turn = None;
    }
}

impl Seat {
    fn new(view: &View, id: BookieId) -> Option<Self> {
        view.get(id).map(|(_, link)| Self { id, link: link.clone(), since: view.version })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.ledgers.0.directory.remove_writer(self.id);
        self.ledgers.0.catalog.unpin(self.id);
    }
}
