//! The object store: a synced directory, or S3.
