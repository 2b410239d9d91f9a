//! What one region's admin API says to another's.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crc_fast::CrcAlgorithm;
use geminga_schema::Schema;
use serde::{Deserialize, Serialize};

use super::book::Fact;

/// Followed by a tenant or a namespace. POST takes a [`Batch`]; it and GET answer with a [`Receipt`].
pub(crate) const INBOX: &str = "/admin/geminga/v1/geo/inbox";
/// GET answers with an [`Identity`].
pub(crate) const IDENTITY: &str = "/admin/geminga/v1/geo/region";
pub(crate) const MAX_FACTS_PER_BATCH: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub region: String,
    /// Of its clusters, as far as the node that answers knows them.
    pub numbers: Vec<u64>,
}

impl Identity {
    /// Why this region cannot send to another, which it knows as `name`.
    pub fn objection(&self, name: &str, other: &Self) -> Option<String> {
        if other.region != name {
            return Some(format!("the cluster record of {name} leads to the region {}", other.region));
        } else if other.region == self.region {
            return Some(format!("both ends are the region {name}"));
        }
        let (clash, here) = (self.numbers.iter().find(|number| other.numbers.contains(number))?, &self.region);
        Some(format!("{here} and {name} both have the cluster number {clash}, so their message ids would clash"))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Batch {
    pub from: Identity,
    pub to: String,
    /// Of the sender's book.
    pub edition: u64,
    pub facts: Vec<Fact>,
    /// Those that the facts name, by digest.
    #[serde(default)]
    pub schemas: BTreeMap<String, Definition>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Receipt {
    pub edition: u64,
    pub clock: u64,
    /// The facts to send again, by their index; each with what went wrong, if anything did.
    pub again: BTreeMap<usize, Option<String>>,
    /// What the receiver has not deleted, and why.
    pub kept: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Definition {
    kind: i32,
    /// In base 64.
    data: String,
    properties: BTreeMap<String, String>,
}

impl Definition {
    pub fn of(schema: &Schema) -> Self {
        Self { kind: schema.kind.number(), data: STANDARD.encode(&schema.data), properties: schema.properties.clone() }
    }

    pub fn schema(&self) -> Result<Schema, String> {
        Ok(Schema {
            kind: self.kind.try_into().map_err(|cause: geminga_schema::Error| cause.to_string())?,
            data: STANDARD.decode(&self.data).map_err(|cause| format!("the schema is not base 64: {cause}"))?.into(),
            properties: self.properties.clone(),
        })
    }
}

/// The same in every region and release.
pub(super) fn digest(of: &impl Serialize) -> String {
    format!("{:016x}", crc_fast::checksum(CrcAlgorithm::Crc64Nvme, &crate::catalog::records::encode(of)))
}
