//! Commits to somebody else's Iceberg REST catalog what has been committed to the store.

use std::time::Duration;

use geminga_node::{Dialer, http_client};
use http::{Method, StatusCode, Uri, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::Iceberg;
use super::iceberg::OWNER_PROPERTY;
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(10);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A table is known there as `tenant.namespace.topic`.
pub struct RestCatalog {
    dialer: Dialer,
    address: String,
    /// The URL's path, up to `/v1`.
    base: String,
    warehouse: Option<String>,
    /// What follows `/v1` in every path, as the catalog's configuration says.
    prefix: OnceCell<String>,
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The levels of the namespace, its path, and the table's name, of `tenant/namespace/topic`.
fn split(name: &str) -> (Vec<&str>, String, &str) {
    let (namespace, table) = name.rsplit_once('/').unwrap_or(("", name));
    (namespace.split('/').collect(), format!("/namespaces/{}", escape(&namespace.replace('/', "\x1f"))), table)
}

fn items<'a>(metadata: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    metadata[list].as_array().into_iter().flatten()
}

impl RestCatalog {
    /// Makes no request. The dialer has the token, if there is one.
    pub fn new(url: &str, warehouse: Option<String>, dialer: Dialer) -> Result<Self, Error> {
        let invalid = || Error::Invalid(format!("{url:.300?} is not a URL such as https://catalog.example.com/api"));
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        let is_tls = uri.scheme_str() == Some("https");
        if !(is_tls || uri.scheme_str() == Some("http")) || uri.query().is_some() || url.contains('@') {
            return Err(invalid());
        }
        let address =
            format!("{}:{}", uri.host().ok_or_else(invalid)?, uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 }));
        let base = format!("{}/v1", uri.path().trim_end_matches('/'));
        Ok(Self { dialer: dialer.for_scheme(is_tls), address, base, warehouse, prefix: OnceCell::new() })
    }

    /// Brings the catalog's table up to ours. One of that name that is not ours is left alone, and is an error.
    pub async fn follow(&self, name: &str, table: &Iceberg) -> Result<(), Error> {
        let (levels, namespace, local) = split(name);
        let path = format!("{namespace}/tables/{}", escape(local));
        let ours = serde_json::to_value(table.metadata()).map_err(|cause| Error::Corrupt(cause.to_string()))?;
        if let Some(loaded) = self.call(Method::GET, &path, Value::Null, Some(StatusCode::NOT_FOUND)).await? {
            let theirs = &loaded["metadata"];
            if theirs["properties"][OWNER_PROPERTY] != table.folder() {
                return Err(Error::Invalid(format!(
                    "the REST catalog has another table named {name:?}: drop that one"
                )));
            }
            if let Some(updates) = updates(theirs, &ours) {
                let current = Some(&theirs["current-snapshot-id"]).filter(|id| **id != -1);
                let requirements = json!([
                    {"type": "assert-table-uuid", "uuid": ours["table-uuid"]},
                    {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": current},
                    {"type": "assert-current-schema-id", "current-schema-id": theirs["current-schema-id"]},
                ]);
                if !updates.is_empty() {
                    let identifier = json!({"namespace": levels, "name": local});
                    let body = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
                    self.call(Method::POST, &path, body, None).await?;
                }
                return Ok(());
            }
            if theirs["table-uuid"] == ours["table-uuid"] && theirs["location"] == ours["location"] {
                return Err(Error::Invalid(format!(
                    "the REST catalog's table {name:?} has commits that are not ours: drop it there, without purging"
                )));
            }
            self.forget(name, table.folder()).await?;
        }
        for depth in 1..=levels.len() {
            let body = json!({"namespace": levels[..depth], "properties": {}});
            self.call(Method::POST, "/namespaces", body, Some(StatusCode::CONFLICT)).await?;
        }
        // Creating the table instead would number its columns anew.
        let body = json!({"name": local, "metadata-location": table.metadata_url()});
        self.call(Method::POST, &format!("{namespace}/register"), body, None).await.map(drop)
    }

    /// Drops the catalog's table, if it is the one in this folder. No file goes with it.
    pub async fn forget(&self, name: &str, folder: &str) -> Result<(), Error> {
        let (_, namespace, local) = split(name);
        let (path, absent) = (format!("{namespace}/tables/{}", escape(local)), Some(StatusCode::NOT_FOUND));
        let loaded = self.call(Method::GET, &path, Value::Null, absent).await?;
        if loaded.is_some_and(|it| it["metadata"]["properties"][OWNER_PROPERTY] == folder) {
            self.call(Method::DELETE, &format!("{path}?purgeRequested=false"), Value::Null, absent).await?;
        }
        Ok(())
    }

    /// The answer, or none if it has the status that is `expected`.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Value,
        expected: Option<StatusCode>,
    ) -> Result<Option<Value>, Error> {
        let configure = async || {
            let query = self.warehouse.as_ref().map(|it| format!("?warehouse={}", escape(it))).unwrap_or_default();
            let config =
                self.send(Method::GET, &format!("/config{query}"), Value::Null, None).await?.unwrap_or_default();
            let prefix = config["overrides"]["prefix"].as_str().or(config["defaults"]["prefix"].as_str());
            Ok::<_, Error>(prefix.filter(|it| !it.is_empty()).map(|it| format!("/{it}")).unwrap_or_default())
        };
        let prefix = self.prefix.get_or_try_init(configure).await?;
        self.send(method, &format!("{prefix}{path}"), body, expected).await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Value,
        expected: Option<StatusCode>,
    ) -> Result<Option<Value>, Error> {
        let failed = |cause: String| Error::Retry(format!("the REST catalog failed {method} {path}: {cause}"));
        let request = http::Request::builder()
            .method(&method)
            .uri(format!("{}{path}", self.base))
            .header(header::CONTENT_TYPE, "application/json")
            .body(if body.is_null() { bytes::Bytes::new() } else { body.to_string().into() })
            .map_err(|cause| failed(cause.to_string()))?;
        let sent = tokio::time::timeout(TIMEOUT, http_client::send(&self.dialer, &self.address, request)).await;
        let reply =
            sent.map_err(|_| failed(format!("no answer within {TIMEOUT:?}")))?.map_err(|it| failed(it.to_string()))?;
        let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        match reply.status() {
            status if status.is_success() => Ok(Some(answer)),
            status if Some(status) == expected => Ok(None),
            status => Err(failed(format!("{status} {:.300}", answer["error"]["message"].as_str().unwrap_or_default()))),
        }
    }
}

