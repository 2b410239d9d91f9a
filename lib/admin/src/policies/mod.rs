//! Policies: the table that declares them, and those that are set on one namespace or one topic.

pub mod affinity;
mod checks;
pub mod keys;
mod object;
mod row;
mod shapes;
mod table;
pub mod values;

use std::collections::BTreeMap;
use std::marker::PhantomData;

pub use checks::unheeded_offload_fields;
pub use row::{Effect, Endpoint, Input, Level, Policy, Rejection};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use table::{TABLE, find};

/// The most partitions of one topic.
pub const MAX_PARTITIONS: u32 = 10_000;

/// A policy's stored name, and the type of its value.
#[derive(Debug)]
pub struct Key<T> {
    pub name: &'static str,
    value: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, value: PhantomData }
    }
}

/// Values by name, so that a release keeps the policies of a newer one that it does not know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Policies(pub BTreeMap<String, Value>);

impl Policies {
    pub fn get<T: DeserializeOwned>(&self, key: &Key<T>) -> Option<T> {
        T::deserialize(self.0.get(key.name)?).ok()
    }
}
