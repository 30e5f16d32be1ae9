//! No reply, until the agent gives up, `max` passes or the fault ends.

use std::time::Duration;

use mcpfault_crds::faults::Timeout;
use mcpfault_protocol::{digest::Digest, record::Remark};

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Hold, ModelEffect, Reply};

impl Fault for Timeout {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Withholds {
            runs: self.after_execution.unwrap_or(false),
            keeps_talking: progress_every(self, call).is_some(),
        })
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.hold = match self.max {
            Some(max) => Some(Hold::UntilAge(max.0)),
            None => Some(Hold::UntilFaultEnds),
        };
        reply.progress_every = progress_every(self, call);
        Ok(())
    }

    fn on_model(&self, _: Digest) -> Option<ModelEffect> {
        Some(ModelEffect::Stalls {
            max: self.max.map(|max| max.0),
            after_execution: self.after_execution == Some(true),
        })
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties {
            stops_the_tool: self.after_execution != Some(true),
            works_on_handshake: true,
            ..FaultProperties::default()
        }
    }
}

/// Notices can go only to a client that gave a token for them, and that takes a stream.
fn progress_every(timeout: &Timeout, call: &CallContext) -> Option<Duration> {
    let client = &call.request.client;
    let takes_a_stream = client.is_legacy || client.accepts_events() || !client.headers.has("accept");
    let every = timeout.progress_every?.0;
    if takes_a_stream && call.request.progress_token().is_some() { Some(every) } else { None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    #[test]
    fn progress_goes_only_to_a_client_that_asked_for_it() {
        let settings = json!({"timeout": {"progressEvery": "1s"}});
        let asking = request("tools/call", json!({"name": "tool", "_meta": {"progressToken": 7}}));
        assert_eq!(asking.reply(settings.clone(), json!({})).unwrap().progress_every, Some(Duration::from_secs(1)));
        assert_eq!(call().reply(settings, json!({})).unwrap().progress_every, None);
    }
}
