//! The true reply, late.

use std::time::Duration;

use mcpfault_crds::faults::Delay;
use mcpfault_protocol::record::Remark;

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Hold, Reply};

impl Fault for Delay {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Delays)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let jitter = self.jitter.map_or(Duration::ZERO, |jitter| jitter.0);
        // The delay is spread evenly from `duration - jitter` to `duration + jitter`.
        let offset = jitter.mul_f64(2.0 * call.rng().f64());
        let delay = (self.duration.0 + offset).saturating_sub(jitter);
        reply.hold = Some(Hold::For(delay));
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { works_on_handshake: true, lets_calls_succeed: true, ..FaultProperties::default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};

    #[test]
    fn jitter_spreads_the_delay_both_ways() {
        let delay = |draw| match (TestCall { draw, ..call() })
            .reply(json!({"delay": {"duration": "1s", "jitter": "200ms"}}), json!({}))
        {
            Ok(Reply { hold: Some(Hold::For(delay)), .. }) => delay.as_millis(),
            other => panic!("{other:?}"),
        };
        let delays: Vec<_> = (0..200).map(delay).collect();
        assert!(
            (800..820).contains(delays.iter().min().unwrap()) && (1180..=1200).contains(delays.iter().max().unwrap())
        );
    }
}
