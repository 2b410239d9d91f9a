//! Finding messages by id, key or time, a bounded page at a time.

mod query;
mod sieve;
mod turn;

use std::time::Duration;

use geminga_admin::search::Page;
use geminga_model::TopicName;
use geminga_topic::Position;
use http::{Method, StatusCode};
use query::{Bookmark, Query};
use sieve::{MAX_PAGE_BYTES, Sieve, Then, weight_bytes};
use tokio::time::Instant;
pub(super) use turn::Turn;

use super::answer::{Answer, Refusal, json, parse};
use super::call::Call;
use super::forward::partitions;
use super::messages::not_stored;
use super::route::{Place, Route, TOPIC};

const READ_BYTES: usize = 1 << 20;
/// A page ends after this, however little it has.
const PAGE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn routes() -> Vec<Route> {
    let route = Route::new(Method::GET, format!("{TOPIC}/messages"), "Find messages by id, key or time", search);
    vec![route.parameters(Query::PARAMETERS).at(Place::Owner)]
}

async fn search(call: Call) -> Answer {
    let query = Query::of(&call)?;
    Ok(json(&match partitions(&call)? {
        Some(partitions) => of_partitions(&call, &partitions, query).await?,
        None => of_topic(&call, query).await?,
    }))
}

async fn of_topic(call: &Call, mut query: Query) -> Result<Page, Refusal> {
    let (handle, _turn, began) = (call.handle().await?, Turn::take(call).await?, Instant::now());
    if let Some(id) = &mut query.id {
        *id = handle.resolve(*id).await?;
    }
    let read_bytes = if query.id.is_some() { 1 } else { READ_BYTES };
    let (mut sieve, mut then) = (Sieve::new(call.topic()?.to_string(), query), Then::ReadOn);
    while then == Then::ReadOn && began.elapsed() < PAGE_PATIENCE {
        let (from, since_ms) = (Position::At(sieve.query.after.id()), sieve.query.from_ms);
        let entries = handle.read(from, since_ms, read_bytes).await.map_err(not_stored)?;
        // Decompressing takes too long for a thread that carries messages.
        let sifted = tokio::task::spawn_blocking(move || (sieve.take(entries), sieve)).await;
        (then, sieve) = sifted.map_err(|_| Refusal::unavailable("this broker is shutting down"))?;
    }
    Ok(Page { next: (then != Then::End).then(|| sieve.query.after.to_string()), ..sieve.page })
}

/// One partition after the other.
async fn of_partitions(call: &Call, partitions: &[TopicName], query: Query) -> Result<Page, Refusal> {
    let (mut whole, mut next, began) = (Page::default(), query.after, Instant::now());
    while let Some(partition) = partitions.get(next.partition) {
        let limit = query.limit.saturating_sub(whole.messages.len());
        let is_full = limit == 0 || whole.messages.iter().map(weight_bytes).sum::<usize>() >= MAX_PAGE_BYTES;
        if is_full || began.elapsed() >= PAGE_PATIENCE {
            return Ok(Page { next: Some(next.to_string()), ..whole });
        }
        let query = Query { limit, after: next, ..query.clone() }.to_string();
        let page: Page = match (Call { query, ..call.for_topic(partition) }).answer().await {
            Err(Refusal { status: StatusCode::NOT_FOUND, .. }) => Page::default(),
            answer => parse(&answer?)?,
        };
        next = match page.next.and_then(|next| next.parse().ok()) {
            Some(within) => Bookmark { partition: next.partition, ..within },
            None => Bookmark { partition: next.partition + 1, ..Bookmark::default() },
        };
        (whole.scanned, whole.unreadable) = (whole.scanned + page.scanned, whole.unreadable + page.unreadable);
        whole.messages.extend(page.messages);
    }
    Ok(whole)
}
