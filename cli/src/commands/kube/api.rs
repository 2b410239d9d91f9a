//! The little of Kubernetes' API that a release needs: listing its StatefulSets and pods, ending a pod, reading a node.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use geminga_node::tls::Trust;
use geminga_node::{Dialer, http_client};
use http::{Method, Request, StatusCode, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::patience::Setback;
use crate::commands::admin::api::encode;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub generation: u64,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// In UTC and whole seconds, so the texts sort by time.
    pub creation_timestamp: String,
    pub deletion_timestamp: Option<String>,
}

/// The first is a StatefulSet's, and the second a pod's, once it is scheduled.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub replicas: u16,
    pub node_name: String,
}

/// The first two are a StatefulSet's, and the others a pod's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: u64,
    pub update_revision: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
}

impl Object {
    pub fn label(&self, key: &str) -> &str {
        self.metadata.labels.get(key).map_or("", String::as_str)
    }

    pub fn is_ending(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether its containers have been running for this long, without a restart.
    pub fn has_run_for(&self, time: Duration) -> bool {
        let age = |container: &Value| {
            let start = humantime::parse_rfc3339(container["state"]["running"]["startedAt"].as_str()?).ok()?;
            SystemTime::now().duration_since(start).ok()
        };
        let containers = &self.status.container_statuses;
        !self.is_ending() && !containers.is_empty() && containers.iter().all(|it| age(it) >= Some(time))
    }

    pub fn is_ready(&self) -> bool {
        !self.is_ending() && self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")
    }
}

pub struct Api {
    address: String,
    dialer: Dialer,
    namespace: String,
    selector: String,
}

impl Api {
    /// `account` has a service account's `ca.crt` and `token`. Only objects that match `selector` are seen.
    pub fn new(address: &str, account: &Path, namespace: &str, selector: &str) -> anyhow::Result<Self> {
        let dialer = Dialer::direct().as_client(Trust::load(Some(&account.join("ca.crt")), None)?);
        let dialer = dialer.with_token_file(account.join("token"))?;
        Ok(Self { address: address.to_owned(), dialer, namespace: encode(namespace), selector: encode(selector) })
    }

    pub async fn sets(&self) -> Result<Vec<Object>, Setback> {
        self.list("apis/apps/v1", "statefulsets").await
    }

    pub async fn pods(&self) -> Result<Vec<Object>, Setback> {
        self.list("api/v1", "pods").await
    }

    pub async fn node(&self, name: &str) -> Result<Object, Setback> {
        self.call(Method::GET, &format!("/api/v1/nodes/{}", encode(name)), Value::Null).await
    }

    /// Asks the disruption budget first, so it takes turns with a drain of a machine.
    pub async fn evict(&self, pod: &Object) -> Result<(), Setback> {
        let (metadata, options) = (json!({ "name": pod.metadata.name }), only(pod));
        let body =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options });
        self.call::<Value>(Method::POST, &format!("{}/eviction", self.path_of(pod)), body).await.map(drop)
    }

    pub async fn delete(&self, pod: &Object) -> Result<(), Setback> {
        self.call::<Value>(Method::DELETE, &self.path_of(pod), only(pod)).await.map(drop)
    }

    fn path_of(&self, pod: &Object) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, encode(&pod.metadata.name))
    }

    async fn list(&self, group: &str, kind: &str) -> Result<Vec<Object>, Setback> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Object>,
        }
        let path = format!("/{group}/namespaces/{}/{kind}?labelSelector={}", self.namespace, self.selector);
        Ok(self.call::<List>(Method::GET, &path, Value::Null).await?.items)
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Value) -> Result<T, Setback> {
        let (address, is_read) = (&self.address, method == Method::GET);
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(if body.is_null() { Bytes::new() } else { body.to_string().into() })?;
        let answer = tokio::time::timeout(CALL_TIMEOUT, http_client::send(&self.dialer, address, request)).await;
        let response = answer.unwrap_or_else(|late| Err(late.into())).map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData => Setback::Lasting(anyhow!("TLS with Kubernetes at {address} has failed: {cause}")),
            _ => Setback::Passing(format!("no answer from Kubernetes at {address}: {cause}")),
        })?;
        let (status, body) = (response.status(), response.body());
        if status.is_success() {
            return Ok(serde_json::from_slice(body).with_context(|| format!("{address} is not Kubernetes' API"))?);
        }
        let body = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let cause = format!("Kubernetes answers {status}: {}", body["message"].as_str().unwrap_or_default());
        Err(match status {
            // The pod has gone meanwhile.
            StatusCode::NOT_FOUND | StatusCode::CONFLICT if !is_read => Setback::Passing(cause),
            StatusCode::TOO_MANY_REQUESTS => Setback::Passing(cause),
            _ if status.is_server_error() => Setback::Passing(cause),
            _ => Setback::Lasting(anyhow!("{cause}; check the service account and its role")),
        })
    }
}

/// Options that spare a successor of the same name.
fn only(pod: &Object) -> Value {
    json!({ "preconditions": { "uid": pod.metadata.uid } })
}
