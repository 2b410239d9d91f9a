//! Names, ids, quorums and groups: what is accepted is written back to the same value, and an error stays short.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use geminga_fuzz::{Input, within};
use geminga_model::*;

const MAX_ERROR_BYTES: usize = 4096;
const SAMPLES: &[&str] = &[
    "",
    "persistent://t/n/x-partition-12",
    "non-persistent://t/n/x",
    "6-3-2",
    "rack",
    "a, b;*",
    "67e55044-10b1-426f-9247-bb680e5fe0c8",
];

fn round_trip<T: FromStr<Err = Invalid> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let parsed = within(32 * text.len() + 4 * MAX_ERROR_BYTES, || text.parse::<T>());
    match &parsed {
        Ok(value) => assert_eq!(value.to_string().parse::<T>().as_ref(), Ok(value)),
        Err(Invalid(why)) => assert!(why.len() < MAX_ERROR_BYTES && !why.contains(char::is_control), "{why}"),
    }
    parsed.ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut input = Input(data);
    let (edited, padding) = (input.edited(SAMPLES), input.below(2000));
    let text = String::from_utf8_lossy(&[&input.part().repeat(padding / 8), &edited[..]].concat()).into_owned();
    round_trip::<NamespaceName>(&text);
    round_trip::<Quorum>(&text);
    round_trip::<FaultDomain>(&text);
    round_trip::<BookieId>(&text);
    if let Some(topic) = round_trip::<TopicName>(&text) {
        // Names are parts of the metastore's keys.
        assert_eq!(topic.to_string().matches('/').count(), 4);
        if let Some((parent, index)) = topic.as_partition() {
            assert_eq!(parent.partition(index), topic);
            assert_eq!(round_trip(&parent.to_string()), Some(parent));
        }
    }
    let (primary, secondary) = text.split_once(';').unwrap_or((&text, ""));
    if let Ok(groups) = Groups::new(primary, secondary) {
        assert_eq!(Groups::new(groups.primary(), groups.secondary()), Ok(groups));
        assert!(primary.split(',').map(str::trim).all(|name| name.is_empty() || groups.is_primary(name)));
    }
});
