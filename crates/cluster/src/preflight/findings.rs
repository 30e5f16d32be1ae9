//! What preflight has to say of one experiment.

use serde::Serialize;

use crate::{attach::Obstacle, client::readable_error};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Ok,
    /// Good to know, whatever else is found.
    Note,
    /// The run can start, but may do harm or prove nothing. Also what could not be checked.
    Warning,
    /// The run cannot start.
    Blocked,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct PreflightFinding {
    pub level: Severity,
    pub topic: &'static str,
    /// If the finding blocks the run, the reason that the experiment's Attached condition would give.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    pub message: String,
}

#[derive(Default, Serialize)]
pub struct Findings(Vec<PreflightFinding>);

impl Findings {
    pub fn ok(&mut self, topic: &'static str, message: impl Into<String>) {
        self.add(PreflightFinding { level: Severity::Ok, topic, reason: None, message: message.into() });
    }

    pub fn note(&mut self, topic: &'static str, message: impl Into<String>) {
        self.add(PreflightFinding { level: Severity::Note, topic, reason: None, message: message.into() });
    }

    pub fn warn(&mut self, topic: &'static str, message: impl Into<String>) {
        self.add(PreflightFinding { level: Severity::Warning, topic, reason: None, message: message.into() });
    }

    pub fn block(&mut self, topic: &'static str, Obstacle { reason, message }: Obstacle) {
        self.add(PreflightFinding { level: Severity::Blocked, topic, reason: Some(reason), message });
    }

    /// Gives what was read, or else warns that `what` could not be checked.
    pub fn ok_or_warn<T>(&mut self, topic: &'static str, what: &str, outcome: kube::Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(error) => {
                self.warn(topic, format!("could not check {what}: {:#}", readable_error(error)));
                None
            }
        }
    }

    pub fn all(&self) -> &[PreflightFinding] {
        &self.0
    }

    pub fn can_start(&self) -> bool {
        self.0.iter().all(|finding| finding.level != Severity::Blocked)
    }

    /// A repeat is left out, since several targets often give rise to the same finding.
    fn add(&mut self, finding: PreflightFinding) {
        if !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }
}

/// Lists at most `most` names, as in "a, b and 3 more".
pub fn first_few(names: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut names = names.into_iter();
    let named: Vec<_> = names.by_ref().take(most).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_most_are_only_counted() {
        for (most, wanted) in [(4, "a, b, c"), (3, "a, b, c"), (2, "a, b and 1 more")] {
            assert_eq!(first_few(["a", "b", "c"], most), wanted);
        }
    }
}
