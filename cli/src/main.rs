//! The `geminga` binary: reads the arguments, runs one command, and reports how it ended.

// These macros panic when the reader has gone. `output` does not.
#![warn(clippy::print_stdout, clippy::print_stderr)]

#[cfg(target_os = "linux")]
mod allocator;
mod commands;
mod connect;
mod logging;
mod output;
mod server;
mod settings;
mod values;

use std::process::ExitCode;

use clap::Parser;

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;
#[cfg(not(target_os = "linux"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As clap exits for a bad flag.
const BAD_USAGE: u8 = 2;

/// A Pulsar-compatible messaging service that keeps every acknowledged message through the loss of a zone
#[derive(Debug, Parser)]
#[command(name = "geminga", version)]
#[command(after_help = "Examples:\n  geminga standalone\n  geminga local up --dir /tmp/cluster")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    allocator::Allocator::choose_pages();
    let cli = match settings::parse::<Cli>(std::env::args_os().collect(), &std::env::vars_os().collect()) {
        Ok(cli) => cli,
        Err(settings::Error::Flags(error)) => error.exit(),
        Err(settings::Error::Setting(error)) => {
            output::note(format_args!("error: {error}"));
            return ExitCode::from(BAD_USAGE);
        }
    };
    let format = cli.command.process().map(|process| process.log_format).unwrap_or_default();
    leave(match run(cli.command, format) {
        Ok(()) => 0,
        Err(error) if error.is::<output::Closed>() => 0,
        Err(error) => {
            format.last_words(&format!("{error:#}"));
            1
        }
    })
}

/// A bookie that failed, or was stopped while it opened, may still have threads in RocksDB, which aborts if its statics
/// are destroyed under them.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn leave(status: u8) -> ExitCode {
    _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: this ends the process, and runs nothing on the way.
    unsafe { libc::_exit(status.into()) }
}

#[cfg(not(target_os = "linux"))]
fn leave(status: u8) -> ExitCode {
    ExitCode::from(status)
}

fn run(command: commands::Command, format: logging::Format) -> anyhow::Result<()> {
    let process = command.process();
    logging::start(process.map(|process| process.log.clone()), format)?;
    server::raise_open_file_limit();
    let runtime = server::runtime(process.and_then(|process| process.threads))?;
    #[cfg(target_os = "linux")]
    runtime.spawn(allocator::Allocator::tidy());
    let outcome = runtime.block_on(command.run());
    // A blocking read, of standard input for one, must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
