//! The bound on series, and what sums and rates make of it.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_admin::usage::Traffic;
use geminga_node::metrics::Page;
use geminga_stream::Topic;
use geminga_topic::figures::{Figures, SubscriptionFigures};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use super::book::{Book, Bounds, Reading};
use super::seats::{LINGER, MIN_STAY};
use super::streams::{StreamBook, StreamReading};
use crate::census::Lag;
use crate::stream_reports::Holdings;

const BOUNDS: Bounds = Bounds { namespaces: 2, topics: 3, subscriptions: 2 };

fn reading(number: u64, messages_in: u64, backlog: u64) -> Reading {
    let subscription = SubscriptionFigures { name: "s".into(), is_durable: true, backlog, ..Default::default() };
    Reading {
        name: format!("persistent://t/n{}/{number}", number % 4).parse().unwrap(),
        traffic: Traffic { messages_in, ..Traffic::default() },
        figures: Some(Figures { subscriptions: vec![subscription], ..Figures::default() }),
    }
}

/// The series of one metric, by their labels.
fn series(page: &str, name: &str) -> BTreeMap<String, u64> {
    let samples = page.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
    samples.map(|(labels, value)| (labels.to_owned(), value.parse().unwrap())).collect()
}

fn scrape(book: &mut Book, readings: &[Reading], now: Instant) -> String {
    book.update(readings, now).write("c").as_str().to_owned()
}

fn named(page: &str) -> Vec<u64> {
    let topics = series(page, "pulsar_in_messages_total").into_keys().filter(|labels| labels.contains("topic="));
    topics.map(|labels| labels.trim_end_matches('"').rsplit('/').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn sums_and_increases_stay_exact_while_topics_come_go_and_trade_places() {
    let (mut rng, mut book, mut now) = (SmallRng::seed_from_u64(1), Book::new(BOUNDS), Instant::now());
    let (mut before, mut seatings) = (BTreeMap::new(), std::collections::BTreeSet::new());
    for _ in 0..500 {
        now += Duration::from_secs(rng.random_range(1..90));
        let (mut readings, mut sent, mut backlog) = (Vec::new(), 0, 0);
        for number in 0..12 {
            let (messages, waiting) = (rng.random_range(0..100), 1 << rng.random_range(0..12));
            if rng.random_bool(0.7) {
                readings.push(reading(number, messages, waiting));
                (sent, backlog) = (sent + messages, backlog + waiting);
            }
        }
        let page = scrape(&mut book, &readings, now);
        let counts = series(&page, "pulsar_in_messages_total");
        let rise = |(labels, count): (&String, &u64)| count.checked_sub(*before.get(labels).unwrap_or(&0));
        assert_eq!(counts.iter().map(rise).sum::<Option<u64>>(), Some(sent));
        for (name, sum, bound) in [
            ("pulsar_msg_backlog", backlog, BOUNDS.topics),
            ("pulsar_subscription_back_log", backlog, BOUNDS.subscriptions),
            ("pulsar_topics_count", readings.len() as u64, 0),
        ] {
            assert_eq!(series(&page, name).values().sum::<u64>(), sum, "{name}");
            assert!(series(&page, name).len() <= bound + BOUNDS.namespaces + 1, "{name}");
        }
        assert!(named(&page).len() <= BOUNDS.topics);
        seatings.insert(named(&page));
        before = counts;
    }
    assert!(seatings.len() > 20);
}

#[test]
fn a_growing_backlog_takes_the_place_of_the_lightest_but_not_at_once() {
    let (mut book, start) = (Book::new(BOUNDS), Instant::now());
    let with = |last| [reading(0, 0, 30), reading(1, 0, 10), reading(2, 0, 20), reading(3, 0, last)];
    assert_eq!(named(&scrape(&mut book, &with(0), start)), [0, 1, 2]);
    assert_eq!(named(&scrape(&mut book, &with(1000), start + MIN_STAY / 2)), [0, 1, 2]);
    assert_eq!(named(&scrape(&mut book, &with(15), start + MIN_STAY)), [0, 1, 2]);
    assert_eq!(named(&scrape(&mut book, &with(1000), start + MIN_STAY)), [0, 2, 3]);
}

#[test]
fn an_unloaded_topic_shows_its_last_counts_for_a_while_and_no_gauges() {
    let (mut book, start) = (Book::new(BOUNDS), Instant::now());
    scrape(&mut book, &[reading(0, 5, 5)], start);
    let Reading { name, traffic, .. } = reading(0, 2, 0);
    book.count(&name, traffic, start);
    let page = scrape(&mut book, &[], start + LINGER / 2);
    assert_eq!(Vec::from_iter(series(&page, "pulsar_in_messages_total").into_values()), [7]);
    assert!(!page.contains("backlog"));
    assert_eq!(scrape(&mut book, &[], start + LINGER), "");
}

fn stream(id: u64, created_ms: u64, records: u64) -> (StreamReading, Lag) {
    let (namespace, name) = (format!("t/n{}", id % 4).parse().unwrap(), id.to_string());
    let settings = Default::default();
    let topic = Topic { id, namespace, name, partitions: 1, settings, created_ms, unsure_below: 0, version: 0 };
    let lag = Lag { namespace: topic.namespace.clone(), group: "g".into(), topic: topic.name.clone(), records };
    let holdings = Holdings { records, ..Holdings::default() };
    (StreamReading { topic: topic.into(), holdings, intake: [records, 0] }, lag)
}

#[test]
fn streams_keep_to_the_bounds_and_count_only_what_is_new() {
    let mut book = StreamBook::new(BOUNDS);
    let mut scrape = |now_ms, streams: Vec<_>| {
        let (mut page, (readings, lags)): (_, (Vec<_>, Vec<_>)) = (Page::default(), streams.into_iter().unzip());
        book.write(&mut page, "c", &readings, &lags, now_ms);
        page.as_str().to_owned()
    };
    let total = |page: &str, name| series(page, name).values().sum::<u64>();
    let first = scrape(10, (0..20).map(|id| stream(id, 0, id)).collect());
    assert_eq!(total(&first, "geminga_stream_in_records_total"), 0);
    // One has been made since, and one has come from another cluster with its past.
    let others = [stream(20, 15, 7), stream(21, 5, 1000)];
    let second = scrape(20, (0..20).map(|id| stream(id, 0, id + 1)).chain(others).collect());
    assert_eq!(total(&second, "geminga_stream_in_records_total"), 27);
    for (name, most) in [("geminga_stream_kept_records", 3), ("geminga_stream_group_lag", 2)] {
        assert_eq!(total(&second, name), 1217);
        assert_eq!(series(&second, name).len(), most + BOUNDS.namespaces + 1);
        assert!(series(&first, name).keys().any(|labels| labels.contains(r#"topic="19""#)));
    }
}
