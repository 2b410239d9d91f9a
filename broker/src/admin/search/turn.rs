//! Searches and traces read much, so few run at once, and a tenant has only some of those.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::admin::answer::Refusal;
use crate::admin::call::Call;

const MAX_RUNNING: usize = 4;
const MAX_RUNNING_PER_TENANT: usize = 2;
const PATIENCE: Duration = Duration::from_secs(20);

static RUNNING: Semaphore = Semaphore::const_new(MAX_RUNNING);
static BY_TENANT: Mutex<BTreeMap<String, Weak<Semaphore>>> = Mutex::new(BTreeMap::new());

pub(in crate::admin) struct Turn {
    _of_tenant: OwnedSemaphorePermit,
    _of_all: SemaphorePermit<'static>,
}

impl Turn {
    pub async fn take(call: &Call) -> Result<Self, Refusal> {
        let own = {
            let mut tenants = BY_TENANT.lock();
            tenants.retain(|_, turns| turns.strong_count() > 0);
            let known = tenants.entry(call.part("tenant").to_owned()).or_default();
            let own = known.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(MAX_RUNNING_PER_TENANT)));
            *known = Arc::downgrade(&own);
            own
        };
        let take = async {
            Some(Self { _of_tenant: own.acquire_owned().await.ok()?, _of_all: RUNNING.acquire().await.ok()? })
        };
        let turn = tokio::time::timeout(PATIENCE, take).await.ok().flatten();
        turn.ok_or_else(|| Refusal::unavailable("too many searches and traces are under way"))
    }
}
