//! Whether this cluster could take a namespace, and how much it would have to copy. Nothing is changed.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_admin::policies::Policies;
use geminga_gateway::ClusterAddress;
use geminga_ledger::{Bookie, Policy};
use geminga_meta::Range;
use geminga_migrate::Error;
use geminga_model::{FaultDomain, NamespaceName, TopicName};
use geminga_rpc::broker::{SurveyReply, SurveyRequest};
use geminga_topic::keys;

use super::Source;
use crate::catalog::records::{self, Namespace, decode};
use crate::service::Shared;

const CONCURRENT_TOPICS: usize = 32;
/// A namespace may go to a cluster with fewer fault domains than it has now, if that has this many.
const ENOUGH_DOMAINS: usize = 3;

fn domains(bookies: &[Bookie], kind: FaultDomain, counts: fn(&Bookie) -> bool) -> usize {
    bookies.iter().filter(|it| counts(it)).map(|it| it.location.domain(kind)).collect::<BTreeSet<_>>().len()
}

impl Shared {
    pub(super) async fn survey(&self, request: SurveyRequest) -> Result<SurveyReply, Error> {
        let SurveyRequest { namespace, source_name: name, source_id: id, source_metastore: metastore } = request;
        let namespace: NamespaceName = namespace.parse().map_err(|it: geminga_model::Invalid| Error::Blocked(it.0))?;
        let source = self.migrations.source(&ClusterAddress { name, id, metastore }).await?;
        let (ledgers, (cluster, _)) = (self.ledgers_of(&source).await?, source.gateway.cluster().await?);
        self.catalog.catch_up().await;

        let (here, kind, bookies, mut obstacles) =
            (&self.cluster.name, cluster.fault_domain, self.ledgers.bookies(), Vec::new());
        let needed = domains(&ledgers.bookies(), kind, |it| it.registered).min(ENOUGH_DOMAINS);
        let found = domains(&bookies, kind, Bookie::is_writable);
        if found < needed {
            obstacles.push(format!(
                "{here} has too few {kind}s: {found} with a writable bookie, where {namespace} has {needed}"
            ));
        }
        let placements = self.placements_of(&source, &namespace).await?;
        let unmet = placements.iter().filter(|&&placement| !self.ledgers.can_write(placement));
        obstacles
            .extend(unmet.map(|it| format!("the bookies of {here} cannot hold {}, as {namespace} needs", it.quorum)));
        let (theirs, ours) = (source.gateway.link().await?.connection.max_message_bytes, self.config.max_message_bytes);
        if ours < theirs {
            obstacles.push(format!("{here} takes messages of {ours} bytes, and {} those of {theirs}", cluster.name));
        }
        if self.catalog.namespace(&namespace).is_ok()
            && !self.catalog.passage(&namespace).is_some_and(|it| it.stage.is_away())
        {
            obstacles.push(format!("{here} has a namespace {namespace} of its own"));
        }

        let listed = source.meta.scan(Range::prefix(keys::listing(&namespace)).keys_only()).await?;
        let topics: Vec<_> = listed.iter().filter_map(|stored| keys::topic_of(&stored.key)).collect();
        let source = &source;
        let left = |topic: TopicName| async move { self.import(&topic, 0, source, ledgers).bytes_left().await };
        let sizes: Vec<u64> = stream::iter(topics).map(left).buffer_unordered(CONCURRENT_TOPICS).try_collect().await?;
        let is_admitted = |bookie: &Bookie| placements.iter().any(|it| it.quorum.groups().admits(&bookie.group));
        let free_bytes: u64 =
            bookies.iter().filter(|it| it.is_writable() && is_admitted(it)).map(|it| it.available_bytes).sum();
        let copies = placements.iter().map(|placement| placement.quorum.write() as u64).max().unwrap_or(1);
        Ok(SurveyReply {
            topics: sizes.len() as u64,
            bytes: sizes.iter().sum(),
            obstacles,
            room_bytes: free_bytes / copies,
        })
    }

    /// What the namespace's topics would be given here.
    async fn placements_of(&self, source: &Source, namespace: &NamespaceName) -> Result<BTreeSet<Policy>, Error> {
        let stored = source.meta.get(&records::namespace_key(namespace)).await?;
        let shared =
            decode::<Namespace>(&stored.ok_or_else(|| Error::NotFound(format!("{namespace} does not exist")))?)?
                .policies;
        let mut placements = BTreeSet::from([self.catalog.placement(&shared)]);
        for stored in source.meta.scan(Range::prefix(records::topic_policies_prefix(namespace))).await? {
            let mut policies = shared.clone();
            policies.0.extend(decode::<Policies>(&stored)?.0);
            placements.insert(self.catalog.placement(&policies));
        }
        Ok(placements)
    }
}
