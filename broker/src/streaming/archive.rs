//! The offloaded segments of Pulsar's topics, in the store that stream topics use.

use std::ops::Range;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_model::{ClusterId, TopicName};
use geminga_offload::Reader;
use geminga_stream::Streams;
use geminga_topic::offload::{Archive, File};
use tokio::sync::OnceCell;

use super::Streaming;

struct Store {
    reader: Reader,
    streams: Streams,
    is_the_clusters: OnceCell<()>,
}

impl Streaming {
    pub fn archive(&self, cluster: ClusterId) -> impl Archive + use<> {
        let reader = Reader { files: self.files.clone(), cluster };
        Store { reader, streams: self.streams.clone(), is_the_clusters: OnceCell::new() }
    }
}

impl Archive for Store {
    fn read<'a>(
        &'a self,
        topic: &'a TopicName,
        file: &'a File,
        wanted: Range<u64>,
        max_bytes: usize,
    ) -> BoxFuture<'a, Result<Vec<Bytes>, String>> {
        self.reader.read(topic, file, wanted, max_bytes)
    }

    fn check(&self) -> BoxFuture<'_, Result<(), String>> {
        let checked = self.is_the_clusters.get_or_try_init(|| self.streams.check_store());
        checked.map(|checked| checked.map(drop).map_err(|cause| cause.to_string())).boxed()
    }
}
