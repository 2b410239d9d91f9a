//! The flags that name an object store.

use std::path::{Path, PathBuf};

use anyhow::Context;
use geminga_node::Node;
use geminga_objects::{Config, Keys, Objects};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Object store")]
pub struct ObjectArgs {
    /// Where stream topics and tables are kept: s3://BUCKET/PREFIX, or a directory that every broker and compactor of
    /// the cluster shares
    #[arg(long, value_name = "DIR|URL")]
    pub object_store: Option<String>,
    /// URL of an S3 server other than Amazon's
    #[arg(long, value_name = "URL", requires = "object_store")]
    s3_endpoint: Option<String>,
    /// Region of the bucket [default: us-east-1]
    #[arg(long, value_name = "NAME", requires = "object_store", value_parser = crate::values::label("region"))]
    s3_region: Option<String>,
    /// Id of the access key
    #[arg(long, value_name = "ID", requires_all = ["object_store", "s3_secret_key_file"])]
    s3_access_key_id: Option<String>,
    /// File with the access key's secret
    #[arg(long, value_name = "FILE", requires = "s3_access_key_id")]
    s3_secret_key_file: Option<PathBuf>,
    /// In place of a key, take credentials from EC2's instance metadata at this URL
    #[arg(long, value_name = "URL", requires = "object_store", conflicts_with = "s3_access_key_id")]
    s3_instance_metadata: Option<String>,
}

impl ObjectArgs {
    /// The store that the flags name, or else the directory `default`, or else none.
    pub fn open(&self, default: Option<&Path>, node: &Node) -> anyhow::Result<Option<Objects>> {
        let default = || default.map(|path| path.to_string_lossy().into_owned());
        let Some(location) = self.object_store.clone().or_else(default) else { return Ok(None) };
        let keys = match self.s3_access_key_id.clone().zip(self.s3_secret_key_file.as_ref()) {
            Some((id, file)) => {
                let secret = std::fs::read_to_string(file)
                    .with_context(|| format!("cannot read --s3-secret-key-file {}", file.display()))?;
                Some(Keys { id, secret: secret.trim_start_matches('\u{feff}').trim().to_owned() })
            }
            None => None,
        };
        let (endpoint, region) = (self.s3_endpoint.clone(), self.s3_region.clone());
        let config = Config { location, endpoint, region, keys, instance_metadata: self.s3_instance_metadata.clone() };
        Ok(Some(Objects::open(&config, Some(node)).context("check --object-store and the --s3 flags")?))
    }
}
