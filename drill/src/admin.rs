//! What a drill asks of a cluster over its admin API.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_model::{NamespaceName, Quorum, TopicName};
use geminga_node::{Dialer, http_client};
use http::{Method, Request, StatusCode, Uri, header};
use serde_json::json;

use crate::Error;
use crate::local::ClusterUrls;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;
const CONCURRENT_REQUESTS: usize = 8;
const MAX_QUOTED_CHARACTERS: usize = 300;

/// The `host:port` and the path of an `http://` or `https://` URL.
pub(crate) fn split_url(url: &str) -> Result<(String, String), Error> {
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let usual_port = if url.starts_with("https") { 443 } else { 80 };
    let parts = uri.and_then(|uri| {
        Some((format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(usual_port)), uri.path_and_query()?.to_string()))
    });
    parts.ok_or_else(|| Error::Invalid(format!("{url:?} is not an admin URL: write http://host:port, or https://")))
}

/// The body of a successful answer. Follows redirects, by which a broker names a topic's owner.
pub(crate) async fn call(
    dialer: &Dialer,
    method: Method,
    url: &str,
    body: Option<serde_json::Value>,
) -> Result<String, Error> {
    let cannot = |cause: &dyn std::fmt::Display| Error::Failed(format!("{method} {url} failed: {cause}"));
    let body = body.map_or_else(Bytes::new, |body| body.to_string().into());
    let (mut next, dialer) = (url.to_owned(), dialer.clone().for_scheme(url.starts_with("https")));
    for _ in 0..MAX_REDIRECTS {
        let (address, path) = split_url(&next)?;
        let request = Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(body.clone()).map_err(|cause| cannot(&cause))?;
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, http_client::send(&dialer, &address, request)).await;
        let response = answer.map_err(|_| cannot(&"no answer"))?.map_err(|cause| cannot(&cause))?;
        let text = String::from_utf8_lossy(response.body());
        match (response.status(), response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok())) {
            (StatusCode::TEMPORARY_REDIRECT, Some(location)) => next = location.to_owned(),
            (status, _) if status.is_success() => return Ok(text.into_owned()),
            (status, _) => {
                let quoted: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
                return Err(cannot(&format!("{status} {quoted}")));
            }
        }
    }
    Err(cannot(&"too many redirects"))
}

/// A namespace that a run makes for itself, and its topics.
pub(crate) struct Workspace {
    dialer: Dialer,
    api_url: String,
    pub namespace: NamespaceName,
    pub topics: Vec<TopicName>,
}

impl Workspace {
    /// Only chooses names.
    pub fn new(dialer: Dialer, admin_url: &str, tenant: &str, topics: usize) -> Result<Self, Error> {
        let invalid = |cause: geminga_model::Invalid| Error::Invalid(cause.0);
        let namespace =
            NamespaceName::new(tenant, &format!("drill-{:012x}", rand::random::<u64>() >> 16)).map_err(invalid)?;
        let topics = (0..topics).map(|index| format!("{namespace}/t{index}").parse()).collect::<Result<_, _>>();
        let api_url = format!("{}/admin/v2", admin_url.trim_end_matches('/'));
        Ok(Self { dialer, api_url, namespace, topics: topics.map_err(invalid)? })
    }

    /// The same names, in another region.
    fn at(&self, admin_url: &str) -> Self {
        let (dialer, namespace, topics) = (self.dialer.clone(), self.namespace.clone(), self.topics.clone());
        Self { dialer, api_url: format!("{admin_url}/admin/v2"), namespace, topics }
    }

    /// Makes the tenant, the namespace and the topics in each region, and then links them all with each other.
    pub async fn spread(&self, regions: &[ClusterUrls], quorum: Option<Quorum>) -> Result<(), Error> {
        let names = json!(Vec::from_iter(regions.iter().map(|region| &region.name)));
        let sides: Vec<_> = regions.iter().map(|region| self.at(&region.admin_url)).collect();
        for side in &sides {
            let tenant = format!("{}/tenants/{}", side.api_url, self.namespace.tenant());
            call(&self.dialer, Method::PUT, &tenant, Some(json!({"allowedClusters": names}))).await?;
            side.create_namespace().await?;
            side.furnish(quorum).await?;
        }
        for side in &sides {
            call(&self.dialer, Method::POST, &side.url("/replication"), Some(names.clone())).await?;
        }
        Ok(())
    }

    fn url(&self, rest: &str) -> String {
        format!("{}/namespaces/{}{rest}", self.api_url, self.namespace)
    }

    pub async fn create_namespace(&self) -> Result<(), Error> {
        call(&self.dialer, Method::PUT, &self.url(""), None).await.map(drop)
    }

    /// Turns deduplication on, and makes the topics, so that no setting for auto-creation matters.
    pub async fn furnish(&self, quorum: Option<Quorum>) -> Result<(), Error> {
        call(&self.dialer, Method::POST, &self.url("/deduplication"), Some(json!(true))).await?;
        if let Some(quorum) = quorum {
            let policy = json!({
                "bookkeeperEnsemble": quorum.ensemble(),
                "bookkeeperWriteQuorum": quorum.write(),
                "bookkeeperAckQuorum": quorum.ack(),
            });
            call(&self.dialer, Method::POST, &self.url("/persistence"), Some(policy)).await?;
        }
        self.for_each_topic(Method::PUT, "").try_collect::<Vec<_>>().await.map(drop)
    }

    /// A topic that cannot be deleted makes the namespace's deletion fail, which is the error returned.
    pub async fn delete(&self) -> Result<(), Error> {
        self.for_each_topic(Method::DELETE, "?force=true").count().await;
        call(&self.dialer, Method::DELETE, &self.url(""), None).await.map(drop)
    }

    fn for_each_topic(
        &self,
        method: Method,
        query: &'static str,
    ) -> impl futures::Stream<Item = Result<String, Error>> {
        let calls = self.topics.iter().map(move |topic| {
            let url = format!("{}/persistent/{}/{}{query}", self.api_url, self.namespace, topic.local());
            let method = method.clone();
            async move { call(&self.dialer, method, &url, None).await }
        });
        stream::iter(calls).buffer_unordered(CONCURRENT_REQUESTS)
    }

    /// What the cluster says that it runs, if it says.
    pub async fn server_version(&self) -> Option<String> {
        let version = call(&self.dialer, Method::GET, &format!("{}/brokers/version", self.api_url), None).await.ok()?;
        Some(version.trim().trim_matches('"').chars().take(MAX_QUOTED_CHARACTERS).collect())
    }
}
