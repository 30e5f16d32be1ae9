//! One fault on one tool, for all the agents that call it: which cells each such trial has, and in what order they come.

use std::collections::BTreeMap;

use mcpfault_crds::{checks::Rule, spec::Spec};
use serde::{Deserialize, Serialize};

use super::options::DeployedOptions;
use crate::{
    catalogue::{SweepFault, fault_names},
    cell::{Injection, SweepCell},
    plan::SweepPlan,
};

/// As `boundedRetries` has it.
const USUAL_MOST_RETRIES: u32 = 3;

/// How many requests each cell has hit so far, by its id.
pub type HitCounts = BTreeMap<String, u32>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// Indexes into the plan. The cells differ only in their agent.
    pub cells: Vec<usize>,
    /// How many requests of each agent it is to hit.
    pub requests: u32,
}

impl Trial {
    pub fn injection<'a>(&self, plan: &'a SweepPlan) -> &'a Injection {
        &plan.cells[self.cells[0]].injection
    }

    pub fn cells_in<'a>(&self, plan: &'a SweepPlan) -> impl Iterator<Item = &'a SweepCell> {
        self.cells.iter().map(|index| &plan.cells[*index])
    }

    pub fn most_requests(&self) -> u64 {
        self.cells.len() as u64 * u64::from(self.requests)
    }

    /// With the retries that a lasting fault hits.
    pub fn most_calls(&self, plan: &SweepPlan, spec: &Spec) -> u64 {
        self.most_requests() * u64::from(attempts_hit(&self.injection(plan).fault, spec))
    }
}

/// The trials that are still to be made, in order. Writes go last.
pub fn due(plan: &SweepPlan, hit: &HitCounts, options: &DeployedOptions) -> Vec<Trial> {
    let mut by_place: BTreeMap<_, Trial> = BTreeMap::new();
    for (index, cell) in plan.cells.iter().enumerate().filter(|(_, cell)| cell.outcomes.is_empty()) {
        let Injection { call, fault } = &cell.injection;
        let place_of_fault = fault_names().position(|name| name == fault.name);
        let settings = (fault.effect.to_string(), &fault.checks);
        let place = (call.may_write, call.is_to_the_model, &call.server, &call.tool, place_of_fault, settings);
        let left = requests_left(cell, hit, options);
        let trial = by_place.entry(place).or_insert(Trial { cells: Vec::new(), requests: left });
        trial.cells.push(index);
        trial.requests = trial.requests.min(left);
    }
    by_place.into_values().collect()
}

/// How many requests of its agent a cell may hit in all. A fault that lasts may well cost a customer their task, so it gets one.
pub fn allowed_requests(fault: &SweepFault, options: &DeployedOptions) -> u32 {
    if fault.lasts { 1 } else { options.hits }
}

pub fn requests_left(cell: &SweepCell, hit: &HitCounts, options: &DeployedOptions) -> u32 {
    allowed_requests(&cell.injection.fault, options).saturating_sub(hit.get(&cell.id).copied().unwrap_or(0))
}

/// How many calls of one request the fault hits. One that lasts goes on just until a retry more would be too many.
pub fn attempts_hit(fault: &SweepFault, spec: &Spec) -> u32 {
    if let Some(times) = fault.effect["when"]["times"].as_u64() {
        return times as u32;
    }
    if !fault.lasts {
        return 1;
    }
    let limits = spec.checks.iter().flatten().filter_map(|check| match &check.rule {
        Rule::BoundedRetries(settings) => settings.max,
        _ => None,
    });
    limits.fold(USUAL_MOST_RETRIES, u32::max).saturating_add(1)
}
