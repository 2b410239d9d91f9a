//! Config files and flags' values: a file reads the same however it was saved, and a mistake in it names the file.
#![no_main]
#![allow(dead_code)]

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use geminga_fuzz::{Input, Scratch, within};

// The binary has no library to link.
#[path = "../../cli/src/settings/mod.rs"]
mod settings;
#[path = "../../cli/src/values.rs"]
mod values;

mod output {
    pub fn note(_: impl std::fmt::Display) {}
}

const SAMPLES: &[&str] = &[
    "",
    "# A bookie\nzone = \"a\"\nhttp_port = 3180\nmetastore = [\n  'meta-a:7100',\n  \"[::1]:1\",\n]\nstrict = true\n",
    "max-size = '1.5GiB'\ninterval = '1h 30m'\nname = \"\"\"\none\\\n two\nthree\"\"\"\nlabel = ['k=v']\n[table]\n",
];
const VALUES: &[&str] = &["", "1.5 GiB", "18446744073709551615", "1h 30m 0.5s", "999999999ns", "[::1]:7100", "k=v"];

/// One flag of each kind.
#[derive(Debug, Parser)]
struct Server {
    #[arg(long)]
    config: Option<PathBuf>,
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_parser = values::label("zone"))]
    zone: Option<String>,
    #[arg(long)]
    http_port: Option<u16>,
    #[arg(long, value_parser = values::size)]
    max_size: Option<u64>,
    #[arg(long, value_parser = values::duration)]
    interval: Option<Duration>,
    #[arg(long, value_delimiter = ',', value_parser = values::address)]
    metastore: Vec<String>,
    #[arg(long, value_parser = values::pair)]
    label: Vec<(String, String)>,
    #[arg(long)]
    strict: bool,
}

fn read(file: &Scratch) -> String {
    let argv = vec!["geminga".into(), "--config".into(), file.path().into()];
    let outcome = within(4 << 20, || settings::parse::<Server>(argv, &settings::Environment::new()));
    let shown = file.anonymous(&outcome);
    assert!(!matches!(outcome, Err(settings::Error::Flags(_))) && shown.contains("FILE"), "{shown}");
    shown
}

fn check_values(text: &str) {
    if let Ok(bytes) = values::size(text) {
        assert_eq!(values::size(&bytes.to_string()), Ok(bytes));
    }
    if let Ok(duration) = values::duration(text) {
        assert_eq!(values::duration(&humantime::format_duration(duration).to_string()), Ok(duration));
    }
    if let Ok(address) = values::address(text) {
        assert!(address.is_ascii() && !address.contains([' ', '/', '@', ',']), "{address}");
        assert!(address.rsplit_once(':').unwrap().1.bytes().all(|it| it.is_ascii_digit()), "{address}");
    }
    if let Ok((key, value)) = values::pair(text) {
        assert_eq!(format!("{key}={value}"), text);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    if input.below(2) == 0 {
        return check_values(&String::from_utf8_lossy(&input.edited(VALUES)));
    }
    let bytes = input.edited(SAMPLES);
    let plain = read(&Scratch::new(&bytes));
    Scratch::from_windows(&bytes).iter().for_each(|file| assert_eq!(read(file), plain));
});
