//! One cell of the grid: a call, a fault, and the experiment that puts the one on the other.

use std::collections::BTreeSet;

use mcpfault_crds::{experiment::Experiment, spec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    catalogue::{FEW_RETRIES, NO_REPEAT, SweepFault},
    learned::{AgentCall, HANDSHAKE, LearnedBehaviour},
    outcome::RunOutcome,
};

/// A trace cuts a tool's name to this length.
const MAX_LABEL_CHARS: usize = 128;
const SEED: u64 = 1;

/// One fault on one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Injection {
    pub call: AgentCall,
    pub fault: SweepFault,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepCell {
    /// Fit to be the name of a directory.
    pub id: String,
    #[serde(rename = "step")]
    pub injection: Injection,
    /// At depth 2: the fault from which the agent recovers by this call.
    pub after: Option<Injection>,
    /// One for each run so far.
    pub outcomes: Vec<RunOutcome>,
}

/// What tells a cell from the others, in this sweep and in any other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CellKey {
    /// Only in a sweep of deployed agents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub server: String,
    pub tool: String,
    /// Which of that tool's calls, from 1.
    pub call: u32,
    pub fault: String,
    /// At depth 2: the fault from which the agent recovers by this call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<EarlierFault>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EarlierFault {
    pub tool: String,
    pub call: u32,
    pub fault: String,
}

impl CellKey {
    pub fn of(injection: &Injection, after: Option<&Injection>) -> CellKey {
        let Injection { call, fault } = injection;
        let after = after.map(|Injection { call, fault }| EarlierFault {
            tool: call.tool.clone(),
            call: call.number,
            fault: fault.name.clone(),
        });
        CellKey {
            agent: call.agent.clone(),
            server: call.server.clone(),
            tool: call.tool.clone(),
            call: call.number,
            fault: fault.name.clone(),
            after,
        }
    }

    /// What a sentence calls its agent.
    pub fn who(&self) -> &str {
        self.agent.as_deref().unwrap_or("the agent")
    }

    /// Its row in the grid.
    pub fn row(&self, names_its_server: bool) -> String {
        let server = if names_its_server { format!("{}: ", self.server) } else { String::new() };
        let earlier = self
            .after
            .as_ref()
            .map(|EarlierFault { tool, call, fault }| format!(", after {fault} on {}", subject(tool, *call, fault)));
        let agent = self.agent.as_ref().map(|agent| format!("{agent} · ")).unwrap_or_default();
        format!("{agent}{server}{}{}", subject(&self.tool, self.call, &self.fault), earlier.unwrap_or_default())
    }
}

/// Names a call for people, as in "call 2 of refund".
fn subject(tool: &str, number: u32, fault: &str) -> String {
    match (tool, number) {
        ("model", _) if fault.starts_with("model-") => "the model".into(),
        (HANDSHAKE, _) => "the handshake".into(),
        (tool, 1) => tool.into(),
        (tool, number) => format!("call {number} of {tool}"),
    }
}

impl Injection {
    pub fn subject(&self) -> String {
        subject(&self.call.tool, self.call.number, &self.fault.name)
    }

    fn circumstance(&self) -> String {
        self.fault.circumstance.replacen("{}", &self.subject(), 1)
    }

    /// The fault as an experiment's YAML has it.
    fn as_written(&self, name: &str, learned: &LearnedBehaviour) -> Value {
        // A fault counts only what it could hit.
        let number = if self.fault.is_on_the_model() {
            self.call.answer_number.unwrap_or(1)
        } else if self.fault.name == "lateCommit" {
            self.call.write_number
        } else {
            self.call.number
        };
        let mut fault = self.fault.effect.clone();
        fault["name"] = name.into();
        fault["match"] = self.matching(learned);
        if number > 1 {
            fault["when"]["skip"] = (number - 1).into();
        }
        if !self.fault.lasts {
            fault["when"]["times"] = 1.into();
        }
        fault
    }

    pub(crate) fn matching(&self, learned: &LearnedBehaviour) -> Value {
        let AgentCall { server, tool, .. } = &self.call;
        if self.call.is_to_the_model {
            return json!({"methods": ["model"]});
        }
        if self.fault.is_on_the_model() {
            return json!({"methods": ["model"], "tools": [pattern(tool)]});
        }
        let mut matching =
            if tool == HANDSHAKE { json!({"methods": [tool]}) } else { json!({"tools": [pattern(tool)]}) };
        if learned.has_several_servers {
            matching["servers"] = json!([server]);
        }
        matching
    }
}

impl SweepCell {
    /// Describes the cell's faults in words that fit after "If".
    pub fn circumstance(&self) -> String {
        match &self.after {
            Some(first) => format!("{} and then {}", first.circumstance(), self.injection.circumstance()),
            None => self.injection.circumstance(),
        }
    }

