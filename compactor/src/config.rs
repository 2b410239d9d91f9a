//! What an operator chooses, and the times that follow from it.

use std::sync::Arc;
use std::time::Duration;

use geminga_lake::table::RestCatalog;
use geminga_model::Location;

/// A topic that is no table waits this many intervals.
const LAZY_INTERVALS: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Config {
    pub name: String,
    pub location: Location,
    /// Where it has its metrics, unless those are a broker's too.
    pub http_address: Option<String>,
    /// Between compactions of a topic that is a table.
    pub interval: Duration,
    /// The tasks that this node does at once.
    pub workers: usize,
    /// A task takes about this much of the WAL at most, and files are merged up to it.
    pub file_bytes: u64,
    /// How long a snapshot that has a successor is kept, and with it the files that have been removed.
    pub snapshot_life: Duration,
    pub catalog: Option<Arc<RestCatalog>>,
}

impl Config {
    pub fn new(name: String, location: Location) -> Self {
        let (interval, snapshot_life) = (Duration::from_secs(15), Duration::from_secs(3600));
        Self {
            name,
            location,
            http_address: None,
            interval,
            workers: 2,
            file_bytes: 64 << 20,
            snapshot_life,
            catalog: None,
        }
    }

    pub(crate) fn lazy_interval(&self) -> Duration {
        self.interval * LAZY_INTERVALS
    }

    /// Between looks at a table that has snapshots to expire or files to delete.
    pub(crate) fn upkeep_interval(&self) -> Duration {
        (self.snapshot_life / 2).min(MAX_PAUSE).max(self.interval)
    }

    /// Between searches of the whole store for files that nothing lists.
    pub(crate) fn sweep_interval(&self) -> Duration {
        self.snapshot_life.max(self.lazy_interval())
    }

    pub(crate) fn pause_after(&self, failures: u32) -> Duration {
        (self.interval * (1 << failures.saturating_sub(1).min(2))).min(MAX_PAUSE)
    }
}
