//! Owns bundles, and serves Pulsar's protocol, Kafka's, and the admin API. Holds no data on disk.

mod admin;
mod balance;
mod catalog;
mod census;
mod config;
mod connection;
mod follow;
mod geo;
mod links;
mod metrics;
mod migration;
mod ownership;
mod quotas;
mod readiness;
mod schemas;
mod service;
pub mod stream_reports;
mod streaming;
mod sweep;
mod topics;
mod usage;

pub use config::Config;
pub use geminga_rpc::broker::{AdvertisedListener, KafkaListener};
pub use service::{Broker, Error, Listeners, start};
