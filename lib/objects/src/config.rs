//! Which store to use.

use std::fmt;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// A directory, or `s3://bucket/prefix`.
    pub location: String,
    /// The URL of an S3 server other than Amazon's.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub keys: Option<Keys>,
    /// The URL of the instance metadata that has credentials. Without it that service is never asked.
    pub instance_metadata: Option<String>,
}

#[derive(Clone)]
pub struct Keys {
    pub id: String,
    pub secret: String,
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").field("id", &self.id).finish_non_exhaustive()
    }
}