/// What turns their metadata into ours; none if theirs is not an earlier state of it.
fn updates(theirs: &Value, ours: &Value) -> Option<Vec<Value>> {
    let number = |of: &Value, name: &str| of[name].as_i64().unwrap_or(-1);
    let has = |of: &Value, list, id, item: &Value| items(of, list).any(|it| number(it, id) == number(item, id));
    let reached = number(theirs, "last-sequence-number");
    let oldest = items(ours, "snapshots").map(|it| number(it, "sequence-number")).min().unwrap_or(0);
    let stale: Vec<_> = items(theirs, "snapshots").filter(|it| !has(ours, "snapshots", "snapshot-id", it)).collect();
    if ["table-uuid", "location"].iter().any(|name| theirs[name] != ours[name])
        || stale.iter().any(|it| number(it, "sequence-number") >= oldest)
        || number(theirs, "last-column-id") > number(ours, "last-column-id")
    {
        return None;
    }
    let mut schemas: Vec<_> = items(ours, "schemas").filter(|it| !has(theirs, "schemas", "schema-id", it)).collect();
    schemas.sort_by_key(|it| number(it, "schema-id"));
    let add = |schema| json!({"action": "add-schema", "schema": schema, "last-column-id": ours["last-column-id"]});
    let mut updates: Vec<_> = schemas.into_iter().map(add).collect();
    if theirs["current-schema-id"] != ours["current-schema-id"] {
        updates.push(json!({"action": "set-current-schema", "schema-id": ours["current-schema-id"]}));
    }
    let mut snapshots: Vec<_> = items(ours, "snapshots").filter(|it| number(it, "sequence-number") > reached).collect();
    snapshots.sort_by_key(|it| number(it, "sequence-number"));
    updates.extend(snapshots.iter().map(|it| json!({"action": "add-snapshot", "snapshot": it})));
    if let Some(last) = snapshots.last() {
        let id = &last["snapshot-id"];
        updates.push(json!({"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": id}));
    }
    // Older catalogs take one snapshot to an update.
    updates.extend(stale.iter().map(|it| json!({"action": "remove-snapshots", "snapshot-ids": [it["snapshot-id"]]})));
    Some(updates)
}
