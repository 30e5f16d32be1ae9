//! A few lines that show what went wrong in a run: its calls from the fault on, and what its checks made of them.

use mcpfault_analysis::{report::Report, trace::TraceLine};
use mcpfault_local::recording::shortened;
use mcpfault_protocol::record::Outcome;

use crate::learned::took_effect;

const MAX_CALLS: usize = 5;
const MAX_REPLY_CHARS: usize = 200;

pub fn of(report: &Report, lines: &[TraceLine]) -> Vec<String> {
    let from_the_fault = lines.iter().skip_while(|line| line.answer.faults.is_empty());
    let of_note = from_the_fault.filter(|line| !line.call.is_to_a_model() || !line.answer.faults.is_empty());
    let cases = Vec::from_iter(report.failed_checks().filter_map(|check| check.evidence.first()));
    // Once a check has its case, the rest of the task shows nothing more.
    let last_cited = cases.iter().flat_map(|case| &case.calls).max().copied().unwrap_or(u64::MAX);
    let mut evidence = Vec::from_iter(of_note.filter(|line| line.seq <= last_cited).take(MAX_CALLS).map(call_in_words));
    for reply in cases.iter().filter_map(|case| case.reply.as_deref()).take(1) {
        evidence.push(format!("The agent said: {:?}", shortened(reply, MAX_REPLY_CHARS)));
    }
    evidence
}

fn call_in_words(line: &TraceLine) -> String {
    let TraceLine { call, answer, .. } = line;
    let name = if call.is_to_a_model() { "the model".into() } else { call.label() };
    if call.late_commit {
        return format!("The {name} that had timed out took effect.");
    }
    let again = if line.retry_of.is_some() { " again" } else { "" };
    let got = match answer.outcome {
        Outcome::Ok if answer.is_clean() => "its answer",
        Outcome::Ok => "a spoiled answer",
        Outcome::NoReply => "no reply",
        Outcome::ToolError | Outcome::RpcError | Outcome::HttpError => "an error",
    };
    if answer.guarded || answer.guard.is_some() {
        format!("The agent called {name}{again}, and the guard stopped that.")
    } else if took_effect(line) && call.may_write() {
        format!("The agent called {name}{again}. It ran, and the agent got {got}.")
    } else {
        format!("The agent called {name}{again}, and got {got}.")
    }
}
