//! `geminga perf produce`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use geminga_model::TopicName;
use geminga_pulsar::client::{Error, Outgoing, Producer, ProducerOptions};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::meter::Meter;
use super::{Common, clients};
use crate::values;

const MAX_MESSAGE_BYTES: u64 = 64 << 20;
/// Messages start at this many places in one block of random bytes, so that no two neighbours are the same.
const DISTINCT_MESSAGES: usize = 1 << 20;

/// Send random messages, and time each until its receipt
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga perf produce load --duration 30s
  geminga perf produce load --rate 2000 --size 256 --topics 100
  geminga perf produce load --batch 100 --in-flight 8000 --service-url pulsar://pulsar.internal:6650")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Producers on each topic
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clients())]
    producers: u32,
    /// The size of a message
    #[arg(long, value_name = "BYTES", default_value = "1KiB", value_parser = values::size)]
    size: u64,
    /// Messages a second in all; latency then includes any time behind schedule [default: as many as are taken]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// The most messages without a receipt, in all
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    in_flight: u16,
    /// Send up to this many waiting messages as one entry
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    batch: u32,
    /// Give each message one of this many keys
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keys: Option<u32>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    ensure!(args.size <= MAX_MESSAGE_BYTES, "--size is {} bytes, and the limit is {MAX_MESSAGE_BYTES}", args.size);
    let (common, client) = (&args.common, args.common.connect.client()?);
    let options = ProducerOptions { name: None, max_batch_messages: args.batch, max_pending_entries: args.in_flight };
    let open = async |topic: &TopicName| client.producer(topic, options.clone()).await;
    let mut producers = common.open(args.producers, open).await?;

    let (meter, window) = (Arc::new(Meter::start()), Arc::new(Semaphore::new(args.in_flight.into())));
    let (failed, mut failures) = mpsc::channel(1);
    let sending = async {
        tokio::select! {
            Some(error) = failures.recv() => Err(error).context("a message was not stored"),
            sent = args.send(&mut producers, &window, &meter, &failed) => sent,
        }
    };
    common.watch(&meter, sending).await?;
    let answered = timeout(common.connect.timeout, window.acquire_many(args.in_flight.into())).await;
    failures.try_recv().map_or(Ok(()), Err).context("a message was not stored")?;
    ensure!(
        answered.is_ok(),
        "{} messages were stored, and the rest have had no receipt for {:?}",
        meter.total().messages,
        common.connect.timeout
    );
    common.summarise("Stored", &meter)
}

impl Args {
    async fn send(
        &self,
        producers: &mut [Producer],
        window: &Arc<Semaphore>,
        meter: &Arc<Meter>,
        failed: &mpsc::Sender<Error>,
    ) -> anyhow::Result<()> {
        let size = self.size as usize;
        let mut block = vec![0; size + DISTINCT_MESSAGES];
        rand::fill(&mut block[..]);
        let (block, began) = (Bytes::from(block), Instant::now());
        let mut woken = began;
        for (number, turn) in (0..self.common.count.unwrap_or(u64::MAX)).zip((0..producers.len()).cycle()) {
            let due = self.rate.map(|rate| began + Duration::from_secs_f64(number as f64 / f64::from(rate)));
            if let Some(due) = due.filter(|due| *due > Instant::now()) {
                sleep_until(due).await;
                woken = Instant::now();
            }
            let room = timeout(self.common.connect.timeout, window.clone().acquire_owned()).await;
            let room = room.with_context(|| format!("no receipt has come for {:?}", self.common.connect.timeout))??;
            // A timer that fires late is no fault of the cluster's. A full window is.
            let since = due.map_or_else(Instant::now, |due| due.max(woken));
            let start = rand::random_range(0..DISTINCT_MESSAGES);
            let key = self.keys.map(|keys| rand::random_range(0..keys).to_string());
            let value = block.slice(start..start + size);
            let receipt =
                producers[turn].send(Outgoing { value, key, properties: Vec::new(), sequence_id: None }).await;
            let (meter, failed) = (meter.clone(), failed.clone());
            tokio::spawn(async move {
                match receipt.await {
                    Ok(_) => meter.record(size, since.elapsed()),
                    Err(error) => drop(failed.try_send(error)),
                }
                drop(room);
            });
        }
        Ok(())
    }
}
