//! How far a namespace's metadata, and its tenant's, has followed each link.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::admin::answer::{Answer, json};
use crate::admin::call::Call;
use crate::follow::Scope;

#[derive(Default, Serialize)]
struct Link {
    remote: String,
    in_step: bool,
    pending: usize,
    problem: Option<String>,
    kept: Vec<String>,
}

pub(super) async fn get(call: Call) -> Answer {
    let (shared, name) = (&call.shared, call.namespace_name()?);
    let (mut links, namespace) = (BTreeMap::<String, Link>::new(), Scope::Namespace(name.clone()));
    let is_linked = shared.catalog.linked(name.as_str()).contains_key(&name);
    if !is_linked && shared.receipt(&namespace).await?.edition == 0 {
        return call.namespace().map(|_| json(&serde_json::json!({"links": []})));
    }
    let mut remotes = None;
    for scope in [namespace, Scope::Tenant(name.tenant().to_owned())] {
        let desk = shared.following.desk(&scope);
        let look = shared.update(&desk).await?;
        let own: BTreeSet<_> = look.book.remotes().into_iter().map(String::from).collect();
        for remote in remotes.get_or_insert_with(|| own.clone()).intersection(&own) {
            let (link, mut peers) = (links.entry(remote.clone()).or_default(), desk.peers.lock());
            let peer = peers.entry(remote.clone()).or_default();
            link.pending += peer.pending(&look, remote).len();
            // What is wrong with the tenant is the cause of what is wrong with its namespace.
            link.problem = shared.links.get(remote).err().or(peer.problem.clone()).or(link.problem.take());
            link.kept.extend(peer.kept.iter().cloned());
        }
        for (origin, text) in look.kept(&scope, shared.catalog.region()) {
            links.entry(origin.to_owned()).or_default().kept.push(text);
        }
    }
    let complete =
        |(remote, link): (String, Link)| Link { remote, in_step: link.pending == 0 && link.problem.is_none(), ..link };
    Ok(json(&serde_json::json!({"links": links.into_iter().map(complete).collect::<Vec<_>>()})))
}
