//! Puts each topic and subscription in exactly one series: its own, its namespace's remainder, or the broker's. No I/O.
//!
//! A counter is only ever given what a topic has carried since it was last asked. So none falls or jumps when a topic
//! gains or loses its own series, and the increases of all add up to the traffic.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_admin::usage::Traffic;
use geminga_model::{NamespaceName, TopicName};
use geminga_node::metrics::{Kind, Labels, Page};
use geminga_topic::figures::{Figures, SubscriptionFigures};
use tokio::time::Instant;

use super::columns::{COUNTERS, Column, Fold, OF_LINKS, OF_SUBSCRIPTIONS, OF_TOPICS};
use super::seats::Seats;

/// What a loaded topic has said.
pub(super) struct Reading {
    pub name: TopicName,
    /// Since it was last asked.
    pub traffic: Traffic,
    /// None if it has not answered.
    pub figures: Option<Figures>,
}

/// The most that have series of their own.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub namespaces: usize,
    pub topics: usize,
    pub subscriptions: usize,
}

/// What a series is about. With no topic it is a remainder.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    namespace: Option<NamespaceName>,
    topic: Option<TopicName>,
    subscription: Option<Arc<str>>,
    remote: Option<String>,
}

impl Subject {
    fn topic(name: &TopicName) -> Self {
        Self { namespace: Some(name.namespace().clone()), topic: Some(name.clone()), ..Self::default() }
    }

    fn labels(&self, cluster: &str) -> Labels {
        Labels::new(&[
            ("cluster", cluster),
            ("namespace", self.namespace.as_ref().map_or("", NamespaceName::as_str)),
            ("topic", &self.topic.as_ref().map(ToString::to_string).unwrap_or_default()),
            ("subscription", self.subscription.as_deref().unwrap_or_default()),
            ("remote_cluster", self.remote.as_deref().unwrap_or_default()),
        ])
    }
}

pub(super) struct Book {
    topics: Seats<TopicName, Traffic>,
    subscriptions: Seats<(TopicName, Arc<str>), ()>,
    /// Each with the counts of its remainder, once it has had one.
    namespaces: Seats<NamespaceName, Option<Traffic>>,
    rest: Option<Traffic>,
}

/// A value for each column.
type Rows = BTreeMap<Subject, Vec<Option<f64>>>;

/// Every series at one moment.
#[derive(Default)]
pub(super) struct Sheet {
    counts: BTreeMap<Subject, Traffic>,
    loaded: BTreeMap<Subject, u64>,
    topics: Rows,
    subscriptions: Rows,
    links: Rows,
    pub summed_topics: usize,
    pub summed_subscriptions: usize,
}

