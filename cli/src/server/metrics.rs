//! Metrics of the process and the build, under the names that Prometheus's own clients use.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use geminga_node::Node;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Gauge, Opts, PullingGauge};
use rustix::process::{Resource, getrlimit};

/// The unit of times in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) fn register(node: &Node, role: &str) {
    let build = Opts::new("geminga_build_info", "Always 1; the labels say what runs")
        .const_label("version", env!("CARGO_PKG_VERSION"))
        .const_label("role", role);
    node.metric(Gauge::with_opts(build)).set(1.0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    node.metric(Gauge::new("process_start_time_seconds", "When the process started, in Unix time"))
        .set(now.as_secs_f64());
    node.metric(Gauge::new("process_max_fds", "Limit of open files"))
        .set(getrlimit(Resource::Nofile).current.map_or(f64::INFINITY, |limit| limit as f64));
    node.metric(Usage::new());
    let own = node.clone();
    node.metric(PullingGauge::new(
        "geminga_ready",
        "1 while /ready says so",
        Box::new(move || u8::from(own.is_ready()).into()),
    ));
}

/// Read from /proc at each scrape.
#[derive(Clone)]
struct Usage {
    cpu: Counter,
    resident: Gauge,
    threads: Gauge,
    open_files: Gauge,
}

impl Usage {
    fn new() -> prometheus::Result<Self> {
        Ok(Self {
            cpu: Counter::new("process_cpu_seconds_total", "User and system time")?,
            resident: Gauge::new("process_resident_memory_bytes", "Resident memory")?,
            threads: Gauge::new("process_threads", "Threads")?,
            open_files: Gauge::new("process_open_fds", "Open files and sockets")?,
        })
    }

    fn parts(&self) -> [&dyn Collector; 4] {
        [&self.cpu, &self.resident, &self.threads, &self.open_files]
    }

    fn refresh(&self) -> Option<()> {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        self.resident.set(field("VmRSS:")?.parse::<f64>().ok()? * 1024.0);
        self.threads.set(field("Threads:")?.parse().ok()?);
        self.open_files.set(fs::read_dir("/proc/self/fd").ok()?.count() as f64);
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;
        self.cpu.inc_by((ticks / TICKS_PER_SECOND - self.cpu.get()).max(0.0));
        Some(())
    }
}

impl Collector for Usage {
    fn desc(&self) -> Vec<&Desc> {
        self.parts().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.refresh().map_or_else(Vec::new, |()| self.parts().into_iter().flat_map(Collector::collect).collect())
    }
}
