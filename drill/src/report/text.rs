//! A report as lines for a terminal.

use std::fmt;

use super::{Event, Report, RunReport, Totals, Verdict};
use crate::check::Anomaly;

/// Milliseconds, as people read them.
#[derive(Clone, Copy)]
pub(super) struct Span(pub u64);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ms @ ..1000 => write!(f, "{ms} ms"),
            ms => write!(f, "{:.2} s", ms as f64 / 1000.0),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} acknowledged", self.verdict, self.acknowledged)?;
        for (index, anomaly) in Anomaly::ALL.into_iter().enumerate() {
            match self.anomalies.of(anomaly) {
                0 if index > Anomaly::UndoneAck as usize => {}
                count => write!(f, ", {count} {}", anomaly.words().1.to_lowercase())?,
            }
        }
        if let Some((stranded, replayed)) = self.stranded.zip(self.replayed) {
            write!(f, "; {stranded} stranded for a time, {replayed} replayed")?;
        }
        write!(f, "; longest pause {}", Span(self.longest_pause_ms))?;
        self.full_redundancy_ms.map_or(Ok(()), |ms| write!(f, "; full redundancy in {}", Span(ms)))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failed = if self.ok { "" } else { "FAILED, " };
        write!(
            f,
            "{:>7.1} s  {}: {failed}{} ({})",
            self.at_ms as f64 / 1000.0,
            self.what,
            self.outcome,
            Span(self.took_ms)
        )
    }
}

impl fmt::Display for RunReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.checked {
            true => self.totals.fmt(f)?,
            false => write!(f, "{} before anything was checked", self.totals.verdict)?,
        }
        self.problems.iter().try_for_each(|problem| write!(f, "\n  - {problem}"))?;
        self.left_behind
            .iter()
            .try_for_each(|cause| write!(f, "\nDelete the namespace {} yourself: {cause}", self.namespace))?;
        self.kept_in.iter().try_for_each(|dir| write!(f, "\nData and logs are in {}", dir.display()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.runs[..] {
            [run] => write!(f, "{}  {run}", self.scenario),
            runs => {
                write!(f, "{}, {} runs  {}", self.scenario, runs.len(), self.totals)?;
                let mut bad = runs.iter().filter(|run| run.totals.verdict != Verdict::Passed);
                bad.try_for_each(|run| write!(f, "\nSeed {}  {run}", run.seed))
            }
        }
    }
}
