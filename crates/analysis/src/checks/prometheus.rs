//! Fails when a Prometheus query leaves a range. Whoever runs the experiment asks, and passes the answers in.

use mcpfault_crds::{checks::Prometheus, status::Verdict};

use super::{CheckContext, Conclusion, Evaluator, Evidence, count};
use crate::{
    finding::Finding,
    query_readings::{QueryReading, QueryReadings, describe_excess, format_value},
};

pub struct PrometheusEvaluator {
    name: String,
    settings: Prometheus,
}

impl PrometheusEvaluator {
    pub fn new(name: &str, settings: &Prometheus) -> PrometheusEvaluator {
        PrometheusEvaluator { name: name.into(), settings: settings.clone() }
    }

    fn describe_excess(&self, value: f64) -> Option<String> {
        describe_excess((self.settings.min, self.settings.max), value)
    }

    /// `how_long` is empty, or goes after the range in the message.
    fn failure(&self, QueryReading { value, stage, time }: &QueryReading, how_long: &str, samples: u64) -> Conclusion {
        let describe_excess = self.describe_excess(*value).unwrap_or_default();
        let value = show_against(*value, &self.settings);
        let message = format!("the query gave {value} in stage {stage}, {describe_excess}{how_long}");
        let evidence =
            Evidence { message: format!("{} was {value} at {time:.0}", self.settings.query), ..Evidence::default() };
        Conclusion { evidence: vec![evidence], ..Conclusion::new(Verdict::Failed, samples, message) }
    }
}

impl Evaluator for PrometheusEvaluator {
    fn observe(&mut self, _: &Finding, _: &CheckContext) {}

    fn conclude(&self, context: &CheckContext) -> Conclusion {
        let none = QueryReadings::default();
        let Prometheus { query, min, max, lasting } = &self.settings;
        let readings =
            context.run.readings.get(&self.name).filter(|readings| readings.query == *query).unwrap_or(&none);
        let samples = readings.samples;
        let Some((lowest, highest)) = readings.lowest.as_ref().zip(readings.highest.as_ref()) else {
            let why = readings.error.as_deref().unwrap_or("Prometheus has not been asked");
            return Conclusion::new(Verdict::Inconclusive, 0, format!("there is no reading: {why}"));
        };
        let mut message = format!("{}: {}", count(samples, "reading"), readings.values_seen().unwrap_or_default());
        if let Some(extreme) =
            [highest, lowest].into_iter().find(|reading| self.describe_excess(reading.value).is_some())
        {
            let Some(lasting) = lasting else { return self.failure(extreme, "", samples) };
            let longest = match &readings.longest_excursion {
                Some(longest) if readings.range == (*min, *max) => longest,
                _ => {
                    let message = "the run had another range, so it is not known for how long the query left this one";
                    return Conclusion::new(Verdict::Inconclusive, samples, message);
                }
            };
            if longest.length() >= lasting.0 {
                return self.failure(&longest.latest, &format!(" for {lasting}"), samples);
            }
            message += &format!(", and out of range for {} s at the most", longest.length().as_secs());
        }
        if let Some(warning) = &readings.partial_excursion {
            let message = format!("an answer was out of range, and partial: {warning}");
            return Conclusion::new(Verdict::Inconclusive, samples, message);
        }
        match &readings.outage {
            Some(why) => {
                Conclusion::new(Verdict::Inconclusive, samples, format!("there was no reading for 30 s or more: {why}"))
            }
            None => Conclusion::new(Verdict::Passed, samples, message),
        }
    }
}

/// With all its digits, if the short form would seem to be within the range.
fn show_against(value: f64, settings: &Prometheus) -> String {
    let short = format_value(value);
    let seems_within =
        short.parse().is_ok_and(|rounded| describe_excess((settings.min, settings.max), rounded).is_none());
    if seems_within { value.to_string() } else { short }
}
