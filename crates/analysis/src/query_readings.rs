//! What Prometheus has answered to a check's query.

use std::{collections::BTreeSet, time::Duration};

use mcpfault_crds::checks::Prometheus;
use mcpfault_protocol::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const NOT_PROMETHEUS: &str = "the answer is not from Prometheus";

/// What one check's query has answered so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueryReadings {
    pub(crate) query: String,
    pub(crate) samples: u64,
    pub(crate) lowest: Option<QueryReading>,
    pub(crate) highest: Option<QueryReading>,
    /// The least and the most that the check allowed, by which the excursions were found.
    pub(crate) range: (Option<f64>, Option<f64>),
    /// The excursion that is going on.
    excursion: Option<Excursion>,
    pub(crate) longest_excursion: Option<Excursion>,
    /// When it last answered, or last had no need to.
    #[serde(rename = "heard")]
    pub last_answered: Time,
    /// Why it has not answered since then.
    pub(crate) error: Option<String>,
    /// Whether Prometheus has said that the query itself is wrong, so that waiting is of no use.
    pub is_refused: bool,
    /// Why it once went unanswered for too long.
    pub(crate) outage: Option<String>,
    /// The warning on an answer that was partial and out of range. That proves nothing, and it cannot be passed over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) partial_excursion: Option<String>,
    /// When it last gave a value, since it first gave one that was in range.
    pub last_good: Option<Time>,
    /// The stages whose faults were held back for a time, for want of a good reading.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub held_back: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueryReading {
    pub(crate) value: f64,
    pub(crate) stage: String,
    pub(crate) time: jiff::Timestamp,
}

/// A time in which every reading was out of range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Excursion {
    since: Time,
    pub(crate) latest: QueryReading,
}

impl Excursion {
    pub(crate) fn length(&self) -> Duration {
        Time::from(self.latest.time) - self.since
    }
}

impl QueryReadings {
    pub fn new(check: &Prometheus, now: Time) -> QueryReadings {
        QueryReadings {
            query: check.query.clone(),
            range: (check.min, check.max),
            last_answered: now,
            ..QueryReadings::default()
        }
    }

    /// Says that the check is not for the stage that is running.
    pub fn suspend(&mut self, now: Time) {
        self.last_answered = now;
        self.excursion = None;
        self.last_good = None;
    }

    /// Whether the query has been put, and something has come of it.
    pub fn was_answered(&self) -> bool {
        self.samples > 0 || self.error.is_some()
    }

    /// Such as "0.5", or "from 0 to 3". None if there has been no value.
    pub fn values_seen(&self) -> Option<String> {
        let (lowest, highest) = (format_value(self.lowest.as_ref()?.value), format_value(self.highest.as_ref()?.value));
        Some(if lowest == highest { lowest } else { format!("from {lowest} to {highest}") })
    }

    /// Why the latest answer, or the lack of one, was no good reading.
    pub fn shortcoming(&self) -> Option<String> {
        if let Some(error) = &self.error {
            return Some(error.clone());
        }
        let value = self.excursion.as_ref()?.latest.value;
        Some(format!("the query gives {}, which is {}", format_value(value), describe_excess(self.range, value)?))
    }

    /// `answer` is the body of the reply from `/api/v1/query`, or why there is none.
    pub fn add(&mut self, answer: Result<String, String>, stage: &str, now: Time) {
        let answer = answer.and_then(|body| serde_json::from_str::<Value>(&body).map_err(|_| NOT_PROMETHEUS.into()));
        self.is_refused = answer.as_ref().is_ok_and(|answer| answer["errorType"] == "bad_data");
        let values = match answer.and_then(|answer| self.whole_values(&answer)) {
            Ok(values) => values,
            Err(error) => {
                self.error = Some(shortened(&error));
                return;
            }
        };
        self.samples += 1;
        self.last_answered = now;
        self.error = None;
        let range = self.range;
        let is_outside = |value: &&f64| describe_excess(range, **value).is_some();
        // A query that gave no answer meanwhile does not end an excursion.
        let since = self.excursion.as_ref().map_or(now, |excursion| excursion.since);
        let excursion = |value: &f64| Excursion {
            since,
            latest: QueryReading { value: *value, stage: stage.into(), time: now.into() },
        };
        self.excursion = values.iter().find(is_outside).map(excursion);
        // Once faults are on, they stay on through an excursion. Otherwise they could never fail a check that has a `for`.
        if self.excursion.is_none() || self.last_good.is_some() {
            self.last_good = Some(now);
        }
        if self.excursion.as_ref().map(Excursion::length) > self.longest_excursion.as_ref().map(Excursion::length) {
            self.longest_excursion.clone_from(&self.excursion);
        }
        for value in values {
            let reading = || Some(QueryReading { value, stage: stage.into(), time: now.into() });
            if self.lowest.as_ref().is_none_or(|lowest| value < lowest.value) {
                self.lowest = reading();
            }
            if self.highest.as_ref().is_none_or(|highest| value > highest.value) {
                self.highest = reading();
            }
        }
    }

