//! `geminga metastore members`, `add`, `remove` and `replace`.

use geminga_metastore::admin::{Admin, Member, Role};
use serde_json::json;

use super::Target;
use crate::{output, values};

pub async fn list(target: Target) -> anyhow::Result<()> {
    let members = Admin::connect(&target.metastore, &target.dialer()?)?.members().await?;
    let leader = members.iter().find(|member| member.role == Role::Leader).map(|member| member.id);
    let role = |role| match role {
        Role::Leader => "leader",
        Role::Voter => "voter",
        Role::Learner => "learner",
    };
    if target.json {
        let members = members.into_iter().map(|Member { id, address, role: is, location, applied }| {
            let up = applied.is_some();
            json!({ "id": id, "address": address, "role": role(is), "up": up, "location": location, "applied": applied })
        });
        return output::json(&json!({ "leader": leader, "members": members.collect::<Vec<_>>() }));
    }
    if leader.is_none() {
        output::note("no member leads: the metastore serves once a majority of its voters are up and in touch");
    }
    let rows = members.into_iter().map(|Member { id, address, role: is, location, applied }| {
        let (state, applied) = applied.map_or(("down", "-".into()), |applied| ("up", applied.to_string()));
        [id.to_string(), address, role(is).into(), state.into(), location.unwrap_or("-".into()), applied]
    });
    output::table(["ID", "ADDRESS", "ROLE", "STATE", "LOCATION", "APPLIED"], rows)
}

/// Add a node that was started with a new --id and an empty data directory; it votes once it has caught up
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga metastore add meta-d:7100 --metastore meta-a:7100")]
pub struct Add {
    /// Where the members reach the new node
    #[arg(value_name = "HOST:PORT", value_parser = values::address)]
    address: String,
    #[command(flatten)]
    target: Target,
}

impl Add {
    pub async fn run(self) -> anyhow::Result<()> {
        let id = self.target.run(async |admin| admin.add(&self.address).await).await?;
        self.target.report(json!({ "added": id }), format!("node {id} is a voter"))
    }
}

/// Remove a member for good; its node stops by itself
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga metastore remove 3 --metastore meta-a:7100")]
pub struct Remove {
    /// The member's id
    id: u64,
    #[command(flatten)]
    target: Target,
}

impl Remove {
    pub async fn run(self) -> anyhow::Result<()> {
        self.target.run(async |admin| admin.remove(self.id).await).await?;
        self.target.report(json!({ "removed": self.id }), format!("node {} is removed", self.id))
    }
}

/// Add a new node, then remove a member, running or not
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  geminga metastore replace 3 --with meta-d:7100 --metastore meta-a:7100")]
pub struct Replace {
    /// The id of the member that leaves
    id: u64,
    /// Where the members reach the new node, which was started with a new --id and an empty data directory
    #[arg(long, value_name = "HOST:PORT", value_parser = values::address)]
    with: String,
    #[command(flatten)]
    target: Target,
}

impl Replace {
    pub async fn run(self) -> anyhow::Result<()> {
        let (old, new) = (self.id, self.target.run(async |admin| admin.replace(self.id, &self.with).await).await?);
        self.target.report(json!({ "added": new, "removed": old }), format!("node {new} has replaced node {old}"))
    }
}
