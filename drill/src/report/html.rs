//! A report as one page, for a reader who was not there. Every string that is not ours passes through [`Text`].

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter, Write};

use super::chart::Chart;
use super::{EventKind, Report, RunReport, Span, Verdict};
use crate::check::Anomaly;

/// Escaped, for an element or a quoted attribute.
pub(super) struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            c => f.write_char(c),
        })
    }
}

/// With its thousands grouped.
pub(super) struct Count(pub u64);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            small @ ..1000 => write!(f, "{small}"),
            large => write!(f, "{},{:03}", Self(large / 1000), large % 1000),
        }
    }
}

pub(super) struct Page<'a>(pub &'a Report);

fn badge(verdict: Verdict) -> String {
    format!(r#"<span class="badge {verdict}">{verdict}</span>"#)
}

fn span_or(ms: Option<u64>, otherwise: &str) -> String {
    ms.map_or(otherwise.to_owned(), |ms| Span(ms).to_string())
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Report { scenario, description, totals, runs, scenario_source, .. } = self.0;
        let scenario = Text(scenario);
        f.write_str(concat!(
            r#"<!doctype html><html lang="en"><meta charset="utf-8">"#,
            r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#,
            r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#,
            "<style>",
            include_str!("style.css"),
            "</style>",
        ))?;
        writeln!(f, "<title>Drill {scenario}: {}</title><main>", totals.verdict)?;
        let started = runs.first().map_or("", |run| &run.started_at);
        writeln!(f, r#"<p class="quiet">Geminga failure drill · {}</p>"#, Text(started))?;
        writeln!(f, "<h1>{scenario} {}</h1><p>{}</p>", badge(totals.verdict), Text(description))?;
        self.headline(f)?;
        if runs.len() > 1 {
            self.list_of_runs(f)?;
        }
        runs.iter().zip(1..).try_for_each(|(run, number)| self.run(f, run, number))?;
        self.checks(f)?;
        self.setting(f)?;
        writeln!(f, "<h2>The scenario, as written</h2><pre>{}</pre></main></html>", Text(scenario_source))
    }
}

impl Page<'_> {
    fn is_checked(&self) -> bool {
        self.0.runs.iter().any(|run| run.checked)
    }

    fn headline(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (totals, limit_ms) = (&self.0.totals, self.0.max_pause_ms);
        if !self.is_checked() {
            return writeln!(f, r#"<p class="problems">The drill ended before anything was checked.</p>"#);
        }
        let lost = totals.anomalies.of(Anomaly::Lost);
        let others = Anomaly::ALL.map(|anomaly| totals.anomalies.of(anomaly)).iter().sum::<u64>() - lost;
        let limit = limit_ms.map_or("no limit set".to_owned(), |ms| format!("limit {}", Span(ms)));
        let too_long = limit_ms.is_some_and(|ms| totals.longest_pause_ms > ms);
        let redundancy = span_or(totals.full_redundancy_ms, "–");
        let redundancy_note = if totals.full_redundancy_ms.is_some() { "from the last change" } else { "not measured" };
        let cards = [
            ("Acknowledged", Count(totals.acknowledged).to_string(), format!("of {} sent", Count(totals.sent)), false),
            ("Lost", Count(lost).to_string(), format!("{} other anomalies", Count(others)), lost + others > 0),
            ("Longest pause", Span(totals.longest_pause_ms).to_string(), limit, too_long),
            match totals.replayed.zip(totals.stranded) {
                Some((replayed, stranded)) => {
                    ("Replayed", Count(replayed).to_string(), format!("{} stranded for a time", Count(stranded)), false)
                }
                None => ("Full redundancy", redundancy, redundancy_note.to_owned(), false),
            },
        ];
        f.write_str(r#"<div class="cards">"#)?;
        for (name, value, note, is_bad) in cards {
            write!(
                f,
                r#"<div class="{}">{name}<b>{value}</b><small>{note}</small></div>"#,
                if is_bad { "bad" } else { "" }
            )?;
        }
        writeln!(f, "</div>")
    }

    fn list_of_runs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(r#"<h2>Runs</h2><table class="figures"><tr><th>Run<th>Seed<th>Verdict<th>Acknowledged<th>Lost"#)?;
        f.write_str("<th>Longest pause<th>Full redundancy")?;
        for (RunReport { seed, totals, checked, .. }, number) in self.0.runs.iter().zip(1..) {
            write!(f, r##"<tr><td><a href="#run-{number}">{number}</a><td>{seed}<td>{}"##, badge(totals.verdict))?;
            if *checked {
                write!(f, "<td>{}<td>{}", Count(totals.acknowledged), Count(totals.anomalies.of(Anomaly::Lost)))?;
                writeln!(f, "<td>{}<td>{}", Span(totals.longest_pause_ms), span_or(totals.full_redundancy_ms, "–"))?;
            } else {
                writeln!(f, r#"<td colspan="4">not checked"#)?;
            }
        }
        writeln!(f, "</table>")
    }

    fn run(&self, f: &mut Formatter<'_>, run: &RunReport, number: usize) -> fmt::Result {
        match self.0.runs.len() {
            1 => write!(f, "<h2>What happened</h2>")?,
            _ => write!(f, r#"<h2 id="run-{number}">Run {number} {}</h2>"#, badge(run.totals.verdict))?,
        }
        let (started, namespace) = (Text(&run.started_at), Text(&run.namespace));
        writeln!(
            f,
            r#"<p class="quiet">Seed {}, in the namespace {namespace}. Times count from {started}.</p>"#,
            run.seed
        )?;
        if !run.problems.is_empty() {
            f.write_str(r#"<ul class="problems">"#)?;
            run.problems.iter().try_for_each(|problem| write!(f, "<li>{}", Text(problem)))?;
            f.write_str("</ul>")?;
        }
        if !run.timeline.is_empty() {
            writeln!(
                f,
                "<figure>{}</figure>",
                Chart { run, offered_per_second: self.0.load.messages_per_second as u64 }
            )?;
        }
        if run.totals.longest_cut_off_pause_ms > 0 {
            let pause = Span(run.totals.longest_cut_off_pause_ms);
            let note = "Those waits count neither as a pause nor in the latency above; their messages are checked like any other";
            writeln!(
                f,
                r#"<p class="quiet">Clients that were cut off with their zone waited up to {pause}. {note}.</p>"#
            )?;
        }
        f.write_str(r#"<table class="steps"><tr><th>#<th>At<th>Took<th>Step<th>Evidence"#)?;
        for (event, number) in run.events.iter().zip(1..) {
            let class = if event.kind == EventKind::Fault { "fault" } else { "" };
            write!(
                f,
                r#"<tr class="{class}"><td>{number}<td>{:.2} s<td>{}"#,
                event.at_ms as f64 / 1000.0,
                Span(event.took_ms)
            )?;
            write!(f, "<td>{}", Text(&event.what))?;
            if event.nodes.len() > 1 {
                write!(f, "<small>{}</small>", Text(&event.nodes.join(", ")))?;
            }
            writeln!(f, "{}{}", if event.ok { "<td>" } else { r#"<td class="bad">Failed: "# }, Text(&event.outcome))?;
        }
        writeln!(f, "</table>")
    }

    fn checks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.is_checked() {
            return Ok(());
        }
        let acks = match self.0.load.wals.is_empty() {
            true => format!(", and got receipts for {} acknowledgements", Count(self.0.totals.ack_receipts)),
            false => String::new(),
        };
        write!(
            f,
            "<h2>What was checked</h2><p>Every message had a unique, checksummed payload. One consumer on each topic read \
             along{acks}. At the end each topic was read again from its start. A pause \
             is a time in which a producer had a message outstanding and got no receipt at all.</p>\
             <table class=\"checks\"><tr><th>Anomaly<th>Found<th>Meaning",
        )?;
        for anomaly in Anomaly::ALL {
            let ((_, name, meaning), count) = (anomaly.words(), self.0.totals.anomalies.of(anomaly));
            writeln!(
                f,
                r#"<tr><td>{name}<td class="{}">{}<td>{meaning}"#,
                if count > 0 { "bad" } else { "" },
                Count(count)
            )?;
        }
        writeln!(f, "</table>")?;
        if self.0.totals.replayed.is_some() {
            f.write_str(
                "<p>Each topic was read back in every region, and a message that any of them lacks is lost. A replayed \
                 message was delivered in one region and again in another. A stranded one reached a region only after the \
                 clients had moved there. Replication is asynchronous, so neither is an anomaly.</p>",
            )?;
        }
        Ok(())
    }

    fn setting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Report { load, build, service_url, runs, .. } = self.0;
        let cluster = match service_url {
            Some(url) => format!("An existing one, at {url}"),
            None => {
                "New for each run: real processes on one machine, joined by proxies that can cut their links".to_owned()
            }
        };
        let topics = match &load.wals[..] {
            [] => "topics, with deduplication on".to_owned(),
            wals => format!("stream topics of one partition, with a WAL on {}", wals.join(" or ")),
        };
        let load = format!(
            "{} messages a second of {} bytes, from {} producers to {} {topics}",
            Count(load.messages_per_second as u64),
            Count(load.message_bytes as u64),
            Count(load.producers as u64),
            Count(load.topics as u64),
        );
        let binary = format!(
            "geminga {}, {}; {} bytes, CRC-32 {}",
            build.version,
            if build.optimised { "optimised" } else { "a debug build" },
            Count(build.binary_bytes),
            build.binary_crc32
        );
        let version = runs.iter().find_map(|run| run.server_version.as_deref()).unwrap_or("Not stated");
        let quorum = self.0.load.quorum.as_deref().unwrap_or("The cluster's default");
        f.write_str(r#"<h2>What it ran on</h2><table class="facts">"#)?;
        let facts = [("Cluster", &*cluster), ("Server version", version), ("Quorum", quorum), ("Load", &load)];
        for (name, value) in facts.into_iter().chain([("Binary", &*binary), ("Machine", &build.machine)]) {
            writeln!(f, "<tr><th>{name}<td>{}", Text(value))?;
        }
        if let Some(ms) = self.0.round_trip_ms {
            writeln!(f, "<tr><th>Between regions<td>A round trip of {}", Span(ms))?;
        }
        let mut racks = BTreeMap::<_, Vec<_>>::new();
        for node in runs.iter().take(1).flat_map(|run| &run.nodes) {
            racks.entry((&node.zone, &node.rack)).or_default().push(node.name.as_str());
        }
        for ((zone, rack), names) in racks {
            writeln!(f, "<tr><th>Zone {}, rack {}<td>{}", Text(zone), Text(rack), Text(&names.join(", ")))?;
        }
        writeln!(f, "</table>")
    }
}
