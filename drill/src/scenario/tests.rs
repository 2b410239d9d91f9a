//! The built-in scenarios, and files that are wrong.

use super::*;
use crate::rig::Rig;

async fn problem_with(steps: &str, rest: &str) -> String {
    let planning = async {
        let scenario = Scenario::parse("mine.toml", &format!("description = 'd'\nsteps = [{steps}]\n{rest}"))?;
        Rig::plan(&std::env::current_exe().unwrap(), &scenario, None).await.map(drop)
    };
    match planning.await {
        Err(Error::Invalid(problem)) => problem,
        other => panic!("{steps} {rest}: {other:?}"),
    }
}

#[tokio::test]
async fn every_built_in_scenario_fits_its_cluster_and_is_in_the_manual() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
    assert_eq!(files.count(), BUILT_IN.len());
    for scenario in Scenario::built_in().unwrap() {
        Rig::plan(&std::env::current_exe().unwrap(), &scenario, None).await.unwrap();
        assert!(
            include_str!("../../../docs/drills.md").contains(&format!("| `{}` |", scenario.name)),
            "{}",
            scenario.name
        );
    }
}

#[test]
fn the_manuals_examples_are_valid() {
    let examples: Vec<_> = include_str!("../../../docs/drills.md").split("```toml\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        Scenario::parse("example", example.split("```").next().unwrap()).unwrap();
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}description = 'd'\r\n[[steps]]\r\ndo = 'run'\r\ncommand = '''\r\none\r\ntwo'''\r\n";
    let (utf16, file) = (text.encode_utf16().flat_map(u16::to_le_bytes), tempfile::NamedTempFile::with_suffix(".toml"));
    let path = file.unwrap().into_temp_path();
    for bytes in [text.into(), Vec::from_iter(utf16)] {
        std::fs::write(&path, bytes).unwrap();
        let steps = Scenario::find(path.to_str().unwrap()).unwrap().steps;
        assert!(matches!(&steps[..], [Step::Run { command, .. }] if command == "one\ntwo"), "{steps:?}");
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_cause_before_anything_starts() {
    let heal = "{ do = 'heal' }";
    for (steps, rest, cause) in [
        ("", "", "list of steps is empty"),
        ("{ do = 'explode' }", "", "unknown variant `explode`, expected one of `kill`"),
        ("{ do = 'kill' }", "", "missing field `nodes`"),
        ("{ do = 'heal', nodes = 'all' }", "", "unknown field `nodes`"),
        ("{ do = 'kill', nodes = '' }", "", "does not name nodes"),
        ("{ do = 'kill', nodes = 'zone=a zone=b' }", "", "does not name nodes"),
        ("{ do = 'kill', nodes = 'role=cook' }", "", "is not a role"),
        ("{ do = 'kill', nodes = 'zone=q' }", "", "no node matches \"zone=q\""),
        ("{ do = 'kill', nodes = 'zone=third' }", "cluster.zones = 2", "no node matches"),
        ("{ do = 'wipe', nodes = 'zone=a' }", "", "only for bookies"),
        ("{ do = 'wait', for = '5' }", "", "step 1: \"5\" is not a duration"),
        ("{ do = 'heal' }, { do = 'wait', for = '2s', up_to = '1s' }", "", "step 2: `up_to` is less"),
        ("{ do = 'random', rounds = 1, choices = [] }", "", "at least one choice"),
        ("{ do = 'random', rounds = 1, choices = [[{ do = 'rot', nodes = 'all' }]] }", "", "only for bookies"),
        ("{ do = 'move-clients', to = 'north' }", "cluster.regions = ['east', 'west']", "cannot move to \"north\""),
        ("{ do = 'kill', nodes = 'region=north' }", "cluster.regions = ['east', 'west']", "no node matches"),
        ("{ do = 'wait-for-replication' }", "", "need `regions`"),
        (heal, "cluster.round_trip = '200ms'", "need `regions`"),
        (heal, "cluster = { regions = ['east', 'west'], round_trip = '1m' }", "can be up to 2s"),
        (heal, "cluster = { regions = ['east', 'west'], clusters = 2 }", "has one cluster"),
        ("{ do = 'stall-store' }", "load.wals = ['bookies']", "needs \"objects\" among the `wals`"),
        (heal, "load = { wals = ['objects'], quorum = '3-3-2' }", "takes no quorum"),
        (heal, "load.wals = ['objects']\ncluster.regions = ['east', 'west']", "not replicated"),
        (heal, "load.topics = 0", "topics cannot be 0"),
        (heal, "load.size = 8", "size cannot be 8"),
        (heal, "load.topics = 1000", "use 2000 to"),
        (heal, "load.quorum = '2-3-2'", "quorum 2-3-2 is not valid"),
        (heal, "cluster.zones = 99", "cannot have 99 zones"),
        (heal, "cluster.flags.bookie.data-dir = 'elsewhere'", "cannot set the flag \"data-dir\""),
        (heal, "max_paws = '1s'", "unknown field `max_paws`"),
        (heal, "max_paws = '1s'", "the nearest is `max_pause`"),
        (heal, "load.topcis = 1", "the nearest is `topics`"),
        ("{ do = 'KILL', nodes = 'all' }", "", "the nearest is `kill`"),
        ("{ do = 'wait', for = '1s', upto = '2s' }", "", "the nearest is `up_to`"),
    ] {
        let problem = problem_with(steps, rest).await;
        assert!(problem.contains(cause), "{steps} {rest}: {problem}");
    }
    assert!(Scenario::find("zone-los").unwrap_err().to_string().contains("use one of zone-loss"));
}
