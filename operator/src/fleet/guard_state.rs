//! Whether one pod could take a retry that its guard knows nothing of.

use mcpfault_protocol::time::Time;

/// What is remembered of a pod's guard.
#[derive(Default)]
pub struct GuardState {
    /// The process that last had every hidden write.
    pub guarded_process: Option<String>,
    /// Its server has stopped listening, on the pod's way out.
    pub has_stopped: bool,
    /// Until this time, it is taken to be about to be deleted. An eviction can still be refused.
    pub deletion_expected_until: Time,
    /// The orders for it have been left with the run that has the pod now.
    pub is_left_with_claimant: bool,
    /// It has been noted as one whose server takes connections from outside.
    pub is_known_reachable: bool,
}

/// What is known of a pod just now.
#[derive(Clone, Copy, Debug, Default)]
pub struct GuardObservation {
    pub is_ready: bool,
    pub is_terminating: bool,
    /// Its server will take no more calls.
    pub has_stopped: bool,
    /// Its sidecar has every hidden write, and is told of each new one.
    pub has_guard: bool,
    /// The process that runs now has had that before.
    pub had_guard: bool,
    /// Some process in the pod has had it.
    pub ever_had_guard: bool,
    /// Losing touch with its sidecar may mean that calls go past it.
    pub may_have_failed_open: bool,
}

/// Which hidden writes could be retried on a pod without its guard catching them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryRisk {
    None,
    /// A write that is hidden from now on could be retried there.
    ToNewWrites,
    /// So could those that are hidden already.
    ToAllWrites,
}

impl GuardObservation {
    pub fn risk(self) -> RetryRisk {
        let is_on_its_way_out = self.is_terminating && !self.is_ready;
        if self.has_guard || self.has_stopped || is_on_its_way_out {
            return RetryRisk::None;
        }
        // A sidecar that is told to stop stays for as long as its server listens.
        let stays_to_the_end = self.is_terminating && self.ever_had_guard;
        let still_has_its_writes = stays_to_the_end || (self.had_guard && !self.may_have_failed_open);
        if still_has_its_writes || !self.is_ready { RetryRisk::ToNewWrites } else { RetryRisk::ToAllWrites }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_a_risk_from_its_first_sign_until_it_has_the_guard_or_has_stopped() {
        let new = GuardObservation::default();
        let ready = GuardObservation { is_ready: true, ..new };
        let unlinked = GuardObservation { had_guard: true, ever_had_guard: true, ..ready };
        for (case, observation, wanted) in [
            ("pending", new, RetryRisk::ToNewWrites),
            ("ready too soon", ready, RetryRisk::ToAllWrites),
            ("guarded", GuardObservation { has_guard: true, ..ready }, RetryRisk::None),
            ("a resident one out of reach", unlinked, RetryRisk::ToNewWrites),
            (
                "a live one out of reach",
                GuardObservation { may_have_failed_open: true, ..unlinked },
                RetryRisk::ToAllWrites,
            ),
            ("restarted, and still waiting", GuardObservation { ever_had_guard: true, ..new }, RetryRisk::ToNewWrites),
            ("restarted, and done waiting", GuardObservation { ever_had_guard: true, ..ready }, RetryRisk::ToAllWrites),
            (
                "leaving",
                GuardObservation { is_terminating: true, may_have_failed_open: true, ..unlinked },
                RetryRisk::ToNewWrites,
            ),
            ("leaving, never guarded", GuardObservation { is_terminating: true, ..ready }, RetryRisk::ToAllWrites),
            ("deleted before it was ready", GuardObservation { is_terminating: true, ..new }, RetryRisk::None),
            ("stopped", GuardObservation { has_stopped: true, ..unlinked }, RetryRisk::None),
        ] {
            assert_eq!(observation.risk(), wanted, "{case}");
        }
    }
}
