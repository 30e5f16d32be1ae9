//! Prometheus metrics, read from the tallies at the time of the scrape so that they always agree with the report.

mod cap;
mod run;
mod spans;

use std::collections::BTreeMap;

use prometheus::{
    TextEncoder,
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};

use self::cap::{SeriesLabels, Timing};
use crate::{
    Analysis,
    figures::Figures,
    finding::RecoveryKind,
    tally::{BUCKETS, Histogram, Tally},
};

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

type MetricLabels<'a> = [(&'a str, &'a str)];

/// One answer to a scrape.
pub struct Exposition {
    prefix: &'static str,
    families: BTreeMap<&'static str, MetricFamily>,
}

impl Exposition {
    /// `prefix` is `mcpfault_` for a whole run, and `mcpfault_sidecar_` for one pod's view.
    pub fn new(prefix: &'static str) -> Exposition {
        Exposition { prefix, families: BTreeMap::new() }
    }

    /// The figures that calls give rise to.
    pub fn add_calls(&mut self, analysis: &Analysis) {
        let experiment = &analysis.run.experiment;
        let labels_of = |SeriesLabels { stage, server, agent, tool }| {
            [&run_labels(analysis)[..], &[("stage", stage), ("server", server), ("agent", agent), ("tool", tool)]]
                .concat()
        };
        let series = cap::capped(experiment, &analysis.run.tallies.cells);
        for (cell, tallies) in series.counters {
            let labels = labels_of(cell);
            self.counters(&labels, &tallies);
            for (fault, hits) in sums(tallies.iter().flat_map(|tally| &tally.hits).map(|(fault, hits)| (fault, *hits)))
            {
                let kind = experiment.effect(cell.stage, fault).map_or("", |effect| effect.kind());
                let labels = [&labels[..], &[("fault", fault), ("kind", kind)]].concat();
                self.counter("faults_total", "Calls that a fault hit.", &labels, hits);
            }
        }
        for ((cell, timing), histogram) in series.histograms {
            let mut labels = labels_of(cell);
            match timing {
                Timing::Call(outcome) => {
                    labels.push(("outcome", outcome.label()));
                    self.histogram(
                        "call_duration_seconds",
                        "How long the agent waited for a call.",
                        &labels,
                        &histogram,
                    );
                }
                Timing::Recovery(how) => {
                    labels.push(("result", result_label(how)));
                    self.histogram(
                        "recovery_seconds",
                        "From a faulted call's start to a clean answer.",
                        &labels,
                        &histogram,
                    );
                }
            }
        }
    }

