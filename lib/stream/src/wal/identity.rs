//! Whether a process has been given its cluster's object store.

use bytes::Bytes;
use geminga_meta::{Meta, Txn};

use crate::{Error, Wal, keys};

impl Wal {
    /// A broker with a store of its own would acknowledge records that no other can read. So the first to write leaves an
    /// object, which the metastore names, and every other must find it.
    pub(crate) async fn check_store(&self, meta: &Meta) -> Result<(), Error> {
        let objects = self.objects();
        loop {
            if let Some(known) = meta.get(keys::STORE).await? {
                let name = String::from_utf8_lossy(&known.value);
                return objects.get(&name).await.map(drop).map_err(|cause| match Error::from(cause) {
                    Error::Gone(_) => {
                        Error::Invalid(format!("this node's object store is not the cluster's, which has {name}"))
                    }
                    cause => cause,
                });
            }
            let name = format!("identity/{}", uuid::Uuid::new_v4());
            objects.put(&name, Bytes::from(self.folder().to_owned())).await?;
            if meta
                .commit(Txn::new().if_absent(keys::STORE).put(keys::STORE, name.clone()))
                .await?
                .committed()
                .is_none()
            {
                objects.delete(&name).await?;
            }
        }
    }
}
