//! Lets a zone fetch an object once: one of its brokers fetches it, and the others ask that one.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use geminga_meta::LeaseId;
use geminga_rpc::broker::ReadObjectRequest;
use geminga_rpc::broker::streaming_client::StreamingClient;
use geminga_stream::{Neighbours, Object};
use hashring::DefaultHashBuilder;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, Opts};
use tonic::transport::Channel;

use crate::service::Shared;

/// After this, the store is asked.
const PATIENCE: Duration = Duration::from_secs(3);
/// What a reply has, besides its object.
const REPLY_OVERHEAD_BYTES: usize = 64;

struct Zone {
    shared: Weak<Shared>,
    channels: Mutex<HashMap<LeaseId, Channel>>,
    fetches: IntCounterVec,
}

impl Shared {
    pub(crate) fn meet_neighbours(self: &Arc<Self>) {
        let Some(streaming) = &self.streaming else { return };
        let fetches = Opts::new("geminga_stream_neighbour_fetches_total", "Objects asked of a broker of the same zone");
        let fetches = self.node.metric(IntCounterVec::new(fetches, &["outcome"]));
        let zone = Zone { shared: Arc::downgrade(self), channels: Mutex::default(), fetches };
        streaming.streams.wal().set_neighbours(Arc::new(zone));
    }
}

impl Zone {
    /// The way to the broker whose name and the object's hash highest together, unless that is this one.
    fn fetcher(&self, object: Object) -> Option<Channel> {
        let shared = self.shared.upgrade()?;
        let (me, mut brokers) = (shared.ownership.me(), shared.ownership.brokers());
        brokers.retain(|&session, it| it.zone == me.zone && it.has_streams && shared.ownership.hears(session));
        let merit = |name: &str| DefaultHashBuilder.hash_one((object.session, object.number, name));
        let staying = brokers.iter().filter(|(_, it)| !it.leaving);
        let (session, best) = staying.max_by_key(|(_, it)| merit(&it.name))?;
        if merit(&best.name) <= merit(&me.name) {
            return None;
        }
        let mut channels = self.channels.lock();
        if !channels.contains_key(session) {
            channels.retain(|session, _| brokers.contains_key(session));
            channels.insert(*session, shared.node.dialer.channel(&best.peer_address).ok()?);
        }
        channels.get(session).cloned()
    }
}

#[async_trait]
impl Neighbours for Zone {
    async fn fetch(&self, object: Object) -> Option<Bytes> {
        let Object { session, number, bytes } = object;
        let max_bytes = usize::try_from(bytes).ok()?.saturating_add(REPLY_OVERHEAD_BYTES);
        let mut client = StreamingClient::new(self.fetcher(object)?).max_decoding_message_size(max_bytes);
        let reply =
            tokio::time::timeout(PATIENCE, client.read_object(ReadObjectRequest { session, number, bytes })).await;
        let fetched = reply.ok().and_then(Result::ok).map(|reply| reply.into_inner().object);
        self.fetches.with_label_values(&[if fetched.is_some() { "served" } else { "failed" }]).inc();
        fetched
    }
}
