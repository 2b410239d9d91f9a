//! Which mapped addresses are free. This is arithmetic alone, and allocates nothing.

use std::ops::Range;

const MAX_RANGES: usize = 128;
const MAX_BYTES: usize = 512 << 20;

pub struct Spare {
    /// No two touch. An empty one is a free slot.
    ranges: [Range<usize>; MAX_RANGES],
    bytes: usize,
    /// The least that it has held since [`Self::end_period`].
    unneeded_bytes: usize,
}

impl Spare {
    pub const fn new() -> Self {
        Self { ranges: [const { 0..0 }; MAX_RANGES], bytes: 0, unneeded_bytes: 0 }
    }

    /// The start of the shortest range that has room.
    pub fn take(&mut self, bytes: usize) -> Option<usize> {
        let range = self.ranges.iter_mut().filter(|range| range.len() >= bytes).min_by_key(|range| range.len())?;
        range.start += bytes;
        self.bytes -= bytes;
        self.unneeded_bytes = self.unneeded_bytes.min(self.bytes);
        Some(range.start - bytes)
    }

    /// Returns whether there was room for it.
    #[must_use]
    pub fn keep(&mut self, mut freed: Range<usize>) -> bool {
        let bytes = freed.len();
        if self.bytes + bytes > MAX_BYTES {
            return false;
        }
        for range in self.ranges.iter_mut().filter(|range| range.start < range.end) {
            if range.end == freed.start || range.start == freed.end {
                freed = range.start.min(freed.start)..range.end.max(freed.end);
                *range = 0..0;
            }
        }
        let Some(slot) = self.ranges.iter_mut().find(|range| range.start == range.end) else { return false };
        (*slot, self.bytes) = (freed, self.bytes + bytes);
        true
    }

    /// Gives up as much as has not been needed since the last call, the shortest ranges first.
    pub fn end_period(&mut self, mut give_up: impl FnMut(Range<usize>)) {
        self.ranges.sort_unstable_by_key(Range::len);
        for range in &mut self.ranges {
            let bytes = range.len().min(self.unneeded_bytes);
            range.end -= bytes;
            (self.bytes, self.unneeded_bytes) = (self.bytes - bytes, self.unneeded_bytes - bytes);
            if bytes > 0 {
                give_up(range.end..range.end + bytes);
            }
        }
        self.unneeded_bytes = self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given_up(spare: &mut Spare) -> Vec<(usize, usize)> {
        let mut ranges = Vec::new();
        spare.end_period(|range| ranges.push((range.start, range.end)));
        ranges
    }

    #[test]
    fn neighbours_join_and_the_best_fit_is_taken_once() {
        let mut spare = Spare::new();
        assert!([30..40, 10..20, 50..55, 20..30].into_iter().all(|range| spare.keep(range)));
        assert_eq!(
            [31, 4, 30, 2, 1, 1].map(|bytes| spare.take(bytes)),
            [None, Some(50), Some(10), None, Some(54), None]
        );
    }

    #[test]
    fn what_a_whole_period_has_not_needed_is_given_up() {
        let mut spare = Spare::new();
        assert!(spare.keep(100..200) && spare.keep(0..5));
        assert_eq!(given_up(&mut spare), []);
        assert!(spare.take(30) == Some(100) && spare.keep(100..130));
        assert_eq!(given_up(&mut spare), [(0, 5), (130, 200)]);
        assert_eq!((given_up(&mut spare), spare.take(1)), (vec![(100, 130)], None));
    }

    #[test]
    fn it_keeps_no_more_than_its_limits() {
        let mut spare = Spare::new();
        assert!((0..MAX_RANGES).all(|at| spare.keep(3 * at..3 * at + 1)));
        assert_eq!([spare.keep(1000..1001), spare.keep(1..1 + MAX_BYTES), spare.keep(1..2)], [false, false, true]);
        assert_eq!(spare.bytes, MAX_RANGES + 1);
    }
}
