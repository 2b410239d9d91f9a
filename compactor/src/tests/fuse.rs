//! One compactor's way to the metastore and the object store, which fails at a chosen write.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use geminga_meta::logs::{Append, Verdict};
use geminga_meta::{self as meta, LeaseId, Meta, MetaStore, Outcome, Revision, Snapshot, Txn, Watch};
use geminga_objects::{self as objects, Backend, Listed};
use geminga_stream::now_ms;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Each object, and when it was put.
pub type Store = Mutex<BTreeMap<String, (Bytes, u64)>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process stands still before the write, until it is thawed.
    Before,
    /// The same, once the write has been made.
    After,
    /// The write is made, and is said to have failed.
    Denied,
}

pub struct Fuse {
    meta: Meta,
    store: Arc<Store>,
    fault: Fault,
    writes_left: AtomicI64,
    pub frozen: watch::Sender<bool>,
}

impl Fuse {
    pub fn new(meta: &Meta, store: &Arc<Store>, writes: i64, fault: Fault) -> Arc<Self> {
        let (meta, store, frozen) = (meta.clone(), store.clone(), watch::Sender::new(false));
        Arc::new(Self { meta, store, fault, writes_left: AtomicI64::new(writes), frozen })
    }

    pub fn has_blown(&self) -> bool {
        self.writes_left.load(Ordering::SeqCst) < 0
    }

    async fn pass(&self) {
        drop(self.frozen.subscribe().wait_for(|frozen| !frozen).await);
    }

    async fn write<T, E>(&self, write: impl Future<Output = Result<T, E>>, denial: E) -> Result<T, E> {
        self.pass().await;
        let fault = Some(self.fault).filter(|_| self.writes_left.fetch_sub(1, Ordering::SeqCst) == 0);
        let freeze = async |at| {
            if fault == Some(at) {
                self.frozen.send_replace(true);
            }
            self.pass().await;
        };
        freeze(Fault::Before).await;
        let result = write.await;
        freeze(Fault::After).await;
        if fault == Some(Fault::Denied) { Err(denial) } else { result }
    }
}

#[async_trait]
impl MetaStore for Fuse {
    async fn read(&self, ranges: Vec<meta::Range>) -> Result<Snapshot, meta::Error> {
        self.pass().await;
        self.meta.read(ranges).await
    }

    async fn commit(&self, txn: Txn) -> Result<Outcome, meta::Error> {
        self.write(self.meta.commit(txn), meta::Error::Unknown).await
    }

    async fn append(&self, append: Append) -> Result<Vec<Verdict>, meta::Error> {
        self.write(self.meta.append(append), meta::Error::Unknown).await
    }

    fn watch(&self, prefix: &str, after: Revision) -> Watch {
        self.meta.watch(prefix, after)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, meta::Error> {
        self.pass().await;
        self.meta.grant(ttl).await
    }

    /// A process that is thawed takes a while to learn that its lease has ended, and writes meanwhile.
    async fn keep_alive(&self, lease: LeaseId) -> Result<(), meta::Error> {
        self.pass().await;
        let result = self.meta.keep_alive(lease).await;
        if result.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        result
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), meta::Error> {
        self.pass().await;
        self.meta.revoke(lease).await
    }
}

#[async_trait]
impl Backend for Fuse {
    async fn put(&self, name: &str, bytes: Bytes, may_replace: bool) -> Result<(), objects::Error> {
        let put = async {
            let mut store = self.store.lock();
            if !may_replace && store.contains_key(name) {
                return Err(objects::Error::Exists(name.into()));
            }
            store.insert(name.into(), (bytes, now_ms()));
            Ok(())
        };
        self.write(put, objects::Error::Retry("no answer".into())).await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> Result<Bytes, objects::Error> {
        self.pass().await;
        let (bytes, _) = self.store.lock().get(name).cloned().ok_or_else(|| objects::Error::Missing(name.into()))?;
        Ok(range.map_or(bytes.clone(), |range| bytes.slice(range.start as usize..range.end as usize)))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>, objects::Error> {
        self.pass().await;
        let (store, folder) = (self.store.lock(), format!("{folder}/"));
        let found = store.iter().filter(|(name, _)| name.starts_with(&folder));
        Ok(found
            .map(|(name, (bytes, at))| Listed { name: name.clone(), bytes: bytes.len() as u64, modified_ms: *at })
            .collect())
    }

    async fn delete(&self, name: &str) -> Result<(), objects::Error> {
        let delete = async {
            self.store.lock().remove(name);
            Ok(())
        };
        self.write(delete, objects::Error::Retry("no answer".into())).await
    }

    fn url(&self) -> &str {
        "memory://store"
    }
}