    fn counters(&mut self, labels: &MetricLabels, tallies: &[&Tally]) {
        let with = |name, value| [labels, &[(name, value)]].concat();
        let sum = |count: fn(&Tally) -> u64| tallies.iter().map(|tally| count(tally)).sum();
        let calls = tallies.iter().flat_map(|tally| &tally.calls);
        for (outcome, count) in sums(calls.map(|(outcome, durations)| (outcome, durations.count))) {
            self.counter("calls_total", "Calls, by what the agent got.", &with("outcome", outcome.label()), count);
        }
        let requests = tallies.iter().flat_map(|tally| &tally.model_requests);
        for (outcome, count) in sums(requests.map(|(outcome, count)| (outcome, *count))) {
            let labels = [labels, &[("outcome", outcome)]].concat();
            self.counter("model_requests_total", "Requests to a model, by what the agent got.", &labels, count);
        }
        self.counter("faulted_calls_total", "Calls that one fault or more hit.", labels, sum(|tally| tally.calls_hit));
        self.counter(
            "retries_total",
            "Calls that repeated a request after it failed.",
            labels,
            sum(|tally| tally.retries),
        );

        let help = "Episodes that have ended, by how.";
        for how in [RecoveryKind::Retry, RecoveryKind::Fallback, RecoveryKind::StatusCheck] {
            let count = tallies.iter().filter_map(|tally| tally.recoveries.get(&how)).map(|times| times.count).sum();
            self.counter("episodes_total", help, &with("result", result_label(how)), count);
        }
        self.counter("episodes_total", help, &with("result", "unrecovered"), sum(|tally| tally.unrecovered));

        let repeated = sum(|tally| tally.repeated_side_effects);
        self.counter("repeated_side_effects_total", "Attempts to repeat a write that had run.", labels, repeated);
        if repeated > 0 {
            let help = "Those attempts, by what became of them.";
            self.counter("repeats_total", help, &with("result", "stopped"), sum(|tally| tally.repeats_stopped));
            self.counter("repeats_total", help, &with("result", "really_run"), sum(|tally| tally.repeats_run));
        }
        self.counter(
            "refused_total",
            "Writes that the guard answered with an error.",
            labels,
            sum(|tally| tally.refused),
        );

        let help = "o200k_base tokens of arguments and results.";
        self.counter("tool_tokens_total", help, &with("cause", "normal"), sum(|tally| tally.normal_tokens));
        self.counter("tool_tokens_total", help, &with("cause", "retry"), sum(|tally| tally.retry_tokens));
        self.counter("tool_tokens_total", help, &with("cause", "injected"), sum(|tally| tally.injected_tokens));
        let expected = sum(|tally| tally.expected_tokens);
        self.counter("expected_tool_tokens_total", "Tool tokens expected with no fault.", labels, expected);
        if let Some(inflation) = Figures::over(tallies.iter().copied()).totals.token_inflation {
            self.gauge("token_inflation_ratio", "Tool tokens over those expected with no fault.", labels, inflation);
        }
    }

    pub fn counter(&mut self, name: &'static str, help: &str, labels: &MetricLabels, value: u64) {
        let mut metric = Metric::default();
        let mut counter = proto::Counter::default();
        counter.set_value(value as f64);
        metric.set_counter(counter);
        self.add(name, help, MetricType::COUNTER, labels, metric);
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: &MetricLabels, value: f64) {
        let mut metric = Metric::default();
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
        self.add(name, help, MetricType::GAUGE, labels, metric);
    }

    fn histogram(&mut self, name: &'static str, help: &str, labels: &MetricLabels, values: &Histogram) {
        let mut metric = Metric::default();
        let mut histogram = proto::Histogram::default();
        let mut below = 0;
        let bucket = |(bound, count): (f64, u64)| {
            let mut bucket = proto::Bucket::default();
            below += count;
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(below);
            bucket
        };
        histogram.set_bucket(BUCKETS.into_iter().zip(values.buckets).map(bucket).collect());
        histogram.set_sample_count(values.count);
        histogram.set_sample_sum(values.sum);
        metric.set_histogram(histogram);
        self.add(name, help, MetricType::HISTOGRAM, labels, metric);
    }

    fn add(&mut self, name: &'static str, help: &str, kind: MetricType, labels: &MetricLabels, mut metric: Metric) {
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        let family = self.families.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("{}{name}", self.prefix));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }

    pub fn into_text(self) -> String {
        TextEncoder::new().encode_to_string(&self.families.into_values().collect::<Vec<_>>()).unwrap_or_default()
    }
}

pub const UNREAD_HELP: &str = "Messages and connections that were relayed without being read.";

fn run_labels(analysis: &Analysis) -> [(&str, &str); 2] {
    [("target_namespace", &analysis.run.experiment.namespace), ("experiment", &analysis.run.experiment.name)]
}

fn result_label(how: RecoveryKind) -> &'static str {
    match how {
        RecoveryKind::Retry => "retry",
        RecoveryKind::Fallback => "fallback",
        RecoveryKind::StatusCheck => "status_check",
    }
}

fn sums<K: Ord>(counts: impl Iterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    for (key, count) in counts {
        *sums.entry(key).or_default() += count;
    }
    sums
}
