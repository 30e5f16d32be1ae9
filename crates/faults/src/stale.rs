//! An earlier result of the same request, made with the same credentials.

use mcpfault_crds::faults::Stale;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json;

use crate::{Fault, Fired, Reply, Role, Scene, Traits};

impl Fault for Stale {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Edits)
    }

    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let earlier = call.earlier.map(|earlier| json::remove(earlier, "_meta")).ok_or(Remark::NoEarlierResult)?;
        let older = |result: &str| {
            (json::remove(result, "_meta") != earlier).then_some(())?;
            Some(json::get(result, "_meta").map_or(earlier.clone(), |meta| json::set(&earlier, "_meta", meta)))
        };
        reply.edit(older).map_err(|_| Remark::NoEarlierResult)
    }

    fn traits(&self) -> Traits {
        Traits { needs_earlier_result: true, ..Traits::default() }
    }
}
