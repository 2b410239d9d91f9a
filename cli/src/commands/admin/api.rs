//! Calls to the admin API, and what to tell the user of their outcome.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use geminga_model::{NamespaceName, TopicName};
use http::{Method, Response, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::commands::status::{AdminArgs, plain};
use crate::output;

/// A little more than a broker gives a request.
const TIMEOUT: Duration = Duration::from_secs(60);
const NOT_A_BROKER: &str = "give --admin-url a Geminga broker's URL";

/// The server's reason, and what to do about it.
#[derive(Debug)]
struct Refused {
    status: StatusCode,
    reason: String,
    remedy: &'static str,
}

impl Refused {
    fn new(status: StatusCode, reason: String) -> Self {
        let first_word = reason.split(' ').next().unwrap_or_default().to_lowercase();
        let remedy = match (status, first_word.as_str()) {
            (StatusCode::NOT_FOUND, "tenant") => "see `geminga tenants list`",
            (StatusCode::NOT_FOUND, "namespace") => "see `geminga namespaces list`",
            (StatusCode::NOT_FOUND, "subscription") => "see `geminga subscriptions list`",
            (StatusCode::NOT_FOUND, "stream") => "see `geminga streams list`",
            (StatusCode::NOT_FOUND, "group") => "see `geminga streams groups`",
            (StatusCode::NOT_FOUND, _) => "see `geminga topics list`",
            (StatusCode::UNAUTHORIZED, _) => "give --token-file a valid token, or --client-cert a certificate",
            (StatusCode::FORBIDDEN, "the") => "use another role's credentials, or have the tenant's admin grant this",
            (StatusCode::SERVICE_UNAVAILABLE, _) => "try again, or look for the cause with `geminga status`",
            _ if status.is_server_error() => "see the broker's log",
            _ => "see the command's --help",
        };
        Self { status, reason, remedy }
    }
}

impl Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", plain(self.reason.trim_end_matches('.')), self.remedy)
    }
}

impl std::error::Error for Refused {}

pub fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.status == status)
}

/// Whether the server, or what it needs, is away.
pub fn is_passing(error: &anyhow::Error) -> bool {
    has_status(error, StatusCode::SERVICE_UNAVAILABLE)
        || matches!(error.downcast_ref(), Some(geminga_autorecovery::Error::Unavailable(_)))
}

/// Gives a refusal with this status a remedy of its own.
pub fn advise(status: StatusCode, remedy: &'static str) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |mut error| {
        if let Some(refused) = error.downcast_mut::<Refused>().filter(|refused| refused.status == status) {
            refused.remedy = remedy;
        }
        error
    }
}

/// Text as one part of a path.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub fn namespace_path(namespace: &NamespaceName) -> String {
    format!("/admin/v2/namespaces/{namespace}")
}

/// What follows the prefix of any route about a topic.
pub fn topic_parts(topic: &TopicName) -> String {
    format!("{}/{}/{}", topic.domain().as_str(), topic.namespace(), encode(topic.local()))
}

pub fn topic_path(topic: &TopicName) -> String {
    format!("/admin/v2/{}", topic_parts(topic))
}

impl AdminArgs {
    /// A call that succeeded. A null body is none. The server's warnings go to stderr.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> anyhow::Result<Response<Bytes>> {
        #[derive(Deserialize)]
        struct Refusal {
            reason: String,
        }
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let response = self.client.send(method, path, body, TIMEOUT).await?;
        let status = response.status();
        if !status.is_success() {
            return Err(match serde_json::from_slice(response.body()) {
                Ok(Refusal { reason }) => Refused::new(status, reason).into(),
                Err(_) => anyhow!("the server answers {status}, and gives no reason; {NOT_A_BROKER}"),
            });
        }
        for warning in response.headers().get_all(header::WARNING) {
            let warning = String::from_utf8_lossy(warning.as_bytes());
            output::note(format_args!("warning: {}", plain(warning.trim_start_matches("299 - ").trim_matches('"'))));
        }
        Ok(response)
    }

    /// A call without a body, for its effect.
    pub(super) async fn act(&self, method: Method, path: &str) -> anyhow::Result<()> {
        self.call(method, path, Value::Null).await.map(drop)
    }

    /// An empty answer reads as null.
    pub(super) async fn ask<T: DeserializeOwned>(&self, method: Method, path: &str) -> anyhow::Result<T> {
        let body = self.call(method, path, Value::Null).await?.into_body();
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body[..] })
            .map_err(|cause| anyhow!("cannot read the server's answer: {}; {NOT_A_BROKER}", plain(&cause.to_string())))
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.ask(Method::GET, path).await
    }

    /// Zero for a topic that is not partitioned.
    pub(super) async fn partition_count(&self, topic: &TopicName) -> anyhow::Result<u32> {
        #[derive(Deserialize)]
        struct Metadata {
            partitions: u16,
        }
        Ok(self.get::<Metadata>(&format!("{}/partitions", topic_path(topic))).await?.partitions.into())
    }

    /// A topic's partitions, or else the topic itself.
    pub(super) async fn parts(&self, topic: &TopicName) -> anyhow::Result<Vec<TopicName>> {
        Ok(match self.partition_count(topic).await? {
            0 => vec![topic.clone()],
            count => (0..count).map(|index| topic.partition(index)).collect(),
        })
    }

    /// Says what a change did.
    pub fn done(&self, text: String) -> anyhow::Result<()> {
        if self.json { output::json(&json!({ "done": text })) } else { output::line(plain(&text)) }
    }

    /// Prints the document with `--json`, and otherwise the rows.
    pub fn show<const N: usize>(
        &self,
        document: &impl serde::Serialize,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> anyhow::Result<()> {
        if self.json { output::json(document) } else { table(heading, rows) }
    }

    /// Prints names one to a line, for `xargs` and `while read`.
    pub(super) fn names(&self, mut names: Vec<String>) -> anyhow::Result<()> {
        names.sort();
        if self.json { output::json(&names) } else { names.iter().try_for_each(|name| output::line(plain(name))) }
    }
}

/// A table whose cells may hold users' text.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> anyhow::Result<()> {
    output::table(heading, rows.into_iter().map(|row| row.map(|cell| plain(&cell))))
}
