//! `geminga table`: topics as Iceberg and Delta tables.

use bytesize::ByteSize;
use geminga_admin::stats::timestamp;
use geminga_admin::table::Table;
use geminga_lake::table::Format;
use geminga_model::{NamespaceName, TopicName};
use http::{Method, StatusCode};

use super::api::{advise, namespace_path, topic_path};
use crate::commands::status::{AdminArgs, plain};
use crate::output;

/// Make topics Iceberg or Delta tables, and find those tables
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga table enable orders --format iceberg
  geminga table show orders")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a topic a table, which gets all that the topic holds and can be read at once
    #[command(after_help = "Example:\n  geminga table enable shop/sales/orders --format delta")]
    Enable(Switch),
    /// Show where a topic's table is, and how it stands
    #[command(after_help = "Example:\n  geminga table show orders --json")]
    Show {
        /// TENANT/NAMESPACE/TOPIC, or a name in public/default
        topic: TopicName,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// List the topics of a namespace that are tables
    #[command(after_help = "Example:\n  geminga table list shop/sales")]
    List {
        /// TENANT/NAMESPACE
        #[arg(default_value = "public/default")]
        namespace: NamespaceName,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Empty a topic's table in one format, and add no more to it; the topic keeps its records
    #[command(after_help = "Example:\n  geminga table disable orders --format delta")]
    Disable(Switch),
}

#[derive(Debug, clap::Args)]
struct Switch {
    /// TENANT/NAMESPACE/TOPIC, or a name in public/default: a stream topic, or else a Pulsar topic
    topic: TopicName,
    /// iceberg or delta; a topic can have both
    #[arg(long)]
    format: Format,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Switch {
    fn path(&self) -> String {
        format!("{}/table/{}", topic_path(&self.topic), self.format.as_str())
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match args.action {
        Action::Enable(switch) => show(&switch.admin, &switch.admin.ask(Method::PUT, &switch.path()).await?),
        Action::Show { topic, admin } => {
            let table = admin.get(&format!("{}/table", topic_path(&topic))).await;
            show(
                &admin,
                &table.map_err(advise(StatusCode::NOT_FOUND, "see `geminga table list` and `geminga table enable`"))?,
            )
        }
        Action::List { namespace, admin } => {
            let tables: Vec<Table> = admin.get(&format!("{}/tables", namespace_path(&namespace))).await?;
            let row = |it: &Table| {
                let (formats, size) = (it.formats.join(", "), ByteSize(it.bytes).to_string());
                [it.topic.clone(), formats, it.rows.to_string(), size, it.error.clone().unwrap_or_default()]
            };
            admin.show(&tables, ["TOPIC", "FORMATS", "ROWS", "SIZE", "ERROR"], tables.iter().map(row))
        }
        Action::Disable(switch) => {
            switch.admin.act(Method::DELETE, &switch.path()).await?;
            let Switch { topic, format, admin } = switch;
            admin.done(format!("{}/{} has no {} table now.", topic.namespace(), topic.local(), format.as_str()))
        }
    }
}

fn show(admin: &AdminArgs, table: &Table) -> anyhow::Result<()> {
    if admin.json {
        return output::json(table);
    }
    let lines = [
        ("Topic", Some(table.topic.clone())),
        ("Iceberg", table.iceberg_metadata.clone()),
        ("Delta", table.delta_location.clone()),
        ("Holds", Some(format!("{} rows in {} files, {}", table.rows, table.files, ByteSize(table.bytes)))),
        ("Committed", table.committed_ms.map(timestamp)),
        ("Error", table.error.clone()),
    ];
    let mut lines = lines.into_iter().filter_map(|(name, value)| Some(format!("{name:<10} {}", plain(&value?))));
    lines.try_for_each(output::line)
}
