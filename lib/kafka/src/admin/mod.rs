//! Administering topics.

mod configs;
mod create;
mod delete;

pub(crate) use create::Creation;
use geminga_meta::Txn;
use geminga_stream::Error;
use kafka_protocol::ResponseError::{RequestTimedOut, TopicAuthorizationFailed};
use tokio::time::Instant;

use crate::context::Context;
use crate::fault::Fault;
use crate::topics::before;

fn fault(error: Error) -> Fault {
    Fault::of_stream(error, RequestTimedOut)
}

/// The transaction that counts a topic's new partitions against its namespace's quota.
async fn reserve(cx: &Context, topic: &str, added_partitions: u32, deadline: Instant) -> Result<Txn, Fault> {
    let reserved = before(deadline, async { Ok(cx.access.reserve(topic, added_partitions).await) }).await;
    reserved.map_err(fault)?.map_err(|refusal| Fault::of(refusal, TopicAuthorizationFailed, RequestTimedOut))
}
