//! Taking a cluster out of the region, so that nothing leads to it any more.

use std::collections::BTreeMap;

use geminga_admin::usage;
use geminga_meta::{Range, Txn};
use geminga_migrate::{claim, pointing_at, tenant_left};

use crate::error::Refusal;
use crate::records::{self, CLUSTERS, Cluster, ClusterState, DRAIN_PROBLEMS, ORIGINS, ROUTES, Scope};
use crate::reports;
use crate::service::Shared;

const USAGE_RECORDS_PER_COMMIT: u32 = 512;

impl Shared {
    /// One that is out of reach can go if nothing is routed to it.
    pub(crate) async fn remove_cluster(&self, name: &str) -> Result<reports::Cluster, Refusal> {
        self.jobs.catch_up().await;
        let (cluster, mut routes) = (self.directory.cluster(name)?, self.directory.routes(None));
        routes.retain(|(_, to)| to == name);
        let (report, origins) = (self.describe(&cluster).await, self.meta.scan(Range::prefix(ORIGINS)).await?);
        let is_moving = self.active_jobs().iter().any(|job| job.to == name || job.only_from.as_deref() == Some(name));
        if cluster.state == ClusterState::Open {
            return Err(Refusal::conflict(format!("{name} is open to new tenants: cordon or drain it first")));
        } else if is_moving || origins.iter().any(|origin| origin.value == name) {
            return Err(Refusal::conflict(format!("a migration to or from {name} is running")));
        } else if report.tenants > 0 || report.namespaces.map_or(!routes.is_empty(), |count| count > 0) {
            return Err(Refusal::conflict(format!("{name} still has tenants or namespaces: drain it first")));
        }
        if self.directory.is_reachable(&cluster) {
            self.hand_usage_over(&cluster).await?;
        }
        // The routes that are left are of namespaces that have been deleted. Their tenants' clusters take those back.
        for (scope, _) in &routes {
            if let (Scope::Namespace(namespace), Some(home)) = (scope, self.directory.route(scope.tenant())) {
                let meta = self.directory.site(&home).await?.meta;
                self.finalize_namespace(&meta, namespace).await?;
                claim(&meta, namespace).await?;
            }
            records::commit(&self.meta, Txn::new().delete(scope.key(ROUTES))).await?;
        }
        self.directory.catch_up().await;
        for other in self
            .directory
            .clusters()
            .iter()
            .filter(|it| it.address != cluster.address && self.directory.is_reachable(it))
        {
            self.point_away(other, &cluster).await?;
        }
        let txn = Txn::new().delete(format!("{CLUSTERS}{name}")).delete(format!("{DRAIN_PROBLEMS}{name}"));
        records::commit(&self.meta, txn).await?;
        self.directory.catch_up().await;
        Ok(report)
    }

    /// Copies what a cluster has counted of each tenant to the tenant's own cluster. Doing so twice changes nothing.
    async fn hand_usage_over(&self, going: &Cluster) -> Result<(), Refusal> {
        let meta = self.directory.site(going).await?.meta;
        let mut range = Range::prefix(usage::keys::PREFIX).limit(USAGE_RECORDS_PER_COMMIT);
        loop {
            let page = meta.scan(range.clone()).await?;
            let Some(last) = page.last() else { return Ok(()) };
            range = range.after(&last.key);
            let mut copies = BTreeMap::<String, Txn>::new();
            for stored in page {
                let home = usage::keys::parse(&stored.key).and_then(|(_, it)| self.directory.route(it.tenant()));
                if let Some(txn) = home.map(|home| copies.entry(home.address.name.clone()).or_default()) {
                    *txn =
                        std::mem::take(txn).put(usage::keys::handed_over(&stored.key, &going.address.id), stored.value);
                }
            }
            for (home, txn) in copies {
                records::commit(&self.directory.site(&*self.directory.cluster(&home)?).await?.meta, txn).await?;
            }
        }
    }

    /// What a cluster sends on to the one that is going, it sends by the routes instead.
    async fn point_away(&self, cluster: &Cluster, going: &Cluster) -> Result<(), Refusal> {
        let meta = self.directory.site(cluster).await?.meta;
        for (name, point_at) in pointing_at(&meta, &going.address).await? {
            let scope: Scope = name.parse()?;
            let routed = self.directory.route(&name).or_else(|| self.directory.route(scope.tenant()));
            match (routed.filter(|routed| routed.address != cluster.address), scope) {
                (Some(routed), _) => _ = records::commit(&meta, point_at(&routed.address)).await?,
                (None, Scope::Tenant(tenant)) => _ = records::commit(&meta, tenant_left(&tenant, None)).await?,
                (None, Scope::Namespace(namespace)) => {
                    self.finalize_namespace(&meta, &namespace).await?;
                    claim(&meta, &namespace).await?;
                }
            }
        }
        Ok(())
    }
}
