//! What Prometheus has answered to a check's query.

use std::time::Duration;

use mcpfault_crds::checks::Prometheus;
use mcpfault_protocol::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What one check's query has answered so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Readings {
    pub(crate) query: String,
    pub(crate) samples: u64,
    pub(crate) lowest: Option<Reading>,
    pub(crate) highest: Option<Reading>,
    /// The least and the most that the check allowed, by which the excursions were found.
    pub(crate) range: (Option<f64>, Option<f64>),
    /// The one that is going on.
    excursion: Option<Excursion>,
    pub(crate) longest_excursion: Option<Excursion>,
    /// When it last answered, or last had no need to.
    pub heard: Time,
    /// Why it has not since.
    pub(crate) error: Option<String>,
    /// Whether Prometheus has said that the query itself is wrong, so that waiting is of no use.
    pub is_refused: bool,
    /// Why it once went unanswered for too long.
    pub(crate) outage: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) value: f64,
    pub(crate) stage: String,
    pub(crate) time: jiff::Timestamp,
}

/// A time in which every reading was out of range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Excursion {
    since: Time,
    pub(crate) latest: Reading,
}

impl Excursion {
    pub(crate) fn length(&self) -> Duration {
        Time::from(self.latest.time) - self.since
    }
}

impl Readings {
    pub fn new(check: &Prometheus, now: Time) -> Readings {
        Readings { query: check.query.clone(), range: (check.min, check.max), heard: now, ..Readings::default() }
    }

    /// Says that the check is not for the stage that is running.
    pub fn rest(&mut self, now: Time) {
        self.heard = now;
        self.excursion = None;
    }

    /// `answer` is the body of the reply from `/api/v1/query`, or why there is none.
    pub fn add(&mut self, answer: Result<String, String>, stage: &str, now: Time) {
        let refusal =
            |body: &String| serde_json::from_str::<Value>(body).is_ok_and(|answer| answer["errorType"] == "bad_data");
        self.is_refused = answer.as_ref().is_ok_and(refusal);
        let values = match answer.and_then(|body| values(&body)) {
            Ok(values) => values,
            Err(error) => {
                self.error = Some(error.chars().take(200).collect());
                return;
            }
        };
        self.samples += 1;
        self.heard = now;
        self.error = None;
        let (min, max) = self.range;
        let is_outside = |value: &&f64| min.is_some_and(|min| **value < min) || max.is_some_and(|max| **value > max);
        // A query that gave no answer meanwhile does not end an excursion.
        let since = self.excursion.as_ref().map_or(now, |excursion| excursion.since);
        let excursion =
            |value: &f64| Excursion { since, latest: Reading { value: *value, stage: stage.into(), time: now.into() } };
        self.excursion = values.iter().find(is_outside).map(excursion);
        if self.excursion.as_ref().map(Excursion::length) > self.longest_excursion.as_ref().map(Excursion::length) {
            self.longest_excursion.clone_from(&self.excursion);
        }
        for value in values {
            let reading = || Some(Reading { value, stage: stage.into(), time: now.into() });
            if self.lowest.as_ref().is_none_or(|lowest| value < lowest.value) {
                self.lowest = reading();
            }
            if self.highest.as_ref().is_none_or(|highest| value > highest.value) {
                self.highest = reading();
            }
        }
    }

    /// Notes that the query has gone unanswered for too long, and says why.
    pub fn give_up(&mut self) -> &str {
        self.outage.get_or_insert_with(|| self.error.clone().unwrap_or_else(|| "no answer came".into()))
    }
}

fn values(body: &str) -> Result<Vec<f64>, String> {
    let answer: Value = serde_json::from_str(body).map_err(|_| "the answer is not from Prometheus")?;
    let data = &answer["data"];
    let result = &data["result"];
    let samples: Vec<&Value> = match data["resultType"].as_str() {
        Some("scalar") => vec![result],
        Some("vector") => result.as_array().into_iter().flatten().map(|series| &series["value"]).collect(),
        Some(other) => return Err(format!("the query gives a {other}, where an instant vector is needed")),
        None => return Err(answer["error"].as_str().unwrap_or("the answer is not from Prometheus").into()),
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
