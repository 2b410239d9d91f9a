//! `geminga tenants`.

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::advise;
use super::quotas;
use crate::commands::status::AdminArgs;
use crate::values;

const TENANTS: &str = "/admin/v2/tenants";

/// List, create, show and delete tenants, and set their quotas
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga tenants list --admin-url http://broker-a1:8080")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the tenants
    #[command(after_help = "Example:\n  geminga tenants list")]
    List,
    /// Create a tenant
    #[command(after_help = "Example:\n  geminga tenants create acme --admin-roles alice,bob")]
    Create {
        #[command(flatten)]
        name: Name,
        /// The roles that administer it
        #[arg(long, value_name = "ROLE", value_delimiter = ',')]
        admin_roles: Vec<String>,
        /// The clusters that it may use [default: all]
        #[arg(long, value_name = "CLUSTER", value_delimiter = ',')]
        clusters: Vec<String>,
        /// In a region, make it in a cluster that has this label; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
        label: Vec<(String, String)>,
    },
    /// Show a tenant's roles and clusters
    #[command(after_help = "Example:\n  geminga tenants get acme")]
    Get(Name),
    /// Delete a tenant that has no namespaces
    #[command(after_help = "Example:\n  geminga tenants delete acme")]
    Delete(Name),
    /// Show a tenant's limits on rates, storage and topics
    #[command(after_help = "Example:\n  geminga tenants get-quota acme")]
    GetQuota(Name),
    /// Change some of a tenant's limits, and keep the others
    #[command(
        after_help = "Example:\n  geminga tenants set-quota acme --publish-bytes 10MiB --storage 500GiB --topics none"
    )]
    SetQuota {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        limits: quotas::Limits,
    },
    /// Lift all of a tenant's limits
    #[command(after_help = "Example:\n  geminga tenants remove-quota acme")]
    RemoveQuota(Name),
}

#[derive(Debug, clap::Args)]
struct Name {
    /// The tenant's name
    #[arg(value_parser = values::label("tenant"))]
    tenant: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tenant {
    admin_roles: Vec<String>,
    allowed_clusters: Vec<String>,
}

pub async fn run(Args { action, admin }: Args) -> anyhow::Result<()> {
    match action {
        Action::List => admin.names(admin.get(TENANTS).await?),
        Action::Create { name: Name { tenant }, admin_roles, clusters, label } => {
            let query: Vec<_> = label.iter().map(|(key, value)| format!("label={key}={value}")).collect();
            if !query.is_empty() {
                let remedy = advise(StatusCode::NOT_IMPLEMENTED, "--label needs a lookup node's --admin-url");
                admin.act(Method::GET, &format!("{}/clusters", geminga_lookup::API_PATH)).await.map_err(remedy)?;
            }
            let allowed_clusters = if clusters.is_empty() { admin.get("/admin/v2/clusters").await? } else { clusters };
            admin
                .call(
                    Method::PUT,
                    &format!("{TENANTS}/{tenant}?{}", query.join("&")),
                    json!(Tenant { admin_roles, allowed_clusters }),
                )
                .await
                .map_err(advise(StatusCode::CONFLICT, "choose another name"))
                .map_err(advise(
                    StatusCode::PRECONDITION_FAILED,
                    "leave out --clusters and --label to allow them all",
                ))?;
            admin.done(format!("Created tenant {tenant}."))
        }
        Action::Get(Name { tenant }) => {
            let found: Tenant = admin.get(&format!("{TENANTS}/{tenant}")).await?;
            let row = [tenant, found.admin_roles.join(", "), found.allowed_clusters.join(", ")];
            admin.show(&found, ["TENANT", "ADMIN ROLES", "CLUSTERS"], [row])
        }
        Action::Delete(Name { tenant }) => {
            let remedy = advise(StatusCode::CONFLICT, "delete them first, with `geminga namespaces delete`");
            admin.act(Method::DELETE, &format!("{TENANTS}/{tenant}")).await.map_err(remedy)?;
            admin.done(format!("Deleted tenant {tenant}."))
        }
        Action::GetQuota(Name { tenant }) => quotas::get(&admin, &tenant).await,
        Action::SetQuota { name: Name { tenant }, limits } => quotas::set(&admin, &tenant, limits).await,
        Action::RemoveQuota(Name { tenant }) => quotas::remove(&admin, &tenant).await,
    }
}
