//! What a run's status says of the run as it stands.

use kube::ResourceExt;
use mcpfault_analysis::report::Report;
use mcpfault_conductor::Conductor;
use mcpfault_crds::{
    status::{ConditionType, Status},
    steering,
};
use mcpfault_protocol::time::Time;

use super::Reconciler;
use crate::{pod_claims::Claimant, runner::conditions};

impl Reconciler {
    pub fn has_status(&self, conductor: &Conductor) -> bool {
        let has_looked = self.obstacle.is_some() || self.fleet.summary().pods.attached > 0;
        // The totals are behind while catching up, and must not be seen to fall.
        has_looked && !conductor.is_catching_up()
    }

    /// Brings the status up to the report, and gives the report the status's conditions.
    pub fn describe(&self, conductor: &Conductor, report: &mut Report, status: &mut Status, now: Time) {
        if conductor.stage_index().is_some() {
            match self.why_faults_are_held_back(conductor, now) {
                Some((reason, message)) => {
                    status.set_condition(ConditionType::FaultsAllowed, false, reason, message, now)
                }
                None => status.set_condition(ConditionType::FaultsAllowed, true, "Allowed", String::new(), now),
            }
        }
        conditions::describe(status, report, self.fleet.summary(), self.obstacle.as_ref(), now);
        if !self.steering_problems.is_empty() {
            status.set_condition(
                ConditionType::Steered,
                false,
                "NotUnderstood",
                self.steering_problems.join("; "),
                now,
            );
        } else if status.condition(ConditionType::Steered).is_some() {
            status.set_condition(ConditionType::Steered, true, "Followed", String::new(), now);
        }
        for condition in &mut status.conditions {
            condition.observed_generation = self.resource.metadata.generation;
        }
        report.conditions = status.conditions.clone();
    }

    /// Why faults are being held back: a condition's reason and message.
    fn why_faults_are_held_back(&self, conductor: &Conductor, now: Time) -> Option<(&'static str, String)> {
        if conductor.is_paused() {
            let written = steering::flag(self.resource.annotations(), steering::PAUSED);
            let why = match self.own_pause.as_deref().or(written) {
                None | Some("" | "true") => String::new(),
                Some(why) => format!(", since {why:.200}"),
            };
            let Claimant { namespace, name, .. } = &self.claimant;
            let stopped = "the faults and the stage's clock have stopped";
            return Some(("Paused", format!("{stopped}{why}. To go on: mcpfault resume -n {namespace} {name}")));
        }
        if !conductor.awaits_first_reading()
            && let Some(why) = conductor.why_faults_are_held(now)
        {
            return Some(("NoSafetyReading", format!("no fault fires while {why}")));
        }
        let pod = conductor.pod_that_bars_hiding()?;
        Some(("PodNotGuarded", format!("no write's reply is hidden until pod {pod} has the guard")))
    }
}
