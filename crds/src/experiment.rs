//! An experiment with its defaults filled in and its references checked: what every part but the API works from.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    checks::{BoundedRetries, Prometheus, Rule},
    faults::Effect,
    matching::{Match, Method, When},
    problem::{Problem, Problems},
    spec::{self, Spec, Tool, Traffic},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Experiment {
    pub name: String,
    pub namespace: String,
    pub seed: u64,
    pub traffic: Traffic,
    pub tools: Vec<Tool>,
    pub stages: Vec<Stage>,
    pub checks: Vec<Check>,
    pub dry_run: bool,
    pub guard: bool,
    pub max_faults: Option<u32>,
    pub retry_window: Duration,
    /// Left out of plans, since no sidecar needs it.
    #[serde(skip)]
    pub settle: Duration,
    pub record_payloads: bool,
    /// Whether one of its proxies stands in front of a model's API.
    #[serde(default)]
    pub sees_a_model: bool,
    /// Whether its records say which field of a result had each value. A sweep learns from that what to withhold.
    #[serde(default)]
    pub names_values: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    pub name: String,
    /// None only for a manual stage.
    pub duration: Option<Duration>,
    pub manual: bool,
    #[serde(default)]
    pub ends_early: bool,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub name: String,
    pub enabled: bool,
    pub matching: Match,
    pub when: When,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub settings: spec::Check,
}

impl Experiment {
    /// `drawn_seed` is used when the spec has none.
    pub fn new(name: &str, namespace: &str, spec: &Spec, drawn_seed: u64) -> Result<Experiment, Problems> {
        let (experiment, problems) = Experiment::as_written(name, namespace, spec, drawn_seed);
        problems.or(experiment)
    }

    /// For a run that has started: taking a fault out must stop it, even if a check still names it.
    pub fn as_written(name: &str, namespace: &str, spec: &Spec, drawn_seed: u64) -> (Experiment, Problems) {
        let experiment = Experiment {
            name: name.into(),
            namespace: namespace.into(),
            seed: spec.seed.unwrap_or(drawn_seed),
            traffic: spec.traffic.clone().unwrap_or_default(),
            tools: spec.tools.clone().unwrap_or_default(),
            stages: stages_with_defaults(spec),
            checks: checks_with_defaults(spec),
            dry_run: spec.dry_run.unwrap_or(false),
            guard: spec.guard.unwrap_or(true),
            max_faults: spec.max_faults,
            record_payloads: spec.record_payloads.unwrap_or(false),
            sees_a_model: spec.targets.iter().any(spec::Target::is_a_model),
            names_values: false,
            retry_window: spec.retry_window.map_or(Duration::from_secs(120), |window| window.0),
            settle: spec.settle.map_or(Duration::from_secs(30), |settle| settle.0),
        };
        let mut problems = Problems(experiment.dangling_references(spec));
        problems.0.extend(experiment.equals_without_path());
        problems.0.extend(experiment.misdirected_faults());
        problems.0.extend(experiment.stages_that_cannot_end_early());
        (experiment, problems)
    }

