//! Layouts, and process control with `sleep` and `sh` standing in for nodes.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::process::Process;
use super::*;

fn plan(dir: &Path, shape: &Shape) -> Cluster {
    Cluster::plan(Path::new("/bin/sh"), dir, shape, Lifetime::WithParent).unwrap()
}

/// A cluster whose nodes only sleep, each with a command line of its own.
fn sleepers(dir: &Path) -> Cluster {
    let mut cluster = plan(dir, &Shape::default());
    for node in &mut cluster.layout.nodes {
        node.argv = vec!["sleep".into(), format!("300.{}{}", std::process::id(), node.ports()[0])];
    }
    cluster
}

async fn until(mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.unwrap();
}

#[test]
fn two_clusters_planned_at_once_share_no_port_and_avoid_the_ephemeral_range() {
    let dir = tempfile::tempdir().unwrap();
    let shape = Shape { bookies_per_zone: 16, ..Shape::default() };
    let clusters = [plan(&dir.path().join("one"), &shape), plan(&dir.path().join("two"), &shape)];
    let ports: BTreeSet<_> = clusters.iter().flat_map(|c| &c.layout.nodes).flat_map(Node::ports).collect();
    assert_eq!(ports.len(), 2 * shape.ports_needed());
    assert!(ports.iter().all(|&port| port < ports::ephemeral_start()));
}

#[test]
fn a_small_cluster_gets_a_quorum_that_it_can_meet() {
    for (zones, racks_per_zone, domain, quorum, minimum, metastores) in [
        (1, 1, "zone", "1-1-1", "1", 1),
        (1, 3, "rack", "3-3-2", "2", 3),
        (2, 1, "zone", "2-2-2", "2", 3),
        (3, 2, "zone", "3-3-2", "2", 3),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let shape = Shape { zones, racks_per_zone, bookies_per_zone: 3, ..Shape::default() };
        let cluster = plan(dir.path(), &shape);
        let first = |role| cluster.layout.select(&Selector::Role(role)).unwrap()[0];
        assert_eq!(first(Role::Metastore).flag("--fault-domain"), Some(domain));
        assert_eq!(first(Role::Broker).flag("--default-quorum"), Some(quorum));
        assert_eq!(first(Role::Broker).flag("--min-fault-domains"), Some(minimum));
        assert_eq!(Shape::of(&cluster.layout), Shape { metastores: Some(metastores), ..shape });
    }
}

#[test]
fn each_region_has_the_whole_shape_and_urls_of_its_own() {
    let regions = vec!["east".to_owned(), "west".to_owned()];
    for (clusters, of_west) in [(None, "west"), (Some(1), "west"), (Some(2), "west-c1 west-c2")] {
        let dir = tempfile::tempdir().unwrap();
        let shape = Shape { regions: regions.clone(), clusters, metastores: Some(3), ..Shape::default() };
        let layout = &plan(dir.path(), &shape).layout;
        assert_eq!(Shape::of(layout), shape);
        assert_eq!(Vec::from_iter(layout.clusters_of(Some("west")).map(|it| &*it.name)).join(" "), of_west);
        let west = layout.select(&Selector::InRegion("west".into(), Selector::All.into())).unwrap();
        assert_eq!(2 * west.len(), layout.nodes.len());
        assert!(west.iter().any(|node| node.http_url == layout.regions[1].admin_url));
        assert_eq!(layout.admin_url, layout.regions[0].admin_url);
    }
}

#[test]
fn regions_whose_nodes_could_not_be_told_apart_are_refused() {
    for (names, cause) in [
        ("east", "cannot have 1 regions"),
        ("east,east", "a name of its own"),
        ("east,east-region", "a name of its own"),
        ("east,../west", "is not valid"),
        ("east,-west", "start with a letter"),
    ] {
        let shape =
            Shape { regions: names.split(',').map(Into::into).collect(), clusters: Some(1), ..Shape::default() };
        assert!(shape.check().unwrap_err().to_string().contains(cause), "{names}");
    }
}

