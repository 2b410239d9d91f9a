//! Tries again through what may pass, says what it waits for, and gives up in the end.

use std::time::Duration;

use anyhow::{anyhow, bail};
use tokio::time::{Instant, sleep, timeout_at};

use crate::commands::admin::api::is_passing;
use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_NOTE: Duration = Duration::from_secs(1);
const NOTE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Setback {
    /// Waiting may mend it.
    Passing(String),
    Lasting(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Setback {
    fn from(error: E) -> Self {
        let error = error.into();
        match is_passing(&error) || matches!(error.downcast_ref(), Some(geminga_metastore::Error::Unavailable(_))) {
            true => Self::Passing(error.to_string()),
            false => Self::Lasting(error),
        }
    }
}

/// Passes if there is no obstacle.
pub fn unless(obstacle: Option<String>) -> Result<(), Setback> {
    obstacle.map_or(Ok(()), |obstacle| Err(Setback::Passing(obstacle)))
}

/// Repeats `attempt` until it succeeds, fails for good, or `patience` has run out. `what` follows "waiting for".
pub async fn persist<T>(
    what: &str,
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T, Setback>,
) -> anyhow::Result<T> {
    let (obstacle, start) = (parking_lot::Mutex::new("there is no answer".to_owned()), Instant::now());
    let attempts = async {
        loop {
            let began = Instant::now();
            match attempt().await {
                Ok(outcome) => return Ok(outcome),
                Err(Setback::Lasting(error)) => bail!(error),
                Err(Setback::Passing(cause)) => *obstacle.lock() = cause,
            }
            // An attempt may cost an audit, so a large cluster is asked less often.
            sleep(POLL_INTERVAL.max(began.elapsed())).await;
        }
    };
    let mut attempts = std::pin::pin!(attempts);
    let (mut note_at, end) = (start + FIRST_NOTE, start + patience);
    loop {
        match timeout_at(note_at.min(end), &mut attempts).await {
            Ok(outcome) => return outcome,
            Err(_) if note_at < end => output::note(format_args!("Waiting for {what}: {}", obstacle.lock())),
            Err(_) => {
                let patience = humantime::format_duration(patience);
                return Err(anyhow!("gave up after {patience} of waiting for {what}: {}", obstacle.lock()));
            }
        }
        note_at += NOTE_INTERVAL;
    }
}
