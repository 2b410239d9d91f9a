//! A record, as it goes into a file and comes out again.

/// The first and the last millisecond of the years 1 to 9999, which is what SQL's timestamps hold.
pub(crate) const TIMES_MS: std::ops::RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
    /// The schema of a value that does not name its own.
    pub schema_version: Option<i64>,
    /// Whatever else its engine needs to make the original again.
    pub envelope: Option<&'a [u8]>,
    /// For the columns of [`crate::TableSchema::with_own`], in their order.
    pub own: Vec<Cell<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// In UTF-8.
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// Also for an int, and for a timestamp in microseconds.
    Long(i64),
    Text(&'a str),
}

impl Record<'_> {
    /// Of its key, value and headers.
    pub fn bytes(&self) -> usize {
        let size = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        size(self.key) + size(self.value) + self.headers.iter().map(|it| it.key.len() + size(it.value)).sum::<usize>()
    }
}

/// The time that `_timestamp` shows for a record.
pub fn table_time_ms(timestamp_ms: i64) -> i64 {
    timestamp_ms.clamp(*TIMES_MS.start(), *TIMES_MS.end())
}
