//! Key_Shared: which consumer a key goes to, and keeping a key from being outstanding at two.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use crate::Index;
use crate::client::ClientKey;
use crate::range_set::RangeSet;

/// When the broker chooses, the hashes are shared out in this many equal slots.
const SLOTS: usize = 1024;
const HASHES_PER_SLOT: usize = (u16::MAX as usize + 1) / SLOTS;

#[derive(Debug, Default)]
pub(super) struct KeyRouter {
    /// Each slot's owner; empty while no consumer has left the choice to the broker.
    slots: Vec<ClientKey>,
    /// The ranges that consumers chose: the last hash of each, then its first and its owner.
    sticky: BTreeMap<u16, (u16, ClientKey)>,
    /// Who has unacknowledged entries of a hash, and how many.
    holders: HashMap<u16, (ClientKey, u32)>,
    /// Entries that wait for their hash to be released by its last owner, or to get an owner at all.
    parked: BTreeMap<u16, RangeSet>,
    parked_entries: u64,
}

impl KeyRouter {
    pub fn add(&mut self, consumer: ClientKey, ranges: &[RangeInclusive<u16>], members: &[ClientKey]) {
        self.sticky.extend(ranges.iter().map(|range| (*range.end(), (*range.start(), consumer))));
        if ranges.is_empty() {
            self.slots.resize(SLOTS, consumer);
            self.share_out(members);
        }
    }

    pub fn remove(&mut self, consumer: ClientKey, members: &[ClientKey]) {
        self.sticky.retain(|_, (_, owner)| *owner != consumer);
        self.share_out(members);
    }

    /// Evens the slots out among `members`, which are sorted, moving as few as it can.
    fn share_out(&mut self, members: &[ClientKey]) {
        if members.is_empty() || self.slots.is_empty() {
            return self.slots.clear();
        }
        let (share, extra) = (SLOTS / members.len(), SLOTS % members.len());
        let mut wanted: Vec<usize> = (0..members.len()).map(|member| share + usize::from(member < extra)).collect();
        let mut free = Vec::new();
        for (slot, owner) in self.slots.iter().enumerate().rev() {
            match members.binary_search(owner) {
                Ok(member) if wanted[member] > 0 => wanted[member] -= 1,
                _ => free.push(slot),
            }
        }
        let takers = members.iter().zip(wanted).flat_map(|(&member, count)| std::iter::repeat_n(member, count));
        for (slot, taker) in free.into_iter().zip(takers) {
            self.slots[slot] = taker;
        }
    }

    /// The consumer that may have an entry of this hash now.
    pub fn route(&self, hash: u16) -> Option<ClientKey> {
        let sticky =
            || self.sticky.range(hash..).next().filter(|(_, (start, _))| *start <= hash).map(|(_, (_, owner))| *owner);
        let owner = self.slots.get(usize::from(hash) / HASHES_PER_SLOT).copied().or_else(sticky)?;
        let is_free = self.holders.get(&hash).is_none_or(|(holder, _)| *holder == owner);
        (is_free && !self.parked.contains_key(&hash)).then_some(owner)
    }

    pub fn hold(&mut self, hash: u16, consumer: ClientKey) {
        self.holders.entry(hash).or_insert((consumer, 0)).1 += 1;
    }

    /// Notes that an entry is no longer outstanding. What waited for that goes to `replay`.
    pub fn release(&mut self, hash: u16, replay: &mut RangeSet) {
        let Entry::Occupied(mut holder) = self.holders.entry(hash) else { return };
        holder.get_mut().1 -= 1;
        if holder.get().1 == 0 {
            holder.remove();
            if let Some(mut parked) = self.parked.remove(&hash) {
                self.parked_entries -= parked.len();
                replay.absorb(&mut parked);
            }
        }
    }

    pub fn park(&mut self, hash: u16, index: Index) {
        let parked = self.parked.entry(hash).or_default();
        self.parked_entries += u64::from(!parked.contains(index));
        parked.insert(index);
    }

    pub fn unpark_all(&mut self, replay: &mut RangeSet) {
        std::mem::take(&mut self.parked).values_mut().for_each(|parked| replay.absorb(parked));
        self.parked_entries = 0;
    }

    pub fn unpark_below(&mut self, floor: Index) {
        self.parked.retain(|_, parked| {
            parked.remove_below(floor);
            !parked.is_empty()
        });
        self.parked_entries = self.parked.values().map(RangeSet::len).sum();
    }

    pub fn shrink(&mut self) {
        self.holders.shrink_to_fit();
    }

    pub fn is_parked(&self, index: Index) -> bool {
        self.parked.values().any(|parked| parked.contains(index))
    }

    /// How many entries wait for a hash that no consumer has asked for, or holds.
    pub fn ownerless_entries(&self) -> u64 {
        self.parked.iter().filter(|(hash, _)| !self.holders.contains_key(hash)).map(|(_, parked)| parked.len()).sum()
    }

    pub fn parked_entries(&self) -> u64 {
        self.parked_entries
    }

    /// The hashes for which others wait on this consumer, each with how many entries of it the consumer holds.
    pub fn draining(&self, consumer: ClientKey) -> impl Iterator<Item = (u16, u32)> {
        self.parked.keys().filter_map(move |hash| {
            self.holders.get(hash).filter(|(holder, _)| *holder == consumer).map(|(_, count)| (*hash, *count))
        })
    }

    /// The hashes that the broker has given to a consumer.
    pub fn slots_of(&self, consumer: ClientKey) -> Vec<RangeInclusive<u16>> {
        let (mut ranges, mut start) = (Vec::new(), 0);
        for run in self.slots.chunk_by(|a, b| a == b) {
            let end = start + run.len() * HASHES_PER_SLOT;
            ranges.extend((run[0] == consumer).then(|| start as u16..=(end - 1) as u16));
            start = end;
        }
        ranges
    }
}
