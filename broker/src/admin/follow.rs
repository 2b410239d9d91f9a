//! Taking in another region's metadata, and saying how far this one's has followed.

mod apply;
mod deletion;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_admin::policies::keys::ALLOWED_CLUSTERS;
use geminga_model::NamespaceName;
use geminga_topic::wall_clock_ms;
use http::{Method, StatusCode};

use super::answer::{Answer, Refusal, json};
use super::call::Call;
use super::route::{Place, Route};
use crate::catalog::records::{self, Tenant, decode};
use crate::follow::book::{Entry, Item, Part};
use crate::follow::wire::{Batch, IDENTITY, INBOX, MAX_FACTS_PER_BATCH, Receipt};
use crate::follow::{Error, Scope, Source};

/// For so long after it arrives, a deletion that is refused is tried again: what stands in its way may be going too.
const DELETION_PATIENCE_MS: u64 = 10_000;
const LOOK_PATIENCE: Duration = Duration::from_secs(5);
const STATUS: &str = "/admin/geminga/v1/geo/metadata";

/// Why a fact has not taken effect.
enum Setback {
    /// The deletion would destroy something.
    Kept(String),
    Failed(String),
}

impl<T: Into<Refusal>> From<T> for Setback {
    fn from(cause: T) -> Self {
        Self::Failed(cause.into().reason)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Moving | Error::Raced => Self::new(Self::MOVED, error.to_string()),
            Error::Failed(why) => Self::invalid(why),
            Error::Meta(cause) => cause.into(),
        }
    }
}

pub(super) fn routes() -> Vec<Route> {
    let status = format!("{STATUS}/{{tenant}}/{{namespace}}");
    let mut routes = vec![
        Route::new(Method::GET, status, "How far its metadata has followed each link", status::get).at(Place::Keeper),
        Route::new(Method::GET, IDENTITY, "This region's name and cluster numbers", async |call| {
            Ok(json(&call.shared.identity()))
        }),
    ];
    for path in [format!("{INBOX}/{{tenant}}"), format!("{INBOX}/{{tenant}}/{{namespace}}")] {
        routes.extend([
            Route::new(Method::POST, &path, "Take in metadata; only other regions call this", take).at(Place::Keeper),
            Route::new(Method::GET, &path, "What a sender must know; only other regions call this", async |call| {
                Ok(json(&call.shared.receipt(&scope(&call)?).await?))
            }),
        ]);
    }
    routes
}

/// Has the keeper note a namespace's replication lists. Once a thing is deleted, its last list cannot be read.
pub(super) async fn await_look(call: &Call, namespace: &NamespaceName) {
    let status = call.to(Method::GET, format!("{STATUS}/{namespace}"), "");
    if !matches!(tokio::time::timeout(LOOK_PATIENCE, status.answer()).await, Ok(Ok(_))) {
        tracing::warn!("the new replication list of {namespace} is not noted yet: a deletion may follow the old one");
    }
}

fn scope(call: &Call) -> Result<Scope, Refusal> {
    geminga_model::check_label("tenant", call.part("tenant"))?;
    Ok(match call.part("namespace") {
        "" => Scope::Tenant(call.part("tenant").to_owned()),
        _ => Scope::Namespace(call.namespace_name()?),
    })
}

/// What exists here takes metadata only from the regions that it allows.
async fn admit(call: &Call, batch: &Batch) -> Result<(), Refusal> {
    let (shared, from, tenant) = (&call.shared, &batch.from.region, call.part("tenant"));
    geminga_model::check_label("region", from)?;
    if let Some(why) = batch.from.objection(&batch.to, &shared.identity()) {
        return Err(Refusal::conflict(why));
    }
    let barred = |what: String| {
        let reason = format!("{what} exists here and does not allow {from}: add that to its allowedClusters");
        Err(Refusal::new(StatusCode::FORBIDDEN, reason))
    };
    match shared.meta.get(&records::tenant_key(tenant)).await?.as_ref().map(decode::<Tenant>).transpose()? {
        Some(record) if !record.allowed_clusters.contains(from) => return barred(format!("the tenant {tenant}")),
        // A lookup node offers the batch to every cluster that may have the tenant.
        None if call.flag("guest") => return Err(Refusal::not_found("Tenant does not exist")),
        _ => {}
    }
    let allowed = call.namespace().ok().and_then(|(_, namespace, _)| namespace.policies.get(&ALLOWED_CLUSTERS));
    match allowed.is_some_and(|allowed| !allowed.is_empty() && !allowed.contains(from)) {
        true => barred(format!("the namespace {tenant}/{}", call.part("namespace"))),
        false => Ok(()),
    }
}

