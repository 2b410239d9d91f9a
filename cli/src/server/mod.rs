//! What every server command does around its role: listen, report, and stop when told to.

mod args;
mod late_routes;
mod listeners;
mod metrics;
mod objects;
mod or_command;
mod security;
mod zone;

use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use axum::Router;
use geminga_node::{Dialer, Listener, Node};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use args::{MetastoreArgs, ProcessArgs, RoleArgs};
pub use late_routes::LateRoutes;
pub use listeners::ListenerArgs;
pub use objects::ObjectArgs;
pub use or_command::ServerOr;
pub use security::{AccessArgs, NodeTlsArgs, role};

/// How long a role has to hand over its work after a signal.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const SIGNAL_ECHO_TIME: Duration = Duration::from_secs(1);

/// One thread means a runtime that never hands a task to another. `None` is a thread for each core.
pub fn runtime(threads: Option<NonZeroU16>) -> anyhow::Result<Runtime> {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let built = match threads.map_or_else(cores, |threads| threads.get().into()) {
        1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    };
    built.context("cannot start the runtime")
}

/// The usual soft limit, 1024, is fewer than a broker's connections or a bookie's files.
pub fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit of open files from {}: {cause}", current.unwrap_or(u64::MAX));
    }
}

/// SIGTERM and SIGINT. From its creation on, they no longer end the process by themselves.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn catch() -> anyhow::Result<Self> {
        let catch = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self { terminate: catch(SignalKind::terminate())?, interrupt: catch(SignalKind::interrupt())? })
    }

    /// The name of the next one.
    pub async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }

    /// The next one that is not an echo of the last: `timeout`, for one, signals a process and then its group.
    async fn another(&mut self) -> &'static str {
        let last = Instant::now();
        loop {
            let signal = self.next().await;
            if last.elapsed() > SIGNAL_ECHO_TIME {
                return signal;
            }
        }
    }
}

/// A process that already answers `/metrics`, `/live` and `/ready`, and has yet to run its role.
pub struct Server {
    pub node: Node,
    pub http_url: String,
    pub plain_http_url: Option<String>,
    signals: StopSignals,
}

impl Server {
    pub fn start(role: &str, name: &str, dialer: Dialer, http: Listener, routes: Router) -> anyhow::Result<Self> {
        let signals = StopSignals::catch()?;
        let node = Node::new(dialer);
        metrics::register(&node, role);
        let (http_url, plain_http_url) = http.http_urls();
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!("geminga {version} {role} {name:?} is starting; metrics are at {http_url}/metrics");
        tokio::spawn(node.clone().serve_http(http, routes));
        Ok(Self { node, http_url, plain_http_url, signals })
    }

    /// Runs a role until it returns. A signal cancels `node.shutdown`, and a second one, or 20 s, ends the wait.
    pub async fn run(mut self, role: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> anyhow::Result<()> {
        let mut role = tokio::spawn(role);
        tokio::select! {
            ended = &mut role => return ended?,
            signal = self.signals.next() => tracing::info!("stopping on {signal}"),
        }
        self.node.set_ready(false);
        self.node.shutdown.cancel();
        tokio::select! {
            ended = role => ended?.inspect(|()| tracing::info!("stopped")),
            signal = self.signals.another() => bail!("stopped at once on a second signal, {signal}"),
            () = tokio::time::sleep(SHUTDOWN_TIMEOUT) => bail!(
                "stopped after {} s without finishing the handover; the cluster treats that as a crash",
                SHUTDOWN_TIMEOUT.as_secs()
            ),
        }
    }
}
