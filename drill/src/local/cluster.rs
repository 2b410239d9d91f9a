//! Starts, signals and waits for the nodes of one directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ports::Reservation;
use super::process::{self, Process, ProcessTable};
use super::{Error, Layout, Lifetime, Node, Role, Selector, Shape, Signal, State, health};

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a node has to end after SIGTERM before it is killed, and again after that.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const LOG_TAIL_BYTES: u64 = 16 << 10;
const LOG_TAIL_LINES: usize = 15;

/// A directory with `cluster.json`, `data/` and `logs/`, and the processes that run from it.
#[derive(Debug)]
pub struct Cluster {
    /// A node's flags may be changed while it is stopped. They are saved when it starts.
    pub layout: Layout,
    dir: PathBuf,
    lifetime: Lifetime,
    children: BTreeMap<String, Child>,
    _reservation: Reservation,
}

impl Cluster {
    /// Makes the directory, and chooses ports for nodes that will run `binary`. Starts nothing.
    pub fn plan(binary: &Path, dir: &Path, shape: &Shape, lifetime: Lifetime) -> Result<Self, Error> {
        shape.check()?;
        fs::create_dir_all(dir).map_err(Error::io(format!("create {}", dir.display())))?;
        let dir = PathBuf::from(absolute(dir)?);
        if Layout::path(&dir).exists() {
            return Err(Error::Invalid(format!("{} already holds a cluster; use another directory", dir.display())));
        }
        let reservation = Reservation::take(shape.ports_needed())?;
        let mut layout = shape.lay_out(&absolute(binary)?, &dir, &reservation.ports);
        // Left alone, every node would take the machine for its own, and pay for handing tasks between idle threads.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores / (shape.zones * shape.brokers_per_zone)).max(1);
        layout.nodes.iter_mut().for_each(|node| node.set_flag("--threads", threads));
        Ok(Self { layout, dir, lifetime, children: BTreeMap::new(), _reservation: reservation })
    }

    /// Turns on TLS and authentication, with secrets of its own, before a planned cluster first starts.
    pub fn secure(&mut self) -> Result<(), Error> {
        super::secrets::secure(&mut self.layout, &self.dir)
    }

