//! A bookie's settings.

use std::path::PathBuf;
use std::time::Duration;

use geminga_model::{DEFAULT_GROUP, Location, check_label};

use crate::Error;
use crate::store::MIN_DISK_BYTES;

const MIN_BYTES_PER_SECOND: u64 = 64 << 10;
const MIN_SCRUB_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    /// For operators. The disk's own id says which bookie this is.
    pub name: String,
    pub location: Location,
    /// It takes only the ledgers of namespaces that use this group.
    pub group: String,
    pub http_url: String,
    /// The most that the log files may take, besides what the filesystem allows.
    pub max_disk_bytes: Option<u64>,
    /// How fast compaction copies, unless space is short.
    pub compaction_bytes_per_second: u64,
    pub scrub_bytes_per_second: u64,
    /// From the start of one pass of the scrub to the start of the next.
    pub scrub_interval: Duration,
}

impl Config {
    pub fn new(data_dir: PathBuf, name: String, location: Location, http_url: String) -> Self {
        Self {
            data_dir,
            name,
            location,
            group: DEFAULT_GROUP.into(),
            http_url,
            max_disk_bytes: None,
            compaction_bytes_per_second: 32 << 20,
            scrub_bytes_per_second: 8 << 20,
            scrub_interval: Duration::from_secs(24 * 60 * 60),
        }
    }

    /// Names the first setting that is out of its range. [`run`](crate::run) checks this too.
    pub fn check(&self) -> Result<(), Error> {
        check_label("group", &self.group).map_err(|cause| Error::Invalid(cause.0))?;
        let sizes = [
            ("--max-disk-size", self.max_disk_bytes.unwrap_or(u64::MAX), MIN_DISK_BYTES),
            ("--compaction-rate", self.compaction_bytes_per_second, MIN_BYTES_PER_SECOND),
            ("--scrub-rate", self.scrub_bytes_per_second, MIN_BYTES_PER_SECOND),
        ];
        if let Some((flag, bytes, least)) = sizes.into_iter().find(|(_, bytes, least)| bytes < least) {
            return Err(Error::Invalid(format!("{flag} is {bytes} bytes: use at least {}KiB", least >> 10)));
        }
        if self.scrub_interval < MIN_SCRUB_INTERVAL {
            let (interval, least) = (self.scrub_interval, MIN_SCRUB_INTERVAL);
            return Err(Error::Invalid(format!("--scrub-interval is {interval:?}: use at least {least:?}")));
        }
        Ok(())
    }
}
