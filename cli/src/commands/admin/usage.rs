//! `geminga usage`.

use geminga_admin::usage::{Hour, Report, Row, Total, parse_time};

use super::api::{encode, table};
use crate::commands::status::{AdminArgs, plain};
use crate::{output, values};

const HEADING: [&str; 9] = [
    "NAMESPACE",
    "FROM",
    "TO",
    "MESSAGES IN",
    "BYTES IN",
    "MESSAGES OUT",
    "BYTES OUT",
    "PEAK STORAGE BYTES",
    "STORAGE BYTE HOURS",
];

/// Show a tenant's messages, bytes and storage, by namespace
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  geminga usage --tenant acme
  geminga usage --tenant acme --from $(date +%Y-%m-01) --by day --csv")]
pub struct Args {
    /// The tenant's name
    #[arg(long, value_parser = values::label("tenant"))]
    tenant: String,
    /// Only this one of its namespaces, named without the tenant
    #[arg(long, value_parser = values::label("namespace"))]
    namespace: Option<String>,
    /// A date or a time in UTC, rounded down to the hour [default: a day before --to]
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<String>,
    /// The end, which is not included, rounded up to the hour [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<String>,
    /// A row for each day or hour; JSON always has the hours [default: one for the whole time]
    #[arg(long, conflicts_with = "json")]
    by: Option<Step>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Step {
    Day,
    Hour,
}

fn time(text: &str) -> Result<String, String> {
    parse_time(text).map(|_| text.to_owned())
}

pub async fn run(Args { tenant, namespace, from, to, by, csv, admin }: Args) -> anyhow::Result<()> {
    let given = [("from", from), ("to", to), ("namespace", namespace)];
    let query: Vec<_> =
        given.iter().filter_map(|(name, it)| Some(format!("{name}={}", encode(it.as_ref()?)))).collect();
    let report: Report =
        admin.get(&format!("{}/tenants/{tenant}/usage?{}", geminga_lookup::API_PATH, query.join("&"))).await?;
    if !csv {
        return if admin.json { output::json(&report) } else { table(HEADING, rows(&report, by)) };
    }
    output::line(HEADING.join(",").to_lowercase().replace(' ', "_"))?;
    rows(&report, by).into_iter().try_for_each(|mut row| {
        row[0] = csv_text(&row[0]);
        output::line(row.join(","))
    })
}

fn rows(report: &Report, by: Option<Step>) -> Vec<[String; 9]> {
    let period = |row: &Row| {
        let (from, to) = match by {
            None => (report.from, report.to),
            Some(Step::Day) => (Hour::first_of_day(row.start.day()), Hour::first_of_day(row.start.day() + 1)),
            Some(Step::Hour) => (row.start, Hour(row.start.0 + 1)),
        };
        (from.max(report.from), to.min(report.to))
    };
    let mut rows = Vec::new();
    for (namespace, usage) in &report.namespaces {
        for hours in usage.hours.chunk_by(|a, b| period(a) == period(b)) {
            let ((from, to), total) = (period(&hours[0]), Total::of(hours));
            let cells: [&dyn ToString; 9] = [
                namespace,
                &from,
                &to,
                &total.traffic.messages_in,
                &total.traffic.bytes_in,
                &total.traffic.messages_out,
                &total.traffic.bytes_out,
                &total.peak_storage_bytes,
                &total.storage_byte_hours,
            ];
            rows.push(cells.map(ToString::to_string));
        }
    }
    rows
}

/// A name as a cell that a spreadsheet takes neither for a formula nor for a number or a date.
fn csv_text(name: &str) -> String {
    let mark = if name.starts_with(char::is_alphabetic) { "" } else { "'" };
    format!("\"{mark}{}\"", plain(name).replace('"', "\"\""))
}

#[test]
fn days_are_cut_to_the_time_that_was_asked_for() {
    let mut report = Report { tenant: "t".into(), from: Hour(22), to: Hour(26), namespaces: Default::default() };
    let row = |hour| Row { start: Hour(hour), cluster: "c".into(), traffic: Default::default(), storage_bytes: hour };
    report.add("t/n".into(), [22, 23, 25].map(row).into());
    let days: Vec<_> = rows(&report, Some(Step::Day)).iter().map(|row| row.join(" ")).collect();
    let first = "t/n 1970-01-01T22:00:00Z 1970-01-02T00:00:00Z 0 0 0 0 23 45";
    assert_eq!(days, [first, "t/n 1970-01-02T00:00:00Z 1970-01-02T02:00:00Z 0 0 0 0 25 25"]);
    assert_eq!((rows(&report, None).len(), rows(&report, Some(Step::Hour)).len()), (1, 3));
}
