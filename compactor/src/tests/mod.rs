//! Compactors over an in-memory metastore and object store, on paused time.

mod crashes;
mod footers;
mod fuse;
mod offload;
mod plans;
mod stories;
mod world;
