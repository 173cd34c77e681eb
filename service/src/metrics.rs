//! One scrape's samples, written in Prometheus's text format.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus::proto::{self, MetricFamily, MetricType};

/// The upper ends of a [`Histogram`]'s bands. They include those that the original and the exporter count in.
const BAND_MICROS: [u64; 18] = [
    25, 50, 100, 250, 1000, 2500, 10_000, 25_000, 50_000, 100_000, 200_000, 500_000, 1_000_000,
    2_000_000, 3_000_000, 4_000_000, 5_000_000, 10_000_000,
];

#[derive(Clone, Default)]
pub struct Histogram {
    counts: [u64; BAND_MICROS.len() + 1],
    total_seconds: f64,
    pub slowest: Duration,
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, took: Duration, times: usize) {
        let micros = took.as_micros() as u64;
        self.counts[BAND_MICROS.partition_point(|end| *end < micros)] += times as u64;
        self.total_seconds += took.as_secs_f64() * times as f64;
        self.slowest = self.slowest.max(took);
    }

    /// The counts in coarser bands, given by their upper ends in milliseconds, and then the rest.
    pub fn bands(&self, ends: &[u64]) -> Vec<u64> {
        let mut bands = vec![0; ends.len() + 1];
        for (micros, count) in BAND_MICROS.into_iter().chain([u64::MAX]).zip(self.counts) {
            bands[ends.partition_point(|end| end * 1000 < micros)] += count;
        }
        bands
    }
}

pub type Labels<'a> = [(&'a str, &'a str)];

#[derive(Default)]
pub struct Page(BTreeMap<String, MetricFamily>);

impl Page {
    fn add(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        labels: &Labels<'_>,
        fill: impl FnOnce(&mut proto::Metric),
    ) {
        let family = self.0.entry(name.into()).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        let mut metric = proto::Metric::from_label(labels.iter().map(pair).collect());
        fill(&mut metric);
        family.mut_metric().push(metric);
    }

    pub fn gauge(&mut self, name: &str, help: &str, labels: &Labels<'_>, value: f64) {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        self.add(name, help, MetricType::GAUGE, labels, |metric| {
            metric.set_gauge(gauge)
        });
    }

    pub fn histogram(&mut self, name: &str, help: &str, labels: &Labels<'_>, source: &Histogram) {
        let (mut histogram, mut below) = (proto::Histogram::default(), 0);
        let bucket = |(micros, count): (u64, u64)| {
            let mut bucket = proto::Bucket::default();
            below += count;
            bucket.set_upper_bound(micros as f64 / 1e6);
            bucket.set_cumulative_count(below);
            bucket
        };
        histogram.set_bucket(
            BAND_MICROS
                .into_iter()
                .zip(source.counts)
                .map(bucket)
                .collect(),
        );
        histogram.set_sample_count(source.counts.iter().sum());
        histogram.set_sample_sum(source.total_seconds);
        self.add(name, help, MetricType::HISTOGRAM, labels, |metric| {
            metric.set_histogram(histogram)
        });
    }

    pub fn into_text(self) -> String {
        let families: Vec<MetricFamily> = self.0.into_values().collect();
        prometheus::TextEncoder::new()
            .encode_to_string(&families)
            .expect("every family has a name and a sample")
    }
}

#[test]
fn bands_regroup() {
    let mut histogram = Histogram::default();
    for (micros, times) in [(900, 1), (1001, 2), (60_000, 3), (20_000_000, 4)] {
        histogram.add(Duration::from_micros(micros), times);
    }
    assert_eq!(histogram.bands(&[1, 10, 100]), [1, 2, 3, 4]);
}
