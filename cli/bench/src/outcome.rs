//! Counting and timing requests, and the result that a run prints.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// Later samples are dropped, which bounds the memory of a long run.
const MAX_SAMPLES: usize = 4 << 20;

/// What one connection has counted so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    errors: u64,
    first_error: Option<String>,
    sample_nanos: Vec<u32>,
}

impl Tally {
    /// Only the first error is described, so that errors do not slow the generator down.
    pub(crate) fn add_error(&mut self, describe: impl FnOnce() -> String) {
        self.errors += 1;
        if self.first_error.is_none() {
            self.first_error = Some(describe());
        }
    }

    pub(crate) fn add_sample(&mut self, latency: Duration) {
        if self.sample_nanos.len() < MAX_SAMPLES {
            let nanos = latency.as_nanos().try_into().unwrap_or(u32::MAX);
            self.sample_nanos.push(nanos);
        }
    }

    /// Returns `None` if there is no sample.
    pub(crate) fn percentiles(&mut self) -> Option<Percentiles> {
        self.sample_nanos.sort_unstable();
        let micros_at = |percent: usize| {
            let index = self.sample_nanos.len() * percent / 100;
            let nanos = *self.sample_nanos.get(index)?;
            Some(f64::from(nanos) / 1000.0)
        };
        Some(Percentiles {
            p50: micros_at(50)?,
            p99: micros_at(99)?,
        })
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.errors += other.errors;
        if self.first_error.is_none() {
            self.first_error = other.first_error;
        }
        self.sample_nanos.extend(other.sample_nanos);
    }
}

/// Latencies in microseconds.
#[derive(Serialize)]
pub(crate) struct Percentiles {
    p50: f64,
    p99: f64,
}

impl fmt::Display for Percentiles {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "p50 {:.0} µs, p99 {:.0} µs", self.p50, self.p99)
    }
}

/// The result of a whole run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outcome {
    pub(crate) count: u64,
    per_second: f64,
    pub(crate) errors: u64,
    pub(crate) first_error: Option<String>,
    /// The time from a request to its answer.
    answer_micros: Option<Percentiles>,
    /// The time from when a send was due until a consumer had the message.
    pub(crate) delivery_micros: Option<Percentiles>,
}

impl Outcome {
    /// Adds up the tallies of a run's connections.
    pub(crate) fn new(tallies: Vec<Tally>, elapsed: Duration) -> Self {
        let mut total = Tally::default();
        for tally in tallies {
            total.merge(tally);
        }
        let answer_micros = total.percentiles();
        Self {
            count: total.count,
            per_second: total.count as f64 / elapsed.as_secs_f64(),
            errors: total.errors,
            first_error: total.first_error,
            answer_micros,
            delivery_micros: None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{} done, {:.0} a second, {} errors",
            self.count, self.per_second, self.errors
        )?;
        if let Some(percentiles) = &self.answer_micros {
            writeln!(out, "answer: {percentiles}")?;
        }
        if let Some(percentiles) = &self.delivery_micros {
            writeln!(out, "delivery: {percentiles}")?;
        }
        Ok(())
    }
}
