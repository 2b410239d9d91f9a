//! What can go wrong. Whatever it is, the work is tried again later from what the metastore says.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Meta(#[from] geminga_meta::Error),
    #[error(transparent)]
    Objects(#[from] geminga_objects::Error),
    #[error(transparent)]
    Stream(#[from] geminga_stream::Error),
    #[error(transparent)]
    Lake(#[from] geminga_lake::Error),
    /// A condition did not hold: the topic was deleted or sealed, or another node leads.
    #[error("the topic has changed meanwhile")]
    Superseded,
    #[error("{0}")]
    Failed(String),
}

/// Runs work that takes the processor for long on a thread of its own.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::Failed(cause.to_string()))?
}
