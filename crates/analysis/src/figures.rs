//! The measures of a report, summed over any set of tallies.

use mcpfault_crds::status::{Repeats, Totals};
use serde::{Deserialize, Serialize};

use crate::tally::{Histogram, Tally};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Figures {
    #[serde(flatten)]
    pub totals: Totals,
    pub expected_tokens: u64,
    /// Retries that the guard kept from the server.
    pub guarded: u64,
    /// Writes that the guard let through, though they may have repeated a hidden one.
    pub forwarded_in_doubt: u64,
    pub retries_per_fault: Option<f64>,
    /// Of the episodes that were decided.
    pub recovery_share: Option<Share>,
    pub call_seconds: Option<Spread>,
    /// From a failure to its retry.
    pub retry_gap_seconds: Option<Spread>,
    pub recovery_seconds: Option<Spread>,
}

/// A share with its sample size and 95% Wilson interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub value: f64,
    pub samples: u64,
    pub low: f64,
    pub high: f64,
}

impl Share {
    pub fn of(successes: u64, samples: u64) -> Option<Share> {
        const Z: f64 = 1.959_964;
        let n = samples as f64;
        let p = ratio(successes, samples)?;
        let exact = successes as f64 / n;
        let centre = (exact + Z * Z / (2.0 * n)) / (1.0 + Z * Z / n);
        let margin = Z * (exact * (1.0 - exact) / n + Z * Z / (4.0 * n * n)).sqrt() / (1.0 + Z * Z / n);
        Some(Share {
            value: p,
            samples,
            low: round((centre - margin).max(0.0)),
            high: round((centre + margin).min(1.0)),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

impl Spread {
    fn of(histogram: &Histogram) -> Option<Spread> {
        if histogram.count == 0 {
            return None;
        }
        let mean = histogram.sum / histogram.count as f64;
        Some(Spread { min: round(histogram.min), mean: round(mean), max: round(histogram.max) })
    }
}

pub fn round(value: f64) -> f64 {
    (value * 10_000.0).round() / 10_000.0
}

pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| round(part as f64 / whole as f64))
}

pub fn divide(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    let (part, whole) = (part?, whole?);
    (whole > 0.0).then(|| round(part / whole))
}

impl Figures {
    pub fn over<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Figures {
        let mut totals = Totals::default();
        let mut episodes = 0u64;
        let mut expected_tokens = 0;
        let mut guarded = 0;
        let mut undone = 0;
        let mut calls = Histogram::default();
        let mut gaps = Histogram::default();
        let mut recoveries = Histogram::default();
        let mut forwarded_in_doubt = 0;
        let mut repeats = Repeats::default();
        for tally in tallies {
            for histogram in tally.calls.values() {
                calls.merge(histogram);
            }
            for histogram in tally.recoveries.values() {
                recoveries.merge(histogram);
            }
            gaps.merge(&tally.retry_gaps);
            totals.retries += tally.retries;
            totals.faults += tally.calls_hit;
            for requests in tally.model_requests.values() {
                *totals.model_requests.get_or_insert(0) += requests;
            }
            totals.unrecovered += tally.unrecovered;
            repeats.attempted += tally.repeated_side_effects;
            repeats.stopped += tally.repeats_stopped;
            repeats.really_run += tally.repeats_run;
            totals.tool_tokens += tally.normal_tokens + tally.retry_tokens + tally.injected_tokens;
            totals.tokens_estimated |= tally.tokens_estimated;
            episodes += tally.episodes;
            expected_tokens += tally.expected_tokens + tally.unsized_tokens;
            guarded += tally.guarded;
            undone += tally.undone;
            totals.refused += tally.refused;
            forwarded_in_doubt += tally.forwarded_in_doubt;
        }
        totals.calls = calls.count;
        totals.repeated_side_effects = repeats.attempted;
        totals.repeats = (repeats.attempted > 0).then_some(repeats);
        totals.recovered = recoveries.count.saturating_sub(undone);
        totals.undecided = episodes.saturating_sub(totals.recovered + totals.unrecovered);
        totals.token_inflation = ratio(totals.tool_tokens, expected_tokens);
        Figures {
            expected_tokens,
            guarded,
            forwarded_in_doubt,
            retries_per_fault: ratio(totals.retries, totals.faults),
            recovery_share: Share::of(totals.recovered, totals.recovered + totals.unrecovered),
            call_seconds: Spread::of(&calls),
            retry_gap_seconds: Spread::of(&gaps),
            recovery_seconds: Spread::of(&recoveries),
            totals,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Share;

    #[test]
    fn shares_carry_their_wilson_interval() {
        for (successes, samples, low, high) in
            [(81, 263, 0.2553, 0.3662), (0, 20, 0.0, 0.1611), (1, 29, 0.0061, 0.1718)]
        {
            let share = Share::of(successes, samples).unwrap();
            assert_eq!((share.low, share.high), (low, high));
        }
        assert_eq!(Share::of(0, 0), None);
    }
}
