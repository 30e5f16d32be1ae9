//! The true reply, late.

use std::time::Duration;

use mcpfault_crds::faults::Delay;
use mcpfault_protocol::{digest::Digest, record::Remark};

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Hold, ModelEffect, Reply};

impl Fault for Delay {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Delays)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        reply.hold = Some(Hold::For(length(self, &mut call.rng())));
        Ok(())
    }

    fn on_model(&self, draw: Digest) -> Option<ModelEffect> {
        Some(ModelEffect::Delays(length(self, &mut fastrand::Rng::with_seed(draw.0))))
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { works_on_handshake: true, lets_calls_succeed: true, ..FaultProperties::default() }
    }
}

/// It is spread evenly from `duration - jitter` to `duration + jitter`.
fn length(delay: &Delay, rng: &mut fastrand::Rng) -> Duration {
    let jitter = delay.jitter.map_or(Duration::ZERO, |jitter| jitter.0);
    let offset = jitter.mul_f64(2.0 * rng.f64());
    (delay.duration.0 + offset).saturating_sub(jitter)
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
