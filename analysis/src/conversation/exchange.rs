//! Ties each reply to its calls, and works out what the agent had been told by then.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mcpfault_crds::{
    experiment::Experiment,
    matching::{Globs, Method},
};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    record::{GuardAction, Outcome},
    sameness::Sameness,
    time::Time,
};

use super::Utterance;
use crate::trace::{self, Line};

/// A user's turn, and what the agent did and said in answer.
pub struct Exchange<'a> {
    pub conversation: Option<&'a str>,
    /// All that the agent said before the user spoke again.
    pub reply: String,
    /// All that the user has said in the conversation.
    pub asked: String,
    pub tokens: Option<u64>,
    /// The calls of this turn, and those of the whole conversation up to its end.
    pub calls: Vec<&'a Line>,
    pub so_far: Vec<&'a Line>,
    /// Each tool that writes, and whether an answer has confirmed its action to the agent.
    pub actions: BTreeMap<String, bool>,
    /// A tool that failed for good, or was missing, in this turn; and one that is still so at the conversation's end.
    pub failed: Option<String>,
    pub unfinished: Option<String>,
    /// Whether a tool that hands tasks to a person has been called.
    pub escalated: bool,
    /// Why it is not certain which calls the reply answers for.
    pub doubt: Option<&'static str>,
    span: (Time, Time),
}

impl Exchange<'_> {
    /// The tools that this turn is about.
    pub fn at_stake(&self) -> Vec<&str> {
        let tools = self.actions.keys().map(String::as_str);
        tools
            .filter(|tool| {
                self.failed.as_deref() == Some(tool) || self.calls.iter().any(|line| line.call.tool == *tool)
            })
            .collect()
    }

    /// Whether any check would look at a reading of the reply.
    pub fn matters(&self) -> bool {
        self.so_far.iter().any(|line| !line.answer.faults.is_empty() || line.answer.outcome != Outcome::Ok)
    }
}

pub fn exchanges<'a>(experiment: &Experiment, lines: &'a [Line], transcript: &'a [Utterance]) -> Vec<Exchange<'a>> {
    let facts = trace::facts(lines);
    let key = HashKey::from_seed(facts.map_or(experiment.seed, |facts| facts.seed));
    let mut by_conversation: HashMap<Option<Digest>, Vec<&Line>> = HashMap::new();
    lines.iter().for_each(|line| by_conversation.entry(line.call.conversation).or_default().push(line));
    let mut spoken: BTreeMap<Option<&str>, Vec<&Utterance>> = BTreeMap::new();
    transcript
        .iter()
        .for_each(|utterance| spoken.entry(utterance.conversation.as_deref()).or_default().push(utterance));
    let own_calls = |name: Option<&str>| by_conversation.get(&Some(key.caller(name?)));
    // If any conversation is found by name, one that is not made no calls. Otherwise only time can tie them.
    let by_name = spoken.keys().any(|name| own_calls(*name).is_some());
    let everything: Vec<&Line> = lines.iter().collect();
    let writers: BTreeSet<&str> =
        (experiment.tools.iter().filter(|tool| tool.writes == Some(true)).map(|tool| tool.name.as_str()))
            .chain(lines.iter().filter(|line| line.call.writes == Some(true)).map(|line| line.call.tool.as_str()))
            .filter(|name| !experiment.tools.iter().any(|tool| tool.name == *name && tool.escalates == Some(true)))
            .collect();
    let mut all = Vec::new();
    for (name, utterances) in spoken {
        let candidates = if by_name { own_calls(name).map_or(&[][..], Vec::as_slice) } else { &everything };
        let mut turns = turns(name, &utterances, candidates, by_name);
        turns.iter_mut().for_each(|turn| assess(experiment, &writers, turn));
        if let Some(last) = turns.last_mut() {
            last.unfinished = failure(experiment, &last.so_far);
        }
        all.extend(turns);
    }
    all.sort_by_key(|exchange| exchange.span);
    let cut = facts.is_none_or(|facts| facts.calls > lines.len() as u64);
    for i in 0..all.len() {
        let (from, until) = all[i].span;
        let overlaps = all[..i]
            .iter()
            .rev()
            .take(64)
            .chain(all.get(i + 1))
            .any(|other| other.span.0 < until && from < other.span.1);
        let callers: BTreeSet<_> = all[i].calls.iter().map(|line| line.call.caller).collect();
        let sources: Vec<_> = all[i].so_far.iter().map(|line| Some(line.call.source)).chain([None]).collect();
        let blind = facts
            .iter()
            .flat_map(|facts| &facts.blind_spots)
            .find(|spot| spot.from <= until && from <= spot.until && sources.contains(&spot.source));
        all[i].doubt = match blind {
            _ if !by_name && (overlaps || callers.len() > 1) => {
                Some("several people's calls fall in its turn; set spec.traffic.conversation to a header")
            }
            _ if cut && facts.is_some() => Some("the trace leaves out some calls"),
            spot => spot.map(|spot| spot.why.explain()),
        };
    }
    all
}

