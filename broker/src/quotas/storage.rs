//! Finds out which tenants have reached their caps on storage.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::catalog::records::QUOTAS;
use crate::service::Shared;

const INTERVAL: Duration = Duration::from_secs(1);

impl Shared {
    pub(crate) async fn follow_quotas(self: Arc<Self>) {
        let (quotas, mut changes, mut has_changed) = (&self.quotas, self.quotas.tenants.changes(), true);
        loop {
            let streams = LazyLock::new(|| self.stream_sizes());
            let held = |tenant: &str| {
                let of_streams = streams.iter().filter(|(it, _)| it.tenant() == tenant).map(|(_, bytes)| bytes);
                self.usage.sizes.of_tenant(tenant) + of_streams.sum::<u64>()
            };
            let full: BTreeSet<_> = quotas.tenants.read(|all| {
                let caps = all.iter().filter_map(|(key, it)| Some((key.strip_prefix(QUOTAS)?, it.storage_bytes?)));
                let reached = caps.filter(|&(tenant, cap_bytes)| held(tenant) >= cap_bytes);
                reached.map(|(tenant, _)| tenant.to_owned()).collect()
            });
            let before = quotas.full.borrow().clone();
            full.difference(&before).for_each(|it| tracing::warn!("tenant {it} has reached its storage quota"));
            before.difference(&full).for_each(|it| tracing::info!("tenant {it} is within its storage quota again"));
            if has_changed || full != before {
                quotas.full.send_replace(full);
            }
            has_changed = matches!(tokio::time::timeout(INTERVAL, changes.changed()).await, Ok(Ok(())));
        }
    }
}
