//! What a tenant has used in this cluster.

use geminga_admin::usage::{HOURS_PER_DAY, Hour, RETENTION_DAYS, Report, parse_time};
use geminga_model::NamespaceName;
use geminga_topic::wall_clock_ms;
use http::Method;

use crate::admin::answer::{Answer, Refusal, json, warn};
use crate::admin::call::Call;
use crate::admin::route::Route;
use crate::usage::{MAX_ROWS, first_hour_kept, rows};

pub(super) fn routes() -> Vec<Route> {
    let summary = "A tenant's messages, bytes and storage, by namespace and hour";
    let route = Route::new(Method::GET, "/admin/geminga/v1/tenants/{tenant}/usage", summary, get);
    vec![route.parameters(&["from", "to", "namespace"])]
}

fn time_ms(call: &Call, name: &str) -> Result<Option<u64>, Refusal> {
    let parse = |text: String| {
        parse_time(&text).map_err(|remedy| Refusal::malformed(format!("{name} cannot be \"{text:.100}\": {remedy}")))
    };
    call.parameter(name).filter(|text| !text.is_empty()).map(parse).transpose()
}

async fn get(call: Call) -> Answer {
    super::read(&call).await?;
    let (tenant, from_ms) = (call.part("tenant"), time_ms(&call, "from")?);
    let to_ms = time_ms(&call, "to")?.unwrap_or_else(wall_clock_ms);
    if from_ms.is_some_and(|from_ms| from_ms >= to_ms) {
        return Err(Refusal::malformed("from must be before to, which is now unless it is given"));
    }
    let (to, kept) = (Hour::not_before(to_ms), first_hour_kept());
    let wanted = from_ms.map_or(Hour(to.0.saturating_sub(HOURS_PER_DAY)), Hour::holding);
    let expired = format!("usage is kept for {RETENTION_DAYS} days, so there is none from before {kept}");
    if to <= kept {
        return Err(Refusal::invalid(expired));
    }
    let only = call.parameter("namespace").filter(|name| !name.is_empty());
    let only = only.map(|name| NamespaceName::new(tenant, &name)).transpose()?;

    let _turn = call.shared.usage.report_turns.acquire().await;
    let mut report = Report { tenant: tenant.into(), from: wanted.max(kept), to, namespaces: Default::default() };
    let too_many = || format!("the report would have over {MAX_ROWS} rows: ask for a shorter time, or one namespace");
    let found = rows(&call.shared.meta, tenant, only.as_ref(), report.from..to).await?;
    for (namespace, rows) in found.ok_or_else(|| Refusal::invalid(too_many()))? {
        report.add(namespace.to_string(), rows);
    }
    Ok(if wanted < kept { warn(json(&report), &expired) } else { json(&report) })
}
