//! The engine over an in-memory metastore, bookies and object store, on paused time.

mod batches;
mod collection;
mod formats;
mod reading;
mod rig;
mod writing;
