//! A tenant's quota.

use geminga_admin::quota::{Quota, SHAPE};
use geminga_meta::Txn;
use http::Method;

use crate::admin::answer::{Answer, Refusal, done, json};
use crate::admin::call::Call;
use crate::admin::route::Route;
use crate::catalog::records::{encode, quota_key};

const QUOTA: &str = "/admin/geminga/v1/tenants/{tenant}/quota";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, QUOTA, "A tenant's limits on rates, storage and topics", get),
        Route::new(Method::PUT, QUOTA, "Replace a tenant's quota", put).body(SHAPE),
        Route::new(Method::DELETE, QUOTA, "Remove a tenant's quota", async |call| set(&call, Quota::default()).await),
    ]
}

async fn get(call: Call) -> Answer {
    super::read(&call).await?;
    call.shared.quotas.tenants.catch_up().await;
    Ok(json(&call.shared.quotas.of(call.part("tenant"))))
}

async fn put(call: Call) -> Answer {
    let malformed = |problem| Refusal::malformed(format!("the body is not valid: {problem}"));
    set(&call, Quota::accept(&call.json()?).map_err(malformed)?).await
}

async fn set(call: &Call, quota: Quota) -> Answer {
    super::read(call).await?;
    let (key, txn) = (quota_key(call.part("tenant")), Txn::new().if_exists(super::key(call)?));
    if !call.commit(if quota == Quota::default() { txn.delete(key) } else { txn.put(key, encode(&quota)) }).await? {
        return Err(super::missing());
    }
    call.shared.quotas.tenants.catch_up().await;
    Ok(done())
}
