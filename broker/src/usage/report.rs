//! Reads a tenant's usage back.

use std::collections::BTreeMap;

use geminga_admin::usage::{Hour, RETENTION_DAYS, Row, keys};
use geminga_meta::{Error, Meta, Range};
use geminga_model::NamespaceName;
use geminga_topic::wall_clock_ms;

use super::record::Day;

/// The most hours, of all namespaces together, in one report.
pub(crate) const MAX_ROWS: usize = 250_000;
const RECORDS_PER_READ: u32 = 1024;

pub(crate) fn first_hour_kept() -> Hour {
    Hour::first_of_day(Hour::holding(wall_clock_ms()).day().saturating_sub(RETENTION_DAYS))
}

/// The rows of a tenant's namespaces, or `only` of one. None if there are too many.
pub(crate) async fn rows(
    meta: &Meta,
    tenant: &str,
    only: Option<&NamespaceName>,
    hours: std::ops::Range<Hour>,
) -> Result<Option<BTreeMap<NamespaceName, Vec<Row>>>, Error> {
    let (mut found, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for day in hours.start.day()..=hours.end.day().min(Hour::holding(wall_clock_ms()).day() + 1) {
        let prefix = only.map_or_else(|| keys::tenant_prefix(day, tenant), |only| keys::record(day, only));
        let mut next = Some(Range::prefix(prefix).limit(RECORDS_PER_READ));
        while let Some(range) = next {
            let page = meta.scan(range.clone()).await?;
            next = page.get(RECORDS_PER_READ as usize - 1).map(|last| range.after(&last.key));
            for stored in page {
                let (_, namespace) = keys::parse(&stored.key).ok_or_else(|| stored.corrupt("it has no namespace"))?;
                let record: Day = stored.decode()?;
                for (hour, counts) in record.hours {
                    let start = Hour(Hour::first_of_day(day).0.saturating_add(hour));
                    if hours.contains(&start) && only.is_none_or(|only| *only == namespace) {
                        let (cluster, traffic) = (record.cluster.clone(), counts.traffic());
                        let row = Row { start, cluster, traffic, storage_bytes: counts.storage_bytes };
                        found.entry(namespace.clone()).or_default().push(row);
                        count += 1;
                    }
                }
            }
            if count > MAX_ROWS {
                return Ok(None);
            }
        }
    }
    Ok(Some(found))
}