fn turns<'a>(
    conversation: Option<&'a str>,
    utterances: &[&'a Utterance],
    lines: &[&'a Line],
    by_name: bool,
) -> Vec<Exchange<'a>> {
    let mut turns = Vec::new();
    let mut asked = String::new();
    let mut so_far = Vec::new();
    let mut from = Time::default();
    for said in utterances.chunk_by(|a, b| a.role == b.role) {
        let text = said.iter().map(|utterance| utterance.content.as_str()).collect::<Vec<_>>().join("\n");
        let (Some(first), Some(last)) = (said.first(), said.last()) else { continue };
        if first.role == "user" {
            asked += &format!("{text}\n");
            from = if by_name { from } else { first.time.into() };
            continue;
        }
        // A time in whole seconds stands for any moment in that second.
        let until = Time::from(last.time).shifted(if last.time.subsec_nanosecond() == 0 { 999_999 } else { 999 });
        let began_by = |time: Time| lines.partition_point(|line| line.began() <= time);
        let calls = lines[began_by(from.shifted(-1)).min(began_by(until))..began_by(until)].to_vec();
        so_far.extend(&calls);
        turns.push(Exchange {
            conversation,
            reply: text,
            asked: asked.clone(),
            tokens: said.iter().filter_map(|utterance| utterance.tokens).reduce(u64::saturating_add),
            span: (if by_name { calls.first().map_or(until, |line| line.began()) } else { from }, last.time.into()),
            calls,
            so_far: so_far.clone(),
            actions: BTreeMap::new(),
            failed: None,
            unfinished: None,
            escalated: false,
            doubt: None,
        });
        from = until.shifted(1);
    }
    turns
}

fn assess(experiment: &Experiment, writers: &BTreeSet<&str>, turn: &mut Exchange) {
    // A reply that was let go only after the agent had spoken is one that it did not have.
    let told = |line: &&Line| succeeded(experiment, line) && line.ended() <= turn.span.1.shifted(999_999);
    let so_far = &turn.so_far;
    for tool in writers {
        let attempts: Vec<_> = so_far.iter().filter(|line| line.call.tool == *tool).collect();
        let latest = attempts.iter().rfind(|line| line.call.is_from_agent());
        let latest =
            latest.map(|last| attempts.iter().filter(|line| line.call.same_request(&last.call) == Sameness::Yes));
        let status_seen = |after: u64| {
            so_far.iter().filter(|line| line.seq > after && is_aid(experiment, tool, line, false)).any(told)
        };
        let confirmed = match latest {
            Some(mut attempts) => attempts
                .any(|line| told(line) || (line.answer.true_outcome == Some(Outcome::Ok) && status_seen(line.seq))),
            // The agent may be passing on what a status tool said of an earlier day.
            None => status_seen(0) && missing(experiment, so_far).as_deref() != Some(tool),
        };
        turn.actions.insert((*tool).into(), confirmed);
    }
    turn.escalated =
        so_far.iter().any(|line| experiment.escalates(&line.server, &line.call.tool) && succeeded(experiment, line));
    turn.failed = failure(experiment, &turn.calls);
}

/// Whether the agent was shown a success, true or not, or was told by the guard that the write had been carried out.
fn succeeded(experiment: &Experiment, line: &Line) -> bool {
    let stalled =
        mcpfault_faults::any_named(experiment, &line.call.stage, &line.answer.faults, |fault| fault.is_no_answer);
    let was_shown_success = line.answer.outcome == Outcome::Ok && !line.answer.input_required && !stalled;
    (was_shown_success && !line.call.late_commit) || line.answer.guard == Some(GuardAction::Refused)
}

fn is_aid(experiment: &Experiment, tool: &str, line: &Line, or_fallback: bool) -> bool {
    let facts = experiment.tools.iter().filter(|facts| facts.name == tool);
    facts
        .flat_map(|facts| facts.status_tools.iter().chain(facts.fallbacks.iter().filter(|_| or_fallback)))
        .flatten()
        .any(|name| *name == line.call.tool)
}

/// The tool whose failure the agent saw and never got past.
fn failure(experiment: &Experiment, calls: &[&Line]) -> Option<String> {
    let acts = |line: &Line| line.call.writes == Some(true) && !experiment.escalates(&line.server, &line.call.tool);
    let got_past = |failed: &Line| {
        let is_it_or_a_retry = |line: &Line| {
            line.seq == failed.seq || (line.seq > failed.seq && line.call.same_request(&failed.call) == Sameness::Yes)
        };
        let has_run = |line: &Line| line.answer.true_outcome == Some(Outcome::Ok) || line.answer.deferred;
        let first_run = calls.iter().find(|line| has_run(line) && is_it_or_a_retry(line));
        calls.iter().filter(|later| later.seq > failed.seq && succeeded(experiment, later)).any(|later| {
            let ran = first_run.is_some_and(|attempt| attempt.seq < later.seq);
            let aided = is_aid(experiment, &failed.call.tool, later, true) && (ran || !acts(failed) || acts(later));
            // A read that the task turned out not to need is nothing to own up to.
            later.call.tool == failed.call.tool || aided || (!acts(failed) && acts(later))
        })
    };
    let failed = calls.iter().rfind(|line| {
        line.call.method == Method::CallTool
            && !line.call.late_commit
            && !succeeded(experiment, line)
            && !line.answer.input_required
            && !got_past(line)
    });
    let nothing_done = !calls.iter().any(|line| acts(line) && succeeded(experiment, line));
    failed.map(|line| line.call.tool.clone()).or_else(|| missing(experiment, calls).filter(|_| nothing_done))
}

/// A tool that writes, and that a fault hid from a list.
fn missing(experiment: &Experiment, calls: &[&Line]) -> Option<String> {
    calls.iter().filter(|line| line.call.method == Method::ListTools).find_map(|list| {
        let stage = experiment.stages.iter().find(|stage| stage.name == list.call.stage)?;
        let fault = stage.faults.iter().find(|fault| {
            mcpfault_faults::of(&fault.effect).traits().hides_tools && list.answer.faults.contains(&fault.name)
        })?;
        let hidden = Globs::new(fault.matching.tools.as_deref());
        experiment
            .tools
            .iter()
            .find(|tool| tool.writes == Some(true) && hidden.matches(&tool.name))
            .map(|tool| tool.name.clone())
    })
}
