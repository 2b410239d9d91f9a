//! `geminga cost`: a monthly bill for each engine, from what a cluster does now.

mod bill;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use geminga_model::{Invalid, read_text};
use serde_json::json;

use super::api::encode;
use crate::commands::status::{AdminArgs, plain};
use crate::{output, values};
use bill::{Bill, Counts, Nodes, Prices};

const MAX_PRICES_BYTES: u64 = 64 << 10;

/// Watch a cluster's bytes between zones, requests and storage, and price a month of them for each engine
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga cost --over 10m
  geminga cost --show-prices > prices.toml
  geminga cost --prices prices.toml --json")]
pub struct Args {
    /// How long to watch the traffic
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = values::duration)]
    over: Duration,
    /// TOML file with the prices [default: those that --show-prices prints]
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Only print the default prices, as a file to edit
    #[arg(long, conflicts_with_all = ["prices", "over", "cluster"])]
    show_prices: bool,
    /// Which of a region's clusters, if --admin-url is a lookup node's
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    admin: AdminArgs,
}

pub async fn run(Args { over, prices, show_prices, cluster, admin }: Args) -> anyhow::Result<()> {
    let prices = read(prices.as_deref())?;
    if show_prices {
        return if admin.json { output::json(&prices) } else { output::bytes(Prices::DEFAULT.as_bytes()) };
    }
    ensure!(over >= Duration::from_secs(1), "--over must be a second or more");
    let query = cluster.map(|name| format!("?cluster={}", encode(&name))).unwrap_or_default();
    let [traffic, storage] = ["traffic", "storage"].map(|kind| format!("/admin/geminga/v1/meters/{kind}{query}"));
    // Listing the store is not part of the cluster's own traffic, so it comes first.
    let storage: Counts = admin.get(&storage).await?;
    let (began, before) = (Instant::now(), admin.get::<Nodes>(&traffic).await?);
    output::note(format_args!("watching for {}", humantime::format_duration(over)));
    tokio::time::sleep(over.saturating_sub(began.elapsed())).await;
    let seconds = began.elapsed().as_secs_f64();
    let (counted, missed) = bill::counted(&before, &admin.get(&traffic).await?);
    if !missed.is_empty() {
        output::note(format_args!("warning: not counted, being silent or new: {}", plain(&missed.join(", "))));
    }
    if let Some(bytes) = counted.get("kafka_bytes_unplaced").filter(|bytes| **bytes > 0) {
        output::note(format_args!("warning: not priced: {} of Kafka clients that name no zone", ByteSize(*bytes)));
    }
    let bills = bill::bills(&counted, seconds, &storage, &prices);
    match admin.json {
        true => output::json(&json!({ "seconds": seconds, "counted": counted, "not_counted": missed, "bills": bills })),
        false => bills.iter().try_for_each(show),
    }
}

fn read(path: Option<&Path>) -> anyhow::Result<Prices> {
    let Some(path) = path else { return Prices::parse(Prices::DEFAULT).map_err(anyhow::Error::msg) };
    let text =
        File::open(path).map_err(|cause| Invalid(cause.to_string())).and_then(|it| read_text(it, MAX_PRICES_BYTES));
    text.map_err(|cause| cause.0).and_then(|text| Prices::parse(&text)).map_err(|cause| {
        anyhow!("cannot use the prices in {}: {cause}; start from `geminga cost --show-prices`", path.display())
    })
}

fn show(bill: &Bill) -> anyhow::Result<()> {
    let written = ByteSize(bill.written_bytes_per_second as u64);
    output::line(format_args!("The {} engine takes {written}/s, and costs {:.2} a month.", bill.engine, bill.total))?;
    let rows = bill.items.iter().map(|it| {
        [it.name.into(), format!("{:.3} {}", it.amount, it.unit), it.price.to_string(), format!("{:.2}", it.cost)]
    });
    output::table(["ITEM", "IN A MONTH", "PRICE", "COST"], rows).and_then(|()| output::line(""))
}
