//! Lets every flag of a server also come from a `GEMINGA_*` variable or a TOML file.
//!
//! A server is any command with a `--config` flag. What its command line leaves out is looked up in the environment,
//! then in the file, checked by the flag's own parser, and appended to the command line.

mod file;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as _;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Id, Parser};
use geminga_model::nearest_name;

use crate::output;

const CONFIG_FLAG: &str = "config";
const VARIABLE_PREFIX: &str = "GEMINGA_";
/// For test suites and for client commands, and so inherited by the servers that those start.
const OTHERS_VARIABLES: &[&str] = &["GEMINGA_BIN", "GEMINGA_TLS_CA", "GEMINGA_TOKEN_FILE"];
/// How many letters may be wrong in what is taken for a misspelt setting.
const MAX_TYPO_EDITS: usize = 2;

pub type Environment = BTreeMap<OsString, OsString>;

#[derive(Debug)]
pub enum Error {
    /// The command line is wrong, or asks for help.
    Flags(clap::Error),
    /// A variable or the file is wrong, and the text says which.
    Setting(String),
}

/// What one variable or key says.
struct Setting {
    values: Vec<String>,
    /// As an error names it.
    origin: String,
}

/// By flag, without its dashes.
type Settings = BTreeMap<String, Setting>;

pub fn parse<P: Parser>(mut argv: Vec<OsString>, environment: &Environment) -> Result<P, Error> {
    let root = P::command();
    // Whatever is wrong with the command line itself is reported by the real parse, below.
    if let Ok(matches) = nothing_required(root.clone()).try_get_matches_from(&argv) {
        let (command, matches) = innermost(&root, &matches);
        if is_server(command) {
            argv.extend(missing_flags(&root, command, matches, environment).map_err(Error::Setting)?);
        }
    }
    P::try_parse_from(argv).map_err(Error::Flags)
}

fn missing_flags(
    root: &Command,
    command: &Command,
    matches: &ArgMatches,
    environment: &Environment,
) -> Result<Vec<OsString>, String> {
    let variables = read_variables(root, command, environment)?;
    let from_variable = || variables.get(CONFIG_FLAG)?.values.first().map(PathBuf::from);
    let keys = match matches.get_one::<PathBuf>(CONFIG_FLAG).cloned().or_else(from_variable) {
        Some(path) => file::read(&path, command)?,
        None => Settings::new(),
    };
    let mut words = Vec::new();
    for (flag, arg) in flags(command) {
        // The file is checked whole, so that a mistake does not lie hidden until the flag that overrides it is dropped.
        let from_file = keys.get(flag).map(|setting| to_words(flag, arg, setting)).transpose()?;
        if matches.value_source(arg.get_id().as_str()) != Some(ValueSource::CommandLine) {
            let from_variable = variables.get(flag).map(|setting| to_words(flag, arg, setting)).transpose()?;
            words.extend(from_variable.or(from_file).into_iter().flatten().map(OsString::from));
        }
    }
    Ok(words)
}

/// The words that say the same on a command line.
fn to_words(flag: &str, arg: &Arg, setting: &Setting) -> Result<Vec<String>, String> {
    let invalid = |value: &str, cause: &str| format!("invalid value {value:?} for {}: {cause}", setting.origin);
    let is_list = matches!(arg.get_action(), clap::ArgAction::Append);
    if !is_list && setting.values.len() != 1 {
        return Err(format!("{} takes one value, not a list", setting.origin));
    }
    let mut words = Vec::new();
    for value in &setting.values {
        if !arg.get_action().takes_values() {
            let on: bool = value.parse().map_err(|_| invalid(value, "write true or false"))?;
            words.extend(on.then(|| format!("--{flag}")));
            continue;
        }
        let word = format!("--{flag}={value}");
        let alone = Arg::new("alone").long(flag.to_owned()).value_parser(arg.get_value_parser().clone());
        let alone = alone.value_delimiter(arg.get_value_delimiter());
        if let Err(error) = Command::new("").arg(alone).try_get_matches_from(["", &word]) {
            return Err(invalid(value, &error.source().map_or_else(|| expectation(arg), ToString::to_string)));
        }
        words.push(word);
    }
    Ok(words)
}

fn expectation(arg: &Arg) -> String {
    let choices: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    if choices.is_empty() { "a value is needed".to_owned() } else { format!("use one of {}", choices.join(", ")) }
}

/// An empty variable counts as unset, and one that belongs to another role is passed over. One that no role knows is
/// an error if it looks like a typo. Otherwise it only gets a warning, since Kubernetes makes such variables for every
/// service whose name starts with `geminga`.
fn read_variables(root: &Command, command: &Command, environment: &Environment) -> Result<Settings, String> {
    let own: BTreeSet<_> = flags(command).map(|(flag, _)| flag).collect();
    let servers = root.get_subcommands().filter(|command| is_server(command));
    let of_any_role: BTreeSet<_> = servers.flat_map(flags).map(|(flag, _)| flag).collect();
    let mut settings = Settings::new();
    for (name, value) in environment {
        let name = name.to_string_lossy();
        let Some(suffix) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
        let flag = suffix.to_ascii_lowercase().replace('_', "-");
        if value.is_empty() || OTHERS_VARIABLES.contains(&&*name) {
            continue;
        } else if own.contains(flag.as_str()) {
            let origin = format!("the variable {name}");
            let value = value.to_str().ok_or_else(|| format!("{origin} is not UTF-8 text"))?;
            settings.insert(flag, Setting { values: vec![value.to_owned()], origin });
        } else if !of_any_role.contains(flag.as_str()) {
            let unknown = format!("the variable {name} is not a setting of `geminga {}`", command.get_name());
            if let Some((meant, _)) = nearest_name(&flag, own.iter().copied()).filter(|&(it, edits)| is_typo(it, edits))
            {
                let meant = meant.to_ascii_uppercase().replace('-', "_");
                return Err(format!("{unknown}; did you mean {VARIABLE_PREFIX}{meant}?"));
            }
            output::note(format_args!("warning: {unknown}, and is ignored"));
        }
    }
    Ok(settings)
}

fn flags(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)))
}

fn is_server(command: &Command) -> bool {
    flags(command).any(|(flag, _)| flag == CONFIG_FLAG)
}

fn nothing_required(command: Command) -> Command {
    let optional = |arg: Arg| {
        arg.required(false).required_unless_present(Resettable::<Id>::Reset).requires(Resettable::<Id>::Reset)
    };
    let command = if is_server(&command) { command.mut_args(optional) } else { command };
    command.mut_subcommands(nothing_required)
}

fn innermost<'a>(command: &'a Command, matches: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    match matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches))) {
        Some((command, matches)) => innermost(command, matches),
        None => (command, matches),
    }
}

/// Whether a name that is so many edits from a flag is probably a misspelling of it.
fn is_typo(flag: &str, edits: usize) -> bool {
    edits <= MAX_TYPO_EDITS.min(flag.len() / 3)
}
