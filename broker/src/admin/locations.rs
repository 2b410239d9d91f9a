//! Bookies' racks and groups, and brokers' failure domains. Each node says where it stands, so they can be read and not changed.

use std::collections::{BTreeMap, BTreeSet};

use geminga_admin::shape::{Field, Shape};
use geminga_ledger::Bookie;
use geminga_model::{DEFAULT_GROUP, Location};
use http::Method;
use serde_json::{Value, json};

use super::answer::{Answer, Refusal, done, json};
use super::brokers::broker_id;
use super::call::Call;
use super::route::Route;

const RACK: &str = "/admin/v2/bookies/racks-info/{bookie}";
const DOMAINS: &str = "/admin/v2/clusters/{cluster}/failureDomains";
const RACK_INFO: Shape = Shape::Object(&[Field::new("rack", Shape::Text), Field::new("hostname", Shape::Text)]);

pub(super) fn routes() -> Vec<Route> {
    let domain = format!("{DOMAINS}/{{name}}");
    let fixed = async |_| Err(Refusal::not_built("a broker's failure domain is its own --zone and --rack"));
    vec![
        Route::new(Method::GET, "/admin/v2/bookies/all", "The bookies", async |call| {
            let bookies = call.shared.ledgers.bookies();
            Ok(json(&json!({"bookies": bookies.iter().map(|it| json!({"bookieId": it.name})).collect::<Value>()})))
        }),
        Route::new(Method::GET, "/admin/v2/bookies/racks-info", "Where each bookie stands, by group", async |call| {
            Ok(json(&groups(&call)))
        }),
        Route::new(Method::GET, RACK, "Where a bookie stands", async |call| Ok(json(&rack(&bookie(&call)?)))),
        Route::new(Method::POST, RACK, "Succeeds only if it changes nothing", confirm_rack).body(RACK_INFO),
        Route::new(Method::DELETE, RACK, "Not supported", confirm_rack),
        Route::new(Method::GET, DOMAINS, "The brokers of each fault domain", async |call| Ok(json(&domains(&call)))),
        Route::new(Method::GET, &domain, "The brokers of a fault domain", async |call| {
            let missing = || Refusal::not_found(format!("Domain {} does not exist", call.part("name")));
            Ok(json(domains(&call).get(call.part("name")).ok_or_else(missing)?))
        }),
        Route::new(Method::POST, &domain, "Not supported", fixed),
        Route::new(Method::DELETE, &domain, "Not supported", fixed),
    ]
}

/// Of several disks that have had one name, the one that is registered has it.
fn groups(call: &Call) -> BTreeMap<String, BTreeMap<String, Value>> {
    let mut bookies = call.shared.ledgers.bookies();
    bookies.sort_by_key(|it| it.registered);
    let by_name: BTreeMap<_, _> = bookies.iter().map(|it| (&it.name, it)).collect();
    let mut groups = BTreeMap::from([(DEFAULT_GROUP.to_owned(), BTreeMap::new())]);
    for (name, bookie) in by_name {
        groups.entry(bookie.group.clone()).or_default().insert(name.clone(), rack(bookie));
    }
    groups
}

fn rack(bookie: &Bookie) -> Value {
    json!({"rack": format!("/{}", bookie.location), "hostname": bookie.name})
}

fn bookie(call: &Call) -> Result<Bookie, Refusal> {
    let name = call.part("bookie");
    let named = call.shared.ledgers.bookies().into_iter().filter(|it| it.name == name || it.id.to_string() == name);
    named.max_by_key(|it| it.registered).ok_or_else(|| Refusal::not_found(format!("there is no bookie {name:?}")))
}

async fn confirm_rack(call: Call) -> Answer {
    let (Bookie { name, location, group, .. }, given) =
        (bookie(&call)?, call.body::<Value>(&RACK_INFO)?.unwrap_or_default());
    let is_same = given["rack"].as_str().is_some_and(|rack| rack.trim_start_matches('/') == location.to_string());
    if call.method == Method::POST && is_same && call.parameter("group").is_none_or(|given| given == group) {
        return Ok(done());
    }
    Err(Refusal::not_built(format!(
        "{name} is at /{location} in the group {group}: to move a bookie, start it with another --zone, --rack or --group"
    )))
}

fn domains(call: &Call) -> BTreeMap<String, BTreeMap<&'static str, BTreeSet<String>>> {
    let (cluster, mut domains) = (&call.shared.cluster, BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new());
    for broker in call.shared.ownership.brokers().values().filter(|_| call.part("cluster") == cluster.name) {
        let domain = Location { zone: broker.zone.clone(), rack: broker.rack.clone() }.domain(cluster.fault_domain);
        domains.entry(domain).or_default().entry("brokers").or_default().insert(broker_id(broker).to_owned());
    }
    domains
}
