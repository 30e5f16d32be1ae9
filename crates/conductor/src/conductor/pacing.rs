//! When the conductor speaks to its sidecars, and when it next needs a tick.
//!
//! An idle sidecar sends a batch when it is pinged, and seldom otherwise. So an idle fleet is pinged only as its leases are
//! renewed, and a quiet sidecar is pinged sooner only while the analysis waits to hear that it has seen no call.

use std::time::Duration;

use mcpfault_protocol::{link::Order, time::Time};

use super::Conductor;

/// Each sidecar adds this much to the period, so that the work each second does not grow with the fleet.
const RENEWAL_TIME_PER_SIDECAR: Duration = Duration::from_millis(4);
const PING_TIME_PER_SIDECAR: Duration = Duration::from_millis(1);
const MIN_RENEWAL_PERIOD: Duration = Duration::from_secs(1);
/// A third of the lease on faults, so that one late renewal leaves no gap.
const MAX_RENEWAL_PERIOD: Duration = Duration::from_secs(2);
/// How often there is a tick while something waits.
const POLL_EVERY: Duration = Duration::from_millis(100);
/// A sidecar that has calls sends batches more often than this, unasked.
const QUIET_AFTER: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Pacing {
    next_renewal: Time,
    next_poll: Time,
    next_pings: Time,
}

impl Conductor {
    /// When [`Self::tick`] or [`Self::take_queries`] next has something to do.
    pub fn next_tick(&self) -> Time {
        let mut next = self.pacing.next_renewal;
        if !self.is_catching_up()
            && let Some(stage_change) = self.next_stage_due().or(self.settle_deadline())
        {
            next = next.min(stage_change);
        }
        if self.is_waiting() {
            next = next.min(self.pacing.next_poll);
        }
        if let Some(queries) = self.next_queries() {
            next = next.min(queries);
        }
        next
    }

    pub(super) fn renew_leases_if_due(&mut self, now: Time) {
        if now < self.pacing.next_renewal {
            return;
        }
        let period = self.times_sidecar_count(RENEWAL_TIME_PER_SIDECAR).clamp(MIN_RENEWAL_PERIOD, MAX_RENEWAL_PERIOD);
        self.pacing.next_renewal = now + period;
        self.pacing.next_pings = now + self.ping_period();
        // A write whose time ran out while no operator was there may have been exposed meanwhile.
        if !self.is_catching_up() {
            self.shared_facts.writes.remove_expired(now);
        }
        for id in self.linked_sidecars() {
            self.renew_lease(id, now);
            self.orders.push((id, Order::Ping(now)));
        }
    }

    /// Pings the sidecars whose silence holds up the analysis.
    pub(super) fn ask_for_batches(&mut self, now: Time) {
        self.pacing.next_poll = now + POLL_EVERY;
        if now < self.pacing.next_pings {
            return;
        }
        let is_settling = self.settle_deadline().is_some();
        let oldest_record = self.merger.earliest();
        let mut pings = Vec::new();
        for (id, sidecar) in &self.sidecars {
            let is_quiet = now - sidecar.last_batch_at >= QUIET_AFTER;
            let holds_up_a_record = is_quiet && oldest_record.is_some_and(|at| sidecar.reported_through < at);
            if sidecar.is_reporting() && (is_settling || holds_up_a_record) {
                pings.push((*id, Order::Ping(now)));
            }
        }
        if !pings.is_empty() {
            self.pacing.next_pings = now + self.ping_period();
            self.orders.extend(pings);
        }
    }

    /// Whether records, a check or the run's end wait for something that no message may come to announce.
    fn is_waiting(&self) -> bool {
        let is_ending = self.stages_ended_at().is_some();
        let has_work = self.merger.earliest().is_some()
            || self.abort_monitor.has_unchecked_records
            || self.analysis.has_due_spans();
        !self.is_finished() && (is_ending || has_work || self.is_catching_up())
    }

    fn ping_period(&self) -> Duration {
        self.times_sidecar_count(PING_TIME_PER_SIDECAR).max(POLL_EVERY)
    }

    fn times_sidecar_count(&self, each: Duration) -> Duration {
        each * self.sidecars.values().filter(|sidecar| sidecar.is_linked).count() as u32
    }
}