    /// The facts about a tool. Those that name its server win over those that name none.
    pub fn tool(&self, server: &str, name: &str) -> Option<&Tool> {
        let named = || self.tools.iter().filter(|tool| tool.name == name);
        named()
            .find(|tool| tool.server.as_deref() == Some(server))
            .or_else(|| named().find(|tool| tool.server.is_none()))
    }

    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.stages.iter().flat_map(|stage| &stage.faults)
    }

    /// The agents that its faults name, and that therefore get a verdict each.
    pub fn named_agents(&self) -> BTreeSet<&String> {
        self.faults().flat_map(|fault| fault.matching.agents.iter().flatten()).collect()
    }

    pub fn effect(&self, stage: &str, fault: &str) -> Option<&Effect> {
        let stage = self.stages.iter().find(|candidate| candidate.name == stage)?;
        stage.faults.iter().find(|candidate| candidate.name == fault).map(|fault| &fault.effect)
    }

    /// The stage that others are measured against: the first with no enabled fault.
    pub fn baseline(&self) -> Option<usize> {
        self.stages.iter().position(|stage| stage.faults.iter().all(|fault| !fault.enabled))
    }

    /// The time that its stages add up to, were none paused or waited in.
    pub fn length(&self) -> Duration {
        self.stages.iter().filter_map(|stage| stage.duration).sum()
    }

    /// Whether calling this tool hands the task to a person.
    pub fn escalates(&self, server: &str, name: &str) -> bool {
        self.tool(server, name).is_some_and(|tool| tool.escalates == Some(true))
    }

    /// The API server's rules cannot see a field that has no type.
    fn equals_without_path(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (i, tool) in self.tools.iter().enumerate() {
            for (j, rule) in tool.fails_when.iter().flatten().enumerate() {
                if rule.equals.is_some() && rule.path.is_none() {
                    let path = format!("spec.tools[{i}].failsWhen[{j}].equals");
                    problems.push(Problem { path, message: "needs a path".into() });
                }
            }
        }
        problems
    }

    /// The faults that cannot hit what their `match` names.
    fn misdirected_faults(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (i, stage) in self.stages.iter().enumerate() {
            for (j, fault) in stage.faults.iter().enumerate() {
                if let Some((field, message)) = fault.why_misdirected() {
                    problems.push(Problem { path: format!("spec.stages[{i}].faults[{j}].match.{field}"), message });
                }
            }
        }
        problems
    }

    fn stages_that_cannot_end_early(&self) -> Vec<Problem> {
        let has_an_end = |fault: &Fault| fault.matching.agents.is_some() && fault.when.requests.is_some();
        let mut problems = Vec::new();
        for (i, stage) in self.stages.iter().enumerate().filter(|(_, stage)| stage.ends_early) {
            if stage.faults.is_empty() || !stage.faults.iter().all(has_an_end) {
                let message = "needs faults, each with match.agents and when.requests".into();
                problems.push(Problem { path: format!("spec.stages[{i}].endsEarly"), message });
            }
        }
        problems
    }

    fn dangling_references(&self, spec: &Spec) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut require = |path: String, wanted: &[String], what: &str, known: &[&str]| {
            for name in wanted.iter().filter(|name| !known.contains(&name.as_str())) {
                let message = format!("there is no {what} {name:?}; this experiment has: {}", known.join(", "));
                problems.push(Problem { path: path.clone(), message });
            }
        };
        let stages: Vec<_> = self.stages.iter().map(|stage| stage.name.as_str()).collect();
        let faults: Vec<_> = self.faults().map(|fault| fault.name.as_str()).collect();
        for (i, Check { settings, .. }) in self.checks.iter().enumerate() {
            require(format!("spec.checks[{i}].stages"), settings.stages.as_deref().unwrap_or(&[]), "stage", &stages);
            require(format!("spec.checks[{i}].faults"), settings.faults.as_deref().unwrap_or(&[]), "fault", &faults);
        }
        // A target with no name takes its workload's, which is not known here.
        let targets: Option<Vec<_>> = spec.targets.iter().map(|target| target.name.as_deref()).collect();
        if let Some(targets) = targets.filter(|targets| !targets.is_empty()) {
            for (i, tool) in self.tools.iter().enumerate() {
                require(format!("spec.tools[{i}].server"), tool.server.as_slice(), "target", &targets);
            }
            for (i, stage) in self.stages.iter().enumerate() {
                for (j, fault) in stage.faults.iter().enumerate() {
                    let servers = fault.matching.servers.as_deref().unwrap_or(&[]);
                    require(format!("spec.stages[{i}].faults[{j}].match.servers"), servers, "target", &targets);
                }
            }
        }
        problems
    }
}

impl Fault {
    /// Whether it must be known whose call it is, to say if the fault is due.
    pub fn goes_by_agent(&self) -> bool {
        self.matching.agents.is_some() || self.when.requests.is_some()
    }

