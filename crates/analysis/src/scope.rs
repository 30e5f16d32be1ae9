//! The stages, faults and tools that a check is narrowed to.

use mcpfault_crds::{
    experiment,
    matching::{Globs, among},
};

use crate::finding::{ObservedCall, Setback};

pub struct CheckScope {
    pub stages: Option<Vec<String>>,
    pub faults: Option<Vec<String>>,
    pub tools: Globs,
    /// For the copy of a check that judges one agent.
    pub agent: Option<String>,
}

impl CheckScope {
    pub fn of(experiment::Check { settings, .. }: &experiment::Check) -> CheckScope {
        let tools = Globs::new(settings.tools.as_deref());
        CheckScope { stages: settings.stages.clone(), faults: settings.faults.clone(), tools, agent: None }
    }

    pub fn covers(&self, setback: &Setback) -> bool {
        self.covers_call(&setback.observed, &setback.faults)
    }

    /// For checks on whole stages, `faults` picks the stages that have one of them.
    pub fn covers_stage(&self, stage: &experiment::Stage) -> bool {
        among(self.stages.as_deref(), &stage.name)
            && self.faults.as_ref().is_none_or(|wanted| stage.faults.iter().any(|fault| wanted.contains(&fault.name)))
    }

    pub fn covers_call(&self, observed: &ObservedCall, faults: &[String]) -> bool {
        self.covers_tool(&observed.call.tool, &observed.call.stage, faults)
    }

    /// Like [`Self::covers_call`], for a call, such as a list, that concerns other tools than its own.
    pub fn covers_list(&self, observed: &ObservedCall, faults: &[String]) -> bool {
        self.covers_hit(&observed.call.stage, faults)
    }

    pub fn covers_tool(&self, tool: &str, stage: &str, faults: &[String]) -> bool {
        self.tools.matches(tool) && self.covers_hit(stage, faults)
    }

    fn covers_hit(&self, stage: &str, faults: &[String]) -> bool {
        among(self.stages.as_deref(), stage)
            && self.faults.as_ref().is_none_or(|wanted| faults.iter().any(|fault| wanted.contains(fault)))
    }
}
