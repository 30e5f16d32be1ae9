//! Gives chat messages their times, by finding their tool calls in the trace: the third call of a tool is the third there.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use mcpfault_analysis::{
    conversation::{Role, Transcript, Utterance},
    count,
    trace::Line,
};
use mcpfault_crds::matching::Method;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    time::Time,
};

use crate::transcript::chat::{Chat, ChatEvent};

const NO_TIES: &str =
    "its messages have no times, no conversation that the calls name, and no tool call that is in the trace";
const OUT_OF_ORDER: &str = "its conversations are not in the order of the calls, or were held at the same time; give each \
    its name, and set spec.traffic.conversation to a header";

/// For each tool, the calls that no message has been found for yet.
type CallQueues<'a> = BTreeMap<&'a str, VecDeque<&'a Line>>;

/// A conversation, with the call that each of its entries is, if it is one.
struct AlignedChat<'a> {
    name: String,
    events: Vec<(&'a ChatEvent, Option<&'a Line>)>,
}

pub fn with_calls(conversations: &[Chat], lines: &[Line], seed: u64) -> Transcript {
    let calls: Vec<&Line> = lines.iter().filter(|line| is_a_tool_call(line)).collect();
    let mut by_name: HashMap<Digest, Vec<&Line>> = HashMap::new();
    for line in &calls {
        line.call.conversation.into_iter().for_each(|name| by_name.entry(name).or_default().push(line));
    }
    let seeded = HashKey::from_seed(seed);
    let mut outcomes = Vec::new();
    for conversation in conversations {
        let named = conversation.names.iter().find_map(|name| Some((name, by_name.remove(&seeded.caller(name))?)));
        outcomes.extend(named.map(|(name, own)| find_named(conversation, name, &own)));
    }
    // If any conversation is found by name, one that is not made no calls.
    if outcomes.is_empty() {
        outcomes.push(find_in_order(conversations, &calls));
    }
    let misfit = outcomes.iter().find_map(|outcome| outcome.as_ref().err().cloned());
    let found: Vec<AlignedChat> = outcomes.into_iter().flatten().flatten().collect();
    let ids = found.iter().flat_map(|found| &found.events).filter_map(|event| match event {
        (ChatEvent::Called { ids, .. }, Some(call)) => Some((call.seq, ids.clone())),
        _ => None,
    });
    let seqs = |found: &AlignedChat| (found.name.clone(), found.calls().map(|call| call.seq).collect());
    Transcript {
        utterances: found.iter().flat_map(AlignedChat::utterances).collect(),
        arguments: ids.collect(),
        is_of_the_run: false,
        calls: found.iter().map(seqs).collect(),
        misfit: misfit.or_else(|| found.is_empty().then(|| NO_TIES.into())),
    }
}

fn is_a_tool_call(line: &Line) -> bool {
    line.call.method == Method::CallTool && line.call.is_from_agent() && !line.answer.input_required
}

