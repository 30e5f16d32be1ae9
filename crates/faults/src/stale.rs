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
        let earlier = call.earlier.ok_or(Remark::NoEarlierResult)?;
        let earlier = json::remove(earlier, "_meta");
        let fired = reply.edit(|result| {
            if json::remove(result, "_meta") == earlier {
                return None;
            }
            // `_meta` belongs to this call, so it is kept.
            match json::get(result, "_meta") {
                Some(meta) => Some(json::set(&earlier, "_meta", meta)),
                None => Some(earlier.clone()),
            }
        });
        fired.map_err(|_| Remark::NoEarlierResult)
    }

    fn traits(&self) -> Traits {
        Traits { needs_earlier_result: true, ..Traits::default() }
    }
}