    pub fn is_for_a_model(&self) -> bool {
        self.matching.methods.iter().flatten().any(|method| *method == Method::Model)
    }

    /// The field of its `match` that is wrong, and how.
    fn why_misdirected(&self) -> Option<(&'static str, String)> {
        let kind = self.effect.kind();
        if matches!(self.effect, Effect::CutOff(_)) && self.matching.methods.as_deref() != Some(&[Method::Model]) {
            return Some(("methods", "must be [model], since cutOff cuts a model's answer".into()));
        }
        if !self.is_for_a_model() {
            return None;
        }
        if !Effect::FOR_MODELS.contains(&kind) {
            return Some((
                "methods",
                format!("{kind} cannot hit a model; these can: {}", Effect::FOR_MODELS.join(", ")),
            ));
        }
        let narrowing = [("writes", self.matching.writes.is_some()), ("arguments", self.matching.arguments.is_some())];
        let (field, _) = narrowing.into_iter().find(|(_, is_set)| *is_set)?;
        Some((field, "cannot narrow requests to a model; use tools, servers, agents or headers".into()))
    }
}

impl Check {
    pub fn aborts(&self) -> bool {
        self.settings.abort == Some(true)
    }

    /// The query of a `prometheus` check.
    pub fn query(&self) -> Option<&str> {
        self.prometheus().map(|settings| settings.query.as_str())
    }

    pub fn prometheus(&self) -> Option<&Prometheus> {
        if let Rule::Prometheus(settings) = &self.settings.rule { Some(settings) } else { None }
    }
}

fn stages_with_defaults(spec: &Spec) -> Vec<Stage> {
    let names =
        unique_names(spec.stages.iter().enumerate().map(|(i, stage)| (&stage.name, format!("stage-{}", i + 1))));
    let fill = |(stage, name): (&spec::Stage, String)| Stage {
        name,
        duration: stage.duration.map(|duration| duration.0),
        manual: stage.manual == Some(true),
        ends_early: stage.ends_early == Some(true),
        faults: faults_with_defaults(stage),
    };
    spec.stages.iter().zip(names).map(fill).collect()
}

fn checks_with_defaults(spec: &Spec) -> Vec<Check> {
    let mut checks = spec.checks.clone().unwrap_or_default();
    if checks.is_empty() {
        let rule = Rule::BoundedRetries(BoundedRetries { max: None });
        checks.push(spec::Check {
            name: None,
            stages: None,
            faults: None,
            tools: None,
            min_samples: None,
            abort: None,
            rule,
        });
    }
    let names = unique_names(checks.iter().map(|check| (&check.name, check.rule.kind().into())));
    checks.into_iter().zip(names).map(|(settings, name)| Check { name, settings }).collect()
}

fn faults_with_defaults(stage: &spec::Stage) -> Vec<Fault> {
    let faults = stage.faults.as_deref().unwrap_or(&[]);
    let names = unique_names(faults.iter().map(|fault| (&fault.name, fault.effect.kind().into())));
    let fill = |(fault, name): (&spec::Fault, String)| Fault {
        name,
        enabled: fault.enabled.unwrap_or(true),
        matching: fault.matching.clone().unwrap_or_default(),
        when: fault.when.unwrap_or_default(),
        effect: fault.effect.clone(),
    };
    faults.iter().zip(names).map(fill).collect()
}

/// Gives each item its own name or else its default, numbering a default that is taken: `delay`, `delay-2`.
fn unique_names<'a>(items: impl Iterator<Item = (&'a Option<String>, String)> + Clone) -> Vec<String> {
    let mut taken: HashSet<String> = items.clone().filter_map(|(name, _)| name.clone()).collect();
    let mut free = |default: String| {
        let numbered = (2..).map(|n| format!("{default}-{n}"));
        std::iter::once(default.clone()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    items.map(|(name, default)| name.clone().unwrap_or_else(|| free(default))).collect()
}
