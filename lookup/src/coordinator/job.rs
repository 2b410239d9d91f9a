//! Drives one migration to its end: every namespace to the target, or after an abort back to where it was.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use geminga_admin::catalog::tenant_key;
use geminga_gateway::ClusterAddress;
use geminga_meta::{Meta, Outcome, Range, Txn, Version};
use geminga_migrate::{Error, bring, move_key, namespaces_at, read_move, tenant_left};
use geminga_model::NamespaceName;
use tokio::time::{sleep, timeout};

use super::crew::Movers;
use crate::records::{self, *};
use crate::service::Shared;

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// An abort does not wait longer than this for a target that may be lost.
const TARGET_PATIENCE: Duration = Duration::from_secs(10);
/// A route that only repeats its tenant's does no harm, so no more than this many are tidied away.
const MAX_TIDIED_ROUTES: usize = 10_000;

pub(super) async fn run(shared: Arc<Shared>, job: Arc<Job>, term: Txn) {
    let key = job.scope.key(PROGRESS);
    let progress = read::<Progress>(&shared.meta, &key).await.ok().flatten().unwrap_or_default().0;
    let movers = Arc::new(Movers::new(shared, job, term, Progress { stage: None, ..progress }));
    movers.shared.metrics.driven.add(&movers);
    let report = async {
        loop {
            _ = timeout(REPORT_INTERVAL, movers.turning.notified()).await;
            if let Ok((_, txn)) = movers.current().await {
                _ = movers.commit(txn.put(&key, encode(&movers.reported()))).await;
            }
        }
    };
    let pursue = async {
        let mut delay = FIRST_RETRY_DELAY;
        while let Err(cause) = movers.pursue().await {
            tracing::warn!("the migration of {} has failed a step, and will try again: {cause}", movers.job.scope);
            movers.progress.lock().problem = Some(cause.to_string());
            let has_advanced = movers.successes.swap(0, Ordering::Relaxed) > 0;
            delay = if has_advanced { FIRST_RETRY_DELAY } else { (2 * delay).min(MAX_RETRY_DELAY) };
            sleep(delay).await;
        }
    };
    tokio::select! {
        () = pursue => {}
        () = report => {}
    }
}

impl Movers {
    pub fn reported(&self) -> Progress {
        let progress = self.progress.lock().clone();
        Progress { problem: self.outage().or(progress.problem), ..progress }
    }

    /// A step waits for a cluster that is down, and so has no error to show.
    fn outage(&self) -> Option<String> {
        let directory = &self.shared.directory;
        let source =
            self.progress.lock().namespace.as_ref().and_then(|name| directory.namespace_route(&name.parse().ok()?));
        let down = source.into_iter().chain(directory.cluster(&self.job.to)).find(|it| !directory.is_reachable(it))?;
        Some(format!("no broker of {} answers", down.address.name))
    }

    async fn pursue(&self) -> Result<(), Error> {
        let (job, directory) = (&*self.job, &self.shared.directory);
        directory.catch_up().await;
        let home = directory.tenant_route(job.scope.tenant());
        if let Some(home) = home.filter(|home| directory.is_reachable(home) && matches!(job.scope, Scope::Tenant(_)))
            && directory.site(&home).await?.meta.get(&tenant_key(job.scope.tenant())).await?.is_none()
        {
            return self.finish(JobState::Aborted, None).await;
        }
        self.progress.lock().namespaces_done = 0;
        let (to, is_abort) = (directory.cluster(&job.to)?, job.state == JobState::Aborting);
        let ranges = vec![Range::key(job.scope.key(ORIGINS)), Range::prefix(format!("{ORIGINS}{}/", job.scope))];
        for stored in self.shared.meta.read(ranges).await?.ranges.iter().flatten() {
            let namespace = stored.key[ORIGINS.len()..].parse().map_err(|cause| stored.corrupt(cause))?;
            let goal = if is_abort { directory.cluster(&records::text(stored))? } else { to.clone() };
            self.bring(&namespace, None, &goal).await?;
        }
        let from = job.tenant_from.as_ref().map(|name| directory.cluster(name)).transpose()?;
        let mut tenant_home = None;
        if !is_abort {
            self.bring_the_rest(&to).await?;
        }
        match from {
            Some(from) if is_abort => {
                let (tenant, home) = (job.scope.tenant(), directory.site(&from).await?.meta);
                self.point(&home, read_move(&home, tenant).await?.1, None).await?;
                // Namespaces that were made there meanwhile have no other home to go back to, and keep that one.
                let restore = async {
                    let other = directory.site(&to).await?.meta;
                    for (namespace, _) in
                        namespaces_at(&other, Some(tenant)).await?.iter().filter(|(_, it)| !it.is_away())
                    {
                        self.route(namespace, &to).await?;
                    }
                    self.point(&other, read_move(&other, tenant).await?.1, Some(&from.address)).await
                };
                if directory.is_reachable(&to) {
                    timeout(TARGET_PATIENCE, restore).await.unwrap_or(Ok(()))?;
                }
            }
            Some(from) => {
                self.point_tenant(&from, &to).await?;
                self.bring_the_rest(&to).await?;
                tenant_home = Some(&job.to);
            }
            None => {}
        }
        if job.finalizes && !is_abort {
            let from = job.only_from.iter().map(|name| directory.cluster(name)).collect::<Result<Vec<_>, _>>()?;
            self.shared.finalize_in(&job.scope, &from).await?;
        }
        self.finish(if is_abort { JobState::Aborted } else { JobState::Done }, tenant_home).await
    }

