//! Carries one topic to one other region, for as long as the topic is loaded and has that link.
//!
//! The topic decides what there is to send, and keeps the cursor. A replicator only connects, sends and reports, so it
//! can be stopped at any point. It holds no copy of what is in flight: after a break it reads that again.

mod ahead;
mod session;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_model::TopicName;
use geminga_pulsar::client::{self, Backoff, Client};
use geminga_pulsar::proto::Schema;
use geminga_topic::{Error, LinkHandle, TopicHandle};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// What all the topics of a broker may have on the way to one region.
const MAX_REGION_BYTES: usize = 256 << 20;

/// What a replicator needs of its broker.
pub trait Home: Sync {
    /// The way to a region, as its record is now; or what is wrong with that.
    fn client(&self, remote: &str) -> Result<Client, String>;

    /// A version of a topic's schema; none if it has been deleted.
    fn schema(&self, topic: &TopicName, version: Bytes) -> impl Future<Output = Result<Option<Schema>, Error>> + Send;
}

/// The room that one region's replicators share.
#[derive(Clone)]
pub struct Window {
    bytes: Arc<Semaphore>,
    large_reads: Arc<Semaphore>,
}

impl Default for Window {
    fn default() -> Self {
        let [bytes, large_reads] = [MAX_REGION_BYTES, ahead::MAX_LARGE_READS].map(|it| Arc::new(Semaphore::new(it)));
        Self { bytes, large_reads }
    }
}

pub struct Replicator<'a, H> {
    pub home: &'a H,
    pub topic: &'a TopicName,
    pub remote: &'a str,
    pub window: Window,
}

/// Why a connection has ended.
struct End(String);

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

impl From<client::Error> for End {
    fn from(error: client::Error) -> Self {
        Self(error.to_string())
    }
}

impl<H: Home> Replicator<'_, H> {
    /// Whatever goes wrong is tried again for ever, and shown in the topic's stats meanwhile.
    pub async fn run(self, handle: &TopicHandle) {
        if let Ok(link) = handle.link(self.remote).await {
            _ = self.keep_connecting(&link).await;
        }
    }

    async fn keep_connecting(&self, link: &LinkHandle) -> Result<(), Error> {
        let mut backoff = Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
        loop {
            while !link.is_behind().await? {
                link.stirred().await;
                sleep(session::MIN_INTERVAL).await;
            }
            let began = Instant::now();
            let Err(End(problem)) = Box::pin(session::run(self, link)).await;
            link.interrupt(problem).await?;
            if began.elapsed() > 2 * MAX_RETRY_DELAY {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }
}
