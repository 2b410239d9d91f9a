//! How far the migrations that this node drives have come: in sums for anybody, and one by one with the tenants' series.

use std::sync::{Arc, Weak};

use geminga_node::Node;
use geminga_node::metrics::{Kind, Labels, Page};
use parking_lot::Mutex;
use prometheus::PullingGauge;

use super::crew::Movers;
use crate::records::{Job, Progress, now_ms};

type Read = fn(&Job, &Progress) -> u64;

/// What was planned is only an estimate, since producers go on.
const BYTES_LEFT: Read = |job, progress| job.bytes.saturating_sub(progress.bytes_copied);
const TOPICS_LEFT: Read = |_, progress| progress.topics.saturating_sub(progress.topics_done);
const IS_FAILING: Read = |_, progress| progress.problem.is_some().into();

const SUMS: [(&str, &str, Read); 3] = [
    ("geminga_lookup_migration_bytes_left", "Of what the migrations under way planned to copy", BYTES_LEFT),
    ("geminga_lookup_migration_topics_left", "Topics that their current stages have yet to do", TOPICS_LEFT),
    ("geminga_lookup_migrations_failing", "Migrations that wait for a cluster, or retry a step", IS_FAILING),
];
const EACH: [(&str, &str, Read); 6] = [
    ("geminga_migration_copied_bytes", "What it has copied", |_, progress| progress.bytes_copied),
    ("geminga_migration_bytes_left", "Of what it planned to copy", BYTES_LEFT),
    ("geminga_migration_topics_left", "Topics that its current stage has yet to do", TOPICS_LEFT),
    ("geminga_migration_namespaces_left", "Namespaces that have yet to move", |job, progress| {
        job.namespaces.saturating_sub(progress.namespaces_done)
    }),
    ("geminga_migration_failing", "1 while it waits for a cluster, or retries a step", IS_FAILING),
    ("geminga_migration_age_seconds", "Since it was started", |job, _| now_ms().saturating_sub(job.started_ms) / 1000),
];

/// The migrations that this node drives.
#[derive(Clone, Default)]
pub(crate) struct Driven(Arc<Mutex<Vec<Weak<Movers>>>>);

impl Driven {
    pub fn new(node: &Node) -> Self {
        let driven = Self::default();
        for (name, help, read) in SUMS {
            let driven = driven.clone();
            let sum = move || driven.now().iter().map(|(job, progress)| read(job, progress)).sum::<u64>() as f64;
            node.metric(PullingGauge::new(name, help, Box::new(sum)));
        }
        let source = driven.clone();
        node.tenant_metrics(move || std::future::ready(source.page()));
        driven
    }

    pub(super) fn add(&self, movers: &Arc<Movers>) {
        let mut all = self.0.lock();
        // An abort replaces a job's task, and the old one may not have ended yet.
        all.retain(|other| other.upgrade().is_some_and(|other| other.job.scope != movers.job.scope));
        all.push(Arc::downgrade(movers));
    }

    fn now(&self) -> Vec<(Arc<Job>, Progress)> {
        let all: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        all.iter().map(|movers| (movers.job.clone(), movers.reported())).collect()
    }

    fn page(&self) -> Page {
        let (mut page, all) = (Page::default(), self.now());
        let labels = all.iter().map(|(job, _)| Labels::new(&[("scope", job.scope.as_str()), ("to", &job.to)]));
        let labels: Vec<_> = labels.collect();
        for (name, help, read) in EACH {
            let values = all.iter().map(|(job, progress)| read(job, progress) as f64);
            page.add(name, Kind::Gauge, help, labels.iter().zip(values));
        }
        page
    }
}
