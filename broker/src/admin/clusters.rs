//! The records of this cluster and of those that it knows.

use geminga_admin::shape::{Field, Shape};
use geminga_meta::{Range, Txn, Version};
use geminga_migrate::Stage;
use geminga_model::check_label;
use http::{Method, StatusCode};
use serde_json::Value;

use super::answer::{Answer, Refusal, done, empty, json};
use super::call::Call;
use super::route::Route;
use crate::catalog::records::{CLUSTERS, decode, encode};

const CLUSTER: &str = "/admin/v2/clusters/{cluster}";
const PEERS: Shape = Shape::Set(&Shape::Text);
const DATA: Shape = Shape::Object(&[
    Field::new("serviceUrl", Shape::Text),
    Field::new("serviceUrlTls", Shape::Text),
    Field::new("brokerServiceUrl", Shape::Text),
    Field::new("brokerServiceUrlTls", Shape::Text),
    Field::new("proxyServiceUrl", Shape::Text),
    Field::new("proxyProtocol", Shape::Text),
    Field::new("authenticationPlugin", Shape::Text),
    Field::new("authenticationParameters", Shape::Text),
    Field::new("listenerName", Shape::Text),
    Field::new("brokerClientTlsTrustStore", Shape::Text),
    Field::new("brokerClientTlsTrustStorePassword", Shape::Text),
    Field::new("brokerClientTlsKeyStore", Shape::Text),
    Field::new("brokerClientTlsKeyStorePassword", Shape::Text),
    Field::new("brokerClientTrustCertsFilePath", Shape::Text),
    Field::new("brokerClientKeyFilePath", Shape::Text),
    Field::new("brokerClientCertificateFilePath", Shape::Text),
    Field::new("brokerClientSslFactoryPlugin", Shape::Text),
    Field::new("brokerClientSslFactoryPluginParams", Shape::Text),
    Field::new("peerClusterNames", PEERS),
    Field::new("brokerClientTlsEnabled", Shape::Bool).or("false"),
    Field::new("tlsAllowInsecureConnection", Shape::Bool).or("false"),
    Field::new("brokerClientTlsEnabledWithKeyStore", Shape::Bool).or("false"),
    Field::new("brokerClientTlsTrustStoreType", Shape::Text),
    Field::new("brokerClientTlsKeyStoreType", Shape::Text),
]);
const SCHEMES: [(&str, &str); 4] = [
    ("serviceUrl", "http://"),
    ("serviceUrlTls", "https://"),
    ("brokerServiceUrl", "pulsar://"),
    ("brokerServiceUrlTls", "pulsar+ssl://"),
];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/admin/v2/clusters", "The clusters", async |call| {
            Ok(json(&names_under(&call, CLUSTERS).await?))
        }),
        Route::new(Method::GET, CLUSTER, "A cluster's addresses", get),
        Route::new(Method::PUT, CLUSTER, "Register a cluster", put).body(DATA),
        Route::new(Method::POST, CLUSTER, "Change a cluster's addresses", put).body(DATA),
        Route::new(Method::DELETE, CLUSTER, "Forget another cluster", delete).parameters(&["dryRun"]),
        Route::new(Method::GET, format!("{CLUSTER}/peers"), "A cluster's peers", peers),
        Route::new(Method::POST, format!("{CLUSTER}/peers"), "Name its peers (stored only)", set_peers).body(PEERS),
    ]
}

/// What follows a prefix in each key that has it.
pub(super) async fn names_under(call: &Call, prefix: &str) -> Result<Vec<String>, Refusal> {
    let stored = call.shared.meta.scan(Range::prefix(prefix).keys_only()).await?;
    Ok(stored.iter().filter_map(|it| it.key.strip_prefix(prefix)).map(String::from).collect())
}

fn key(call: &Call) -> Result<String, Refusal> {
    check_label("cluster", call.part("cluster"))?;
    Ok(format!("{CLUSTERS}{}", call.part("cluster")))
}

fn missing() -> Refusal {
    Refusal::not_found("Cluster does not exist")
}

async fn read(call: &Call) -> Result<(Value, Version), Refusal> {
    let stored = call.shared.meta.get(&key(call).map_err(|_| missing())?).await?.ok_or_else(missing)?;
    Ok((DATA.read(&decode(&stored)?).map_err(|cause| stored.corrupt(cause))?, stored.version))
}

async fn get(call: Call) -> Answer {
    Ok(json(&read(&call).await?.0))
}

async fn put(call: Call) -> Answer {
    let (key, is_new) = (key(&call)?, call.method == Method::PUT);
    let data: Value = call.body(&DATA)?.ok_or_else(|| Refusal::malformed("cluster data is required"))?;
    for (field, scheme) in SCHEMES {
        if data[field].as_str().is_some_and(|url| !url.is_empty() && !url.starts_with(scheme)) {
            return Err(Refusal::malformed(format!("Illegal service url: {field} must start with {scheme}")));
        }
    }
    let txn = if is_new { Txn::new().if_absent(&key) } else { Txn::new().if_exists(&key) };
    match call.commit(txn.put(key, encode(&data))).await? {
        true => Ok(empty(StatusCode::OK)),
        false if is_new => Err(Refusal::conflict("Cluster already exists")),
        false => Err(missing()),
    }
}

async fn delete(call: Call) -> Answer {
    read(&call).await?;
    if call.part("cluster") == call.shared.cluster.name {
        return Err(Refusal::invalid("Cluster not empty: it is the one that this broker belongs to"));
    }
    let mut linked = call.shared.catalog.linked("");
    linked.retain(|name, _| !call.shared.catalog.passage(name).is_some_and(|it| it.stage == Stage::Left));
    if let Some((name, _)) = linked.iter().find(|(_, remotes)| remotes.contains(call.part("cluster"))) {
        return Err(Refusal::invalid(format!("Cluster not empty: {name}, or a topic of it, is replicated there")));
    } else if call.flag("dryRun") {
        return Ok(done());
    }
    call.commit(Txn::new().delete(key(&call)?)).await.map(|_| done())
}

async fn peers(call: Call) -> Answer {
    Ok(read(&call).await?.0.get("peerClusterNames").map_or_else(|| empty(StatusCode::OK), json))
}

async fn set_peers(call: Call) -> Answer {
    let (peers, known) = (call.body::<Vec<String>>(&PEERS)?, names_under(&call, CLUSTERS).await?);
    if let Some(peer) = peers.iter().flatten().find(|&peer| peer == call.part("cluster") || !known.contains(peer)) {
        return Err(Refusal::invalid(format!("Peer cluster {peer} does not exist, or is the cluster itself")));
    }
    loop {
        let ((mut data, version), key) = (read(&call).await?, key(&call)?);
        data["peerClusterNames"] = peers.clone().into();
        if call.commit(Txn::new().if_version(&key, version).put(key, encode(&data))).await? {
            return Ok(done());
        }
    }
}
