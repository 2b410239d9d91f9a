//! The table's consistency, the reading of bodies, and the docs that follow from the table.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::policies::{Effect, Endpoint, Input, Level, Policies, TABLE, find, keys};
use crate::shape::Shape;
use crate::stats::{SubscriptionStats, TopicStats};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/policies.md");
const MARKER: &str =
    "<!-- The rest follows from the table in lib/admin: UPDATE_DOCS=1 cargo test -p geminga-admin -->\n";

fn route(endpoint: Option<&Endpoint>) -> String {
    let Some(Endpoint { path, write, input, .. }) = endpoint else { return "".into() };
    match input {
        Input::Body | Input::RequiredBody => format!("`{write} {path}`"),
        Input::Query => format!("`{write} {path}?{path}=`"),
        Input::Entries => format!("`{path}`"),
        Input::Quota(kind) => format!("`{write} {path}?backlogQuotaType={kind}`"),
    }
}

fn tables() -> String {
    let mut text = String::new();
    let sections = [(Effect::Enforced, "Enforced"), (Effect::NotBuilt, "Refused")];
    for (effect, title) in sections {
        writeln!(text, "\n## {title}\n\n| Namespace | Topic | Meaning |\n|---|---|---|").unwrap();
        for policy in TABLE.iter().filter(|policy| policy.effect == effect) {
            let [namespace, topic] = [Level::Namespace, Level::Topic].map(|level| route(policy.endpoint(level)));
            writeln!(text, "| {namespace} | {topic} | {} |", policy.summary).unwrap();
        }
    }
    text
}

#[test]
fn the_docs_list_the_table() {
    let docs = std::fs::read_to_string(DOCS).unwrap();
    let (prose, listed) = docs.split_once(MARKER).unwrap();
    match std::env::var_os("UPDATE_DOCS") {
        Some(_) => std::fs::write(DOCS, [prose, MARKER, &tables()].concat()).unwrap(),
        None => assert_eq!(listed, tables()),
    }
}

#[test]
fn numbers_may_be_quoted_and_fields_old_or_unknown() {
    let quota = find(&keys::SIZE_QUOTA);
    let given = json!({"limit": "10240", "policy": "producer_exception", "colour": "red", "limitTime": null});
    assert_eq!(
        quota.accept(&given, quota.endpoint(Level::Namespace).unwrap()),
        Ok(json!({"limit": 10240, "limitSize": 10240, "limitTime": 0, "policy": "producer_exception"}))
    );
    assert_eq!(Shape::Long.read(&json!(i64::MAX)), Ok(json!(i64::MAX)));
    for given in [json!(1_u64 << 31), json!("x"), json!([1]), json!(1e300), Value::Null] {
        assert!(Shape::Int.read(&given).is_err(), "{given}");
    }
}

#[test]
fn no_body_of_any_kind_makes_a_check_panic() {
    let bodies = [json!(null), json!(-1), json!(u64::MAX), json!("x"), json!([]), json!([{}]), json!({}), json!(true)];
    for (policy, body) in TABLE.iter().flat_map(|policy| bodies.iter().map(move |body| (policy, body))) {
        let endpoint = policy.endpoint(Level::Namespace).or(policy.endpoint(Level::Topic)).unwrap();
        if let Ok(value) = policy.accept(body, endpoint) {
            assert_eq!(policy.accept(&value, endpoint), Ok(value), "{} changes what it reads back", policy.name);
        }
    }
}

#[test]
fn a_namespace_made_from_the_object_of_another_has_its_policies() {
    let stored = json!({
        "messageTTL": 5,
        "encryptionRequired": true,
        "publishRate": {"publishThrottlingRateInMsg": 1, "publishThrottlingRateInByte": 2},
        "backlogQuota.message_age": {"limit": 0, "limitSize": 0, "limitTime": 9, "policy": "producer_exception"},
        "permissions": {"role": ["produce"]},
    });
    let policies: Policies = serde_json::from_value(stored).unwrap();
    let (object, mut copy) = (policies.to_object("c1"), Policies::default());
    assert_eq!(object["publishMaxMessageRate"]["c1"]["publishThrottlingRateInByte"], 2);
    for policy in TABLE.iter() {
        if let Some(given) = policy.given_in(&object, "c1") {
            policy.set(&mut copy, Some(policy.accept(given, policy.endpoint(Level::Namespace).unwrap()).unwrap()));
        }
    }
    assert_eq!(copy, policies);
}

#[test]
fn a_partition_without_a_backlog_does_not_hide_the_oldest_message() {
    let partition = |msg_backlog, earliest_msg_publish_time_in_backlog| {
        let subscription =
            SubscriptionStats { msg_backlog, earliest_msg_publish_time_in_backlog, ..Default::default() };
        TopicStats { subscriptions: [("s".into(), subscription)].into(), msg_in_counter: 4, ..Default::default() }
    };
    let sum = TopicStats::sum(&[partition(0, 0), partition(2, 70), partition(3, 50), partition(0, 0)]);
    let subscription = &sum.subscriptions["s"];
    assert_eq!((sum.msg_in_counter, subscription.msg_backlog), (16, 5));
    assert_eq!(subscription.earliest_msg_publish_time_in_backlog, 50);
}
