//! The decisions of a change, apart from Kubernetes. `tests/operate/` runs them against it.

use std::time::{Duration, SystemTime};

use geminga_autorecovery::reports::{Node, Status};
use geminga_metastore::admin::{Member, Role};
use serde_json::json;

use super::api::Object;
use super::bookies::{is_unregistered, mark, marked_by, undrained};
use super::health;
use super::prepare::{check_enough_stay, check_fixed, leaving, planned_members};
use super::release::ROLE_LABEL;
use super::roll::{Next, next};

fn set(name: &str, replicas: u16) -> Object {
    let annotations = json!({ "fixed.geminga/clusterName": "east" });
    let metadata =
        json!({ "name": name, "generation": 2, "labels": { ROLE_LABEL: "bookie" }, "annotations": annotations });
    let status = json!({ "observedGeneration": 2, "updateRevision": "new" });
    serde_json::from_value(json!({ "metadata": metadata, "spec": { "replicas": replicas }, "status": status })).unwrap()
}

/// Each is its name, its revision, and `up`, `down` or `ending`.
fn pods(text: &str) -> Vec<Object> {
    let pod = |text: &str| {
        let [name, revision, state] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text}") };
        let labels = json!({ ROLE_LABEL: "bookie", "controller-revision-hash": revision });
        let metadata =
            json!({ "name": name, "labels": labels, "deletionTimestamp": (state == "ending").then_some("now") });
        let ready = json!({ "type": "Ready", "status": if state == "down" { "False" } else { "True" } });
        serde_json::from_value(json!({ "metadata": metadata, "status": { "conditions": [ready] } })).unwrap()
    };
    text.split(", ").map(pod).collect()
}

fn step_among(sets: &[Object], text: &str) -> String {
    match next(&[("a".into(), 1), ("b".into(), 1)], sets, &pods(text), |pod| {
        pod.label("controller-revision-hash") == "bad"
    }) {
        Ok(Next::Wait(obstacle)) => format!("wait: {}", obstacle.split(';').next().unwrap()),
        Ok(Next::Delete(pod)) => format!("delete {}", pod.metadata.name),
        Ok(Next::Evict(pod)) => format!("evict {}", pod.metadata.name),
        Ok(Next::Done) => "done".into(),
        Err(error) => error.to_string(),
    }
}

fn step(text: &str) -> String {
    step_among(&[set("b", 1), set("a", 1)], text)
}

#[test]
fn a_zone_rolls_only_when_the_one_before_is_back() {
    assert_eq!(step("b-0 old up, a-0 old up"), "evict a-0");
    for first in ["a-0 old ending, ", "", "a-0 new down, "] {
        assert_eq!(step(&format!("{first}b-0 old up")), "wait: a-0 is not ready");
    }
    assert_eq!(step("a-0 new up, a-1 old ending, b-0 old up"), "wait: a-1 has not gone yet");
    assert_eq!(step("a-0 new up, b-0 old up"), "evict b-0");
    assert_eq!(step("a-0 new up, b-0 new up"), "done");
}

#[test]
fn a_rollback_begins_with_the_pod_that_is_broken() {
    assert_eq!(step("a-0 old up, b-0 bad down"), "delete b-0");
    assert_eq!(step("a-0 new down, b-0 old down"), "wait: a-0 is not ready");
}

