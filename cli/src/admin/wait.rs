//! Looking at a cluster again and again, until nothing is left to wait for.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cluster::Cluster;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const NOTE_INTERVAL: Duration = Duration::from_secs(5);
/// A note lists this many reasons, and counts the others.
const MAX_NOTED: usize = 10;

/// `reasons` says what there is to wait for, which is shown on stderr when it changes. Returns the
/// last reasons, so none unless the time ran out. An error ends the wait.
pub(super) async fn until_none(
    cluster: &Cluster,
    timeout_seconds: Option<u32>,
    mut reasons: impl AsyncFnMut(&Cluster) -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    let deadline =
        timeout_seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    let mut noted = Vec::new();
    let mut next_note = Instant::now();
    loop {
        let reasons = reasons(&cluster.look_again()).await?;
        let now = Instant::now();
        if reasons.is_empty() || deadline.is_some_and(|deadline| now >= deadline) {
            return Ok(reasons);
        }
        if now >= next_note && reasons != noted {
            note(&reasons);
            noted = reasons;
            next_note = now + NOTE_INTERVAL;
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

/// A server that is away may come back, so a failed look is one more reason to wait.
pub(super) fn reason_of(error: &anyhow::Error) -> Vec<String> {
    vec![format!("{error:#}")]
}

fn note(reasons: &[String]) {
    for reason in reasons.iter().take(MAX_NOTED) {
        eprintln!("waiting: {reason}");
    }
    if reasons.len() > MAX_NOTED {
        eprintln!("waiting: and {} more", reasons.len() - MAX_NOTED);
    }
}