#[test]
fn five_metastore_nodes_stand_two_two_one() {
    let dir = tempfile::tempdir().unwrap();
    let cluster = plan(dir.path(), &Shape { metastores: Some(5), ..Shape::default() });
    let nodes = cluster.layout.select(&Selector::Role(Role::Metastore)).unwrap();
    assert_eq!(nodes.iter().map(|node| node.zone.as_str()).collect::<String>(), "aabbc");
    for node in nodes {
        let own = format!("{}=127.0.0.1:{}", node.flag("--id").unwrap(), node.flag("--port").unwrap());
        assert!(node.flag("--peers").unwrap().split(',').any(|peer| peer == own), "{:?}", node.argv);
    }
}

#[tokio::test]
async fn a_pid_that_another_process_now_has_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let mut stranger = Command::new("sleep").arg("300").spawn().unwrap();
    let mut cluster = sleepers(dir.path());
    cluster.layout.nodes.iter_mut().for_each(|node| node.pid = Some(stranger.id()));
    let stopped = cluster.down().await.unwrap();
    let survived = stranger.try_wait().unwrap().is_none();
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
    assert_eq!((stopped.len(), survived), (0, true));
}

#[tokio::test]
async fn a_node_started_by_hand_is_killed_and_counts_as_dead_while_it_is_a_zombie() {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = sleepers(dir.path());
    let node = cluster.layout.nodes[0].clone();
    let mut by_hand = Command::new(&node.argv[0]).args(&node.argv[1..]).spawn().unwrap();
    until(|| cluster.running(&Selector::All).unwrap().len() == 1).await;
    assert_eq!(cluster.kill(&Selector::Zone("a".into())).await.unwrap(), [node.name]);
    assert!(Path::new(&format!("/proc/{}", by_hand.id())).exists());
    assert!(cluster.running(&Selector::All).unwrap().is_empty());
    assert!(!by_hand.wait().unwrap().success());
}

#[tokio::test]
async fn a_failed_start_shows_the_log_and_leaves_nothing_running() {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = sleepers(dir.path());
    cluster.layout.nodes[4].argv = ["sh", "-c", "echo the disk is on fire; exit 3"].map(String::from).to_vec();
    let error = cluster.up().await.unwrap_err().to_string();
    assert!(error.contains("c1-bookie-a2 ended (exit status: 3)") && error.contains("the disk is on fire"), "{error}");
    assert!(cluster.running(&Selector::All).unwrap().is_empty());
}

#[tokio::test]
async fn a_paused_node_still_stops_and_a_running_cluster_refuses_to_come_up() {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = sleepers(dir.path());
    assert_eq!(cluster.start(&Selector::Role(Role::Bookie)).unwrap().len(), 6);
    assert!(cluster.up().await.unwrap_err().to_string().contains("is running (6 of"));
    assert_eq!(cluster.signal(&Selector::Zone("b".into()), Signal::STOP).unwrap().len(), 2);
    assert_eq!(cluster.down().await.unwrap().len(), 6);
    let saved = Cluster::open(dir.path(), Lifetime::Detached).unwrap();
    assert!(saved.layout.nodes.iter().all(|node| node.pid.is_none()));
}

#[tokio::test]
async fn nodes_die_with_a_parent_that_never_cleans_up() {
    let dir = tempfile::tempdir().unwrap();
    let mut cluster = sleepers(dir.path());
    let parent = std::thread::spawn(move || {
        cluster.start(&Selector::node("c1-broker-a1")).unwrap();
        let pid = cluster.running(&Selector::All).unwrap()[0].pid.unwrap();
        (Process::living(pid).unwrap(), cluster)
    });
    let (process, _cluster) = parent.join().unwrap();
    until(|| !process.is_alive()).await;
}

#[test]
fn a_copy_of_the_directory_cannot_reach_the_original_s_nodes() {
    let (original, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    plan(original.path(), &Shape::default()).layout.write(copy.path()).unwrap();
    assert!(Cluster::open(copy.path(), Lifetime::Detached).unwrap_err().to_string().contains("moved or copied"));
}
