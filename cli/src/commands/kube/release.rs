//! What a release is to consist of, and the ways to its parts.

use std::path::PathBuf;
use std::time::Duration;

use geminga_autorecovery::Client;
use geminga_meta::Meta;
use geminga_metastore::admin::Admin;
use geminga_node::Dialer;

use super::api::Api;
use super::patience::persist;
use crate::server::{MetastoreArgs, NodeTlsArgs};
use crate::{output, values};

/// A pod's role is in this label.
pub const ROLE_LABEL: &str = "app.kubernetes.io/component";
pub const METASTORE: &str = "metastore";
pub const BOOKIE: &str = "bookie";

#[derive(Debug, clap::Args)]
pub struct ReleaseArgs {
    /// Kubernetes' API server
    #[arg(long, value_name = "HOST:PORT", value_parser = values::address)]
    api_server: String,
    /// Directory with the `token` and `ca.crt` for it
    #[arg(long, value_name = "DIR", default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    service_account: PathBuf,
    /// The release's namespace
    #[arg(long, value_name = "NAME", value_parser = values::label("namespace"))]
    namespace: String,
    /// Labels that the release's StatefulSets and their pods have, and no others
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: String,
    /// Every StatefulSet that the release is to have, with its pods, in the order in which they roll
    #[arg(long, value_name = "NAME=N,...", required = true, value_delimiter = ',', value_parser = set)]
    sets: Vec<(String, u16)>,
    #[command(flatten)]
    metastore: MetastoreArgs,
    /// Admin URL of the brokers, if the release has bookies
    #[arg(long, value_name = "URL")]
    admin_url: Option<Client>,
    /// Fail after waiting this long for any one thing
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = values::duration)]
    patience: Duration,
    /// Time for which repair is on after a change, whatever the cluster's own setting
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::duration)]
    repair_window: Duration,
    #[command(flatten)]
    node: NodeTlsArgs,
}

fn set(text: &str) -> Result<(String, u16), String> {
    let parts = text.split_once('=').and_then(|(name, pods)| Some((values::host(name).ok()?, pods.parse().ok()?)));
    parts.ok_or_else(|| "write a StatefulSet's name and its number of pods, such as east-bookie-a=2".to_owned())
}

pub fn pods_of(set: &str, replicas: u16) -> impl Iterator<Item = String> {
    (0..replicas).map(move |ordinal| format!("{set}-{ordinal}"))
}

/// The pod that has an address of the form `POD.SERVICE...:PORT`.
pub fn pod_at(address: &str) -> &str {
    address.split(['.', ':']).next().unwrap_or_default()
}

pub struct Release {
    pub api: Api,
    pub sets: Vec<(String, u16)>,
    pub addresses: Vec<String>,
    pub meta: Meta,
    pub metastore: Admin,
    pub brokers: Option<Client>,
    pub dialer: Dialer,
    pub patience: Duration,
    pub repair_window: Duration,
}

impl Release {
    /// Waits for nothing.
    pub fn new(args: ReleaseArgs) -> anyhow::Result<Self> {
        let dialer = super::node_dialer(&args.node)?;
        Ok(Self {
            api: Api::new(&args.api_server, &args.service_account, &args.namespace, &args.selector)?,
            sets: args.sets,
            meta: args.metastore.connect(&dialer)?,
            metastore: Admin::connect(&args.metastore.metastore, &dialer)?,
            addresses: args.metastore.metastore,
            brokers: args.admin_url.map(|client| client.dialing(dialer.clone())),
            dialer,
            patience: args.patience,
            repair_window: args.repair_window,
        })
    }

    pub fn plans(&self, pod: &str) -> bool {
        self.sets.iter().flat_map(|(set, replicas)| pods_of(set, *replicas)).any(|planned| planned == pod)
    }

    /// Takes the members of these pods out of the metastore, those that are down first.
    pub async fn remove_members(&self, is_leaving: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let removal = async || {
            let mut members = self.metastore.members().await?;
            members.retain(|member| is_leaving(pod_at(&member.address)));
            members.sort_by_key(|member| member.applied.is_some());
            for member in members {
                self.metastore.remove(member.id).await?;
                output::note(format_args!("Removed {} from the metastore.", pod_at(&member.address)));
            }
            Ok(())
        };
        persist("the metastore to let members go", self.patience, removal).await
    }
}
