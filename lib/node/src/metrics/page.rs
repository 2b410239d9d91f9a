//! Writes Prometheus's text format directly, for series that are too many and too short-lived for a registry.

use std::fmt::Write;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Counter,
    Gauge,
}

/// The labels of a series, escaped once for all the metrics that have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Labels(String);

impl Labels {
    /// The values may be any text. An empty one is left out, which means the same to Prometheus.
    pub fn new(pairs: &[(&'static str, &str)]) -> Self {
        let mut text = String::new();
        for (name, value) in pairs.iter().filter(|(_, value)| !value.is_empty()) {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            _ = write!(text, "{}{name}=\"{value}\"", if text.is_empty() { "" } else { "," });
        }
        Self(text)
    }
}

#[derive(Debug, Default)]
pub struct Page(pub(super) String);

impl Page {
    /// Adds a metric with all its series. One without any is left out.
    pub fn add<'a>(&mut self, name: &str, kind: Kind, help: &str, series: impl IntoIterator<Item = (&'a Labels, f64)>) {
        let mut series = series.into_iter().peekable();
        if series.peek().is_some() {
            let kind = if matches!(kind, Kind::Counter) { "counter" } else { "gauge" };
            _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        }
        for (Labels(labels), value) in series {
            _ = writeln!(self.0, "{name}{{{labels}}} {value}");
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_in_a_label_can_end_it_or_begin_another_series() {
        let (mut page, labels) = (Page::default(), Labels::new(&[("a", "x\\\"} 1\nforged{"), ("b", ""), ("c", "é")]));
        page.add("empty", Kind::Gauge, "Nothing", []);
        page.add("m", Kind::Counter, "Help", [(&labels, 7.0)]);
        let lines = ["# HELP m Help", "# TYPE m counter", r#"m{a="x\\\"} 1\nforged{",c="é"} 7"#];
        assert_eq!(page.as_str().lines().collect::<Vec<_>>(), lines);
    }
}
