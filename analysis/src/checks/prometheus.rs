//! Fails when a Prometheus query leaves a range. Whoever runs the experiment asks, and passes the answers in.

use mcpfault_crds::{checks::Prometheus, status::Verdict};

use super::{Conclusion, Context, Evidence, count};
use crate::{
    finding::Finding,
    readings::{Reading, Readings},
};

pub struct Judge {
    name: String,
    settings: Prometheus,
}

impl Judge {
    pub fn new(name: &str, settings: &Prometheus) -> Judge {
        Judge { name: name.into(), settings: settings.clone() }
    }
}

impl super::Judge for Judge {
    fn observe(&mut self, _: &Finding, _: &Context) {}

    fn conclude(&self, context: &Context) -> Conclusion {
        let none = Readings::default();
        let Prometheus { query, min, max } = &self.settings;
        let readings =
            context.run.readings.get(&self.name).filter(|readings| readings.query == *query).unwrap_or(&none);
        let Some((lowest, highest)) = readings.lowest.as_ref().zip(readings.highest.as_ref()) else {
            let why = readings.error.as_deref().unwrap_or("it has not been asked");
            return Conclusion::new(Verdict::Inconclusive, 0, format!("Prometheus gave no value: {why}"));
        };
        let show =
            |value: f64| if value.abs() < 1e300 { value.to_string() } else { (value * f64::INFINITY).to_string() };
        let above = max.filter(|max| highest.value > *max).map(|max| (highest, format!("above {max}")));
        let below = min.filter(|min| lowest.value < *min).map(|min| (lowest, format!("below {min}")));
        let (result, message) = match (above.or(below), &readings.outage) {
            (Some((Reading { value, stage, time }, beyond)), _) => {
                let message = format!("the query gave {} in stage {stage}, {beyond}", show(*value));
                let evidence = vec![Evidence {
                    message: format!("{query} was {} at {time:.0}", show(*value)),
                    ..Evidence::default()
                }];
                return Conclusion { result: Verdict::Failed, message, samples: readings.samples, evidence };
            }
            (None, Some(why)) => (Verdict::Inconclusive, format!("Prometheus gave no value for 30 s or more: {why}")),
            (None, None) => {
                let readings = count(readings.samples, "reading");
                (Verdict::Passed, format!("{readings}, from {} to {}", show(lowest.value), show(highest.value)))
            }
        };
        Conclusion::new(result, readings.samples, message)
    }
}
