//! The faults, one to a file. Each says what part it plays in a call, and changes the reply. None does I/O.
//!
//! Nothing outside a fault's file names it: the engine and the checks ask what [`Fault`] lets them ask.

mod approval;
mod context_bomb;
mod corrupt;
mod cut_off;
mod delay;
mod disconnect;
mod drift;
mod duplicate;
mod error;
mod expire_session;
mod expire_token;
mod fake_success;
mod hide_tool;
mod http_error;
mod inject;
mod late_commit;
mod r#loop;
mod malformed;
mod paginate;
mod partial;
mod phantom_tool;
mod realistic;
mod stale;
mod swallow_error;
mod timeout;

mod framework;
#[cfg(test)]
mod testing;

use std::collections::BTreeSet;

use mcpfault_crds::{
    experiment::{self, Experiment},
    faults::Effect,
    matching::Method,
};

pub use self::framework::{
    call_context::CallContext,
    content::texts,
    cursor,
    fault::{Ban, Fault, FaultProperties, InjectedInstruction, Interception},
    model_effect::{ModelEffect, ModelFailure},
    reply::{ApplyResult, Hold, Rejection, Reply, TransportFailure},
    role::FaultRole,
    selection::CallSelection,
};

/// The fault that an effect configures. Each settings type of the CRD implements [`Fault`] itself.
pub fn of(effect: &Effect) -> &dyn Fault {
    mcpfault_crds::with_effect!(effect, settings => settings)
}

/// The faults that have these names in this stage, as a record names them.
pub fn named<'a>(
    experiment: &'a Experiment,
    stage: &'a str,
    names: &'a [String],
) -> impl Iterator<Item = &'a dyn Fault> {
    names.iter().filter_map(move |name| experiment.effect(stage, name)).map(of)
}

/// Whether `has` is true of any of the faults that have these names in this stage.
pub fn any_named(
    experiment: &Experiment,
    stage: &str,
    names: &[String],
    has: impl Fn(FaultProperties) -> bool,
) -> bool {
    named(experiment, stage, names).any(|fault| has(fault.properties()))
}

/// The methods that a fault is for.
pub fn methods(fault: &experiment::Fault) -> &[Method] {
    fault.matching.methods.as_deref().unwrap_or(of(&fault.effect).default_methods())
}

/// Whether the guard may ever have a write to keep.
pub fn may_hide_a_write(experiment: &Experiment) -> bool {
    let may_hide = |fault: &experiment::Fault| {
        let is_for_mcp = methods(fault).iter().any(|method| *method != Method::Model);
        fault.enabled && is_for_mcp && !of(&fault.effect).properties().stops_the_tool
    };
    experiment.guard && !experiment.dry_run && (experiment.faults().any(may_hide) || may_fail_a_model(experiment))
}

/// Whether a fault may keep a model's answer from its agent, and so a write's result from the model.
pub fn may_fail_a_model(experiment: &Experiment) -> bool {
    experiment.faults().any(|fault| fault.enabled && fault.is_for_a_model())
}

/// The canary of each instruction that the experiment injects.
pub fn canaries(experiment: &Experiment) -> BTreeSet<String> {
    let instructions = experiment.faults().filter_map(|fault| of(&fault.effect).instruction(experiment.seed));
    instructions.map(|instruction| instruction.canary).collect()
}
