//! What a migration would move, and what stands in its way. Nothing is changed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_admin::catalog::tenant_key;
use geminga_gateway::{ClusterAddress, Gateway};
use geminga_migrate::{Sites, home, namespaces_at};
use geminga_model::NamespaceName;
use geminga_rpc::broker::migration_client::MigrationClient;
use geminga_rpc::broker::{SurveyReply, SurveyRequest};

use crate::error::{Refusal, from_broker};
use crate::placement::objection;
use crate::records::{Cluster, Scope};
use crate::reports::{MigrationOrder, Plan, PlannedNamespace};
use crate::service::Shared;

const DEFAULT_BYTES_PER_SECOND: u64 = 128 << 20;
const MIN_BYTES_PER_SECOND: u64 = 1 << 10;
const DEFAULT_TOPICS_AT_ONCE: u32 = 16;
const MAX_TOPICS_AT_ONCE: u32 = 128;
const CONCURRENT_SURVEYS: usize = 8;
/// What the estimate allows for the commits of one topic, and of one namespace.
const SECONDS_PER_STEP: f64 = 0.1;

pub(super) fn check_rate(bytes_per_second: u64) -> Result<u64, Refusal> {
    let too_slow = || Refusal::unfit(format!("the rate must be at least {MIN_BYTES_PER_SECOND} bytes a second"));
    Some(bytes_per_second).filter(|&rate| rate >= MIN_BYTES_PER_SECOND).ok_or_else(too_slow)
}

pub(super) fn topics_at_once(order: &MigrationOrder) -> Result<u32, Refusal> {
    let count =
        Some(order.topics_at_once.unwrap_or(DEFAULT_TOPICS_AT_ONCE)).filter(|it| (1..=MAX_TOPICS_AT_ONCE).contains(it));
    count.ok_or_else(|| Refusal::unfit(format!("1 to {MAX_TOPICS_AT_ONCE} topics can move at once")))
}

impl Sites for Shared {
    /// The region's own record of a cluster may have newer addresses.
    async fn site(&self, address: &ClusterAddress) -> Result<geminga_migrate::Site, geminga_migrate::Error> {
        let registered = self.directory.cluster(&address.name).ok().filter(|it| it.address.id == address.id);
        let unregistered = || Arc::new(Cluster { address: address.clone(), ..Cluster::default() });
        Ok(self.directory.site(&registered.unwrap_or_else(unregistered)).await?)
    }
}

impl Shared {
    pub(crate) async fn plan(&self, order: &MigrationOrder, only_from: Option<&str>) -> Result<Plan, Refusal> {
        let (scope, to) = (&order.scope, self.directory.cluster(&order.to)?);
        let (bytes_per_second, at_once) =
            (check_rate(order.bytes_per_second.unwrap_or(DEFAULT_BYTES_PER_SECOND))?, topics_at_once(order)?);
        let mut obstacles = Vec::from_iter(objection(&to, scope.tenant()));
        obstacles.extend(self.migrating(scope).await?.1);
        let survey = |(namespace, from): (NamespaceName, ClusterAddress)| {
            let to = &to;
            async move { self.survey(&namespace, &from, to).await.map(|reply| (namespace, from, reply)) }
        };
        let moving = self.homes(scope, &to, only_from).await?;
        let sources: HashSet<_> = moving.iter().map(|(_, from)| from).collect();
        for from in sources {
            obstacles.extend(self.missing_listeners(from, &to).await?);
        }
        let surveys: Vec<_> = stream::iter(moving).map(survey).buffered(CONCURRENT_SURVEYS).try_collect().await?;
        let (mut namespaces, mut room_bytes, mut on_bookies) = (Vec::new(), u64::MAX, 0);
        for (name, from, SurveyReply { topics, bytes, obstacles: found, room_bytes: room, object_bytes }) in surveys {
            namespaces.push(PlannedNamespace { name: name.to_string(), from: from.name, topics, bytes });
            room_bytes = room_bytes.min(room);
            on_bookies += bytes.saturating_sub(object_bytes);
            obstacles.extend(found);
        }
        let (topics, bytes) =
            namespaces.iter().fold((0, 0), |(topics, bytes), it| (topics + it.topics, bytes + it.bytes));
        if on_bookies > room_bytes {
            obstacles.push(format!("{} has room for {room_bytes} bytes, and would need it for {on_bookies}", order.to));
        }
        let steps = topics as f64 / f64::from(at_once) + namespaces.len() as f64;
        let estimated_seconds = (bytes as f64 / bytes_per_second as f64 + steps * SECONDS_PER_STEP).ceil() as u64;
        Ok(Plan {
            scope: scope.clone(),
            to: order.to.clone(),
            namespaces,
            topics,
            bytes,
            bytes_per_second,
            estimated_seconds,
            obstacles,
        })
    }