/// Of three zones, in which every outdated pod that is down has long been so. `adjust` sees each pod.
fn step_as(role: &str, text: &str, adjust: impl Fn(&mut Object)) -> Option<String> {
    let (mut sets, mut pods) = (["a", "b", "c"].map(|name| set(name, 1)), pods(text));
    for object in sets.iter_mut().chain(&mut pods) {
        object.metadata.labels.insert(ROLE_LABEL.into(), role.into());
        object.metadata.creation_timestamp = "2020-01-02T00:00:00Z".into();
        adjust(object);
    }
    match next(&["a", "b", "c"].map(|name| (name.into(), 1)), &sets, &pods, |pod| !pod.is_ready()).unwrap() {
        Next::Delete(pod) => Some(pod.metadata.name.clone()),
        Next::Wait(_) => None,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_revision_that_fails_or_is_untried_is_given_no_second_pod() {
    for first in ["a-0 new down, ", "a-0 old ending, ", ""] {
        assert_eq!(step_as("bookie", &format!("{first}b-0 old down, c-0 old up"), |_| {}), None, "{first}");
    }
    assert_eq!(step_as("bookie", "a-0 new up, b-0 old down, c-0 old down", |_| {}).unwrap(), "b-0");
    let other_role = |it: &mut Object| {
        if it.metadata.name.starts_with('a') {
            it.metadata.labels.insert(ROLE_LABEL.into(), "broker".into());
        }
    };
    assert_eq!(step_as("bookie", "a-0 new down, b-0 old down, c-0 old up", other_role).unwrap(), "b-0");
}

#[test]
fn a_rollback_goes_on_while_an_untouched_pod_is_down() {
    let untouched = |it: &mut Object| {
        if it.metadata.name != "a-0" {
            it.metadata.creation_timestamp = "2020-01-01T00:00:00Z".into();
        }
    };
    assert_eq!(step_as("bookie", "a-0 bad down, b-0 new up, c-0 new down", untouched).unwrap(), "a-0");
}

#[test]
fn a_metastore_without_a_leader_is_mended_while_its_new_members_keep_running() {
    let step = |role, last: &str, state: serde_json::Value| {
        let text = format!("a-0 new down, b-0 bad down, c-0 bad {last}");
        step_as(role, &text, |it| it.status.container_statuses = vec![json!({ "state": state })])
    };
    let since = |time: &str| json!({ "running": { "startedAt": time } });
    let (long, now) = ("2020-01-02T00:00:00Z", humantime::format_rfc3339(SystemTime::now()).to_string());
    assert_eq!(step("metastore", "down", since(long)).unwrap(), "b-0");
    assert_eq!(step("metastore", "down", since(&now)), None);
    assert_eq!(step("metastore", "down", json!({ "waiting": { "reason": "CrashLoopBackOff" } })), None);
    assert_eq!((step("metastore", "up", since(long)), step("bookie", "down", since(long))), (None, None));
}

#[test]
fn a_member_that_only_lacks_a_leader_is_not_broken() {
    let members = |applied: [Option<u64>; 3]| -> Vec<_> {
        let member = |(id, applied)| Member {
            id,
            address: format!("m{id}.pods:7100"),
            role: Role::Voter,
            location: None,
            applied,
        };
        (1..).zip(applied).map(member).collect()
    };
    assert!(health::is_needed(&members([None, Some(5), Some(5)]), "m2", |pod| pod == "m3"));
    assert!(!health::is_needed(&members([Some(5), Some(5), Some(5)]), "m2", |pod| pod != "m2"));
    assert!(!health::is_needed(&members([None, None, Some(5)]), "m2", |_| false));
}

#[test]
fn a_stale_revision_and_a_stale_plan_are_not_acted_on() {
    let mut unseen = set("b", 1);
    unseen.metadata.generation += 1;
    assert!(step_among(&[set("a", 1), unseen], "a-0 new up, b-0 new up").starts_with("wait"));
    assert!(step_among(&[set("a", 1), set("b", 2)], "a-0 old up, b-0 old up").contains("taken over"));
}

#[test]
fn a_pod_leaves_whether_or_not_it_runs_or_has_a_statefulset() {
    let (sets, pods) = ([set("a", 2)], pods("a-0 old up, c-0 old up"));
    assert_eq!(Vec::from_iter(&leaving(&sets, &pods, |pod| pod == "a-0")["bookie"]), ["a-1", "c-0"]);
}

#[test]
fn what_is_fixed_cannot_change() {
    let check = |key: &str, value: &str| check_fixed(&[set("a", 1)], &[(key.into(), value.into())]);
    assert!(check("clusterName", "east").is_ok() && check("newer", "x").is_ok());
    assert!(check("clusterName", "west").unwrap_err().to_string().starts_with("clusterName is \"east\" in a"));
}

#[test]
fn a_member_that_is_down_or_behind_holds_the_others_back() {
    let member = |role, applied| Member { id: 1, address: "m-0.pods:7100".into(), role, location: None, applied };
    let with = |role, applied| health::of_metastore([member(Role::Leader, Some(5000)), member(role, applied)].iter());
    assert_eq!(with(Role::Voter, Some(4990)), None);
    assert_eq!(with(Role::Voter, None).unwrap(), "the metastore's member m-0 does not answer");
    assert!(with(Role::Voter, Some(10)).is_some() && with(Role::Learner, Some(5000)).is_some());
}

#[test]
fn a_bookie_that_lacks_copies_holds_the_others_back() {
    let with = |up: bool, short: u64, copies_count| {
        let status: Status = serde_json::from_value(json!({
            "cluster": "east", "fault_domain": "zone", "ledgers": 9, "open_ledgers": 0, "misplaced_ledgers": 0,
            "under_replicated_ledgers": short, "unavailable_ledgers": 0, "bytes_to_repair": 0, "problems": [],
            "settings": { "repair": true, "delay_ms": 0, "bytes_per_second": 0, "audit_interval_ms": 0 },
            "nodes": [{ "name": "a-0", "role": "bookie", "zone": "a", "rack": "", "up": up, "notes": [] }],
            "unsafe_policies": [],
        }))
        .unwrap();
        health::of_bookies(&status, ["a-0"].into_iter(), copies_count)
    };
    assert_eq!((with(true, 0, true), with(true, 2, false)), (None, None));
    assert_eq!(with(true, 2, true).unwrap(), "2 ledgers are under-replicated");
    assert_eq!(with(false, 0, false).unwrap(), "the brokers do not reach bookie a-0");
}

fn bookie(id: &str, up: bool, note: &str, ledgers: u64) -> Node {
    Node {
        name: "a-1".into(),
        id: Some(id.into()),
        up,
        notes: vec![note.into()],
        ledgers: Some(ledgers),
        ..Node::default()
    }
}

#[test]
fn a_bookie_may_go_only_once_it_has_been_followed_and_is_draining_and_empty() {
    let must_drain = |bookie| !undrained(vec![bookie], &["1".to_owned()].into()).is_empty();
    assert!(!must_drain(bookie("1", true, "draining", 0)));
    assert!(must_drain(bookie("1", true, "draining", 1)));
    assert!(must_drain(bookie("1", true, "", 0)));
    assert!(must_drain(bookie("2", true, "draining", 0)));
}

#[test]
fn a_leaving_pod_that_is_scheduled_must_register() {
    let is_awaited = |state: &str, machine: &str, bookies: &[Node]| {
        let mut pod = pods(&format!("a-1 old {state}")).remove(0);
        pod.spec = serde_json::from_value(json!({ "nodeName": machine })).unwrap();
        is_unregistered(&pod, bookies)
    };
    assert!(is_awaited("down", "m", &[]));
    assert!(!is_awaited("down", "", &[]) && !is_awaited("ending", "m", &[]));
    assert!(!is_awaited("up", "m", &[bookie("1", true, "", 0)]));
    assert!(!is_awaited("down", "m", &[bookie("1", false, "", 0)]));
    assert!(is_awaited("up", "m", &[bookie("1", false, "", 0)]));
}

#[test]
fn a_roll_takes_back_no_bookie_that_a_later_change_is_draining() {
    let (now, second) = (SystemTime::now(), Duration::from_secs(1));
    let mark = mark("a-1", now);
    assert_eq!(marked_by(&mark, Some(now - second)), None);
    assert_eq!([Some(now + second), None].map(|limit| marked_by(&mark, limit)), [Some("a-1"); 2]);
}

#[test]
fn a_majority_of_the_members_stays_unless_the_layout_asks_for_fewer() {
    let is_allowed = |present: &str, layout: &[(&str, u16)]| {
        let addresses: Vec<_> = layout.iter().map(|(set, _)| format!("{set}-0.pods:7100")).collect();
        let sets: Vec<_> = layout.iter().chain(&[("bookie", 2)]).map(|&(set, pods)| (set.to_owned(), pods)).collect();
        check_enough_stay(&present.split(' ').collect(), &planned_members(&sets, &addresses)).is_ok()
    };
    let (three, five) = ("a-0 b-0 c-0", "a-0 a-1 b-0 b-1 c-0");
    assert!(is_allowed(three, &[("a", 1), ("b", 1), ("d", 1)]));
    assert!(is_allowed(five, &[("a", 1), ("b", 1), ("c", 1)]));
    assert!(is_allowed(five, &[("b", 2), ("c", 2), ("d", 1)]));
    assert!(is_allowed(three, &[("a", 1)]));
    assert!(!is_allowed(three, &[("a", 1), ("d", 1), ("e", 1)]));
    assert!(!is_allowed(five, &[("a", 1), ("b", 1), ("d", 1)]));
    assert!(!is_allowed("a-0 b-0", &[("a", 1), ("d", 1), ("e", 1)]));
    assert!(!is_allowed("a-0", &[("d", 1)]));
}