    /// The cluster that a directory's `cluster.json` describes, running or not.
    pub fn open(dir: &Path, lifetime: Lifetime) -> Result<Self, Error> {
        let layout = Layout::read(dir)?;
        let dir = PathBuf::from(absolute(dir)?);
        if let Some(outside) = layout.nodes.iter().flat_map(|node| &node.data_dir).find(|path| !path.starts_with(&dir))
        {
            return Err(Error::Invalid(format!(
                "{} was moved or copied: its nodes keep their data in places such as {}; use the original directory",
                dir.display(),
                outside.display()
            )));
        }
        Ok(Self { layout, dir, lifetime, children: BTreeMap::new(), _reservation: Reservation::default() })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where a node that is started here writes its log.
    pub fn log_path(&self, node: &Node) -> PathBuf {
        self.dir.join("logs").join(format!("{}.log", node.name))
    }

    /// The selected nodes that have a process, each with its present pid.
    pub fn running(&self, selector: &Selector) -> Result<Vec<Node>, Error> {
        let found = self.processes(selector)?.into_iter();
        Ok(found.map(|(node, process)| Node { pid: Some(process.pid), ..node.clone() }).collect())
    }

    /// Every node, with its present pid and its state.
    pub async fn states(&self) -> Result<Vec<(Node, State)>, Error> {
        let (running, dialer) = (self.running(&Selector::All)?, self.layout.dialer()?);
        let states = self.layout.nodes.iter().map(async |node| match running.iter().find(|r| r.name == node.name) {
            Some(node) => (node.clone(), health::probe(&dialer, node).await),
            None => (Node { pid: None, ..node.clone() }, State::Down),
        });
        Ok(futures::future::join_all(states).await)
    }

    /// Starts every node and waits until all are ready. On failure it kills them again.
    pub async fn up(&mut self) -> Result<(), Error> {
        self.require_stopped()?;
        let starting = async {
            self.start(&Selector::All)?;
            self.wait_for(&Selector::All, State::Ready).await?;
            super::region::register_clusters(&self.layout).await?;
            super::region::introduce_regions(&self.layout).await
        };
        let outcome = starting.await;
        if outcome.is_err()
            && let Err(error) = self.kill(&Selector::All).await
        {
            tracing::warn!("{error}");
        }
        outcome
    }

    /// Fails, with the remedy, if any node runs.
    pub fn require_stopped(&self) -> Result<(), Error> {
        match self.processes(&Selector::All)?.len() {
            0 => Ok(()),
            count => Err(Error::Invalid(format!(
                "the cluster in {0} is running ({count} of {1} nodes); stop it with `geminga local down --dir {0}`, \
                 or start its missing nodes with `geminga local start`",
                self.dir.display(),
                self.layout.nodes.len()
            ))),
        }
    }

    /// Starts the selected nodes that are down, and returns their names. Does not wait for them.
    pub fn start(&mut self, selector: &Selector) -> Result<Vec<String>, Error> {
        let running = self.running(selector)?;
        let mut down: Vec<Node> = self.layout.select(selector)?.into_iter().cloned().collect();
        down.retain(|node| running.iter().all(|other| other.name != node.name));
        self.reap();
        let spawned = down.iter().try_for_each(|node| {
            let child = self.spawn(node).map_err(Error::io(format!("start {} as {:?}", node.name, node.argv)))?;
            self.children.insert(node.name.clone(), child);
            Ok(())
        });
        spawned.and(self.save())?;
        Ok(down.into_iter().map(|node| node.name).collect())
    }

    /// Waits up to two minutes for each selected node to reach `state`. Fails as soon as one of them ends.
    pub async fn wait_for(&mut self, selector: &Selector, state: State) -> Result<(), Error> {
        let (deadline, dialer) = (Instant::now() + START_TIMEOUT, self.layout.dialer()?);
        let nodes: Vec<Node> = self.layout.select(selector)?.into_iter().cloned().collect();
        let processes: BTreeMap<_, _> =
            self.processes(selector)?.into_iter().map(|(node, process)| (node.name.clone(), process)).collect();
        let mut behind = nodes.iter().peekable();
        loop {
            if let Some(node) = nodes.iter().find(|node| !processes.get(&node.name).is_some_and(|p| p.is_alive())) {
                let status = self.children.remove(&node.name).and_then(|mut child| child.try_wait().ok()?);
                return Err(self.blame(node, status.map_or("is not running".into(), |s| format!("ended ({s})"))));
            }
            let Some(node) = behind.peek() else { return Ok(()) };
            let now = health::probe(&dialer, node).await;
            if now >= state {
                behind.next();
            } else if Instant::now() >= deadline {
                return Err(self.blame(node, format!("is still {now} after {} s", START_TIMEOUT.as_secs())));
            } else {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Waits until the selected nodes are ready, or else answer if they cannot be ready while others are down.
    /// Returns what those are waiting for.
    pub async fn wait_settled(&mut self, selector: &Selector) -> Result<Option<&'static str>, Error> {
        self.wait_for(selector, State::Waiting).await?;
        let states = self.states().await?;
        let selected = || self.layout.nodes.iter().filter(|node| selector.matches(node));
        let lack = selected().find_map(|node| health::lack(node, &states));
        let able = selected().filter(|node| health::lack(node, &states).is_none()).map(|node| node.name.clone());
        self.wait_for(&Selector::Nodes(able.collect()), State::Ready).await?;
        Ok(lack)
    }

    /// Signals the selected nodes that run, such as with `STOP` or `CONT`, and returns their names.
    pub fn signal(&self, selector: &Selector, signal: Signal) -> Result<Vec<String>, Error> {
        let targets = self.processes(selector)?;
        send(&targets, signal)?;
        Ok(names(&targets))
    }

    /// Kills the selected nodes at one moment, waits until they are gone, and returns the names of those that ran.
    pub async fn kill(&mut self, selector: &Selector) -> Result<Vec<String>, Error> {
        self.end(selector, &[Signal::KILL]).await
    }

    /// As [`Self::kill`], but by SIGTERM, so that they hand over their work. One that takes 30 s is killed.
    pub async fn terminate(&mut self, selector: &Selector) -> Result<Vec<String>, Error> {
        self.end(selector, &[Signal::TERM, Signal::KILL]).await
    }

    /// Terminates every node, each role before those that it needs.
    pub async fn down(&mut self) -> Result<Vec<String>, Error> {
        let mut stopped = Vec::new();
        for &role in Role::ALL.iter().rev() {
            stopped.extend(self.terminate(&Selector::Role(role)).await?);
        }
        Ok(stopped)
    }

    async fn end(&mut self, selector: &Selector, signals: &[Signal]) -> Result<Vec<String>, Error> {
        let targets = self.processes(selector)?;
        let survivor = || targets.iter().find(|(_, process)| process.is_alive());
        for &signal in signals {
            send(&targets, signal)?;
            // A paused process acts on SIGTERM only once it runs again.
            send(&targets, Signal::CONT)?;
            let deadline = Instant::now() + STOP_TIMEOUT;
            while survivor().is_some() && Instant::now() < deadline {
                sleep(POLL_INTERVAL).await;
            }
        }
        if let Some((node, process)) = survivor() {
            return Err(self.blame(node, format!("(pid {}) has outlived SIGKILL; check its disk", process.pid)));
        }
        let ended = names(&targets);
        self.reap();
        self.save()?;
        Ok(ended)
    }

    fn processes(&self, selector: &Selector) -> Result<Vec<(&Node, Process)>, Error> {
        let table = ProcessTable::read().map_err(Error::io("list processes in /proc, which local clusters need"))?;
        let mut found = Vec::new();
        for node in self.layout.select(selector)? {
            // For a moment after it starts, a child does not show its command line yet.
            let child = self.children.get(&node.name).and_then(|child| Process::living(child.id()));
            let others = table.running(&node.argv).iter().copied().filter(|&process| Some(process) != child);
            found.extend(child.into_iter().chain(others).map(|process| (node, process)));
        }
        Ok(found)
    }

    /// A child is forgotten as it is reaped, since only until then is its pid sure to be its own.
    fn reap(&mut self) {
        self.children.retain(|_, child| matches!(child.try_wait(), Ok(None)));
    }

    fn spawn(&self, node: &Node) -> io::Result<Child> {
        fs::create_dir_all(self.dir.join("logs"))?;
        let log = File::options().create(true).append(true).open(self.log_path(node))?;
        process::spawn(&node.argv, log, self.lifetime)
    }

    fn save(&mut self) -> Result<(), Error> {
        let running = self.running(&Selector::All)?;
        for node in &mut self.layout.nodes {
            node.pid = running.iter().find(|other| other.name == node.name).and_then(|other| other.pid);
        }
        self.layout.write(&self.dir)
    }

    fn blame(&self, node: &Node, what: String) -> Error {
        let log = self.log_path(node);
        let tail = tail(&log).unwrap_or_else(|cause| format!("(cannot be read: {cause})"));
        Error::Node { node: node.name.clone(), what, log, tail }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.lifetime == Lifetime::WithParent {
            self.children.values_mut().for_each(|child| drop(child.kill()));
            self.children.values_mut().for_each(|child| drop(child.wait()));
        }
    }
}

fn send(targets: &[(&Node, Process)], signal: Signal) -> Result<(), Error> {
    targets.iter().try_for_each(|(node, process)| {
        process.signal(signal).map_err(Error::io(format!("signal {} (pid {})", node.name, process.pid)))
    })
}

fn names(targets: &[(&Node, Process)]) -> Vec<String> {
    let mut names: Vec<_> = targets.iter().map(|(node, _)| node.name.clone()).collect();
    names.dedup();
    names
}

fn absolute(path: &Path) -> Result<String, Error> {
    let path = path.canonicalize().map_err(Error::io(format!("find {}", path.display())))?;
    let unfit = |path| Error::Invalid(format!("the path {path:?} is not UTF-8, as cluster.json needs; use another"));
    path.into_os_string().into_string().map_err(unfit)
}

fn tail(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let skipped = text.lines().count().saturating_sub(LOG_TAIL_LINES);
    Ok(text.lines().skip(skipped).map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n"))
}
