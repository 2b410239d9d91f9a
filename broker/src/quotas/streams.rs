//! The rates that hold a Kafka connection. It pays after the fact, and is then told to pause.

use std::time::Duration;

use geminga_meta::Revision;
use geminga_model::NamespaceName;
use geminga_stream::Topic;
use geminga_topic::{Bucket, Limit, Pair};
use tokio::time::Instant;

use crate::catalog::any_topic;
use crate::service::Shared;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Publish,
    Dispatch,
}

/// Those of one namespace, as its policies and its tenant's quota were when they were last needed.
#[derive(Default)]
pub(crate) struct StreamRates {
    as_of: Option<[Revision; 2]>,
    /// By direction, like the next.
    shared: [Vec<Bucket>; 2],
    per_partition: [Option<Limit>; 2],
}

impl StreamRates {
    /// Takes records and bytes from every rate that applies, and says how long it is until they are paid for.
    pub fn spend(&mut self, shared: &Shared, topic: &Topic, direction: Direction, amount: Pair<u64>) -> Duration {
        self.renew(shared, &topic.namespace);
        // Any broker may serve any partition, so they share one allowance for all of a topic's.
        let own = self.per_partition[direction as usize].map(|limit| {
            let per_second = limit.per_second.map(|rate| Some(rate? * f64::from(topic.partitions)));
            shared.quotas.pools.bucket(format!("{direction:?} stream {}", topic.id), per_second)
        });
        let (buckets, now) = (self.shared[direction as usize].iter().chain(&own), Instant::now());
        buckets.map(|bucket| bucket.spend(amount, now)).max().unwrap_or_default()
    }

    /// How long it is until the namespace and its tenant have paid for what they have taken.
    pub fn debt(&mut self, shared: &Shared, namespace: &NamespaceName, direction: Direction) -> Duration {
        self.renew(shared, namespace);
        self.shared[direction as usize].iter().map(|it| it.spend([0, 0], Instant::now())).max().unwrap_or_default()
    }

    fn renew(&mut self, shared: &Shared, namespace: &NamespaceName) {
        let as_of = Some([shared.catalog.changes(), shared.quotas.tenants.changes()].map(|it| *it.borrow()));
        if self.as_of != as_of {
            let rates = shared.catalog.config(&any_topic(namespace)).rates;
            // One that is relative to the publish rate would stop consumers that only keep up.
            let per_partition = [rates.publish, rates.dispatch.filter(|limit| !limit.is_relative)];
            *self = Self { as_of, shared: shared.shared_rates(namespace), per_partition };
        }
    }
}
