//! The annotations that steer a run. GitOps tools leave them alone, and `kubectl annotate` can set them.

use std::collections::BTreeMap;

use crate::experiment::Experiment;

/// Stops the faults and the stage's clock, for as long as it is set.
pub const PAUSED: &str = "mcpfault.dev/paused";
/// Ends the stage that it names, so setting it twice moves on once.
pub const NEXT: &str = "mcpfault.dev/next";
/// Ends the run for good. A value other than `true` is given as the reason.
pub const ABORT: &str = "mcpfault.dev/abort";
/// Overrides `enabled`, as in `slow=off,lost-reply=on`.
pub const TOGGLES: &str = "mcpfault.dev/toggles";

/// The value of [`PAUSED`] or [`ABORT`], if it is set. Whoever wrote anything but `false` meant it.
pub fn flag<'a>(annotations: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    annotations.get(key).map(|value| value.trim()).filter(|value| *value != "false")
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steering {
    pub paused: bool,
    pub next: Option<String>,
    pub abort: Option<String>,
    /// By the fault's name.
    pub toggles: BTreeMap<String, bool>,
    /// What could not be followed.
    pub problems: Vec<String>,
}

impl Steering {
    pub fn read(annotations: &BTreeMap<String, String>, experiment: &Experiment) -> Steering {
        let set = |key| flag(annotations, key);
        let reason = |why: &str| match why {
            "" | "true" => "someone asked for it".into(),
            why => why.chars().take(200).collect(),
        };
        let mut steering =
            Steering { paused: set(PAUSED).is_some(), abort: set(ABORT).map(reason), ..Steering::default() };
        match annotations.get(NEXT) {
            Some(name) if experiment.stages.iter().all(|stage| stage.name != *name) => {
                steering
                    .problems
                    .push(format!("{NEXT} must name the stage to leave, and there is no stage {name:.63?}"));
            }
            name => steering.next = name.cloned(),
        }
        let entries = annotations.get(TOGGLES).into_iter().flat_map(|toggles| toggles.split(','));
        for entry in entries.map(str::trim).filter(|entry| !entry.is_empty()) {
            match read_toggle(entry, experiment) {
                Ok((name, is_on)) => {
                    steering.toggles.insert(name.into(), is_on);
                }
                Err(problem) => steering.problems.push(problem),
            }
        }
        steering.problems.truncate(5);
        steering
    }

    /// The value of [`TOGGLES`].
    pub fn toggles_text(&self) -> String {
        let entries = self.toggles.iter().map(|(name, on)| format!("{name}={}", if *on { "on" } else { "off" }));
        entries.collect::<Vec<_>>().join(",")
    }

    pub fn toggled(&self, mut experiment: Experiment) -> Experiment {
        for fault in experiment.stages.iter_mut().flat_map(|stage| &mut stage.faults) {
            fault.enabled = self.toggles.get(&fault.name).copied().unwrap_or(fault.enabled);
        }
        experiment
    }
}

/// Reads one `FAULT=on` or `FAULT=off`.
fn read_toggle<'a>(entry: &'a str, experiment: &Experiment) -> Result<(&'a str, bool), String> {
    let misspelled = || format!("{TOGGLES}: write FAULT=on or FAULT=off, not {entry:.80?}");
    let (name, state) = entry.split_once('=').ok_or_else(misspelled)?;
    let name = name.trim();
    if experiment.faults().all(|fault| fault.name != name) {
        return Err(format!("{TOGGLES}: there is no fault {name:.63?}"));
    }
    match state.trim() {
        "on" | "true" => Ok((name, true)),
        "off" | "false" => Ok((name, false)),
        _ => Err(misspelled()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(key: &str, value: &str) -> Steering {
        let text = "{apiVersion: mcpfault.dev/v1alpha1, kind: McpFaultExperiment, metadata: {name: t}, spec: {targets: \
            [{selector: {matchLabels: {a: b}}}], stages: [{duration: 1m, faults: [{error: {}}, {timeout: {}}]}]}}";
        let experiment = crate::file::parse(text.as_bytes(), 0).unwrap().remove(0).experiment;
        Steering::read(&BTreeMap::from([(key.into(), value.into())]), &experiment)
    }

    #[test]
    fn any_value_but_false_pauses_or_aborts() {
        for (value, set) in [("true", true), ("yes", true), ("", true), ("false", false)] {
            assert_eq!((read(PAUSED, value).paused, read(ABORT, value).abort.is_some()), (set, set), "{value}");
        }
        assert_eq!(read(ABORT, "paged at 3").abort.unwrap(), "paged at 3");
    }

    #[test]
    fn a_bad_entry_is_named_and_the_rest_are_followed() {
        let steering = read(TOGGLES, " error = off,timeout=of, slow=on,");
        assert_eq!(steering.toggles_text(), "error=off");
        assert!(steering.problems[0].contains("timeout=of") && steering.problems[1].contains("no fault \"slow\""));
        assert_eq!(read(NEXT, "stage-1").next.unwrap(), "stage-1");
        assert!(read(NEXT, "true").problems[0].contains("must name the stage"));
    }
}
