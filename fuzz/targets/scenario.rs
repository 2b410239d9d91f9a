//! A drill's scenario: it reads the same however it was saved, and a mistake in it names the file.
#![no_main]

use std::sync::LazyLock;

use geminga_drill::Scenario;
use geminga_fuzz::{Input, Scratch, within};

const WITH_A_SCRIPT: &str =
    "description = 'd'\n[[steps]]\ndo = 'run'\ncommand = '''\none\ntwo'''\ntimeout = '1m 0.5s'\n";

static SAMPLES: LazyLock<Vec<String>> = LazyLock::new(|| {
    Scenario::built_in().unwrap().into_iter().map(|it| it.source).chain([WITH_A_SCRIPT.into()]).collect()
});

fn read(file: &Scratch) -> String {
    let outcome = within(4 << 20, || Scenario::find(file.path().to_str().unwrap()));
    if let Ok(Scenario { load, .. }) = &outcome {
        assert!((1..=load.rate).contains(&load.producers()));
    }
    let shown = file.anonymous(outcome);
    assert!(shown.contains("FILE"), "{shown}");
    shown
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let bytes = Input(data).edited(&SAMPLES);
    let plain = read(&Scratch::new(&bytes));
    Scratch::from_windows(&bytes).iter().for_each(|file| assert_eq!(read(file), plain));
});