    async fn bring_the_rest(&self, to: &Cluster) -> Result<(), Error> {
        let homes = match &self.job.scope {
            // Even one that is there already, whose route may not say so.
            Scope::Namespace(_) if self.progress.lock().namespaces_done > 0 => Vec::new(),
            Scope::Namespace(namespace) => return self.bring(namespace, None, to).await,
            tenant => self.shared.homes(tenant, to, self.job.only_from.as_deref()).await?,
        };
        for (namespace, from) in homes {
            self.bring(&namespace, Some(from), to).await?;
        }
        Ok(())
    }

    async fn bring(&self, namespace: &NamespaceName, from: Option<ClusterAddress>, to: &Cluster) -> Result<(), Error> {
        let routed = || self.shared.directory.namespace_route(namespace).map(|cluster| cluster.address.clone());
        self.progress.lock().namespace = Some(namespace.to_string());
        match bring(self, namespace, &from.or_else(routed).unwrap_or_else(|| to.address.clone()), &to.address).await {
            Ok(()) => self.route(namespace, to).await?,
            Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        self.progress.lock().namespaces_done += 1;
        Ok(())
    }

    async fn route(&self, namespace: &NamespaceName, to: &Cluster) -> Result<(), Error> {
        let (key, (_, txn), directory) =
            (format!("{ROUTES}{namespace}"), self.current().await?, &self.shared.directory);
        let is_tenants = directory.route(namespace.tenant()).is_some_and(|own| own.address == to.address);
        self.commit(if is_tenants { txn.delete(key) } else { txn.put(key, to.address.name.clone()) }).await?;
        directory.catch_up().await;
        Ok(())
    }

    /// From here on the tenant's new namespaces are made in `to`, whichever cluster is asked.
    async fn point_tenant(&self, from: &Cluster, to: &Arc<Cluster>) -> Result<(), Error> {
        let (tenant, directory) = (self.job.scope.tenant(), &self.shared.directory);
        self.shared.admit(tenant, to).await?;
        let (old, new) = (directory.site(from).await?.meta, directory.site(to).await?.meta);
        // Read before the job is seen to be still running, so that an abort makes both writes fail.
        let (left, taken) = (read_move(&old, tenant).await?.1, read_move(&new, tenant).await?.1);
        self.commit(self.current().await?.1).await?;
        self.point(&new, taken, None).await?;
        self.point(&old, left, Some(&to.address)).await
    }

    async fn point(&self, meta: &Meta, version: Version, to: Option<&ClusterAddress>) -> Result<(), Error> {
        let tenant = self.job.scope.tenant();
        let txn =
            Txn::new().if_exists(tenant_key(tenant)).if_version(move_key(tenant), version).and(tenant_left(tenant, to));
        match meta.commit(txn).await? {
            Outcome::Conflict { condition: 1, .. } => Err(Error::Retry("the tenant has been moved meanwhile".into())),
            _ => Ok(()),
        }
    }

    async fn finish(&self, state: JobState, tenant_home: Option<&String>) -> Result<(), Error> {
        let ((job, mut txn), scope) = (self.current().await?, &self.job.scope);
        if let Some(home) = tenant_home {
            let repeats = self.shared.directory.routes(Some(scope.tenant())).into_iter().filter(|(_, to)| to == home);
            txn = repeats.take(MAX_TIDIED_ROUTES).fold(txn, |txn, (name, _)| txn.delete(name.key(ROUTES)));
            txn = txn.put(scope.key(ROUTES), home.clone());
        }
        let progress = Progress { namespace: None, stage: None, problem: None, ..self.progress.lock().clone() };
        let txn = txn.put(scope.key(JOBS), encode(&Job { state, ended_ms: Some(now_ms()), ..job }));
        tracing::info!(
            "the migration of {scope} to {} is {}",
            self.job.to,
            if state == JobState::Done { "done" } else { "aborted" }
        );
        self.commit(scope.delete(txn, ORIGINS).put(scope.key(PROGRESS), encode(&progress))).await
    }
}
