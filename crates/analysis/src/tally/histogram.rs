//! A count of durations by bucket, as both the report and the metrics need it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Upper bounds, in seconds.
pub const BUCKETS: [f64; 14] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// Its place in the order in which a run's tallies and histograms were made. The cap on metric series goes by it.
    #[serde(default, rename = "born")]
    pub creation_index: u64,
    pub buckets: [u64; BUCKETS.len()],
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
}

impl Histogram {
    pub(super) fn observe(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        self.min = if self.count == 0 { seconds } else { self.min.min(seconds) };
        self.max = self.max.max(seconds);
        self.count += 1;
        self.sum += seconds;
        if let Some(bucket) = BUCKETS.iter().position(|bound| seconds <= *bound) {
            self.buckets[bucket] += 1;
        }
    }

    pub fn merge(&mut self, other: &Histogram) {
        if other.count > 0 {
            self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
            self.max = self.max.max(other.max);
            self.count += other.count;
            self.sum += other.sum;
            for (bucket, more) in self.buckets.iter_mut().zip(other.buckets) {
                *bucket += more;
            }
        }
    }
}
