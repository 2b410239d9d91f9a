//! Which of many things have series of their own: a bounded number, by preference the heaviest. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// One that is gone keeps its seat for this long, unless another needs it. So every scraper sees its last counts, and
/// if it comes back they go on.
pub(super) const LINGER: Duration = Duration::from_secs(300);
/// One that is there keeps its seat for at least this long, and after that against any but one twice as heavy.
pub(super) const MIN_STAY: Duration = Duration::from_secs(60);

pub(super) struct Seats<K, V> {
    limit: usize,
    taken: BTreeMap<K, Seat<V>>,
}

struct Seat<V> {
    value: V,
    since: Instant,
    seen: Instant,
    /// None while it is gone.
    weight: Option<f64>,
}

impl<K: Ord + Clone, V: Default> Seats<K, V> {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: BTreeMap::new() }
    }

    /// Deals the seats among all that there are now, each given once with its weight.
    pub fn deal(&mut self, present: impl IntoIterator<Item = (K, f64)>, now: Instant) {
        self.taken.values_mut().for_each(|seat| seat.weight = None);
        let mut standing = Vec::new();
        for (key, weight) in present {
            match self.taken.get_mut(&key) {
                Some(seat) => (seat.weight, seat.seen) = (Some(weight), now),
                None => standing.push((key, weight)),
            }
        }
        self.taken.retain(|_, seat| now - seat.seen < LINGER);
        let to_beat = |seat: &Seat<V>| match seat.weight {
            Some(weight) => (now - seat.since >= MIN_STAY).then_some(2.0 * weight + 1.0),
            None => Some(-1.0),
        };
        let mut rivals: Vec<_> = self.taken.iter().filter_map(|(key, it)| Some((key.clone(), to_beat(it)?))).collect();
        rivals.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        standing.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
        for (key, weight) in standing {
            if self.taken.len() >= self.limit {
                let Some((rival, _)) = rivals.pop().filter(|(_, to_beat)| weight > *to_beat) else { break };
                self.taken.remove(&rival);
            }
            self.taken.insert(key, Seat { value: V::default(), since: now, seen: now, weight: Some(weight) });
        }
    }

    /// The value of one that has a seat, or for which one is free.
    pub fn claim(&mut self, key: &K, now: Instant) -> Option<&mut V> {
        if self.taken.len() < self.limit && !self.taken.contains_key(key) {
            self.taken.insert(key.clone(), Seat { value: V::default(), since: now, seen: now, weight: None });
        }
        let seat = self.taken.get_mut(key)?;
        seat.seen = now;
        Some(&mut seat.value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.taken.get_mut(key).map(|seat| &mut seat.value)
    }

    pub fn has(&self, key: &K) -> bool {
        self.taken.contains_key(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.taken.iter().map(|(key, seat)| (key, &seat.value))
    }
}
