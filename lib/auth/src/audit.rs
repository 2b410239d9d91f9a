//! The audit log: a line of JSON for each change through the admin API, and for each refusal.
//!
//! The two kinds have files of their own, so that no flood of refusals pushes a change out.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use prometheus::IntCounter;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::Error;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Beside the one that is being written.
const OLD_FILES: u32 = 7;
const MAX_QUEUED_LINES: usize = 4096;
/// An answer is held this long for its line to reach the disk.
const SYNC_PATIENCE: Duration = Duration::from_secs(5);
const MAX_REFUSALS_PER_SECOND: u32 = 1000;
const MAX_TEXT_CHARS: usize = 1024;
/// A change with a longer path and query is refused, since it could not be recorded.
pub(crate) const MAX_TARGET_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 4 << 10;
/// A parameter, or a field of a body, whose name has one of these is not recorded.
const SECRET_NAMES: &[&str] = &["secret", "credential", "password", "token", "authenticationparameters"];

#[derive(Serialize)]
pub(crate) struct Entry {
    time: String,
    role: Option<String>,
    address: SocketAddr,
    action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Value>,
    /// Refusals since the last line that have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<u64>,
}

impl Entry {
    pub fn new(role: Option<&str>, address: SocketAddr, action: &str) -> Self {
        let (time, role) = (humantime::format_rfc3339_millis(SystemTime::now()).to_string(), role.map(String::from));
        let action = format!("{action:.MAX_TEXT_CHARS$}");
        Self { time, role, address, action, status: None, reason: None, body: None, omitted: None }
    }

    /// For a request that may change something. Padding in it hides nothing.
    pub fn of_change(role: Option<&str>, address: SocketAddr, head: &http::request::Parts, body: &[u8]) -> Self {
        let shown = |pair: &str| match pair.split_once('=') {
            Some((name, _)) if is_secret(name) => format!("{name}=(secret)"),
            _ => pair.to_owned(),
        };
        let query =
            head.uri.query().map(|query| format!("?{}", query.split('&').map(shown).collect::<Vec<_>>().join("&")));
        let action = action_of(head) + &query.unwrap_or_default();
        Self { action, ..Self::new(role, address, "") }.with_body(body)
    }

    pub fn answered(self, status: http::StatusCode) -> Self {
        Self { status: Some(status.as_u16()), ..self }
    }

    pub fn because(self, reason: &str) -> Self {
        Self { reason: Some(format!("{reason:.MAX_TEXT_CHARS$}")), ..self }
    }

    pub fn with_body(self, body: &[u8]) -> Self {
        let parsed = serde_json::from_slice(body).ok().map(without_secrets);
        let shown = || {
            parsed
                .filter(|it| it.to_string().len() <= MAX_BODY_BYTES)
                .unwrap_or_else(|| format!("({} bytes)", body.len()).into())
        };
        Self { body: (!body.is_empty()).then(shown), ..self }
    }

    fn line(&self) -> String {
        serde_json::to_string(self).expect("an entry has only text for keys")
    }
}

/// The method and the path, as routes read it.
pub(crate) fn action_of(head: &http::request::Parts) -> String {
    let parts: Vec<_> = head.uri.path().split('/').filter(|part| !part.is_empty()).collect();
    format!("{} /{}", head.method, parts.join("/"))
}

fn is_secret(name: &str) -> bool {
    SECRET_NAMES.iter().any(|part| name.to_lowercase().contains(part))
}

/// Lists in bodies are sets, so what one repeats goes too.
fn without_secrets(value: Value) -> Value {
    let shown = |(name, value): (String, Value)| {
        let value = if !value.is_null() && is_secret(&name) { "(secret)".into() } else { without_secrets(value) };
        (name, value)
    };
    let mut seen = HashSet::new();
    match value {
        Value::Object(fields) => fields.into_iter().map(shown).collect(),
        Value::Array(items) => items
            .into_iter()
            .filter(|it| it.as_str().is_none_or(|text| seen.insert(text.to_owned())))
            .map(without_secrets)
            .collect(),
        other => other,
    }
}

/// A line, and whom to tell once it is synced.
type Queued = (String, Option<oneshot::Sender<()>>);

pub(crate) struct Audit {
    /// For changes, and for refusals. Without them, lines go to the process's log.
    files: Option<[mpsc::Sender<Queued>; 2]>,
    flood: Mutex<Flood>,
    missing: IntCounter,
}

struct Flood {
    second: Instant,
    written: u32,
    omitted: u64,
}

