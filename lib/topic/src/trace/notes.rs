//! From what a topic does to the runs that record it.

use std::ops::Range;
use std::time::Duration;

use geminga_ledger::{Fragment, Ledgers, Writer};
use geminga_model::LedgerId;
use geminga_trace::{Actor, Id, Kind, Placement, Recorder, Run, Seat};

use crate::client::shown_name;
use crate::log::Segments;
use crate::subscription::{Consumer, Subscription};
use crate::{Client, Index, MessageId};

/// No client or subscription has this key.
const BROKER_KEY: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(crate) enum Who<'a> {
    Broker,
    Producer(&'a Client, &'a str),
    Subscription(&'a Subscription),
    /// With the name of its subscription.
    Consumer(&'a Consumer, &'a str),
}

impl Who<'_> {
    fn key(self) -> u64 {
        match self {
            Self::Broker => BROKER_KEY,
            Self::Producer(client, _) => client.key.number(),
            Self::Subscription(subscription) => subscription.key.number(),
            Self::Consumer(consumer, _) => consumer.client.key.number(),
        }
    }

    fn describe(self) -> Actor {
        let of = |client: &Client, name: &str, subscription: &str| Actor {
            subscription: subscription.into(),
            name: shown_name(name),
            address: client.address().into(),
            role: client.outbox.peer().role.clone(),
        };
        match self {
            Self::Broker => Actor::default(),
            Self::Producer(client, name) => of(client, name, ""),
            Self::Subscription(it) => Actor { subscription: it.name.to_string(), ..Actor::default() },
            Self::Consumer(consumer, subscription) => of(&consumer.client, &consumer.name, subscription),
        }
    }
}

pub(crate) struct Notes {
    pub is_on: bool,
    /// None while there is nothing to write.
    pub(super) recorder: Option<Box<Recorder>>,
    /// The fragments of the ledger that is being written, or was last.
    ledger: Option<(LedgerId, Fragment)>,
    placements: Vec<Placement>,
    /// Which of those the recorder was last given.
    placed: Option<usize>,
}

impl Notes {
    pub fn new(is_on: bool) -> Self {
        Self { is_on, recorder: None, ledger: None, placements: Vec::new(), placed: None }
    }

    #[inline]
    pub fn one(&mut self, kind: Kind, who: Who<'_>, id: MessageId, detail: u64, time_ms: u64) {
        if self.is_on {
            self.note(kind, who, id, 1, detail, time_ms);
        }
    }

    /// Entries that the topic no longer has are passed over.
    pub fn runs(
        &mut self,
        kind: Kind,
        who: Who<'_>,
        runs: impl IntoIterator<Item = Range<Index>>,
        segments: &Segments,
        time_ms: u64,
    ) {
        if !self.is_on {
            return;
        }
        for run in runs {
            let mut next = run.start.max(segments.start().entries);
            while let Some(span) = segments.span_holding(next).filter(|_| next < run.end) {
                let end = span.end().min(run.end);
                self.note(kind, who, span.id_at(next), end - next, 0, time_ms);
                next = end;
            }
        }
    }

    /// Keeps up with where a writer puts its entries.
    pub fn follow(&mut self, writer: Option<&Writer>, ledgers: &Ledgers) {
        let Some(writer) = writer.filter(|_| self.is_on) else { return };
        let (id, record) = (writer.id(), writer.record());
        if self.ledger.as_ref().is_some_and(|(known, last)| *known == id && last == record.last_fragment()) {
            return;
        }
        let bookies = ledgers.bookies();
        let place = |fragment: &Fragment| {
            let seats = fragment.members.iter().map(|member| {
                member.as_ref().map_or_else(Seat::default, |member| Seat {
                    id: member.id.to_string(),
                    name: bookies.iter().find(|it| it.id == member.id).map(|it| it.name.clone()).unwrap_or_default(),
                    zone: member.location.zone.clone(),
                })
            });
            let write_quorum = fragment.quorum.write() as u32;
            Placement { segment: id.0, first_entry: fragment.first, write_quorum, ensemble: seats.collect() }
        };
        (self.placements, self.placed) = (record.fragments.iter().map(place).collect(), None);
        self.ledger = Some((id, record.last_fragment().clone()));
    }

    #[inline]
    pub fn stored(&mut self, producer: Who<'_>, id: MessageId, took: impl FnOnce() -> Duration, time_ms: u64) {
        if !self.is_on {
            return;
        }
        self.note(Kind::Stored, producer, id, 1, took().as_micros() as u64, time_ms);
        let place = self.placements.iter().rposition(|placement| placement.first_entry <= id.entry as u64);
        if let (Some(at), Some(recorder)) = (place.filter(|_| place != self.placed), &mut self.recorder) {
            recorder.place(&self.placements[at]);
            self.placed = place;
        }
    }

    fn note(&mut self, kind: Kind, who: Who<'_>, id: MessageId, entries: u64, detail: u64, time_ms: u64) {
        let recorder = self.recorder.get_or_insert_with(Box::default);
        if recorder.size_bytes() == 0 {
            self.placed = None;
        }
        let actor = recorder.actor(who.key(), || who.describe());
        recorder.note(Run { kind, actor, time_ms, first: id.into(), entries, detail });
    }
}

impl From<MessageId> for Id {
    fn from(id: MessageId) -> Self {
        Self { segment: id.segment as u64, entry: id.entry as u64 }
    }
}