    /// The namespaces of a scope that are not at home in `to`, each with the cluster that answers for it.
    pub(crate) async fn homes(
        &self,
        scope: &Scope,
        to: &Cluster,
        only_from: Option<&str>,
    ) -> Result<Vec<(NamespaceName, ClusterAddress)>, Refusal> {
        let missing = || Refusal::not_found(format!("Tenant {} does not exist", scope.tenant()));
        let mut homes = Vec::new();
        if let Scope::Namespace(namespace) = scope {
            let hint = self.directory.namespace_route(namespace).ok_or_else(missing)?;
            homes.push((namespace.clone(), home(self, namespace, &hint.address).await?.0.address));
        } else {
            let own = self.directory.tenant_route(scope.tenant()).ok_or_else(missing)?;
            self.directory.site(&own).await?.meta.get(&tenant_key(scope.tenant())).await?.ok_or_else(missing)?;
            let sources =
                only_from.map(|name| self.directory.cluster(name).map(|cluster| vec![cluster])).transpose()?;
            for source in sources.unwrap_or_else(|| self.directory.clusters_of(scope.tenant())) {
                let held = namespaces_at(&self.directory.site(&source).await?.meta, Some(scope.tenant())).await?;
                homes.extend(
                    held.into_iter().filter(|(_, it)| !it.is_away()).map(|(name, _)| (name, source.address.clone())),
                );
            }
        }
        homes.retain(|(_, from)| from.id != to.address.id);
        Ok(homes)
    }

    /// Clients that use a listener could not follow their topics to a broker without it.
    async fn missing_listeners(&self, from: &ClusterAddress, to: &Cluster) -> Result<Option<String>, Refusal> {
        let common = |gateway: &Gateway| {
            let links = gateway.links();
            let names = links.iter().flat_map(|link| &link.broker.listeners).map(|it| it.name.clone());
            names.filter(|name| links.iter().all(|link| link.broker.has_listener(name))).collect::<BTreeSet<_>>()
        };
        let (source, target) = (self.directory.cluster(&from.name).ok(), self.directory.gateway(to)?);
        let Some(source) = source.and_then(|it| self.directory.gateway(&it).ok()) else { return Ok(None) };
        target.link().await?;
        let missing = Vec::from_iter(&common(&source) - &common(&target)).join(", ");
        Ok((!missing.is_empty()).then(|| {
            format!("not every broker of {} has these listeners of {}: {missing}", to.address.name, from.name)
        }))
    }

    async fn survey(
        &self,
        namespace: &NamespaceName,
        from: &ClusterAddress,
        to: &Cluster,
    ) -> Result<SurveyReply, Refusal> {
        let link = self.directory.gateway(to)?.link().await?;
        let channel =
            self.node.dialer.channel(&link.broker.peer_address).map_err(|it| Refusal::unavailable(it.to_string()))?;
        let ClusterAddress { name: source_name, id: source_id, metastore: source_metastore } = from.clone();
        let request = SurveyRequest { namespace: namespace.to_string(), source_name, source_id, source_metastore };
        Ok(MigrationClient::new(channel).survey(request).await.map_err(from_broker)?.into_inner())
    }
}