/// The facts are stored before they take effect, so that a crash cannot make them look like this region's own.
async fn take(call: Call) -> Answer {
    let (shared, scope) = (&call.shared, scope(&call)?);
    let batch: Batch = serde_json::from_slice(&call.body)
        .map_err(|cause| Refusal::malformed(format!("the body is not a batch of metadata: {cause}")))?;
    if batch.facts.len() > MAX_FACTS_PER_BATCH {
        return Err(Refusal::malformed(format!("a batch may have {MAX_FACTS_PER_BATCH} facts")));
    } else if let Some(fact) = batch.facts.iter().find(|fact| !fits(&scope, &fact.item)) {
        return Err(Refusal::malformed(format!("{} cannot have {:.200}", scope.as_str(), format!("{:?}", fact.item))));
    }
    let desk = shared.following.desk(&scope);
    let mut turn = desk.turn(shared).await;
    shared.catalog.catch_up().await;
    admit(&call, &batch).await?;
    let (mut look, now_ms) = (turn.look_to_receive().await?, wall_clock_ms());
    batch.facts.iter().for_each(|fact| look.book.hear(fact.clone(), now_ms));
    shared.store(&scope, &mut look).await?;
    {
        let mut peers = desk.peers.lock();
        let peer = peers.entry(batch.from.region.clone()).or_default();
        peer.note_edition(Source::Batch(batch.from.numbers.clone()), batch.edition);
        let its_own = batch.facts.iter().filter(|fact| fact.stamp.region == batch.from.region);
        let winning = its_own.filter(|fact| look.book.entries.get(&fact.item).is_some_and(|it| it.fact == **fact));
        peer.known.extend(winning.map(|fact| (fact.item.clone(), fact.stamp.clone())));
    }
    let is_patient = |entry: &Entry| now_ms.saturating_sub(entry.since_ms) < DELETION_PATIENCE_MS;
    let entries = batch.facts.iter().filter_map(|fact| look.book.entries.get(&fact.item));
    let due: Vec<_> = entries.filter(|it| it.is_due() && (it.kept.is_none() || is_patient(it))).collect();
    let setbacks = apply::all(&call, &scope, &batch, &look.book, &due).await;
    let (mut after, mut again) = (turn.look().await?, BTreeMap::new());
    for (index, fact) in batch.facts.iter().enumerate() {
        match setbacks.get(&fact.item) {
            Some(Setback::Failed(why)) => {
                again.insert(index, Some(format!("{} in {}: {why}", scope.describe(&fact.item), batch.to)));
            }
            Some(Setback::Kept(why)) => after.book.edit(&fact.item, |entry| {
                entry.kept = (entry.is_due() && entry.fact.value.is_none()).then(|| why.clone());
                if is_patient(entry) && fact.item.part == Part::Exists {
                    again.insert(index, None);
                }
            }),
            None => {}
        }
    }
    turn.publish(after).await?;
    Ok(json(&Receipt { again, ..shared.receipt(&scope).await? }))
}

fn fits(scope: &Scope, item: &Item) -> bool {
    let is_topic = scope.topic(item).is_some_and(|topic| topic.as_partition().is_none());
    match (&item.part, scope) {
        (Part::Exists | Part::Admin(_), Scope::Tenant(_)) => item.topic.is_empty(),
        (_, Scope::Tenant(_)) | (Part::Admin(_), _) => false,
        (Part::Exists | Part::Policy(_) | Part::Entry(..), _) => item.topic.is_empty() || is_topic,
        (Part::Partitions | Part::Schema(_), _) => is_topic,
    }
}
