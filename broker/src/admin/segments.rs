//! Where a topic's segments lie: each one's fragments, and their bookies.

use futures::future::join_all;
use geminga_admin::stats::LedgerInfo;
use geminga_ledger::{Bookie, Fragment, Member};
use geminga_model::LedgerId;
use http::Method;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, json};
use super::call::Call;
use super::route::{Place, Route, TOPIC};

const DEFAULT_PAGE_SEGMENTS: usize = 20;
const MAX_PAGE_SEGMENTS: usize = 100;

pub(super) fn routes() -> Vec<Route> {
    let summary = "A topic's segments, the newest first, with their bookies";
    let route = Route::new(Method::GET, format!("{TOPIC}/segments"), summary, list);
    vec![route.at(Place::Owner).parameters(&["before", "limit"])]
}

async fn list(call: Call) -> Answer {
    let before = call.parsed_parameter("before")?.unwrap_or(u64::MAX);
    let limit = call.parsed_parameter("limit")?.unwrap_or(DEFAULT_PAGE_SEGMENTS);
    if !(1..=MAX_PAGE_SEGMENTS).contains(&limit) {
        return Err(Refusal::malformed(format!("limit must be from 1 to {MAX_PAGE_SEGMENTS}")));
    }
    let (all, bookies) = (call.handle().await?.internal_stats().await?.ledgers, call.shared.ledgers.bookies());
    let older = &all[..all.partition_point(|segment| segment.ledger_id < before)];
    let page = &older[older.len().saturating_sub(limit)..];
    Ok(json(&json!({
        "total": all.len(),
        "segments": join_all(page.iter().rev().map(|segment| describe(&call, segment, &bookies))).await,
        "next": page.first().filter(|_| older.len() > limit).map(|oldest| oldest.ledger_id),
    })))
}

async fn describe(call: &Call, segment: &LedgerInfo, bookies: &[Bookie]) -> Value {
    let record = call.shared.ledgers.record(LedgerId(segment.stored_in)).await;
    let fragments = record.iter().flat_map(|record| &record.fragments);
    json!({
        "id": segment.ledger_id,
        "ledger": segment.stored_in,
        "entries": segment.entries,
        "bytes": segment.size,
        "last_time": Some(segment.timestamp).filter(|&time| time > 0),
        "is_open": record.as_ref().is_ok_and(|record| record.closed().is_none()),
        "fragments": fragments.map(|fragment| describe_fragment(fragment, bookies)).collect::<Value>(),
        "is_offloaded": segment.offloaded,
        // It may have been trimmed meanwhile.
        "problem": record.as_ref().err().filter(|_| !segment.bookkeeper_deleted).map(ToString::to_string),
    })
}

/// A vacant position is null.
fn describe_fragment(fragment: &Fragment, bookies: &[Bookie]) -> Value {
    let describe = |member: &Member| {
        let bookie = bookies.iter().find(|bookie| bookie.id == member.id);
        json!({
            "id": member.id.to_string(),
            "name": bookie.map(|bookie| &bookie.name),
            "zone": member.location.zone,
            "rack": member.location.rack,
            "up": bookie.is_some_and(|bookie| bookie.reachable),
        })
    };
    let members: Vec<_> = fragment.members.iter().map(|member| member.as_ref().map(describe)).collect();
    json!({"first_entry": fragment.first, "quorum": fragment.quorum.to_string(), "bookies": members})
}
