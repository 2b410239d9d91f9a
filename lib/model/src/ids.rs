//! The numbers and UUIDs that name things.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::Invalid;
use crate::names::quoted;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! identity {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }

            pub const fn from_u128(value: u128) -> Self {
                Self(Uuid::from_u128(value))
            }

            pub fn from_slice(bytes: &[u8]) -> Result<Self, Invalid> {
                Uuid::from_slice(bytes).map(Self).map_err(|_| Invalid(format!("a {} has 16 bytes, not {}", $what, bytes.len())))
            }

            pub fn as_bytes(&self) -> &[u8; 16] {
                self.0.as_bytes()
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                text.parse().map(Self).map_err(|_| Invalid(format!("{} is not a {}: expected a UUID", quoted(text), $what)))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// A ledger in this cluster. Never reused.
    LedgerId
);
number!(
    /// A stretch of a topic; the "ledger id" of a Pulsar message id. Rises within a topic for ever.
    SegmentId
);
number!(
    /// One term of ownership of a bundle.
    Epoch
);

/// An entry's place in its ledger, from 0.
pub type EntryId = u64;

identity!(
    /// A bookie's disk, named when it is formatted.
    BookieId,
    "bookie id"
);
identity!(
    /// A cluster, named when its metastore is initialised.
    ClusterId,
    "cluster id"
);

/// The low bits of every ledger and segment id that a cluster makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterNumber(u16);

impl ClusterNumber {
    /// How many numbers exist, and so the distance between consecutive ids of one cluster.
    pub const COUNT: u64 = 1 << 12;

    pub fn new(number: u64) -> Result<Self, Invalid> {
        if number >= Self::COUNT {
            return Err(Invalid(format!("cluster number {number} is too large: use 0 to {}", Self::COUNT - 1)));
        }
        Ok(Self(number as u16))
    }

    /// The number of a cluster that was not given one: FNV-1a of its name.
    pub fn from_name(name: &str) -> Self {
        let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        Self((u64::from(hash) % Self::COUNT) as u16)
    }

    pub fn get(self) -> u64 {
        self.0.into()
    }
}
