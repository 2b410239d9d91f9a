//! Starts a bookie, keeps it registered, and stops it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_journal::RealDisk;
use geminga_meta::{Cluster, ID_COUNTER_KEY, Meta};
use geminga_model::{BookieId, LedgerId};
use geminga_node::{DataDirLock, Listener, Node, waiting_for};
use geminga_rpc::bookie::Registration;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use crate::collector::counter_value;
use crate::metrics::Metrics;
use crate::registration::Registrar;
use crate::service::Service;
use crate::workers::{self, Held, Workers};
use crate::{Collector, Config, Error, Identity, Options, Store, journal_thread, rocks};

const INDEX_DIRECTORY: &str = "index";
const READINESS_INTERVAL: Duration = Duration::from_secs(1);

/// Serves until `node.shutdown` is cancelled, or the disk fails.
pub async fn run(config: Config, meta: Meta, node: Node, listener: Listener) -> Result<(), Error> {
    config.check()?;
    let Some(held) = node.shutdown.run_until_cancelled(open(&config, &meta)).await.transpose()? else { return Ok(()) };
    let mut workers = Workers::new(held.clone());
    let served = serve(&held.store, config, meta, &node, listener, &mut workers).await;
    let stopped = workers.finish().await;
    let closed = blocking(move || held.store.close()).await;
    served.and(stopped).and(closed)
}

async fn open(config: &Config, meta: &Meta) -> Result<Arc<Held>, Error> {
    let lock = DataDirLock::acquire(&config.data_dir)?;
    let disk = Arc::new(RealDisk::open(&config.data_dir)?);
    let found = Identity::load(&*disk)?;
    let (identity, newest_ledger) = waiting_for("the metastore", identify(found, meta)).await?;
    let options = Options { max_disk_bytes: config.max_disk_bytes, file_bytes: None };
    let index_path = config.data_dir.join(INDEX_DIRECTORY);
    blocking(move || {
        let store = Store::open(disk, rocks::open(&index_path, identity.bookie), identity, &options, newest_ledger)?;
        Ok(Arc::new(Held { store: Arc::new(store), _lock: lock }))
    })
    .await
}

/// Which bookie this is, and the newest ledger that can have reached it.
async fn identify(found: Option<Identity>, meta: &Meta) -> Result<(Identity, LedgerId), Error> {
    let identity = match found {
        None => Identity { bookie: BookieId::random(), cluster: Cluster::wait(meta).await?.id },
        Some(found) => match Cluster::read(meta).await? {
            Some(cluster) if cluster.id == found.cluster => found,
            Some(cluster) => return Err(Error::OtherCluster { disk: found.cluster, metastore: cluster.id }),
            None => return Err(Error::EmptyMetastore(found.cluster)),
        },
    };
    let newest_ledger = match meta.get(ID_COUNTER_KEY).await? {
        Some(stored) => counter_value(&stored).ok_or_else(|| stored.corrupt("it is not 8 bytes long"))?,
        None => 0,
    };
    Ok((identity, LedgerId(newest_ledger)))
}

async fn serve(
    store: &Store,
    config: Config,
    meta: Meta,
    node: &Node,
    listener: Listener,
    workers: &mut Workers,
) -> Result<(), Error> {
    let (identity, metrics) = (store.identity(), Arc::new(Metrics::new(node)));
    let record = Registration {
        id: Bytes::copy_from_slice(identity.bookie.as_bytes()),
        name: config.name.clone(),
        address: listener.advertised().to_owned(),
        http_url: config.http_url.clone(),
        zone: config.location.zone.clone(),
        rack: config.location.rack.clone(),
        group: config.group.clone(),
        ..Registration::default()
    };
    let (stats, latest_stats) = watch::channel(store.stats());
    let mut registrar = Registrar::new(meta.clone(), identity, record, latest_stats);
    let (journal, queue) = mpsc::channel(journal_thread::MAX_QUEUED_FRAMES);
    let service = Service::new(identity.bookie, journal, metrics.clone());

    let (journal_service, scrub_config, runtime) = (service.clone(), config.clone(), Handle::current());
    let (started, journal_runtime) = tokio::sync::oneshot::channel();
    workers.spawn("journal", move |store, stop| {
        let runtime = journal_thread::runtime()?;
        _ = started.send(runtime.handle().clone());
        journal_thread::run(runtime, store, queue, journal_service, stop)
    })?;
    let Ok(journal_runtime) = journal_runtime.await else { return workers.ended().await };
    workers.spawn("tidy", move |store, stop| workers::tidy(store, &config, &metrics, &stats, stop))?;
    workers.spawn("scrub", move |store, stop| workers::scrub(store, &scrub_config, stop))?;
    workers.spawn("collect", move |store, stop| {
        runtime.block_on(stop.run_until_cancelled(Collector::new(store.clone(), meta).run())).map_or(Ok(()), Err)
    })?;

    let address = listener.advertised().to_owned();
    let accepting = service.clone().accept(listener, journal_runtime);
    let registered = async {
        waiting_for("the metastore", registrar.register(true)).await?;
        tracing::info!("bookie {} serves at {address}", identity.bookie);
        // It serves without the metastore, and serves reads with a full disk.
        let readiness = async {
            loop {
                node.set_ready(!service.is_stuck());
                tokio::time::sleep(READINESS_INTERVAL).await;
            }
        };
        tokio::select! {
            failed = registrar.maintain() => Err(failed),
            never = readiness => never,
        }
    };
    let result = tokio::select! {
        biased;
        () = node.shutdown.cancelled() => Ok(()),
        ended = workers.ended() => ended,
        failed = registered => failed,
        never = accepting => match never {},
    };
    node.set_ready(false);
    registrar.withdraw().await;
    result
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(Error::Stopped(cause.to_string())))
}
