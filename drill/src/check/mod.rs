//! Judges a history. Nothing here does I/O or reads a clock.

pub(crate) mod history;
pub(crate) mod measure;
mod regions;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use geminga_pulsar::client::MessageId;
use history::{Mark, Read, TopicHistory};
use serde::Serialize;

const MAX_EXAMPLES_PER_KIND: u64 = 5;

/// A way in which a history can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anomaly {
    Lost,
    Duplicated,
    Reordered,
    Corrupt,
    UndoneAck,
    Skipped,
    Renumbered,
    Gap,
}

impl Anomaly {
    pub const ALL: [Self; 8] = [
        Self::Lost,
        Self::Duplicated,
        Self::Reordered,
        Self::Corrupt,
        Self::UndoneAck,
        Self::Skipped,
        Self::Renumbered,
        Self::Gap,
    ];

    /// Its key in JSON, its heading, and what it means.
    pub fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Lost => ("lost", "Lost", "Got a receipt, or reached a consumer, but was not read back at the end"),
            Self::Duplicated => ("duplicated", "Duplicated", "Stored more than once, despite deduplication"),
            Self::Reordered => {
                ("reordered", "Reordered", "Stored out of its producer's order, or read with a falling id")
            }
            Self::Corrupt => ("corrupt", "Corrupt", "Failed its checksum, or was never sent to that topic"),
            Self::UndoneAck => {
                ("undone_acks", "Undone acks", "Delivered again after its acknowledgement had a receipt")
            }
            Self::Skipped => ("skipped", "Skipped", "Stored, but passed over or never reached by the live consumer"),
            Self::Renumbered => {
                ("renumbered", "Renumbered", "Stored under another id than its receipt or delivery gave")
            }
            Self::Gap => ("gaps", "Gaps", "Read from a stream topic at an offset that leaves out earlier ones"),
        }
    }
}

/// How often each anomaly was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts([u64; Anomaly::ALL.len()]);

