//! When the leader visits a topic. It is told what can be seen from memory, and the time.

use geminga_meta::Version;
use tokio::time::Instant;

use crate::Config;

/// What can be seen of a topic without a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sight {
    /// The versions of its record, of its table's settings and of its table's mark; 0 for none.
    pub topic: Version,
    pub settings: Version,
    pub mark: Version,
    pub is_table: bool,
    /// The sum of its partitions' first offsets.
    pub floors: u64,
    pub total_bytes: u64,
    /// Some records are only in the WAL.
    pub has_backlog: bool,
}

/// How a visit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing is left to do until something changes.
    Settled,
    /// Time alone will bring more to do.
    Waiting,
    /// There was more than one round could take.
    Behind,
    /// Its WAL could not be converted.
    Failed,
}

#[derive(Debug, Default)]
pub struct Schedule {
    /// The start of the last visit, and what was seen then.
    last: Option<(Instant, Sight)>,
    ending: Option<Ending>,
    failures: u32,
    /// Anything at all went wrong in the last visit.
    has_error: bool,
    /// Since when records have waited, and the topic's size then.
    backlog: Option<(Instant, u64)>,
    converts: bool,
}

impl Schedule {
    pub fn observe(&mut self, sight: Sight, now: Instant) {
        if sight.has_backlog {
            self.backlog.get_or_insert((now, sight.total_bytes));
        } else if self.ending.is_some_and(|it| it != Ending::Failed) {
            self.backlog = None;
        }
    }

    pub fn is_due(&self, sight: Sight, config: &Config, now: Instant) -> bool {
        let Some((at, seen)) = self.last else {
            return sight.mark != 0 || sight.settings != 0 || self.should_convert(sight, config, now);
        };
        let changing = |it: Sight| (it.topic, it.mark, it.floors);
        let has_news = sight.mark != 0 && changing(sight) != changing(seen) || self.should_convert(sight, config, now);
        match self.ending {
            None => false,
            Some(_) if sight.settings != seen.settings => true,
            Some(Ending::Behind) => true,
            Some(Ending::Failed) => now >= at + config.pause_after(self.failures),
            Some(_) if has_news || self.has_error => now >= at + config.interval,
            Some(ending) => ending == Ending::Waiting && now >= at + config.upkeep_interval(),
        }
    }

    fn should_convert(&self, sight: Sight, config: &Config, now: Instant) -> bool {
        let is_ripe = |(since, bytes): (Instant, u64)| {
            now >= since + config.lazy_interval() || sight.total_bytes >= bytes.saturating_add(config.file_bytes)
        };
        let goes_on = self.converts && self.ending == Some(Ending::Behind);
        sight.has_backlog && (sight.is_table || goes_on || self.backlog.is_some_and(is_ripe))
    }

    /// Returns whether the visit should convert the WAL.
    pub fn start(&mut self, sight: Sight, config: &Config, now: Instant) -> bool {
        self.converts = self.should_convert(sight, config, now);
        (self.last, self.ending) = (Some((now, sight)), None);
        self.converts
    }

    pub fn end(&mut self, ending: Ending, has_error: bool) {
        (self.ending, self.has_error) = (Some(ending), has_error);
        self.failures = if ending == Ending::Failed { self.failures.saturating_add(1) } else { 0 };
        if self.converts && matches!(ending, Ending::Settled | Ending::Waiting) {
            self.backlog = self.last.map(|(at, seen)| (at, seen.total_bytes));
        }
    }

    pub fn last_visit(&self) -> Option<Instant> {
        self.last.map(|(at, _)| at)
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.backlog.map(|(since, _)| since)
    }

    pub fn has_error(&self) -> bool {
        self.has_error
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }
}
