//! Judges a topic that has a copy in each of several regions. Their ids differ, so messages are known by payload.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use geminga_pulsar::client::MessageId;

use super::history::Mark;
use super::{Anomaly, Judge};

/// Where each message is in one region's copy.
type Places = HashMap<Mark, MessageId>;

impl Judge<'_> {
    pub(super) fn check_regions(&mut self, max_replay: Option<Duration>) {
        let copies: Vec<_> = (0..self.topic.copies.len()).map(|region| self.check_copy(region)).collect();
        let delivered = self.check_stays(max_replay);
        for (producer, history) in self.topic.producers.iter().enumerate() {
            let origin = &copies[self.topic.stays[self.stay_of(producer)].region];
            for sequence in 0..history.sent_at.len() {
                let (mark, receipt) = (Mark { producer, sequence }, history.receipts.get(sequence));
                let held = copies.iter().filter(|copy| copy.contains_key(&mark)).count();
                if held < copies.len() && (held > 0 || receipt.is_some() || delivered.contains(&mark)) {
                    self.note(Anomaly::Lost, Some(mark), format_args!("is in {held} of {} regions", copies.len()));
                } else if held > 0 && !delivered.contains(&mark) {
                    self.note(Anomaly::Skipped, Some(mark), format_args!("was never delivered, in any region"));
                }
                if let Some((id, &stored)) = receipt.and_then(|receipt| receipt.id).zip(origin.get(&mark))
                    && id != stored
                {
                    self.note(
                        Anomaly::Renumbered,
                        Some(mark),
                        format_args!("has a receipt for {id}, but is at {stored}"),
                    );
                }
            }
        }
    }

    fn producers_per_stay(&self) -> usize {
        self.topic.producers.len() / self.topic.stays.len()
    }

    fn stay_of(&self, producer: usize) -> usize {
        producer / self.producers_per_stay()
    }

    /// Whether `mark` is the newest so far of what one producer's name sent in one region.
    fn keeps_order(&self, newest: &mut HashMap<(usize, usize), Mark>, mark: Mark) -> bool {
        let origin = self.topic.stays[self.stay_of(mark.producer)].region;
        let newest = newest.entry((mark.producer % self.producers_per_stay(), origin)).or_insert(mark);
        *newest = mark.max(*newest);
        *newest == mark
    }

    fn check_copy(&mut self, region: usize) -> Places {
        let (mut places, mut newest, mut previous) = (Places::new(), HashMap::new(), None);
        // The latest stay in this region whose messages have begun.
        let mut begun = 0;
        for &read in &self.topic.copies[region] {
            let id_rose = previous.replace(read.id) < Some(read.id);
            let Some(mark) = self.genuine(read) else { continue };
            if let Some(&first) = places.get(&mark) {
                self.note(Anomaly::Duplicated, read.mark, format_args!("is at {first} and at {}", read.id));
                continue;
            }
            places.insert(mark, read.id);
            if !self.keeps_order(&mut newest, mark) || !id_rose {
                self.note(Anomaly::Reordered, read.mark, format_args!("at {} comes after a later one", read.id));
            }
            let stay = self.stay_of(mark.producer);
            match self.topic.stays[stay].region == region {
                true => begun = begun.max(stay),
                false => self.findings.stranded += u64::from(stay < begun),
            }
        }
        places
    }

    /// Returns what was delivered. A region never forgets an acknowledgement of its own, and must know another's that
    /// was older than `max_replay` when the clients left there.
    fn check_stays(&mut self, max_replay: Option<Duration>) -> HashSet<Mark> {
        let (stays, deliveries) = (&self.topic.stays, &self.topic.deliveries);
        let (mut newest, mut previous) = (HashMap::new(), None);
        // The region of each message's last delivery; and for each receipt of an ack, its region, time and final age.
        let mut delivered = HashMap::<Mark, usize>::new();
        let mut receipts = HashMap::<Mark, Vec<(usize, Duration, Duration)>>::new();
        let ends = stays.iter().skip(1).map(|next| next.first_delivery).chain([deliveries.len()]);
        for (stay, end) in stays.iter().zip(ends) {
            let deliveries = &deliveries[stay.first_delivery..end];
            let left_at = deliveries.last().map_or(Duration::ZERO, |last| last.at);
            for delivery in deliveries {
                let (id, attachment) = (delivery.read.id, delivery.subscribed_at);
                let fell = previous.replace((attachment, id)).is_some_and(|it| it.0 == attachment && id <= it.1);
                let Some(mark) = self.genuine(delivery.read) else { continue };
                let before = delivered.insert(mark, stay.region);
                self.findings.replayed += u64::from(before.is_some_and(|region| region != stay.region));
                if (before.is_none() && !self.keeps_order(&mut newest, mark)) || fell {
                    self.note(Anomaly::Reordered, Some(mark), format_args!("at {id} was delivered after a later one"));
                }
                let receipts = receipts.entry(mark).or_default();
                let undone = receipts.iter().find(|&&(region, at, age)| match region == stay.region {
                    true => at < attachment,
                    false => max_replay.is_some_and(|limit| age > limit),
                });
                if let Some((_, at, _)) = undone {
                    self.note(
                        Anomaly::UndoneAck,
                        Some(mark),
                        format_args!("came again, though acknowledged at {at:.2?}"),
                    );
                }
                receipts.extend(delivery.ack_receipt_at.map(|at| (stay.region, at, left_at.saturating_sub(at))));
            }
        }
        delivered.into_keys().collect()
    }
}