impl Counts {
    pub fn of(&self, anomaly: Anomaly) -> u64 {
        self.0[anomaly as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl Serialize for Counts {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(Anomaly::ALL.map(|anomaly| (anomaly.words().0, self.of(anomaly))))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub counts: Counts,
    /// The first few of each kind.
    pub examples: Vec<String>,
    /// Deliveries of what had been delivered in another region. Neither this nor the next is an anomaly.
    pub replayed: u64,
    /// Messages that reached a region only after the clients had moved there, and had sent newer ones.
    pub stranded: u64,
}

pub(crate) fn check(topics: &[TopicHistory], max_replay: Option<Duration>) -> Findings {
    let mut findings = Findings::default();
    for topic in topics {
        let mut judge = Judge { topic, findings: &mut findings, stored: HashMap::new() };
        if !topic.stays.is_empty() {
            judge.check_regions(max_replay);
            continue;
        }
        judge.check_stored();
        let delivered = judge.check_deliveries();
        judge.check_sends(&delivered);
    }
    findings
}

struct Judge<'a> {
    topic: &'a TopicHistory,
    findings: &'a mut Findings,
    /// Where each message was first found.
    stored: HashMap<Mark, MessageId>,
}

impl Judge<'_> {
    fn note(&mut self, anomaly: Anomaly, mark: Option<Mark>, detail: std::fmt::Arguments<'_>) {
        self.findings.counts.0[anomaly as usize] += 1;
        if self.findings.counts.of(anomaly) <= MAX_EXAMPLES_PER_KIND {
            let which = mark
                .map_or("a message".into(), |mark| format!("message {} of producer {}", mark.sequence, mark.producer));
            self.findings.examples.push(format!("{}: on {}, {which} {detail}", anomaly.words().1, self.topic.name));
        }
    }

    /// The mark of a message that is intact and was really sent.
    fn genuine(&mut self, read: Read) -> Option<Mark> {
        let was_sent =
            |mark: &Mark| self.topic.producers.get(mark.producer).is_some_and(|p| mark.sequence < p.sent_at.len());
        let mark = read.mark.filter(was_sent);
        if mark.is_none() {
            self.note(Anomaly::Corrupt, read.mark, format_args!("at {} is nothing that was sent", read.id));
        }
        mark
    }

    fn check_stored(&mut self) {
        let mut highest = vec![0; self.topic.producers.len()];
        let mut previous = None;
        for &read in &self.topic.stored {
            let next = previous.map_or(0, |id: MessageId| id.entry + 1);
            if self.topic.has_offsets && read.id.entry > next {
                self.note(Anomaly::Gap, read.mark, format_args!("is at offset {}, and none at {next}", read.id.entry));
            }
            let id_rose = previous.replace(read.id) < Some(read.id);
            let Some(mark) = self.genuine(read) else { continue };
            if let Some(&first) = self.stored.get(&mark) {
                self.note(Anomaly::Duplicated, read.mark, format_args!("is at {first} and at {}", read.id));
                continue;
            }
            self.stored.insert(mark, read.id);
            if mark.sequence < highest[mark.producer] || !id_rose {
                self.note(Anomaly::Reordered, read.mark, format_args!("at {} comes after a later one", read.id));
            }
            highest[mark.producer] = highest[mark.producer].max(mark.sequence);
        }
    }

    /// Returns what was delivered. A new attachment may repeat what has no ack receipt, but never jump ahead.
    fn check_deliveries(&mut self) -> HashSet<Mark> {
        let mut delivered = HashSet::new();
        let mut acknowledged = HashMap::<Mark, Duration>::new();
        let (mut previous, mut furthest) = (None, None);
        for delivery in &self.topic.deliveries {
            let Read { id, mark } = delivery.read;
            let fell = previous
                .replace((delivery.subscribed_at, id))
                .is_some_and(|(attachment, before)| attachment == delivery.subscribed_at && id <= before);
            let was_passed_over = Some(id) < furthest;
            furthest = furthest.max(Some(id));
            let Some(genuine) = self.genuine(delivery.read) else { continue };
            let is_first = delivered.insert(genuine);
            if fell || (is_first && was_passed_over) {
                self.note(Anomaly::Reordered, mark, format_args!("at {id} was delivered after a later one"));
            }
            if let Some(&at) = acknowledged.get(&genuine).filter(|&&at| at < delivery.subscribed_at) {
                self.note(
                    Anomaly::UndoneAck,
                    mark,
                    format_args!("at {id} came again, though acknowledged at {at:.2?}"),
                );
            }
            if let Some(at) = delivery.ack_receipt_at {
                acknowledged.entry(genuine).or_insert(at);
            }
            if let Some(&stored) = self.stored.get(&genuine).filter(|&&stored| stored != id) {
                self.note(Anomaly::Renumbered, mark, format_args!("was delivered as {id}, but is first at {stored}"));
            }
        }
        delivered
    }

    fn check_sends(&mut self, delivered: &HashSet<Mark>) {
        for (producer, history) in self.topic.producers.iter().enumerate() {
            for sequence in 0..history.sent_at.len() {
                let (mark, receipt) = (Mark { producer, sequence }, history.receipts.get(sequence));
                let Some(&stored) = self.stored.get(&mark) else {
                    if let Some(receipt) = receipt {
                        let id = receipt.id.map_or("a duplicate".to_owned(), |id| id.to_string());
                        self.note(
                            Anomaly::Lost,
                            Some(mark),
                            format_args!("got a receipt at {:.2?}, as {id}", receipt.at),
                        );
                    } else if delivered.contains(&mark) {
                        self.note(Anomaly::Lost, Some(mark), format_args!("was delivered, and then vanished"));
                    }
                    continue;
                };
                if let Some(id) = receipt.and_then(|receipt| receipt.id).filter(|&id| id != stored) {
                    self.note(
                        Anomaly::Renumbered,
                        Some(mark),
                        format_args!("has a receipt for {id}, but is first at {stored}"),
                    );
                }
                if !delivered.contains(&mark) {
                    self.note(Anomaly::Skipped, Some(mark), format_args!("at {stored} was never delivered"));
                }
            }
        }
    }
}
