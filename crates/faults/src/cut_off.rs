//! A model's answer that ends inside a tool call's arguments, as at its output limit.

use mcpfault_crds::faults::CutOff;
use mcpfault_protocol::{digest::Digest, record::Remark};

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, ModelEffect, Reply};

impl Fault for CutOff {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Err(Remark::WrongMethod)
    }

    fn apply(&self, _: &CallContext, _: &mut Reply) -> ApplyResult {
        Err(Remark::WrongMethod)
    }

    fn on_model(&self, _: Digest) -> Option<ModelEffect> {
        Some(ModelEffect::CutsOff { is_flagged: self.flagged.unwrap_or(true) })
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { is_no_answer: true, ..FaultProperties::default() }
    }
}
