//! The engine's races, each as a plain sequence of events. There is no socket and no clock.

#![expect(clippy::unwrap_used, reason = "a test's own tools may panic")]

mod against_a_ledger;
mod any_order;
mod copied_ids;
mod guard;
mod holds;
mod late_commits;
mod leases;
mod other_pods;
mod other_requests;
mod pod;
mod shop;
