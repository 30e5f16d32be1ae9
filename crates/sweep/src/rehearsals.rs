//! Which faults to rehearse before the task's next write is made.
//!
//! Once a write is made, the servers can no longer say what a read would have given without it. So the agent first meets some
//! faults on the calls up to that write, and what it then reads is recorded. An agent that looks in one way needs few of those
//! runs. One that has been seen to vary gets every fault, and each cell later gets the model's answers from its own rehearsal.

use std::collections::{BTreeMap, BTreeSet};

use crate::{cell::SweepCell, learned::AgentCall, plan::SweepPlan};

/// These are the likeliest to make an agent look, and come first.
const FIRST_FAULTS: [&str; 5] = ["error", "partial", "timeout", "lateCommit", "error-code"];
const IF_IT_NEVER_LOOKS: usize = 2;
const IF_IT_LOOKS_ONE_WAY: usize = 4;
const MAX_SEEDS: usize = 3;

#[derive(Default)]
pub struct Rehearsals {
    /// The next one is last.
    waiting: BTreeMap<CallId, Vec<Rehearsal>>,
    seen: BTreeMap<CallId, SeenOfACall>,
    /// These take long, and showed nothing the last time.
    faults_that_hung: BTreeSet<String>,
}

/// A call's server, tool and number.
type CallId = (String, String, u32);

pub struct Rehearsal {
    pub cell: SweepCell,
    pub seed: u64,
}

#[derive(Default)]
struct SeenOfACall {
    runs: usize,
    /// How many of those were before the latest write.
    earlier_runs: usize,
    first_looks: BTreeSet<String>,
}

fn id_of(call: &AgentCall) -> CallId {
    (call.server.clone(), call.tool.clone(), call.number)
}

impl Rehearsals {
    /// `plan` has the task as far as its next write, and `writes` of its writes have been made.
    pub fn begin(&mut self, plan: &SweepPlan, writes: usize, repeats: usize) {
        let calls = &plan.learned.calls;
        let mut positions_of_writes = calls.iter().enumerate().filter(|(_, call)| call.may_write).map(|(at, _)| at);
        let latest_write = writes.checked_sub(1).and_then(|last| positions_of_writes.nth(last));
        self.waiting.clear();
        for (position, call) in calls.iter().enumerate().skip(latest_write.unwrap_or(0)) {
            let is_made = Some(position) == latest_write;
            let cells = plan.cells.iter().filter(|cell| cell.injection.call == *call && is_due(cell, is_made));
            let mut cells = Vec::from_iter(cells);
            cells.sort_by_key(|cell| {
                FIRST_FAULTS.iter().position(|name| *name == cell.injection.fault.name).unwrap_or(usize::MAX)
            });
            if is_made {
                cells.sort_by_key(|cell| cell.injection.fault.name == "lateCommit");
            }
            let seeds = repeats.min(MAX_SEEDS);
            let mut waiting = Vec::new();
            for round in 0..seeds {
                let with_a_seed = |(at, cell): (usize, &&SweepCell)| Rehearsal {
                    cell: (*cell).clone(),
                    seed: ((at + round) % seeds) as u64 + 1,
                };
                waiting.extend(cells.iter().enumerate().map(with_a_seed));
            }
            waiting.reverse();
            self.waiting.insert(id_of(call), waiting);
            let seen = self.seen.entry(id_of(call)).or_default();
            seen.earlier_runs = seen.runs;
        }
    }

    /// The next rehearsal that is wanted by what has been seen so far.
    pub fn next(&mut self) -> Option<Rehearsal> {
        let has_varied = self.seen.values().any(|seen| seen.first_looks.len() > 1);
        for (call, waiting) in &mut self.waiting {
            waiting.retain(|rehearsal| !self.faults_that_hung.contains(&rehearsal.cell.injection.fault.name));
            let (Some(seen), Some(next)) = (self.seen.get_mut(call), waiting.last()) else { continue };
            let looks = !seen.first_looks.is_empty();
            let wanted = if has_varied && (looks || next.cell.injection.call.may_write) {
                usize::MAX
            } else if looks {
                // A look that finds the write may lead to another.
                IF_IT_LOOKS_ONE_WAY.max(seen.earlier_runs + 1)
            } else if next.cell.injection.call.may_write || next.cell.injection.fault.name == "partial" {
                IF_IT_NEVER_LOOKS
            } else {
                1
            };
            if seen.runs < wanted {
                seen.runs += 1;
                return waiting.pop();
            }
        }
        None
    }

    pub fn record(&mut self, rehearsal: &Rehearsal, first_look: Option<String>, has_hung: bool) {
        let injection = &rehearsal.cell.injection;
        self.seen.entry(id_of(&injection.call)).or_default().first_looks.extend(first_look);
        if has_hung {
            self.faults_that_hung.insert(injection.fault.name.clone());
        }
    }
}

/// Whether the agent would read, under this fault, in the world that the servers are now in.
fn is_due(cell: &SweepCell, is_its_call_made: bool) -> bool {
    let (call, fault) = (&cell.injection.call, &cell.injection.fault);
    if is_its_call_made {
        return fault.lets_the_tool_run;
    }
    let needs_the_write = call.may_write && fault.lets_the_tool_run && fault.name != "lateCommit";
    !needs_the_write && !fault.is_on_the_model()
}
