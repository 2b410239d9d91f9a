//! Registers a new region's clusters with its lookup service, and new regions with each other.

use geminga_node::address_of;
use http::Method;
use serde_json::{Value, json};

use super::shape::addresses;
use super::{ClusterUrls, Error, Layout, Role};
use crate::admin::call;

const TOKEN_PLUGIN: &str = "org.apache.pulsar.client.impl.auth.AuthenticationToken";

/// A region that has clusters is left as it is: its operator may have removed one.
pub(super) async fn register_clusters(layout: &Layout) -> Result<(), Error> {
    if layout.nodes.iter().all(|node| node.role != Role::Lookup) {
        return Ok(());
    }
    let named = layout.regions.iter().map(|region| (Some(region.name.as_str()), &region.admin_url));
    let failed = |cause: crate::Error| Error::Invalid(format!("cannot register the clusters: {cause}"));
    for (region, admin_url) in named.chain(layout.regions.is_empty().then_some((None, &layout.admin_url))) {
        let (url, dialer) = (format!("{admin_url}/admin/geminga/v1/clusters"), layout.dialer()?);
        let known = call(&dialer, Method::GET, &url, None).await.map_err(failed)?;
        if serde_json::from_str::<Vec<Value>>(&known).is_ok_and(|known| known.is_empty()) {
            for cluster in layout.clusters_of(region) {
                let nodes = layout.nodes.iter().filter(|node| node.cluster.as_ref() == Some(&cluster.name));
                call(&dialer, Method::POST, &url, Some(json!({"metastore": addresses(nodes, Role::Metastore)})))
                    .await
                    .map_err(failed)?;
            }
        }
    }
    Ok(())
}

/// Gives each cluster the addresses of every region. One that knows another region is left as it is.
pub(super) async fn introduce_regions(layout: &Layout) -> Result<(), Error> {
    let failed = |cause: crate::Error| Error::Invalid(format!("cannot register the regions with each other: {cause}"));
    for home in &layout.regions {
        for cluster in layout.clusters_of(Some(&home.name)) {
            let (url, dialer) = (format!("{}/admin/v2/clusters", cluster.admin_url), layout.dialer()?);
            let known = call(&dialer, Method::GET, &url, None).await.map_err(failed)?;
            let known: Vec<String> = serde_json::from_str(&known).unwrap_or_default();
            if layout.regions.iter().any(|region| region != home && known.contains(&region.name)) {
                continue;
            }
            for region in layout.regions.iter().filter(|region| !known.contains(&region.name)) {
                let record = Some(record_of(region, layout)?);
                call(&dialer, Method::PUT, &format!("{url}/{}", region.name), record).await.map_err(failed)?;
            }
        }
    }
    Ok(())
}

/// How other regions reach this one, in the fields of Pulsar's cluster record.
fn record_of(region: &ClusterUrls, layout: &Layout) -> Result<Value, Error> {
    // Every node at the region's front, so that its metadata goes on arriving without any one of them.
    let nodes = || layout.nodes.iter().filter(|node| node.region.as_ref() == Some(&region.name));
    let front = nodes().find(|node| node.http_url == region.admin_url).map(|node| node.role);
    let others = nodes().filter(|node| Some(node.role) == front && node.http_url != region.admin_url);
    let admin_url = others.fold(region.admin_url.clone(), |url, node| format!("{url},{}", address_of(&node.http_url)));
    let (Some(ca_file), Some(token_file)) = (&layout.ca_file, &layout.admin_token_file) else {
        return Ok(json!({"serviceUrl": admin_url, "brokerServiceUrl": region.service_url}));
    };
    let token = std::fs::read_to_string(token_file).map_err(Error::io(format!("read {}", token_file.display())))?;
    Ok(json!({
        "serviceUrlTls": admin_url,
        "brokerServiceUrlTls": region.service_url,
        "brokerClientTlsEnabled": true,
        "brokerClientTrustCertsFilePath": ca_file,
        "authenticationPlugin": TOKEN_PLUGIN,
        "authenticationParameters": format!("token:{}", token.trim()),
    }))
}
