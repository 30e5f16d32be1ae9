//! Sidecars that send an empty batch only when they are pinged, under a conductor that is ticked only when it asks.
#![cfg(test)]

#[path = "../../analysis/tests/script/mod.rs"]
mod script;

use std::{sync::Arc, time::Duration};

use mcpfault_analysis::RecordOrigin;
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::HashKey,
    link::{Batch, FAULT_LEASE, Notice, Order, Redirect, RedirectStatus},
    record::Record,
    time::Time,
};
use script::at;

struct IdleSidecars {
    conductor: Conductor,
    now: Time,
    /// How many records the first sidecar has made. The others make none.
    made: u64,
    pings: usize,
    /// When the faults of the first sidecar's latest lease end.
    faults_end: Time,
}

impl IdleSidecars {
    fn started(experiment: Experiment, sidecars: u64) -> IdleSidecars {
        let mut conductor = Conductor::new("run".into(), Arc::new(experiment), HashKey::from_seed(0));
        for id in 0..sidecars {
            conductor.join(SidecarId(id), RecordOrigin { server: "s".into(), pod: id.to_string() }, None, at(0));
        }
        conductor.start(at(0));
        let mut fleet = IdleSidecars { conductor, now: at(0), made: 0, pings: 0, faults_end: at(0) };
        fleet.run_until(at(0));
        fleet.pings = 0;
        fleet
    }

    fn run_until(&mut self, end: Time) {
        loop {
            self.follow_orders();
            let next_tick = self.conductor.next_tick().max(self.now);
            if next_tick > end {
                self.now = end;
                return;
            }
            self.now = next_tick;
            self.conductor.tick(self.now);
        }
    }

    fn follow_orders(&mut self) {
        let orders = self.conductor.take_orders();
        if orders.is_empty() {
            return;
        }
        for (id, order) in orders {
            match order {
                Order::Ping(ping) => {
                    self.pings += 1;
                    self.conductor.receive(id, Notice::Pong { ping, now: self.now }, self.now);
                    self.send_batch(id, Vec::new(), false);
                }
                Order::Release => self.send_batch(id, Vec::new(), true),
                Order::Lease(lease) if id == SidecarId(0) => self.faults_end = lease.faults_end,
                _ => {}
            }
        }
        self.follow_orders();
    }

    fn send_batch(&mut self, id: SidecarId, records: Vec<Record>, last: bool) {
        self.made += records.len() as u64;
        let made = if id == SidecarId(0) { self.made } else { 0 };
        let redirect_status = RedirectStatus { redirect: Redirect::Active, ..RedirectStatus::default() };
        let batch =
            Batch { run: "run".into(), records, made, through: self.now, redirect_status, last, ..Batch::default() };
        self.conductor.receive(id, Notice::Batch(batch), self.now);
    }

    /// The first sidecar reports these calls at this time.
    fn report(&mut self, millis: i64, calls: &str) {
        self.run_until(at(millis));
        let records = script::records(calls).into_iter().map(|(_, record)| record).collect();
        self.send_batch(SidecarId(0), records, false);
    }
}

#[test]
fn an_idle_fleet_is_pinged_only_with_its_leases_which_never_come_near_their_end() {
    for (sidecars, rounds) in [(3, 8), (1000, 4)] {
        let mut fleet = IdleSidecars::started(script::experiment(""), sidecars);
        for millis in (100..=8000).step_by(100) {
            fleet.run_until(at(millis));
            let left = fleet.faults_end - at(millis);
            assert!(left <= FAULT_LEASE && left >= Duration::from_secs(2), "{left:?} at {millis}");
        }
        assert_eq!(fleet.pings, rounds * sidecars as usize);
    }
}

#[test]
fn one_pods_calls_are_counted_without_waiting_for_the_idle_pods_next_lease() {
    let mut fleet = IdleSidecars::started(script::experiment(""), 3);
    fleet.report(1300, "1250..1260 get 1");
    assert_eq!(fleet.conductor.analysis().report().overall.totals.calls, 0);
    fleet.run_until(at(1400));
    assert_eq!(fleet.conductor.analysis().report().overall.totals.calls, 1);
}

#[test]
fn a_check_aborts_soon_after_its_last_record_though_no_other_comes() {
    let mut fleet = IdleSidecars::started(script::experiment("{noRepeatedSideEffect: {}, abort: true}"), 1);
    fleet.report(10_220, "10200..10210 pay 1 error");
    fleet.report(10_250, "10230..10240 pay 1");
    fleet.run_until(at(10_450));
    assert!(fleet.conductor.is_finished());
}

#[test]
fn a_run_with_nothing_open_ends_with_its_last_stage() {
    let mut experiment = script::experiment("");
    experiment.stages[1].duration = Some(Duration::from_millis(500));
    let mut fleet = IdleSidecars::started(experiment, 3);
    fleet.run_until(at(10_600));
    assert!(fleet.conductor.is_finished());
}
