//! `geminga tenants get-quota|set-quota|remove-quota`.

use geminga_admin::quota::Quota;
use http::Method;
use serde_json::json;

use crate::commands::status::AdminArgs;
use crate::values;

/// As it is typed: `None` lifts the limit.
#[derive(Clone, Copy, Debug)]
struct Limit(Option<u64>);

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = true)]
pub struct Limits {
    /// Messages published a second, or `none`
    #[arg(long, value_name = "COUNT", value_parser = limit(count))]
    publish_messages: Option<Limit>,
    /// Bytes published a second, or `none`
    #[arg(long, value_name = "SIZE", value_parser = limit(values::size))]
    publish_bytes: Option<Limit>,
    /// Messages delivered a second, or `none`
    #[arg(long, value_name = "COUNT", value_parser = limit(count))]
    dispatch_messages: Option<Limit>,
    /// Bytes delivered a second, or `none`
    #[arg(long, value_name = "SIZE", value_parser = limit(values::size))]
    dispatch_bytes: Option<Limit>,
    /// Bytes stored, counting one copy, or `none`
    #[arg(long, value_name = "SIZE", value_parser = limit(values::size))]
    storage: Option<Limit>,
    /// Topics, with each partition counted, or `none`
    #[arg(long, value_name = "COUNT", value_parser = limit(count))]
    topics: Option<Limit>,
}

fn count(text: &str) -> Result<u64, String> {
    let count = text.trim().parse::<i64>().ok().filter(|&count| count > 0);
    count.map(|count| count as u64).ok_or_else(|| "write a whole number above 0".to_owned())
}

fn limit(parse: fn(&str) -> Result<u64, String>) -> impl Fn(&str) -> Result<Limit, String> + Clone {
    move |text| match text {
        "none" => Ok(Limit(None)),
        text => parse(text).map(|limit| Limit(Some(limit))).map_err(|remedy| format!("{remedy}; or `none`")),
    }
}

fn path(tenant: &str) -> String {
    format!("{}/tenants/{tenant}/quota", geminga_lookup::API_PATH)
}

pub async fn get(admin: &AdminArgs, tenant: &str) -> anyhow::Result<()> {
    let quota: Quota = admin.get(&path(tenant)).await?;
    let limits = [
        ("publish-messages", quota.publish_messages_per_second, "a second"),
        ("publish-bytes", quota.publish_bytes_per_second, "a second"),
        ("dispatch-messages", quota.dispatch_messages_per_second, "a second"),
        ("dispatch-bytes", quota.dispatch_bytes_per_second, "a second"),
        ("storage", quota.storage_bytes, "bytes"),
        ("topics", quota.topics, ""),
    ];
    let rows =
        limits.map(|(name, limit, unit)| [name.into(), limit.map_or("none".into(), |it| format!("{it} {unit}"))]);
    admin.show(&quota, ["QUOTA", "LIMIT"], rows)
}

pub async fn set(admin: &AdminArgs, tenant: &str, given: Limits) -> anyhow::Result<()> {
    let was: Quota = admin.get(&path(tenant)).await?;
    let or = |given: Option<Limit>, was| given.map_or(was, |Limit(limit)| limit);
    let quota = Quota {
        publish_messages_per_second: or(given.publish_messages, was.publish_messages_per_second),
        publish_bytes_per_second: or(given.publish_bytes, was.publish_bytes_per_second),
        dispatch_messages_per_second: or(given.dispatch_messages, was.dispatch_messages_per_second),
        dispatch_bytes_per_second: or(given.dispatch_bytes, was.dispatch_bytes_per_second),
        storage_bytes: or(given.storage, was.storage_bytes),
        topics: or(given.topics, was.topics),
    };
    admin.call(Method::PUT, &path(tenant), json!(quota)).await?;
    admin.done(format!("Set the quota of tenant {tenant}."))
}

pub async fn remove(admin: &AdminArgs, tenant: &str) -> anyhow::Result<()> {
    admin.act(Method::DELETE, &path(tenant)).await?;
    admin.done(format!("Removed the quota of tenant {tenant}."))
}
