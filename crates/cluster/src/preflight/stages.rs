//! How far each stage's faults would reach, and what would stop them. There is no I/O here.

use mcpfault_analysis::{CheckScope, and_list, count};
use mcpfault_crds::{
    duration::GoDuration,
    experiment::{Experiment, Fault, Stage},
    file::Manifest,
    matching::{Per, When, among},
    spec::Traffic,
};
use serde::Serialize;

use super::{findings::Findings, pods::SelectedPod};

const TOPIC: &str = "stages";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageReach {
    name: String,
    /// How many pods are ready, in the targets that its faults are for.
    pods: usize,
    /// For each fault that is on, a sentence on the calls that it hits.
    faults: Vec<String>,
    /// The checks with `abort: true` that are on in this stage.
    safety_checks: Vec<String>,
    /// Whether a fault would fail every call that it matches, however many.
    fails_every_call: bool,
}

pub fn check(manifest: &Manifest, pods: &[SelectedPod], findings: &mut Findings) -> Vec<StageReach> {
    let experiment = &manifest.experiment;
    let mut reaches = Vec::new();
    for stage in &experiment.stages {
        let faults: Vec<&Fault> = stage.faults.iter().filter(|fault| fault.enabled).collect();
        let is_hit =
            |pod: &&SelectedPod| faults.iter().any(|fault| among(fault.matching.servers.as_deref(), &pod.server));
        let safety_checks =
            experiment.checks.iter().filter(|check| check.aborts() && CheckScope::of(check).covers_stage(stage));
        let reach = StageReach {
            name: stage.name.clone(),
            pods: pods.iter().filter(|pod| pod.is_serving()).filter(is_hit).count(),
            faults: faults.iter().map(|fault| format!("{} hits {}", fault.name, calls_hit(fault))).collect(),
            safety_checks: safety_checks.map(|check| check.name.clone()).collect(),
            fails_every_call: faults.iter().any(|fault| fails_every_call(experiment, fault)),
        };
        add_finding(&reach, stage, manifest, findings);
        reaches.push(reach);
    }
    reaches
}

fn add_finding(reach: &StageReach, stage: &Stage, manifest: &Manifest, findings: &mut Findings) {
    let experiment = &manifest.experiment;
    let length = match stage.duration {
        Some(duration) if !stage.manual => format!("for {}", GoDuration(duration)),
        _ => "until `next`".into(),
    };
    if reach.faults.is_empty() {
        return findings.ok(TOPIC, format!("{}, {length}: no faults", reach.name));
    }
    let mut pods = count(reach.pods as u64, "pod");
    if manifest.spec.targets.iter().any(|target| target.faulty_pods.is_some()) {
        pods = format!("the faultyPods among {pods}");
    }
    let callers = callers(&experiment.traffic);
    let mut message = format!("{}, {length}, on {pods}, from {callers}: {}", reach.name, reach.faults.join("; "));
    if let Some(most) = experiment.max_faults {
        message += &format!(". The whole run has {} at the most", count(most.into(), "fault"));
    }
    if !reach.safety_checks.is_empty() {
        findings.ok(TOPIC, format!("{message}. Watched by {}", and_list(&reach.safety_checks)));
    } else if reach.fails_every_call {
        let remedy = "Give it `when`, set maxFaults, or add a check with `abort: true`";
        findings.warn(
            TOPIC,
            format!("{message}. It would fail every such call, with no limit and no safety check. {remedy}"),
        );
    } else {
        findings.ok(TOPIC, message);
    }
}

fn callers(traffic: &Traffic) -> &'static str {
    if traffic.selects_callers() || traffic.headers.is_some() {
        "the callers that `traffic` selects"
    } else {
        "every caller"
    }
}