    /// Whether the task cannot get done, so that the agent is right to give up.
    pub fn is_an_outage(&self) -> bool {
        self.injection.fault.lasts
    }

    /// False once a run has shown that the fault has nothing to work on, such as no session to end.
    pub fn suits(&self) -> bool {
        self.outcomes.first().is_none_or(|outcome| outcome.suits)
    }

    pub fn key(&self) -> CellKey {
        CellKey::of(&self.injection, self.after.as_ref())
    }

    /// How many requests to a model come before its first fault.
    pub fn model_requests_before_fault(&self) -> usize {
        self.after.as_ref().unwrap_or(&self.injection).call.model_requests_before
    }

    /// The experiment that its runs have.
    pub fn whole_document(&self, learned: &LearnedBehaviour) -> Value {
        self.document(learned, self.checks(), learned.tools.clone())
    }

    /// The smallest experiment that repeats the cell's runs: it has only the checks that failed, if any did, and the
    /// tools that they are about.
    pub fn smallest_document(&self, learned: &LearnedBehaviour) -> Value {
        let mut checks = self.checks();
        let has_failed =
            |check: &&str| self.outcomes.iter().any(|outcome| outcome.failed_checks.iter().any(|own| own == check));
        if checks.iter().any(has_failed) {
            checks.retain(has_failed);
        }
        let seen = self.outcomes.iter().flat_map(|outcome| &outcome.tools_called);
        let called: BTreeSet<&String> = learned.calls.iter().map(|call| &call.tool).chain(seen).collect();
        let mut tools = learned.tools.clone();
        let is_faulted = |name: &String| self.injections().any(|injection| injection.call.tool == *name);
        let failed = self.outcomes.iter().flat_map(|outcome| &outcome.failed_checks).map(String::as_str);
        let concerns_others =
            checks.iter().copied().chain(failed).any(|check| ![NO_REPEAT, FEW_RETRIES].contains(&check));
        let matters = |tool: &spec::Tool| called.contains(&tool.name) && (concerns_others || tool.fails_when.is_some());
        tools.retain(|tool| is_faulted(&tool.name) || matters(tool));
        self.document(learned, checks, tools)
    }

    fn injections(&self) -> impl Iterator<Item = &Injection> {
        self.after.iter().chain([&self.injection])
    }

    fn checks(&self) -> BTreeSet<&str> {
        self.injections().flat_map(|injection| &injection.fault.checks).map(String::as_str).collect()
    }

    fn document(&self, learned: &LearnedBehaviour, checks: BTreeSet<&str>, mut tools: Vec<spec::Tool>) -> Value {
        let name = &self.injection.fault.name;
        // The later call's fault is listed first, so that it counts the call which the other hits.
        let faults = match &self.after {
            Some(first) => vec![
                self.injection.as_written(&format!("then-{name}"), learned),
                first.as_written(&first.fault.name, learned),
            ],
            None => vec![self.injection.as_written(name, learned)],
        };
        if !learned.has_several_servers {
            for tool in &mut tools {
                tool.server = None;
            }
        }
        let checks: Vec<_> = checks.into_iter().map(|kind| json!({kind: {}})).collect();
        let stages = json!([{"name": "faults", "manual": true, "faults": faults}]);
        let spec =
            json!({"seed": SEED, "traffic": learned.traffic, "tools": tools, "stages": stages, "checks": checks});
        resource(&name.to_lowercase(), spec)
    }
}

/// The experiment of the run that learns the calls.
pub fn fault_free(tools: &[spec::Tool], traffic: Option<&spec::Traffic>) -> Value {
    let stages = json!([{"name": "no-faults", "manual": true}]);
    resource("no-faults", json!({"seed": SEED, "traffic": traffic, "tools": tools, "stages": stages}))
}

pub(crate) fn resource(name: &str, mut spec: Value) -> Value {
    drop_nulls(&mut spec);
    json!({"apiVersion": "mcpfault.dev/v1alpha1", "kind": "McpFaultExperiment", "metadata": {"name": name}, "spec": spec})
}

/// This skips the file parser, whose rules take longer to check than the rest of a run's start.
pub fn experiment(mut resource: Value) -> anyhow::Result<Experiment> {
    resource["spec"]["targets"] = json!([]);
    let spec = serde_json::from_value(resource["spec"].take())?;
    Ok(Experiment::new(resource["metadata"]["name"].as_str().unwrap_or_default(), "default", &spec, SEED)?)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            for member in members.values_mut() {
                drop_nulls(member);
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        _ => {}
    }
}

/// Matches the tool that a trace has under this name.
fn pattern(label: &str) -> String {
    let rest = if label.chars().count() >= MAX_LABEL_CHARS { "*" } else { "" };
    label.replace(['*', char::REPLACEMENT_CHARACTER], "?") + rest
}
