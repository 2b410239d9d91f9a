//! Finding the topics that a request names.

use std::sync::Arc;
use std::time::Duration;

use geminga_stream::{Error, Topic};
use kafka_protocol::ResponseError;
use tokio::time::{Instant, timeout, timeout_at};
use uuid::Uuid;

use crate::context::Context;
use crate::fault::Fault;
use crate::{Act, Home};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// The first half of every topic id. Kafka reserves the ids that start with zeros.
const ID_MARK: u64 = u64::from_be_bytes(*b"geminga\0");

pub(crate) fn uuid_of(topic: &Topic) -> Uuid {
    Uuid::from_u64_pair(ID_MARK, topic.id)
}

/// Looks in memory. Before it says that something does not exist it catches up, once for a request.
pub(crate) struct Finder<'a> {
    cx: &'a Context,
    /// The error at which this request's clients try again.
    later: ResponseError,
    caught_up: Option<Result<(), Error>>,
}

impl<'a> Finder<'a> {
    pub fn new(cx: &'a Context, later: ResponseError) -> Self {
        Self { cx, later, caught_up: None }
    }

    pub fn fault(&self, error: Error) -> Fault {
        Fault::of_stream(error, self.later)
    }

    pub async fn permit(&self, act: Act<'_>) -> Result<(), Fault> {
        let outcome = self.cx.access.permit(act).await;
        outcome.map_err(|refusal| Fault::of(refusal, ResponseError::TopicAuthorizationFailed, self.later))
    }

    /// The topic, if the client may do that to it. It has all those partitions, unless they do not exist.
    pub async fn topic<'n>(
        &mut self,
        act: fn(&'n str) -> Act<'n>,
        name: &'n str,
        last_partition: Option<i32>,
    ) -> Result<Arc<Topic>, Fault> {
        geminga_stream::check_name(name).map_err(|why| Fault::new(ResponseError::InvalidTopicException, why))?;
        self.permit(act(name)).await?;
        let cx = self.cx;
        let get = || cx.local.streams.catalog().get(cx.namespace(), name);
        if let Some(topic) = get().filter(|topic| last_partition < Some(topic.partitions as i32)) {
            return Ok(topic);
        }
        self.catch_up().await?;
        get().ok_or_else(|| self.fault(Error::NotFound))
    }

    pub async fn catch_up(&mut self) -> Result<(), Fault> {
        let outcome = match self.caught_up.take() {
            Some(outcome) => outcome,
            None => match timeout(CATCH_UP_TIMEOUT, self.cx.local.streams.catalog().catch_up()).await {
                // A namespace that has just left takes its topics with it.
                Ok(()) if self.cx.access.home().await != Ok(Home::Here) => Err(Error::Sealed),
                Ok(()) => Ok(()),
                Err(_) => Err(Error::Retry("the metastore does not answer".into())),
            },
        };
        self.caught_up.insert(outcome).clone().map_err(|error| self.fault(error))
    }

    /// Those of the namespace's topics that the client may know of.
    pub fn visible(&self) -> Vec<Arc<Topic>> {
        let mut topics = self.cx.local.streams.catalog().list(self.cx.namespace());
        topics.retain(|topic| self.cx.access.sees(Act::Describe(&topic.name)));
        topics
    }
}

/// The topic that was found, with that partition's number if it has it.
pub(crate) fn partition_of(topic: &Result<Arc<Topic>, Fault>, index: i32) -> Result<(&Arc<Topic>, u32), Fault> {
    let topic = topic.as_ref().map_err(Fault::clone)?;
    let partition = u32::try_from(index).ok().filter(|partition| *partition < topic.partitions);
    let unknown = || Fault { error: ResponseError::UnknownTopicOrPartition, text: "there is no such partition".into() };
    Ok((topic, partition.ok_or_else(unknown)?))
}

/// The engine waits for as long as its stores are away, and a client does not.
pub(crate) async fn before<T>(deadline: Instant, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = || Error::Retry("the metastore or the object store has not answered in time".into());
    if Instant::now() >= deadline {
        return Err(late());
    }
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(late()))
}

/// When a request that gives itself so many milliseconds is out of time. None has under 5 s, or over 2 minutes.
pub(crate) fn deadline_in(millis: i32) -> Instant {
    Instant::now() + Duration::from_millis(millis.clamp(5_000, 120_000) as u64)
}