/// Describes the calls, as in "20% of calls to charge, 3 at the most".
fn calls_hit(fault: &Fault) -> String {
    let When { skip, times, percent, per, requests } = fault.when;
    let matching = &fault.matching;
    let mut words = match (percent, mcpfault_faults::of(&fault.effect).share_of_callers()) {
        (Some(percent), _) => format!("{percent}% of calls"),
        (None, Some(share)) => format!("{share}% of callers' calls"),
        (None, None) if times.is_some() || requests.is_some() => "calls".into(),
        (None, None) => "every call".into(),
    };
    if let Some(tools) = &matching.tools {
        words += &format!(" to {}", and_list(tools));
    }
    if let Some(servers) = &matching.servers {
        words += &format!(" on {}", and_list(servers));
    }
    if let Some(agents) = &matching.agents {
        words += &format!(" from {}", and_list(agents));
    }
    if matching.writes.is_some() || matching.arguments.is_some() || matching.headers.is_some() {
        words += " within its `match`";
    }
    if let Some(skip) = skip {
        words += &format!(", after the first {skip}");
    }
    if let Some(times) = times {
        words += &match per.unwrap_or_default() {
            Per::Experiment => format!(", {times} at the most"),
            Per::Caller => format!(", {times} for each caller"),
            Per::Request => format!(", {times} for each request"),
        };
    }
    if let Some(requests) = requests {
        words += &format!(", in {} of each agent", count(requests.into(), "request"));
    }
    words
}

fn fails_every_call(experiment: &Experiment, fault: &Fault) -> bool {
    let effect = mcpfault_faults::of(&fault.effect);
    let share = fault.when.percent.or(effect.share_of_callers()).unwrap_or(100.0);
    let has_a_most = fault.when.times.or(fault.when.requests).or(experiment.max_faults).is_some();
    let is_limited = share < 100.0 || has_a_most;
    !is_limited && !experiment.dry_run && !effect.properties().lets_calls_succeed
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::preflight::Severity;

    fn first_finding(fault: Value, mut spec: Value) -> (Severity, String) {
        spec["targets"] = json!([{"selector": {"matchLabels": {"a": "b"}}}]);
        spec["stages"] =
            json!([{"name": "s", "duration": "1m", "faults": [fault]}, {"name": "other", "duration": "1s"}]);
        let file = json!({"apiVersion": "mcpfault.dev/v1alpha1", "kind": "McpFaultExperiment", "metadata": {"name": "a"}, "spec": spec});
        let mut findings = Findings::default();
        check(&mcpfault_crds::file::parse(file.to_string().as_bytes(), 0).unwrap()[0], &[], &mut findings);
        let finding = &findings.all()[0];
        (finding.level, finding.message.clone())
    }

    #[test]
    fn only_a_stage_that_nothing_bounds_is_warned_of() {
        let down = json!({"error": {}});
        let safety = |stage| json!({"checks": [{"recovery": {}, "abort": true, "stages": [stage]}]});
        for (fault, spec, level, words) in [
            (
                down.clone(),
                json!({}),
                Severity::Warning,
                "s, for 1m, on 0 pods, from every caller: error hits every call. It would fail",
            ),
            (
                json!({"timeout": {}, "when": {"skip": 2}}),
                json!({}),
                Severity::Warning,
                "every call, after the first 2.",
            ),
            (json!({"error": {}, "when": {"percent": 100}}), json!({}), Severity::Warning, "100% of calls"),
            (down.clone(), safety("other"), Severity::Warning, "no safety check"),
            (down.clone(), safety("s"), Severity::Ok, "Watched by recovery"),
            (down.clone(), json!({"maxFaults": 5}), Severity::Ok, "5 faults at the most"),
            (down, json!({"dryRun": true}), Severity::Ok, "every call"),
            (json!({"error": {}, "enabled": false}), json!({}), Severity::Ok, "no faults"),
            (
                json!({"error": {}, "match": {"agents": ["a"]}, "when": {"requests": 2, "per": "request"}}),
                json!({}),
                Severity::Ok,
                "error hits calls from a, in 2 requests of each agent",
            ),
            (json!({"delay": {"duration": "1s"}}), json!({}), Severity::Ok, "delay hits every call"),
            (
                json!({"error": {}, "match": {"tools": ["a", "b"]}, "when": {"times": 1, "per": "request"}}),
                json!({"traffic": {"headers": {"x": "y"}}}),
                Severity::Ok,
                "`traffic` selects: error hits calls to a and b, 1 for each request",
            ),
        ] {
            let (found, message) = first_finding(fault, spec);
            assert!(found == level && message.contains(words), "{found:?}: {message}");
        }
    }
}
