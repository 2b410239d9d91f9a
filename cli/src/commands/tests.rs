//! Rules that hold for every command.

use clap::{Command, CommandFactory};

use crate::Cli;

/// Every command, with the words that invoke it.
fn all(command: &Command, parent: &str) -> Vec<(String, Command)> {
    let path = format!("{parent} {}", command.get_name()).trim().to_owned();
    let below: Vec<_> = command.get_subcommands().flat_map(|below| all(below, &path)).collect();
    std::iter::once((path, command.clone())).chain(below).collect()
}

#[test]
fn every_command_explains_itself_and_its_flags_and_gives_an_example() {
    Cli::command().debug_assert();
    for (path, mut command) in all(&Cli::command(), "") {
        assert!(command.get_about().is_some(), "`{path}` does not say what it does");
        for arg in command.get_arguments() {
            assert!(arg.get_help().is_some(), "`{path}` does not explain {}", arg.get_id());
        }
        let help = command.render_long_help().to_string();
        let examples = help.split_once("Example").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&path), "`{path} --help` has no example");
    }
}

#[test]
fn no_example_uses_a_flag_that_its_command_lacks() {
    let commands = all(&Cli::command(), "");
    for (_, command) in &commands {
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", " ");
        for example in examples.split(['\n', '|']).map(str::trim).filter(|line| line.starts_with("geminga ")) {
            let above = commands.iter().filter(|(path, _)| format!("{example} ").starts_with(&format!("{path} ")));
            let (_, used) = above.clone().next_back().unwrap();
            let inherited = above.flat_map(|(_, it)| it.get_arguments()).filter(|arg| arg.is_global_set());
            let known: Vec<_> = used.get_arguments().chain(inherited).filter_map(|arg| arg.get_long()).collect();
            for flag in example.split_whitespace().filter_map(|word| word.strip_prefix("--")?.split('=').next()) {
                assert!(known.contains(&flag), "--{flag} in `{example}`");
            }
        }
    }
}

fn defaults<A: clap::Args>() -> A {
    A::from_arg_matches(&A::augment_args(Command::new("x")).get_matches_from(["x"])).unwrap()
}

#[test]
fn the_defaults_that_help_shows_are_those_of_the_roles() {
    let location = geminga_model::Location::new("a", "r1").unwrap();
    let bookie = geminga_bookie::Config::new("d".into(), "n".into(), location.clone(), "u".into());
    assert_eq!(format!("{bookie:?}"), format!("{:?}", defaults::<super::bookie::Tuning>().apply(bookie.clone())));
    let broker = geminga_broker::Config::new("n".into(), location, "u".into());
    assert_eq!(format!("{broker:?}"), format!("{:?}", defaults::<super::broker::Tuning>().apply(broker.clone())));
    let node = geminga_node::Node::new(geminga_node::Dialer::direct());
    let with_flags = defaults::<super::broker::StreamArgs>().apply(broker.clone(), None, &node).unwrap();
    assert_eq!(format!("{broker:?}"), format!("{with_flags:?}"));
}