impl Book {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            topics: Seats::new(bounds.topics),
            subscriptions: Seats::new(bounds.subscriptions),
            namespaces: Seats::new(bounds.namespaces),
            rest: None,
        }
    }

    pub fn count(&mut self, topic: &TopicName, traffic: Traffic, now: Instant) {
        if let Some(own) = self.topics.claim(topic, now) {
            *own += traffic;
        } else {
            *self.namespaces.claim(topic.namespace(), now).unwrap_or(&mut self.rest).get_or_insert_default() += traffic;
        }
    }

    /// Takes the readings of all the loaded topics.
    pub fn update(&mut self, readings: &[Reading], now: Instant) -> Sheet {
        self.deal(readings, now);
        let mut sheet = Sheet::default();
        for Reading { name, traffic, figures } in readings {
            self.count(name, *traffic, now);
            let namespace = Some(name.namespace()).filter(|it| self.namespaces.has(it)).cloned();
            let remainder = Subject { namespace, ..Subject::default() };
            *sheet.loaded.entry(remainder.clone()).or_default() += 1;
            let Some(figures) = figures else { continue };
            let own = self.topics.has(name).then(|| Subject::topic(name));
            sheet.summed_topics += usize::from(own.is_none());
            let subject = own.unwrap_or_else(|| remainder.clone());
            for (remote, link) in &figures.links {
                enter(&mut sheet.links, Subject { remote: Some(remote.clone()), ..subject.clone() }, &OF_LINKS, link);
            }
            enter(&mut sheet.topics, subject, &OF_TOPICS, figures);
            for it in &figures.subscriptions {
                let has_seat = it.is_durable && self.subscriptions.has(&(name.clone(), it.name.clone()));
                let own = has_seat.then(|| Subject { subscription: Some(it.name.clone()), ..Subject::topic(name) });
                sheet.summed_subscriptions += usize::from(it.is_durable && !has_seat);
                enter(&mut sheet.subscriptions, own.unwrap_or_else(|| remainder.clone()), &OF_SUBSCRIPTIONS, it);
            }
        }
        // One that is gone, and never carried anything, has nothing left to tell.
        let own = self.topics.iter().map(|(name, counts)| (Subject::topic(name), *counts));
        let own = own.filter(|(subject, counts)| *counts != Traffic::default() || sheet.topics.contains_key(subject));
        let remainders = self.namespaces.iter().map(|(name, counts)| (Some(name.clone()), *counts));
        let remainders = remainders
            .chain([(None, self.rest)])
            .filter_map(|(namespace, counts)| Some((Subject { namespace, ..Subject::default() }, counts?)));
        sheet.counts = own.chain(remainders).collect();
        sheet
    }

    /// What counts is a backlog, and messages a second. Readers come and go under random names, and get no seats.
    fn deal(&mut self, readings: &[Reading], now: Instant) {
        let weigh = |it: &SubscriptionFigures| it.backlog as f64 + it.rate_out.0;
        let (mut topics, mut subscriptions, mut namespaces) = (Vec::new(), Vec::new(), BTreeMap::new());
        for Reading { name, figures, .. } in readings {
            let own = figures.iter().flat_map(|it| &it.subscriptions);
            let weight = own.clone().map(weigh).sum::<f64>() + figures.as_ref().map_or(0.0, |it| it.rate_in.0);
            topics.push((name.clone(), weight));
            subscriptions.extend(own.filter(|it| it.is_durable).map(|it| ((name.clone(), it.name.clone()), weigh(it))));
            *namespaces.entry(name.namespace().clone()).or_default() += weight;
        }
        self.topics.deal(topics, now);
        self.subscriptions.deal(subscriptions, now);
        self.namespaces.deal(namespaces, now);
    }
}

fn enter<T>(rows: &mut Rows, subject: Subject, columns: &[Column<T>], figures: &T) {
    let is_own = subject.topic.is_some();
    let row = rows.entry(subject).or_insert_with(|| vec![None; columns.len()]);
    for (cell, column) in row.iter_mut().zip(columns) {
        *cell = match (column.fold, *cell, (column.read)(figures)) {
            (Fold::Omit, ..) if !is_own => None,
            (Fold::Sum, Some(sum), Some(value)) => Some(sum + value),
            (Fold::Max, Some(most), Some(value)) => Some(most.max(value)),
            (_, so_far, value) => so_far.or(value),
        };
    }
}

impl Sheet {
    pub fn write(&self, cluster: &str) -> Page {
        let (mut page, loaded, counts) =
            (Page::default(), labelled(&self.loaded, cluster), labelled(&self.counts, cluster));
        let loaded = loaded.iter().map(|(labels, count)| (labels, **count as f64));
        page.add("pulsar_topics_count", Kind::Gauge, "Topics that are loaded", loaded);
        for (name, help, read) in COUNTERS {
            page.add(name, Kind::Counter, help, counts.iter().map(|(labels, counts)| (labels, read(counts) as f64)));
        }
        write_gauges(&mut page, &OF_TOPICS, &labelled(&self.topics, cluster));
        write_gauges(&mut page, &OF_LINKS, &labelled(&self.links, cluster));
        write_gauges(&mut page, &OF_SUBSCRIPTIONS, &labelled(&self.subscriptions, cluster));
        page
    }
}

fn labelled<'a, V>(series: &'a BTreeMap<Subject, V>, cluster: &str) -> Vec<(Labels, &'a V)> {
    series.iter().map(|(subject, value)| (subject.labels(cluster), value)).collect()
}

fn write_gauges<T>(page: &mut Page, columns: &[Column<T>], rows: &[(Labels, &Vec<Option<f64>>)]) {
    for (index, Column { name, help, .. }) in columns.iter().enumerate() {
        page.add(name, Kind::Gauge, help, rows.iter().filter_map(|(labels, row)| Some((labels, row[index]?))));
    }
}