impl Audit {
    /// `missing` counts the entries that are not where they belong.
    pub fn start(dir: Option<&Path>, missing: IntCounter) -> Result<Self, Error> {
        let open = |dir: &Path| {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            let start = |name| Writer::start(dir.join(name), MAX_FILE_BYTES, missing.clone());
            io::Result::Ok([start("changes.jsonl")?, start("refusals.jsonl")?])
        };
        let files =
            dir.map(|dir| open(dir).map_err(|cause| Error::DataDir { path: dir.to_owned(), cause })).transpose()?;
        Ok(Self { files, flood: Mutex::new(Flood { second: Instant::now(), written: 0, omitted: 0 }), missing })
    }

    /// Returns once the line is on the disk, or else in the process's log.
    pub async fn change(&self, entry: Entry) {
        let (line, (synced, is_synced)) = (entry.line(), oneshot::channel());
        let Some([changes, _]) = &self.files else { return tracing::info!(target: "audit", "{line}") };
        let writing = async { changes.send((line.clone(), Some(synced))).await.ok().and(is_synced.await.ok()) };
        if tokio::time::timeout(SYNC_PATIENCE, writing).await.ok().flatten().is_none() {
            self.missing.inc();
            tracing::error!(target: "audit", "the audit log has not taken this change: {line}");
        }
    }

    /// Never waits. What is too much is counted in the next line.
    pub fn refusal(&self, entry: Entry) {
        let mut flood = self.flood.lock();
        if flood.second.elapsed() >= Duration::from_secs(1) {
            (flood.second, flood.written) = (Instant::now(), 0);
        }
        let line = || Entry { omitted: Some(flood.omitted).filter(|&count| count > 0), ..entry }.line();
        let is_written = match &self.files {
            _ if flood.written >= MAX_REFUSALS_PER_SECOND => false,
            Some([_, refusals]) => refusals.try_send((line(), None)).is_ok(),
            None => (tracing::info!(target: "audit", "{}", line()), true).1,
        };
        (flood.written, flood.omitted) =
            if is_written { (flood.written + 1, 0) } else { (flood.written, flood.omitted + 1) };
        self.missing.inc_by(u64::from(!is_written));
    }
}

pub(crate) struct Writer {
    path: PathBuf,
    max_bytes: u64,
}

impl Writer {
    pub fn start(path: PathBuf, max_bytes: u64, missing: IntCounter) -> io::Result<mpsc::Sender<Queued>> {
        let (writer, (sender, mut queue)) = (Self { path, max_bytes }, mpsc::channel::<Queued>(MAX_QUEUED_LINES));
        writer.open()?;
        std::thread::Builder::new().name("audit".into()).spawn(move || {
            let mut batch = Vec::new();
            while queue.blocking_recv_many(&mut batch, MAX_QUEUED_LINES) > 0 {
                let (lines, waiting): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let waiting: Vec<_> = waiting.into_iter().flatten().collect();
                match writer.append(&(lines.join("\n") + "\n"), !waiting.is_empty()) {
                    Ok(()) => waiting.into_iter().for_each(|synced| _ = synced.send(())),
                    Err(cause) => {
                        missing.inc_by((lines.len() - waiting.len()) as u64);
                        tracing::error!("cannot write {}: {cause}", writer.path.display());
                    }
                }
            }
        })?;
        Ok(sender)
    }

    /// For each batch, so that whoever collects the file may move it away.
    fn open(&self) -> io::Result<File> {
        OpenOptions::new().create(true).append(true).read(true).mode(0o600).open(&self.path)
    }

    fn append(&self, lines: &str, must_sync: bool) -> io::Result<()> {
        if fs::metadata(&self.path).is_ok_and(|file| file.len() >= self.max_bytes) {
            let old = |number: u32| self.path.with_extension(format!("{number}.jsonl"));
            (1..OLD_FILES).rev().for_each(|number| drop(fs::rename(old(number), old(number + 1))));
            fs::rename(&self.path, old(1))?;
        }
        let (mut file, mut last) = (self.open()?, [b'\n']);
        let size = file.metadata()?.len();
        file.read_at(&mut last, size.saturating_sub(1))?;
        // A crash or a full disk may have cut the last line short.
        file.write_all(if last == [b'\n'] { b"" } else { b"\n" })?;
        file.write_all(lines.as_bytes())?;
        if must_sync {
            file.sync_data()?;
            self.path.parent().filter(|_| size == 0).map_or(Ok(()), |dir| File::open(dir)?.sync_all())?;
        }
        Ok(())
    }
}
