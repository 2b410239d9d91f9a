//! Whether this cluster could take a namespace, and how much it would have to copy. Nothing is changed.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_admin::policies::Policies;
use geminga_admin::policies::keys::{BOOKIE_AFFINITY, PERSISTENCE, REPLICATION};
use geminga_gateway::ClusterAddress;
use geminga_ledger::Bookie;
use geminga_meta::Range;
use geminga_migrate::{Error, survey_streams};
use geminga_model::{FaultDomain, NamespaceName, TopicName};
use geminga_rpc::broker::{SurveyReply, SurveyRequest};
use geminga_topic::keys;

use super::Source;
use crate::catalog::records::{self, Namespace, decode};
use crate::follow::wire::{IDENTITY, Identity};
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
        let namespace: NamespaceName = namespace.parse()?;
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
        let policies = policies_of(&source, &namespace).await?;
        obstacles.extend(self.broken_links(&source, &cluster.name, &namespace, &policies).await?);
        let placements: BTreeSet<_> = policies.iter().map(|it| self.catalog.placement(it)).collect();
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
        let streams = survey_streams(&source.meta, &self.meta, &namespace).await?;
        obstacles.extend(self.streams_to_move().err().filter(|_| streams.needs_store).map(|why| why.to_string()));

        let listed = source.meta.scan(Range::prefix(keys::listing(&namespace)).keys_only()).await?;
        let topics: Vec<_> = listed.iter().filter_map(|stored| keys::topic_of(&stored.key)).collect();
        let (source, copier) = (&source, &self.copier(&source));
        let left = |topic: TopicName| async move {
            self.import(&topic, 0, source, ledgers, copier.as_ref()).bytes_left_by_store().await
        };
        let sizes: Vec<(u64, u64)> =
            stream::iter(topics).map(left).buffer_unordered(CONCURRENT_TOPICS).try_collect().await?;
        let is_admitted = |bookie: &Bookie| placements.iter().any(|it| it.quorum.groups().admits(&bookie.group));
        let free_bytes: u64 =
            bookies.iter().filter(|it| it.is_writable() && is_admitted(it)).map(|it| it.available_bytes).sum();
        let copies = placements.iter().map(|placement| placement.quorum.write() as u64).max().unwrap_or(1);
        let object_bytes = sizes.iter().map(|(_, files)| files).sum::<u64>() + streams.bytes;
        Ok(SurveyReply {
            topics: sizes.len() as u64 + streams.topics,
            bytes: sizes.iter().map(|(ledgers, _)| ledgers).sum::<u64>() + object_bytes,
            object_bytes,
            obstacles,
            room_bytes: free_bytes / copies,
        })
    }

    /// Why the namespace could not go on sending to other regions from here, or taking what they send.
    async fn broken_links(
        &self,
        source: &Source,
        cluster: &str,
        namespace: &NamespaceName,
        policies: &[Policies],
    ) -> Result<Vec<String>, Error> {
        let mut listed: BTreeSet<_> = policies.iter().filter_map(|it| it.get(&REPLICATION)).flatten().collect();
        listed.remove(cluster);
        if listed.is_empty() && source.meta.get(&records::follow_head_key(namespace.as_str())).await?.is_none() {
            return Ok(Vec::new());
        }
        let reply = source.gateway.call(&http::Method::GET, IDENTITY, &Bytes::new(), 0).await?;
        let theirs = serde_json::from_slice(reply.body()).map_or(cluster.to_owned(), |it: Identity| it.region);
        let (here, ours) = (&self.cluster.name, self.catalog.region());
        if theirs != ours {
            return Ok(vec![format!(
                "{namespace} is replicated as part of the region {theirs}, and {here} is in {ours}: give both one --region"
            )]);
        }
        let mut obstacles = Vec::new();
        for remote in listed.iter().filter(|it| !self.catalog.is_here(it)) {
            let why = match self.links.get(remote) {
                Ok(_) => self.objection_to(remote).await,
                Err(why) => Some(why),
            };
            obstacles.extend(why.map(|why| format!("{here} lacks the link to {remote} that {namespace} needs: {why}")));
        }
        Ok(obstacles)
    }
}

/// The namespace's policies, and those in force for each topic that has its own.
async fn policies_of(source: &Source, namespace: &NamespaceName) -> Result<Vec<Policies>, Error> {
    let stored = source.meta.get(&records::namespace_key(namespace)).await?;
    let stored = stored.ok_or_else(|| Error::NotFound(format!("{namespace} does not exist")))?;
    let mut shared = decode::<Namespace>(&stored)?.policies;
    let is_needed = |name: &String| [REPLICATION.name, PERSISTENCE.name, BOOKIE_AFFINITY.name].contains(&name.as_str());
    shared.0.retain(|name, _| is_needed(name));
    let mut all = vec![shared.clone()];
    for stored in source.meta.scan(Range::prefix(records::topic_policies_prefix(namespace))).await? {
        let mut policies = shared.clone();
        policies.0.extend(decode::<Policies>(&stored)?.0.into_iter().filter(|(name, _)| is_needed(name)));
        all.push(policies);
    }
    Ok(all)
}
