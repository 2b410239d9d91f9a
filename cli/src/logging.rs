//! The log, which goes to stderr and has colour only on a terminal.

mod json;

use std::io::{self, IsTerminal};
use std::str::FromStr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// What is logged: a level for Geminga's own code, and levels for modules, as in `info,geminga_bookie=debug`.
#[derive(Clone, Debug)]
pub struct Filter(Targets);

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let level = |word: &str| {
            let level = word.trim().parse::<LevelFilter>().ok().filter(|_| !word.trim().is_empty());
            level.ok_or_else(|| format!("{word:?} is not a log level: use off, error, warn, info, debug or trace"))
        };
        let mut own = LevelFilter::INFO;
        let mut modules = Vec::new();
        for directive in text.split(',') {
            match directive.split_once('=') {
                Some((module, word)) => modules.push((module.trim(), level(word)?)),
                None => own = level(directive)?,
            }
        }
        let libraries = own.min(LevelFilter::WARN);
        Ok(Self(Targets::new().with_default(libraries).with_target("geminga", own).with_targets(modules)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// One JSON object a line
    Json,
}

impl Format {
    /// Says why the process ends, whatever the filter.
    pub fn last_words(self, text: &str) {
        match self {
            Self::Text => crate::output::note(format_args!("error: {text}")),
            Self::Json => json::error(text),
        }
    }
}

/// A command that is not a server has no filter of its own, and logs warnings.
pub fn start(filter: Option<Filter>, format: Format) -> anyhow::Result<()> {
    let targets = filter.map_or_else(|| Targets::new().with_default(LevelFilter::WARN), |filter| filter.0);
    if format == Format::Json {
        std::panic::set_hook(Box::new(|panic| json::error(&panic.to_string())));
        return Ok(tracing_subscriber::registry().with(targets).with(json::Lines).try_init()?);
    }
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(colour).log_internal_errors(false);
    Ok(tracing_subscriber::registry().with(targets).with(format).try_init()?)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn a_level_is_for_our_own_code_and_a_misspelt_one_is_refused() {
        let Filter(targets) = "debug,geminga_bookie=error".parse().unwrap();
        assert!(targets.would_enable("geminga_broker::lookup", &Level::DEBUG));
        assert!(!targets.would_enable("geminga_bookie", &Level::WARN));
        assert!(!targets.would_enable("h2", &Level::INFO));
        assert!("verbose".parse::<Filter>().unwrap_err().contains("\"verbose\" is not a log level"));
    }
}
