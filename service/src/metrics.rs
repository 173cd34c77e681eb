//! One scrape's samples, written in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

/// The upper ends of a [`Histogram`]'s buckets. They include those that the original and the
/// exporter count in.
const BUCKET_MICROS: [u64; 18] = [
    25, 50, 100, 250, 1000, 2500, 10_000, 25_000, 50_000, 100_000, 200_000, 500_000, 1_000_000,
    2_000_000, 3_000_000, 4_000_000, 5_000_000, 10_000_000,
];

/// Counts durations. The library's own histogram takes a lock for each sample and does not give
/// its counts back, whereas a run of sends is counted at once and `brokerStatus` shows the counts.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BUCKET_MICROS.len() + 1],
    total_seconds: f64,
    pub slowest: Duration,
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, took: Duration, times: usize) {
        let micros = took.as_micros() as u64;
        let bucket = BUCKET_MICROS.partition_point(|end| *end < micros);
        self.counts[bucket] += times as u64;
        self.total_seconds += took.as_secs_f64() * times as f64;
        self.slowest = self.slowest.max(took);
    }

    pub fn merge(&mut self, other: &Self) {
        for (count, added) in self.counts.iter_mut().zip(other.counts) {
            *count += added;
        }
        self.total_seconds += other.total_seconds;
        self.slowest = self.slowest.max(other.slowest);
    }

    /// The counts in coarser buckets, which are given by their upper ends, and then the rest.
    pub fn regroup(&self, ends_millis: &[u64]) -> Vec<u64> {
        let mut regrouped = vec![0; ends_millis.len() + 1];
        let ends_micros = BUCKET_MICROS.into_iter().chain([u64::MAX]);
        for (micros, count) in ends_micros.zip(self.counts) {
            regrouped[ends_millis.partition_point(|end| end * 1000 < micros)] += count;
        }
        regrouped
    }

    /// What has been counted since this histogram was `earlier`. The slowest time stays.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|bucket| self.counts[bucket] - earlier.counts[bucket]),
            total_seconds: self.total_seconds - earlier.total_seconds,
            slowest: self.slowest,
        }
    }

    /// The upper end of the bucket by which this share of the times has been counted, or 0 if there
    /// are none.
    pub fn quantile_millis(&self, share: f64) -> f64 {
        let wanted = self.counts.iter().sum::<u64>() as f64 * share;
        let ends_micros = BUCKET_MICROS
            .into_iter()
            .chain([self.slowest.as_micros() as u64]);
        let mut counted = 0;
        for (micros, count) in ends_micros.zip(self.counts) {
            counted += count;
            if counted > 0 && counted as f64 >= wanted {
                return micros as f64 / 1e3;
            }
        }
        0.0
    }

    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let ends = BUCKET_MICROS.iter().map(|micros| *micros as f64 / 1e6);
        let buckets: Vec<(f64, u64)> = ends.chain([f64::INFINITY]).zip(self.counts).collect();
        let count = self.counts.iter().sum();
        encoder.encode_histogram::<NoLabelSet>(self.total_seconds, count, &buckets, None)
    }
}

/// Names and values.
pub type Labels<'a> = [(&'static str, &'a str)];

#[derive(Debug)]
enum Value {
    Gauge(f64),
    Counter(u64),
    Histogram(Box<Histogram>),
}

#[derive(Debug)]
struct Sample {
    labels: Vec<(&'static str, String)>,
    value: Value,
}

#[derive(Debug)]
struct Family {
    help: String,
    kind: MetricType,
    samples: Vec<Sample>,
}

/// Samples may be added in any order. They are grouped by name.
#[derive(Debug, Default)]
pub struct Page {
    families: BTreeMap<String, Family>,
}

impl Page {
    pub fn gauge(&mut self, name: &str, help: &str, labels: &Labels<'_>, value: f64) {
        self.add(name, help, labels, Value::Gauge(value));
    }

    /// The name gets the suffix `_total`.
    pub fn counter(&mut self, name: &str, help: &str, labels: &Labels<'_>, value: u64) {
        self.add(name, help, labels, Value::Counter(value));
    }

    pub fn histogram(&mut self, name: &str, help: &str, labels: &Labels<'_>, source: &Histogram) {
        self.add(name, help, labels, Value::Histogram(source.clone().into()));
    }

    fn add(&mut self, name: &str, help: &str, labels: &Labels<'_>, value: Value) {
        let family = self.families.entry(name.into()).or_insert_with(|| Family {
            help: help.into(),
            kind: match value {
                Value::Gauge(_) => MetricType::Gauge,
                Value::Counter(_) => MetricType::Counter,
                Value::Histogram(_) => MetricType::Histogram,
            },
            samples: Vec::new(),
        });
        let labels = labels
            .iter()
            .map(|&(name, value)| (name, value.into()))
            .collect();
        family.samples.push(Sample { labels, value });
    }

    pub fn into_text(self) -> String {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        // The library gives the two smallest bounds an exponent. To Prometheus 2 that is another
        // series than the one that dashboards already ask for.
        text.replace(r#"le="2.5e-05""#, r#"le="0.000025""#)
            .replace(r#"le="5e-05""#, r#"le="0.00005""#)
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, family) in &self.families {
            let mut samples = encoder.encode_descriptor(name, &family.help, None, family.kind)?;
            for Sample { labels, value } in &family.samples {
                let mut sample = samples.encode_family(labels)?;
                match value {
                    // A whole number is written without a fraction, since scripts compare the text.
                    Value::Gauge(value) if (*value as i64) as f64 == *value => {
                        sample.encode_gauge(&(*value as i64))?
                    }
                    Value::Gauge(value) => sample.encode_gauge(value)?,
                    Value::Counter(value) => {
                        sample.encode_counter::<NoLabelSet, _, u64>(value, None)?
                    }
                    Value::Histogram(histogram) => histogram.encode(sample)?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_regroup() {
        let mut histogram = Histogram::default();
        for (micros, times) in [(900, 1), (1001, 2), (60_000, 3), (20_000_000, 4)] {
            histogram.add(Duration::from_micros(micros), times);
        }
        assert_eq!(histogram.regroup(&[1, 10, 100]), [1, 2, 3, 4]);
    }

    #[test]
    fn a_page_keeps_labels_as_text_and_whole_numbers_whole() {
        let mut page = Page::default();
        page.gauge("bare", "Help.", &[], 3.0);
        page.gauge("labelled", "Help.", &[("group", "a\"b\n")], 0.5);
        page.histogram("took", "Help.", &[], &Histogram::default());
        let text = page.into_text();
        for line in [
            "bare 3",
            r#"labelled{group="a\"b\n"} 0.5"#,
            r#"took_bucket{le="1"} 0"#,
            r#"took_bucket{le="0.000025"} 0"#,
        ] {
            assert!(
                text.lines().any(|found| found == line),
                "{line} is not in {text}"
            );
        }
    }
}
