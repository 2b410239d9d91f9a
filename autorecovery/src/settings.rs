//! The cluster's repair settings, which operators change while it runs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use geminga_meta::Txn;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::Error;

/// Each setting has a key of its own, so that changing one keeps those that only a newer release knows.
pub(crate) const SETTINGS_PREFIX: &str = "autorecovery/settings/";

const DEFAULT_DELAY_MS: u64 = 60_000;
const DEFAULT_BYTES_PER_SECOND: u64 = 64 << 20;
const DEFAULT_AUDIT_INTERVAL_MS: u64 = 3_600_000;
const MIN_BYTES_PER_SECOND: u64 = 1 << 10;
const MIN_AUDIT_INTERVAL_MS: u64 = 1000;
const MAX_DURATION_MS: u64 = 10 * 365 * 24 * 3_600_000;

/// Milliseconds since 1970. Only a window's end depends on it, since that has to outlast every process.
pub type Clock = fn() -> u64;

pub fn wall_clock_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// The settings at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub repair: bool,
    /// After this long, `repair` turns to its opposite.
    pub window_left_ms: Option<u64>,
    /// How long a bookie must be absent before its copies are made again.
    pub delay_ms: u64,
    /// For all workers together.
    pub bytes_per_second: u64,
    /// The time between the auditor's passes over every entry of every ledger.
    pub audit_interval_ms: u64,
    /// For this long a maintenance window is open, and shows in `repair` and `delay_ms`.
    pub maintenance_left_ms: Option<u64>,
}

/// What is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SettingsChange {
    pub repair: Option<bool>,
    /// How long `repair` holds, before it turns to its opposite.
    pub window_ms: Option<u64>,
    pub delay_ms: Option<u64>,
    pub bytes_per_second: Option<u64>,
    pub audit_interval_ms: Option<u64>,
    /// Opens a window for a planned change, in which repair is on. The cluster's own settings hold again when it ends,
    /// so whoever opens one need not live to close it. 0 ends it early, and so does setting `repair` or `delay_ms`.
    // An older release refuses a field that it does not know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance_ms: Option<u64>,
    /// The least delay in that window, so that a bookie that restarts is not given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance_delay_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Stored {
    #[prost(bool, optional, tag = "1")]
    repair: Option<bool>,
    #[prost(uint64, optional, tag = "2")]
    until_ms: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    delay_ms: Option<u64>,
    #[prost(uint64, optional, tag = "4")]
    bytes_per_second: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    audit_interval_ms: Option<u64>,
    #[prost(uint64, optional, tag = "6")]
    maintenance_until_ms: Option<u64>,
    #[prost(uint64, optional, tag = "7")]
    maintenance_delay_ms: Option<u64>,
}

impl Settings {
    pub(crate) fn from_stored<'a>(stored: impl Iterator<Item = &'a Stored> + Clone, now_ms: u64) -> Self {
        let number = |field: fn(&Stored) -> Option<u64>| stored.clone().find_map(field);
        let repair = stored.clone().find_map(|it| it.repair).unwrap_or(true);
        let left_ms = number(|it| it.until_ms).map(|until_ms| until_ms.saturating_sub(now_ms));
        let own = Self {
            repair: repair != (left_ms == Some(0)),
            window_left_ms: left_ms.filter(|&left_ms| left_ms > 0),
            delay_ms: number(|it| it.delay_ms).unwrap_or(DEFAULT_DELAY_MS),
            bytes_per_second: number(|it| it.bytes_per_second).unwrap_or(DEFAULT_BYTES_PER_SECOND),
            audit_interval_ms: number(|it| it.audit_interval_ms).unwrap_or(DEFAULT_AUDIT_INTERVAL_MS),
            maintenance_left_ms: None,
        };
        let Some(until_ms) = number(|it| it.maintenance_until_ms).filter(|&until_ms| until_ms > now_ms) else {
            return own;
        };
        let delay_ms = own.delay_ms.max(number(|it| it.maintenance_delay_ms).unwrap_or(0));
        Self { repair: true, window_left_ms: None, delay_ms, maintenance_left_ms: Some(until_ms - now_ms), ..own }
    }

    pub(crate) fn delay(&self) -> Duration {
        Duration::from_millis(self.delay_ms.min(MAX_DURATION_MS))
    }
}

impl SettingsChange {
    pub(crate) fn to_txn(self, now_ms: u64) -> Result<Txn, Error> {
        self.check().map_err(|problem| Error::Invalid(problem.to_owned()))?;
        let (until_ms, none) = (self.window_ms.map(|window_ms| now_ms.saturating_add(window_ms)), Stored::default());
        let maintenance = Stored {
            maintenance_until_ms: self.maintenance_ms.map(|for_ms| now_ms.saturating_add(for_ms)),
            maintenance_delay_ms: self.maintenance_delay_ms,
            ..none
        };
        let txn = match self.maintenance_ms.is_none() && (self.repair.is_some() || self.delay_ms.is_some()) {
            true => Txn::new().delete(format!("{SETTINGS_PREFIX}maintenance")),
            false => Txn::new(),
        };
        let parts = [
            ("maintenance", maintenance),
            ("repair", Stored { repair: self.repair, until_ms, ..none }),
            ("delay", Stored { delay_ms: self.delay_ms, ..none }),
            ("rate", Stored { bytes_per_second: self.bytes_per_second, ..none }),
            ("audit-interval", Stored { audit_interval_ms: self.audit_interval_ms, ..none }),
        ];
        let changed = parts.into_iter().filter(|(_, stored)| *stored != none);
        Ok(changed.fold(txn, |txn, (name, it)| txn.put(format!("{SETTINGS_PREFIX}{name}"), it.encode_to_vec())))
    }

    fn check(&self) -> Result<(), &'static str> {
        let (for_ms, held_ms) = (self.maintenance_ms, self.maintenance_delay_ms);
        let durations = [self.window_ms, self.delay_ms, self.audit_interval_ms, for_ms, held_ms];
        if self.window_ms.is_some() && self.repair.is_none() {
            Err("a window needs to say whether repair is on or off during it")
        } else if held_ms.is_some() && for_ms.is_none() {
            Err("a delay for maintenance needs to say how long the maintenance lasts")
        } else if self.window_ms == Some(0) {
            Err("the window is empty: give at least 1ms")
        } else if self.bytes_per_second.is_some_and(|rate| rate < MIN_BYTES_PER_SECOND) {
            Err("the rate must be at least 1KiB a second; to stop copying, turn repair off")
        } else if self.audit_interval_ms.is_some_and(|interval| interval < MIN_AUDIT_INTERVAL_MS) {
            Err("the audit interval must be at least 1s")
        } else if durations.iter().any(|&it| it > Some(MAX_DURATION_MS)) {
            Err("no duration may be over ten years")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_maintenance_turns_repair_on_and_raises_the_delay_only_until_it_ends() {
        let own = Stored { repair: Some(false), delay_ms: Some(5), ..Stored::default() };
        let window =
            |ms| Stored { maintenance_until_ms: Some(100), maintenance_delay_ms: Some(ms), ..Stored::default() };
        let at = |window, now_ms| {
            let settings = Settings::from_stored([own, window].iter(), now_ms);
            (settings.repair, settings.delay_ms, settings.maintenance_left_ms)
        };
        assert_eq!(at(window(900), 40), (true, 900, Some(60)));
        assert_eq!(at(window(0), 40), (true, 5, Some(60)));
        assert_eq!(at(window(900), 100), (false, 5, None));
    }
}