    /// A partial answer is no reading, since any series or any part of a sum may be missing from it.
    fn whole_values(&mut self, answer: &Value) -> Result<Vec<f64>, String> {
        let values = values(answer);
        let Some(warning) = warning_on(answer) else { return values };
        if values.unwrap_or_default().iter().any(|value| describe_excess(self.range, *value).is_some()) {
            self.partial_excursion = Some(shortened(warning));
        }
        Err(format!("the answer is partial: {warning}"))
    }

    /// Notes that the query has gone unanswered for too long, and says why.
    pub fn give_up(&mut self) -> &str {
        self.outage.get_or_insert_with(|| self.error.clone().unwrap_or_else(|| "no answer came".into()))
    }
}

/// Such as "above 10", if the value is not between the least and the most.
pub(crate) fn describe_excess((min, max): (Option<f64>, Option<f64>), value: f64) -> Option<String> {
    let above = max.filter(|max| value > *max).map(|max| format!("above {max}"));
    above.or_else(|| min.filter(|min| value < *min).map(|min| format!("below {min}")))
}

/// To three significant digits, or as a whole number if that has more.
pub(crate) fn format_value(value: f64) -> String {
    // Readings keep an infinity as a very large number.
    if value.abs() >= 1e300 {
        return (value * f64::INFINITY).to_string();
    }
    let rounded = if value.abs() >= 100.0 { value.round() } else { format!("{value:.2e}").parse().unwrap_or(value) };
    rounded.to_string()
}

fn shortened(text: &str) -> String {
    text.chars().take(200).collect()
}

/// Prometheus 2 puts its hints on style among the warnings. They say nothing of the data.
fn warning_on(answer: &Value) -> Option<&str> {
    let mut warnings = answer["warnings"].as_array()?.iter().filter_map(Value::as_str);
    warnings.find(|warning| !warning.starts_with("PromQL info:"))
}

fn values(answer: &Value) -> Result<Vec<f64>, String> {
    let data = &answer["data"];
    let result = &data["result"];
    let samples: Vec<&Value> = match data["resultType"].as_str() {
        Some("scalar") => vec![result],
        Some("vector") => result.as_array().into_iter().flatten().map(|series| &series["value"]).collect(),
        Some(other) => return Err(format!("the query gives a {other}, where an instant vector is needed")),
        None => return Err(answer["error"].as_str().unwrap_or(NOT_PROMETHEUS).into()),
    };
    let numbers = samples.iter().filter_map(|sample| sample[1].as_str()?.parse::<f64>().ok());
    // JSON has no infinity.
    let numbers: Vec<f64> = numbers.filter(|value| !value.is_nan()).map(|value| value.clamp(-1e300, 1e300)).collect();
    if numbers.is_empty() {
        Err("the query gives no value. Is its series scraped? `or vector(0)` would hide that it is not".into())
    } else {
        Ok(numbers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shown_as_a_person_would_say_it() {
        for (value, wanted) in [
            (0.5333333333333333, "0.533"),
            (0.0, "0"),
            (31.0, "31"),
            (-12.3456, "-12.3"),
            (123456.7, "123457"),
            (0.00012345, "0.000123"),
            (1e300, "inf"),
        ] {
            assert_eq!(format_value(value), wanted);
        }
    }
}
