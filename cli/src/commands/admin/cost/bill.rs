//! The sums: from what was counted over some seconds, to a month's bill.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MONTH_SECONDS: f64 = 730.0 * 3600.0;
const GB: f64 = 1e9;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    cross_zone_gb: f64,
    disk_gb_month: f64,
    object_gb_month: f64,
    thousand_puts: f64,
    thousand_gets: f64,
}

impl Prices {
    pub const DEFAULT: &str = include_str!("prices.toml");

    pub fn parse(text: &str) -> Result<Self, String> {
        let it: Self = toml::from_str(text).map_err(|cause| cause.to_string().trim_end().to_owned())?;
        let all = [it.cross_zone_gb, it.disk_gb_month, it.object_gb_month, it.thousand_puts, it.thousand_gets];
        all.iter().all(|price| (0.0..1e12).contains(price)).then_some(it).ok_or("a price is from 0 to 10^12".into())
    }
}

/// Of the routes under `/admin/geminga/v1/meters`.
pub type Counts = BTreeMap<String, u64>;
pub type Nodes = BTreeMap<String, Option<Counts>>;

/// What the nodes counted between two looks, and the nodes that did not answer both from the same process.
pub fn counted(before: &Nodes, after: &Nodes) -> (Counts, Vec<String>) {
    let (mut sums, mut missed) = (Counts::new(), Vec::new());
    for address in before.keys().chain(after.keys().filter(|address| !before.contains_key(*address))) {
        match [before, after].map(|nodes| nodes.get(address)?.as_ref()) {
            [Some(before), Some(after)] if before.get("started_seconds") == after.get("started_seconds") => {
                for (name, count) in after {
                    *sums.entry(name.clone()).or_default() += count.saturating_sub(*before.get(name).unwrap_or(&0));
                }
            }
            _ => missed.push(address.clone()),
        }
    }
    (sums, missed)
}

#[derive(Debug, Serialize)]
pub struct Item {
    pub name: &'static str,
    /// In a month.
    pub amount: f64,
    pub unit: &'static str,
    pub price: f64,
    pub cost: f64,
}

#[derive(Debug, Serialize)]
pub struct Bill {
    pub engine: &'static str,
    pub written_bytes_per_second: f64,
    pub items: Vec<Item>,
    pub total: f64,
}

/// Traffic with bookies is shared out by what each engine wrote to them. Requests all go to the stream engine.
pub fn bills(traffic: &Counts, seconds: f64, storage: &Counts, prices: &Prices) -> [Bill; 2] {
    let rate = |name: &str| *traffic.get(name).unwrap_or(&0) as f64 / seconds;
    let monthly = |name: &str| rate(name) * MONTH_SECONDS;
    let stream_share = rate("kafka_bytes_to_bookies") / (rate("kafka_bytes_to_bookies") + rate("pulsar_bytes_in"));
    let stream_share = if stream_share.is_nan() { 0.0 } else { stream_share };
    let item = |name, amount: f64, unit, price: f64| Item { name, amount, unit, price, cost: amount * price };
    let bill = |engine: &'static str, written, across: f64, requests: Vec<Item>| {
        let held = |kind| *storage.get(&format!("{engine}_{kind}_bytes")).unwrap_or(&0) as f64 / GB;
        let mut items = vec![
            item("cross_zone", across / GB, "GB", prices.cross_zone_gb),
            item("disks", held("disk"), "GB", prices.disk_gb_month),
            item("objects", held("object"), "GB", prices.object_gb_month),
        ];
        items.extend(requests);
        Bill { engine, written_bytes_per_second: rate(written), total: items.iter().map(|it| it.cost).sum(), items }
    };
    let requests = vec![
        item("puts", (monthly("puts") + monthly("lists")) / 1e3, "thousand", prices.thousand_puts),
        item("gets", monthly("gets") / 1e3, "thousand", prices.thousand_gets),
    ];
    let bookies = monthly("bookie_bytes_across");
    [
        bill("ledger", "pulsar_bytes_in", bookies * (1.0 - stream_share), Vec::new()),
        bill("stream", "kafka_bytes_in", bookies * stream_share + monthly("kafka_bytes_across"), requests),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(pairs: &[(&str, u64)]) -> Counts {
        pairs.iter().map(|(name, count)| (name.to_string(), *count)).collect()
    }

    #[test]
    fn a_month_is_priced_from_ten_seconds() {
        let traffic = counts(&[
            ("pulsar_bytes_in", 30_000_000),
            ("kafka_bytes_to_bookies", 10_000_000),
            ("bookie_bytes_across", 80_000_000),
            ("kafka_bytes_across", 5_000_000),
            ("puts", 40),
            ("lists", 10),
            ("gets", 100),
        ]);
        let storage = counts(&[("ledger_disk_bytes", 300_000_000_000), ("stream_object_bytes", 1_000_000_000_000)]);
        let bills = bills(&traffic, 10.0, &storage, &Prices::parse(Prices::DEFAULT).unwrap());
        let cents = bills.map(|bill| Vec::from_iter(bill.items.iter().map(|item| (item.cost * 100.0).round())));
        assert_eq!(cents, [vec![31_536.0, 2400.0, 0.0], vec![13_140.0, 0.0, 2300.0, 6570.0, 1051.0]]);
    }

    #[test]
    fn a_node_that_restarted_or_was_silent_is_left_out() {
        let node = |started, puts| Some(counts(&[("started_seconds", started), ("puts", puts)]));
        let look = |nodes: Vec<Option<Counts>>| ["a", "b", "c", "d"].map(String::from).into_iter().zip(nodes).collect();
        let before = look(vec![node(1, 5), node(1, 5), None]);
        let (sums, missed) = counted(&before, &look(vec![node(1, 9), node(2, 70), node(1, 8), node(1, 8)]));
        assert_eq!((sums["puts"], missed.concat()), (4, "bcd".into()));
    }
}
