//! Latencies as BookKeeper and Pulsar show them: summaries in milliseconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, LabelPair, MetricFamily, MetricType, Quantile};

/// Quantiles cover between one and two of these.
const WINDOW: Duration = Duration::from_secs(30);
const QUANTILES: [f64; 6] = [0.5, 0.75, 0.95, 0.99, 0.999, 1.0];
const MAX_MICROS: u64 = 100_000_000;

/// A summary, with the label `success`.
#[derive(Clone)]
pub struct Latency {
    desc: Desc,
    /// Of successes, and then of any failures.
    series: Arc<Mutex<Vec<Series>>>,
}

struct Series {
    count: u64,
    sum_millis: f64,
    current: Histogram<u32>,
    previous: Histogram<u32>,
    since: Instant,
}

impl Latency {
    pub fn new(name: &str, help: &str) -> prometheus::Result<Self> {
        Self::with_outcomes(name, help, 2)
    }

    /// Without the label: it passes over failures.
    pub fn of_successes(name: &str, help: &str) -> prometheus::Result<Self> {
        Self::with_outcomes(name, help, 1)
    }

    fn with_outcomes(name: &str, help: &str, outcomes: usize) -> prometheus::Result<Self> {
        let empty =
            Histogram::new_with_max(MAX_MICROS, 2).map_err(|cause| prometheus::Error::Msg(cause.to_string()))?;
        let series = (0..outcomes).map(|_| Series {
            count: 0,
            sum_millis: 0.0,
            current: empty.clone(),
            previous: empty.clone(),
            since: Instant::now(),
        });
        let labels = Vec::from_iter((outcomes > 1).then(|| "success".into()));
        let desc = Desc::new(name.into(), help.into(), labels, Default::default())?;
        Ok(Self { desc, series: Arc::new(Mutex::new(series.collect())) })
    }

    pub fn observe(&self, success: bool, time: Duration, count: u64) {
        if count > 0
            && let Some(series) = self.series.lock().get_mut(usize::from(!success))
        {
            series.count += count;
            series.sum_millis += time.as_secs_f64() * 1e3 * count as f64;
            series.current.saturating_record_n(time.as_micros() as u64, count.try_into().unwrap_or(u32::MAX));
        }
    }
}

impl Series {
    fn summary(&mut self) -> proto::Summary {
        let recent = self.current.clone() + &self.previous;
        if self.since.elapsed() >= WINDOW {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.reset();
            self.since = Instant::now();
        }
        let mut summary = proto::Summary::default();
        summary.set_sample_count(self.count);
        summary.set_sample_sum(self.sum_millis);
        summary.set_quantile(Vec::from(QUANTILES.map(|rank| {
            let mut quantile = Quantile::default();
            quantile.set_quantile(rank);
            quantile.set_value(if recent.is_empty() { f64::NAN } else { recent.value_at_quantile(rank) as f64 / 1e3 });
            quantile
        })));
        summary
    }
}

impl Collector for Latency {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.desc]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut family = MetricFamily::default();
        family.set_name(self.desc.fq_name.clone());
        family.set_help(self.desc.help.clone());
        family.set_field_type(MetricType::SUMMARY);
        for (series, success) in self.series.lock().iter_mut().zip([true, false]) {
            let labels = self.desc.variable_labels.iter().map(|name| {
                let mut label = LabelPair::default();
                label.set_name(name.clone());
                label.set_value(success.to_string());
                label
            });
            let mut metric = proto::Metric::from_label(labels.collect());
            metric.set_summary(series.summary());
            family.mut_metric().push(metric);
        }
        vec![family]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_is_a_summary_in_milliseconds_with_the_labels_that_dashboards_query() {
        let latency = Latency::new("add", "help").unwrap();
        latency.observe(true, Duration::from_micros(100), 3);
        latency.observe(true, Duration::from_micros(200), 1);
        let text = prometheus::TextEncoder::new().encode_to_string(&latency.collect()).unwrap();
        let lines = [
            r#"add{success="true",quantile="0.5"} 0.1"#,
            r#"add{success="true",quantile="1"} 0.2"#,
            r#"add_count{success="true"} 4"#,
            r#"add_count{success="false"} 0"#,
        ];
        assert!(lines.iter().all(|line| text.lines().any(|found| found == *line)), "{text}");
    }
}
