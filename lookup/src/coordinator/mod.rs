//! One lookup node at a time drives the migrations. It remembers nothing that its successor would need.

mod crew;
mod drain;
mod gauges;
mod job;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use gauges::Driven;
use geminga_meta::{Meta, Session, Txn};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::records::{self, COORDINATOR};
use crate::service::Shared;

const LEASE_TTL: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A coordinator that is cut off stops after this long, since it would get in the way of a successor.
const CUT_OFF_PATIENCE: Duration = Duration::from_secs(3);
const ADOPTION_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) async fn new_session(meta: &Meta) -> Arc<Session> {
    loop {
        match Session::start(meta, LEASE_TTL).await {
            Ok(session) => return Arc::new(session),
            Err(cause) => tracing::warn!("cannot get a lease: {cause}"),
        }
        sleep(LEASE_TTL).await;
    }
}

impl Shared {
    pub(crate) async fn stand_for_coordinator(self: Arc<Self>) {
        loop {
            let Some(session) = self.session.lock().clone() else { return };
            let stand = async {
                loop {
                    if let Some(term) = self.elect(&session).await {
                        tracing::info!("this node coordinates migrations");
                        self.metrics.is_coordinator.set(1);
                        tokio::select! {
                            () = self.coordinate(term) => {}
                            () = self.cut_off() => tracing::warn!("migrations wait for the region's metastore"),
                        }
                        self.stand_down();
                    }
                    sleep(CHECK_INTERVAL).await;
                }
            };
            tokio::select! {
                biased;
                () = session.ended() => self.stand_down(),
                () = stand => {}
            }
            let next = new_session(&self.meta).await;
            *self.session.lock() = Some(next);
        }
    }

    fn stand_down(&self) {
        self.metrics.is_coordinator.set(0);
        self.metrics.migrations.set(0);
    }

    /// The condition that holds for as long as this node is the coordinator, if it is.
    async fn elect(&self, session: &Session) -> Option<Txn> {
        let version = match self.meta.get(COORDINATOR).await.ok()? {
            Some(stored) => (stored.lease == Some(session.lease())).then_some(stored.version)?,
            None => {
                let claim = Txn::new().if_absent(COORDINATOR).put_leased(
                    COORDINATOR,
                    self.config.name.clone(),
                    session.lease(),
                );
                self.meta.commit(claim).await.ok()?.committed()?.revision
            }
        };
        Some(Txn::new().if_version(COORDINATOR, version))
    }

    async fn cut_off(&self) {
        let mut fresh_at = Instant::now();
        while fresh_at.elapsed() < CUT_OFF_PATIENCE {
            sleep(CHECK_INTERVAL).await;
            if self.is_fresh() {
                fresh_at = Instant::now();
            }
        }
    }

    async fn coordinate(self: &Arc<Self>, term: Txn) {
        self.jobs.catch_up().await;
        tokio::join!(self.supervise(&term), self.drain_clusters(), self.adopt_strays());
    }

    /// Keeps a task on each job that is under way. An abort replaces it.
    async fn supervise(self: &Arc<Self>, term: &Txn) {
        let (mut changes, mut tasks) = (self.jobs.changes(), BTreeMap::new());
        loop {
            let identity =
                |job: &records::Job| (job.scope.clone(), job.started_ms, job.state == records::JobState::Aborting);
            let active: BTreeMap<_, _> = self.active_jobs().into_iter().map(|job| (identity(&job), job)).collect();
            tasks.retain(|identity, _| active.contains_key(identity));
            for (identity, job) in active {
                let run = || AbortOnDropHandle::new(tokio::spawn(job::run(self.clone(), job, term.clone())));
                tasks.entry(identity).or_insert_with(run);
            }
            self.metrics.migrations.set(tasks.len() as i64);
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Routes what has been made on a cluster's own brokers.
    async fn adopt_strays(&self) {
        loop {
            sleep(ADOPTION_INTERVAL).await;
            for cluster in self.directory.clusters().iter().filter(|cluster| self.directory.is_reachable(cluster)) {
                _ = timeout(ADOPTION_INTERVAL, async {
                    self.adopt_tenants(cluster).await.and(self.mend_routes(cluster).await)
                })
                .await;
            }
        }
    }
}
