//! Hours of UTC, and times as users write them.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub const HOURS_PER_DAY: u64 = 24;
const HOUR_MS: u64 = 3_600_000;
/// The last of the year 9999.
const LAST_HOUR: u64 = 70_389_527;

/// Counted from 1970. It is written as the time at which it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hour(pub u64);

impl Hour {
    pub fn holding(ms: u64) -> Self {
        Self(ms / HOUR_MS)
    }

    /// The first that does not start before this.
    pub fn not_before(ms: u64) -> Self {
        Self(ms.div_ceil(HOUR_MS))
    }

    pub fn day(self) -> u64 {
        self.0 / HOURS_PER_DAY
    }

    pub fn first_of_day(day: u64) -> Self {
        Self(day * HOURS_PER_DAY)
    }
}

/// Milliseconds since 1970, of a date or a time in UTC.
pub fn parse_time(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let whole = if text.len() == "2026-01-31".len() { format!("{text}T00:00:00Z") } else { text.to_owned() };
    let is_utc = whole.is_ascii() && whole.ends_with('Z') && !whole.contains('+');
    let time = is_utc.then(|| humantime::parse_rfc3339(&whole).ok()).flatten();
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok())
        .map(|since| since.as_millis() as u64)
        .ok_or_else(|| "write a date or a time in UTC, such as 2026-01-31 or 2026-01-31T14:00:00Z".into())
}

impl fmt::Display for Hour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(self.0.min(LAST_HOUR) * HOUR_MS)).fmt(f)
    }
}

impl From<Hour> for String {
    fn from(hour: Hour) -> Self {
        hour.to_string()
    }
}

impl TryFrom<String> for Hour {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_time(&text).map(Self::holding)
    }
}

#[test]
fn only_times_that_are_plainly_in_utc_are_read() {
    assert_eq!(parse_time("1970-01-02"), Ok(24 * HOUR_MS));
    assert_eq!(parse_time("1970-01-01T01:00:00.5Z"), Ok(HOUR_MS + 500));
    assert_eq!(Hour(u64::MAX).to_string(), "9999-12-31T23:00:00Z");
    for text in ["", "5", "2026-02-30", "01/02/2026", "2026-01-01T00:00:00", "2026-01-01T00:00:00+02:00", "1969-12-31"]
    {
        assert!(parse_time(text).is_err(), "{text}");
    }
}
