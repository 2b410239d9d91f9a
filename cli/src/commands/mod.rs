//! The commands, one file each. A file has `Args`, whose `after_help` gives an example, and `async fn run`.

mod admin;
mod autorecovery;
mod bookie;
mod broker;
mod certs;
mod check;
mod compactor;
mod completion;
mod consume;
mod decommission;
mod drill;
pub mod kube;
mod local;
mod lookup;
mod metastore;
mod metastore_admin;
mod perf;
mod produce;
mod region;
mod standalone;
mod status;
#[cfg(test)]
mod tests;
mod tokens;

use crate::server::{ProcessArgs, RoleArgs, ServerOr};

#[derive(Debug, clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process makes one")]
pub enum Command {
    Standalone(standalone::Args),
    Metastore(ServerOr<metastore::Args, metastore_admin::Action>),
    Bookie(ServerOr<bookie::Args, decommission::Command>),
    Broker(broker::Args),
    Autorecovery(ServerOr<autorecovery::Args, autorecovery::Command>),
    Compactor(compactor::Args),
    Lookup(lookup::Args),
    Status(status::Args),
    Check(check::Args),
    Local(local::Args),
    Kube(kube::Args),
    Tenants(admin::tenants::Args),
    Namespaces(admin::namespaces::Args),
    Topics(admin::topics::Args),
    Subscriptions(admin::subscriptions::Args),
    Streams(admin::streams::Args),
    Trace(admin::trace::Args),
    Table(admin::table::Args),
    Usage(admin::usage::Args),
    Cost(admin::cost::Args),
    Clusters(region::clusters::Args),
    Route(region::route::Args),
    Migrate(region::migrate::Args),
    Geo(admin::geo::Args),
    Tokens(tokens::Args),
    Certs(certs::Args),
    Produce(produce::Args),
    Consume(consume::Args),
    Perf(perf::Args),
    Drill(drill::Args),
    Completion(completion::Args),
}

impl Command {
    /// A server's threads and log level. Other commands take the defaults.
    pub fn process(&self) -> Option<&ProcessArgs> {
        match self {
            Self::Standalone(args) => Some(&args.process),
            _ => self.role().map(|role| &role.process),
        }
    }

    fn role(&self) -> Option<&RoleArgs> {
        match self {
            Self::Metastore(ServerOr::Server(args)) => Some(&args.role),
            Self::Bookie(ServerOr::Server(args)) => Some(&args.role),
            Self::Autorecovery(ServerOr::Server(args)) => Some(&args.role),
            Self::Broker(args) => Some(&args.role),
            Self::Compactor(args) => Some(&args.role),
            Self::Lookup(args) => Some(&args.role),
            _ => None,
        }
    }

    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(role) = self.role() {
            role.zone.find().await?;
        }
        match self {
            Self::Metastore(ServerOr::Server(args)) => metastore::run(args).await,
            Self::Metastore(ServerOr::Command(action)) => metastore_admin::run(action).await,
            Self::Bookie(ServerOr::Server(args)) => bookie::run(args).await,
            Self::Bookie(ServerOr::Command(command)) => decommission::run(command).await,
            Self::Autorecovery(ServerOr::Server(args)) => autorecovery::run(args).await,
            Self::Autorecovery(ServerOr::Command(command)) => autorecovery::set(command).await,
            Self::Status(args) => status::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Broker(args) => broker::run(args).await,
            Self::Compactor(args) => compactor::run(args).await,
            Self::Standalone(args) => standalone::run(args).await,
            Self::Local(args) => local::run(args).await,
            Self::Kube(args) => kube::run(args).await,
            Self::Tenants(args) => admin::tenants::run(args).await,
            Self::Namespaces(args) => admin::namespaces::run(args).await,
            Self::Topics(args) => admin::topics::run(args).await,
            Self::Subscriptions(args) => admin::subscriptions::run(args).await,
            Self::Streams(args) => admin::streams::run(args).await,
            Self::Trace(args) => admin::trace::run(args).await,
            Self::Table(args) => admin::table::run(args).await,
            Self::Usage(args) => admin::usage::run(args).await,
            Self::Cost(args) => admin::cost::run(args).await,
            Self::Lookup(args) => lookup::run(args).await,
            Self::Clusters(args) => region::clusters::run(args).await,
            Self::Route(args) => region::route::run(args).await,
            Self::Migrate(args) => region::migrate::run(args).await,
            Self::Geo(args) => admin::geo::run(args).await,
            Self::Completion(args) => completion::run(args),
            Self::Tokens(args) => tokens::run(args),
            Self::Certs(args) => certs::run(args),
            Self::Produce(args) => produce::run(args).await,
            Self::Consume(args) => consume::run(args).await,
            Self::Perf(args) => perf::run(args).await,
            Self::Drill(args) => drill::run(args).await,
        }
    }
}
