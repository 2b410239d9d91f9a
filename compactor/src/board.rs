//! The keys through which the leader and the workers talk. Every one is under a lease.

use geminga_lake::table::{DataFile, Part};
use geminga_meta::{Meta, Txn};
use prost::Message;

use crate::Error;

pub const PREFIX: &str = "compactor/";
/// Its version is the term.
pub const LEADER_KEY: &str = "compactor/leader";
/// Each compactor's number of workers, as a counter.
pub const NODES: &str = "compactor/nodes/";
/// These three are followed by a task's id, which no other task ever has.
pub const TASKS: &str = "compactor/tasks/";
pub const CLAIMS: &str = "compactor/claims/";
pub const REPORTS: &str = "compactor/reports/";

/// An order for one file of a topic.
#[derive(Clone, PartialEq, Message)]
pub struct Task {
    #[prost(uint64, tag = "1")]
    pub topic: u64,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(int32, tag = "4")]
    pub day: i32,
    #[prost(bool, tag = "5")]
    pub sends_letters: bool,
    /// What to take from the WAL,
    #[prost(message, repeated, tag = "6")]
    pub parts: Vec<Part>,
    /// or else from other files, oldest first.
    #[prost(message, repeated, tag = "7")]
    pub inputs: Vec<Input>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Input {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    /// The rows to keep.
    #[prost(message, repeated, tag = "3")]
    pub parts: Vec<Part>,
    #[prost(bool, tag = "4")]
    pub owes_letters: bool,
}

/// A file that is in the store, or why there is none.
#[derive(Clone, PartialEq, Message)]
pub struct Report {
    #[prost(message, optional, tag = "1")]
    pub file: Option<DataFile>,
    #[prost(string, tag = "2")]
    pub error: String,
}

/// Begins with the task's id, so a file whose task is gone, and which is not listed, never will be.
pub fn file_name(task: &str) -> String {
    format!("{task}-{}.parquet", uuid::Uuid::new_v4().simple())
}

pub fn task_of(file: &str) -> Option<&str> {
    Some(file.strip_suffix(".parquet")?.rsplit_once('-')?.0)
}

pub fn withdraw(task: &str) -> Txn {
    Txn::new().delete(format!("{TASKS}{task}")).delete(format!("{REPORTS}{task}"))
}

pub async fn commit(meta: &Meta, txn: Txn) -> Result<(), Error> {
    meta.commit(txn).await?.committed().map(drop).ok_or(Error::Superseded)
}
