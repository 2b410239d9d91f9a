//! `geminga perf consume`.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use geminga_model::TopicName;
use geminga_pulsar::client::{Consumer, ConsumerOptions, Error, MessageId};
use tokio::task::JoinSet;

use super::meter::Meter;
use super::{Common, clients};
use crate::commands::consume::{Kind, Start, subscription};
use crate::output;

/// A consumer acknowledges once it has this many messages, or has waited this long.
const ACK_MESSAGES: usize = 1000;
const ACK_INTERVAL: Duration = Duration::from_millis(100);
/// It takes no more messages while this many of those acknowledgements have no receipt.
const MAX_ACKS_UNDER_WAY: usize = 32;

/// Receive and acknowledge messages, and time each from its publish time, which has whole milliseconds
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga perf consume load
  geminga perf consume load --type key-shared --consumers 20
  geminga perf consume load --from earliest --count 1000000 --json")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// It stays afterwards, and keeps what is sent to the topic until it is deleted
    #[arg(long, short, value_name = "NAME", default_value = "perf", value_parser = subscription)]
    subscription: String,
    /// How the subscription is shared among its consumers
    #[arg(long = "type", value_name = "TYPE", default_value = "shared")]
    kind: Kind,
    /// Where to start, unless the subscription exists
    #[arg(long, default_value = "latest")]
    from: Start,
    /// Consumers on each topic
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clients())]
    consumers: u32,
}

struct Receiver {
    consumer: Consumer,
    unacknowledged: Vec<MessageId>,
    acknowledging: JoinSet<Result<(), Error>>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (common, client) = (&args.common, args.common.connect.client()?);
    let (subscription, kind, start) = (Some(args.subscription.clone()), args.kind.into(), args.from.into());
    let options = ConsumerOptions { subscription, kind, start, ..ConsumerOptions::default() };
    let open = async |topic: &TopicName| {
        let consumer = client.consumer(topic, options.clone()).await?;
        Ok(Receiver { consumer, unacknowledged: Vec::new(), acknowledging: JoinSet::new() })
    };
    let mut receivers = common.open(args.consumers, open).await?;

    let (meter, left) = (Meter::start(), Cell::new(common.count.unwrap_or(u64::MAX)));
    let receiving = async {
        let mut all: FuturesUnordered<_> = receivers.iter_mut().map(|it| it.receive(&meter, &left)).collect();
        Ok(all.next().await.unwrap_or(Ok(()))?)
    };
    common.watch(&meter, receiving).await?;
    common.summarise("Received", &meter)?;
    if let Err(cause) = try_join_all(receivers.into_iter().map(Receiver::close)).await {
        output::note(format_args!("warning: the last messages may come again: {cause}"));
    }
    Ok(())
}

impl Receiver {
    /// Returns once no message is `left` for any receiver.
    async fn receive(&mut self, meter: &Meter, left: &Cell<u64>) -> Result<(), Error> {
        let mut ticks = tokio::time::interval(ACK_INTERVAL);
        while left.get() > 0 {
            tokio::select! {
                biased;
                _ = ticks.tick(), if !self.unacknowledged.is_empty() => self.acknowledge(),
                Some(done) = self.acknowledging.join_next() => {
                    if let Ok(Err(cause)) = done {
                        output::note(format_args!("warning: some messages may come again: {cause}"));
                    }
                }
                received = self.consumer.receive(), if self.acknowledging.len() < MAX_ACKS_UNDER_WAY => match received {
                    Ok(message) => {
                        let published = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(message.publish_time));
                        meter.record(message.value.len(), published.and_then(|at| at.elapsed().ok()).unwrap_or_default());
                        left.set(left.get().saturating_sub(1));
                        self.unacknowledged.push(message.id);
                    }
                    Err(error @ Error::Unreadable { .. }) => output::note(format_args!("warning: {error}")),
                    Err(error) => return Err(error),
                },
            }
            if self.unacknowledged.len() >= ACK_MESSAGES {
                self.acknowledge();
            }
        }
        Ok(())
    }

    fn acknowledge(&mut self) {
        self.acknowledging.spawn(self.consumer.acknowledge(std::mem::take(&mut self.unacknowledged)));
    }

    async fn close(mut self) -> Result<(), Error> {
        self.acknowledge();
        let acknowledged = self.acknowledging.join_all().await.into_iter().collect();
        self.consumer.close().await;
        acknowledged
    }
}
