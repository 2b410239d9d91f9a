//! Registers a new region's clusters with its lookup service.

use http::Method;
use serde_json::{Value, json};

use super::shape::addresses;
use super::{Error, Layout, Role};
use crate::admin::call;

/// A region that has clusters is left as it is: its operator may have removed one.
pub(super) async fn register_clusters(layout: &Layout) -> Result<(), Error> {
    if layout.nodes.iter().all(|node| node.role != Role::Lookup) {
        return Ok(());
    }
    let (url, dialer) = (format!("{}/admin/geminga/v1/clusters", layout.admin_url), layout.dialer()?);
    let failed = |cause: crate::Error| Error::Invalid(format!("cannot register the clusters: {cause}"));
    let known = call(&dialer, Method::GET, &url, None).await.map_err(failed)?;
    if serde_json::from_str::<Vec<Value>>(&known).is_ok_and(|known| known.is_empty()) {
        for cluster in &layout.clusters {
            let nodes = layout.nodes.iter().filter(|node| node.cluster.as_ref() == Some(&cluster.name));
            call(&dialer, Method::POST, &url, Some(json!({"metastore": addresses(nodes, Role::Metastore)})))
                .await
                .map_err(failed)?;
        }
    }
    Ok(())
}