fn find_named<'a>(conversation: &'a Chat, name: &str, calls: &[&'a Line]) -> Result<Vec<AlignedChat<'a>>, String> {
    let mut queues = queues(std::slice::from_ref(conversation), calls)?;
    let mut found = AlignedChat::of(conversation, name.into(), &mut queues);
    if found.calls().next().is_none() {
        // With no word of when it called, all that it said is one reply to all its calls.
        let asked = found.events.iter().filter(|(event, _)| matches!(event, ChatEvent::Said(Role::User, _)));
        let replies = found.events.iter().filter(|(event, _)| matches!(event, ChatEvent::Said(Role::Assistant, _)));
        let between = calls.iter().map(|call| (&ChatEvent::Unlisted, Some(*call)));
        found.events = asked.copied().chain(between).chain(replies.copied()).collect();
    }
    Ok(vec![found])
}

fn find_in_order<'a>(conversations: &'a [Chat], calls: &[&'a Line]) -> Result<Vec<AlignedChat<'a>>, String> {
    let mut queues = queues(conversations, calls)?;
    let numbered = (1..).zip(conversations);
    let mut all: Vec<AlignedChat> =
        numbered.map(|(number, own)| AlignedChat::of(own, format!("#{number}"), &mut queues)).collect();
    all.retain(|found| found.calls().next().is_some());
    let seqs = |found: &AlignedChat| Vec::from_iter(found.calls().map(|call| call.seq)).into_iter();
    let are_in_turn = all.windows(2).all(|pair| seqs(&pair[0]).max() < seqs(&pair[1]).min());
    let is_at_odds = |event: &(&ChatEvent, Option<&Line>)| match event {
        (ChatEvent::Called { has_failed, .. }, Some(call)) => {
            *has_failed && call.answer.is_clean() && call.answer.faults.is_empty()
        }
        _ => false,
    };
    let are_mixed_up = all.len() > 1 && all.iter().flat_map(|found| &found.events).any(is_at_odds);
    if are_in_turn && !are_mixed_up { Ok(all) } else { Err(OUT_OF_ORDER.into()) }
}

/// Unless both have as many calls of a tool, there is no telling which is which.
fn queues<'a>(conversations: &[Chat], calls: &[&'a Line]) -> Result<CallQueues<'a>, String> {
    let mut queues = CallQueues::new();
    calls.iter().for_each(|call| queues.entry(&call.call.tool).or_default().push_back(call));
    let mut wanted: BTreeMap<&str, usize> = BTreeMap::new();
    for event in conversations.iter().flat_map(|conversation| &conversation.events) {
        traced_tool_name(event, &queues).into_iter().for_each(|tool| *wanted.entry(tool).or_default() += 1);
    }
    for (tool, queue) in &mut queues {
        let Some(&wanted) = wanted.get(tool) else { continue };
        let made = queue.len();
        if made > wanted {
            // A framework may have retried by itself. The model saw only the last attempt.
            let retried: HashSet<u64> = queue.iter().filter_map(|call| call.retry_of).collect();
            queue.retain(|call| !retried.contains(&call.seq));
        }
        if queue.len() != wanted {
            return Err(format!("it has {} of {tool}, and the trace has {made}", count(wanted as u64, "call")));
        }
    }
    Ok(queues)
}

/// A host may put a server's name before its tools', as in `mcp__shop__issue_refund`.
fn traced_tool_name<'a>(event: &ChatEvent, queues: &CallQueues<'a>) -> Option<&'a str> {
    let ChatEvent::Called { tool, .. } = event else { return None };
    let mut endings = [0].into_iter().chain(tool.match_indices(['_', '-', '.', '/', ':']).map(|(at, _)| at + 1));
    endings.find_map(|start| queues.get_key_value(&tool[start..])).map(|(known, _)| *known)
}

impl<'a> AlignedChat<'a> {
    fn of(conversation: &'a Chat, name: String, queues: &mut CallQueues<'a>) -> AlignedChat<'a> {
        let mut call_of = |event: &ChatEvent| {
            let tool = traced_tool_name(event, queues)?;
            queues.get_mut(tool)?.pop_front()
        };
        AlignedChat { name, events: conversation.events.iter().map(|event| (event, call_of(event))).collect() }
    }

    fn calls(&self) -> impl DoubleEndedIterator<ResponsesItem = &'a Line> {
        self.events.iter().filter_map(|(_, call)| *call)
    }

    /// Each is said just before the next call begins, or else once the last has ended.
    fn utterances(&self) -> Vec<Utterance> {
        let mut time = self.calls().map(Line::ended).max().unwrap_or_default();
        let mut utterances = Vec::new();
        for (event, call) in self.events.iter().rev() {
            time = call.map_or(time, |call| time.min(call.began().shifted(-1)));
            if let ChatEvent::Said(role, text) = event {
                utterances.push(Utterance::new(exact_timestamp(time), Some(self.name.clone()), *role, text.clone()));
            }
        }
        utterances.reverse();
        utterances
    }
}

/// A round time would be taken for one that has been rounded.
fn exact_timestamp(time: Time) -> Timestamp {
    let time = Timestamp::from(time);
    time.checked_add(SignedDuration::from_nanos(1)).unwrap_or(time)
}
