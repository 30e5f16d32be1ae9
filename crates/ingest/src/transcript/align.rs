//! Gives chat messages their times, by finding their tool calls in the trace: the third call of a tool is the third there.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use mcpfault_analysis::{
    count,
    replies::{Speaker, Transcript, Utterance},
    trace::TraceLine,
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
type CallQueues<'a> = BTreeMap<&'a str, VecDeque<&'a TraceLine>>;

/// A conversation whose tool calls have been found in the trace.
struct AlignedChat<'a> {
    name: String,
    events: Vec<AlignedEvent<'a>>,
}

#[derive(Clone, Copy)]
struct AlignedEvent<'a> {
    event: &'a ChatEvent,
    /// None for a message, and for a call of a tool that the trace does not have.
    call: Option<&'a TraceLine>,
}

/// Aligns the chats by the conversation that each call names or, if no chat is named by any, by their order.
pub fn with_calls(chats: &[Chat], lines: &[TraceLine], seed: u64) -> Transcript {
    let calls: Vec<&TraceLine> = lines.iter().filter(|line| is_a_tool_call(line)).collect();
    let mut by_conversation: HashMap<Digest, Vec<&TraceLine>> = HashMap::new();
    for line in &calls {
        if let Some(conversation) = line.call.conversation {
            by_conversation.entry(conversation).or_default().push(line);
        }
    }
    let key = HashKey::from_seed(seed);
    let mut aligned = Vec::new();
    let mut misfit = None;
    for chat in chats {
        let named = chat.names.iter().find_map(|name| Some((name, by_conversation.remove(&key.caller(name))?)));
        let Some((name, own_calls)) = named else { continue };
        match align_named(chat, name, &own_calls) {
            Ok(chat) => aligned.push(chat),
            Err(reason) => misfit = misfit.or(Some(reason)),
        }
    }
    // If any chat is found by its name, the rest made no calls, and are left out.
    if aligned.is_empty() && misfit.is_none() {
        match align_in_order(chats, &calls) {
            Ok(chats) if chats.is_empty() => misfit = Some(NO_TIES.into()),
            Ok(chats) => aligned = chats,
            Err(reason) => misfit = Some(reason),
        }
    }
    transcript_of(&aligned, misfit)
}

fn transcript_of(chats: &[AlignedChat], misfit: Option<String>) -> Transcript {
    let mut transcript = Transcript { misfit, ..Transcript::default() };
    for chat in chats {
        transcript.utterances.extend(chat.utterances());
        transcript.calls.insert(chat.name.clone(), chat.seqs().collect());
        for aligned in &chat.events {
            if let (ChatEvent::Called { ids, .. }, Some(call)) = (aligned.event, aligned.call) {
                transcript.arguments.insert(call.seq, ids.clone());
            }
        }
    }
    transcript
}

fn is_a_tool_call(line: &TraceLine) -> bool {
    line.call.method == Method::CallTool && line.call.is_from_agent() && !line.answer.input_required
}

fn align_named<'a>(chat: &'a Chat, name: &str, calls: &[&'a TraceLine]) -> Result<AlignedChat<'a>, String> {
    let mut queues = queue_calls(std::slice::from_ref(chat), calls)?;
    let mut aligned = AlignedChat::new(chat, name.into(), &mut queues);
    if !aligned.has_calls() {
        // The chat does not say when its calls were made, so all that the agent said is one reply to all of them.
        let mut events: Vec<AlignedEvent> = aligned.said_by(Speaker::User).collect();
        events.extend(calls.iter().map(|call| AlignedEvent { event: &ChatEvent::Unlisted, call: Some(call) }));
        events.extend(aligned.said_by(Speaker::Assistant));
        aligned.events = events;
    }
    Ok(aligned)
}

/// Leaves out the chats that made no calls.
fn align_in_order<'a>(chats: &'a [Chat], calls: &[&'a TraceLine]) -> Result<Vec<AlignedChat<'a>>, String> {
    let mut queues = queue_calls(chats, calls)?;
    let mut aligned = Vec::new();
    for (number, chat) in (1..).zip(chats) {
        aligned.push(AlignedChat::new(chat, format!("#{number}"), &mut queues));
    }
    aligned.retain(AlignedChat::has_calls);
    let are_in_turn = aligned.windows(2).all(|pair| pair[0].seqs().max() < pair[1].seqs().min());
    let are_mixed_up =
        aligned.len() > 1 && aligned.iter().flat_map(|chat| &chat.events).any(AlignedEvent::contradicts_its_call);
    if !are_in_turn || are_mixed_up {
        return Err(OUT_OF_ORDER.into());
    }
    Ok(aligned)
}

/// Fails unless the chats and the trace have as many calls of each tool, since there is then no telling which is which.
fn queue_calls<'a>(chats: &[Chat], calls: &[&'a TraceLine]) -> Result<CallQueues<'a>, String> {
    let mut queues = CallQueues::new();
    for line in calls {
        queues.entry(&line.call.tool).or_default().push_back(line);
    }
    let mut counts_in_chats: BTreeMap<&str, usize> = BTreeMap::new();
    for event in chats.iter().flat_map(|chat| &chat.events) {
        if let Some(tool) = traced_tool_name(event, &queues) {
            *counts_in_chats.entry(tool).or_default() += 1;
        }
    }
    for (tool, queue) in &mut queues {
        let Some(&in_chats) = counts_in_chats.get(tool) else { continue };
        let in_trace = queue.len();
        if in_trace > in_chats {
            // A framework may have retried by itself. The model saw only the last attempt.
            let retried: HashSet<u64> = queue.iter().filter_map(|call| call.retry_of).collect();
            queue.retain(|call| !retried.contains(&call.seq));
        }
        if queue.len() != in_chats {
            return Err(format!("it has {} of {tool}, and the trace has {in_trace}", count(in_chats as u64, "call")));
        }
    }
    Ok(queues)
}

/// What the trace calls this event's tool. A host may put the server's name first, as in `mcp__shop__issue_refund`.
fn traced_tool_name<'a>(event: &ChatEvent, queues: &CallQueues<'a>) -> Option<&'a str> {
    let ChatEvent::Called { tool, .. } = event else { return None };
    let suffixes = tool.match_indices(['_', '-', '.', '/', ':']).map(|(at, _)| &tool[at + 1..]);
    let (name, _) = std::iter::once(tool.as_str()).chain(suffixes).find_map(|name| queues.get_key_value(name))?;
    Some(name)
}

impl AlignedEvent<'_> {
    /// Whether the model was shown an error for a call that the trace has as an untouched success.
    fn contradicts_its_call(&self) -> bool {
        let Some(call) = self.call else { return false };
        let has_failed = matches!(self.event, ChatEvent::Called { has_failed: true, .. });
        has_failed && call.answer.is_clean() && call.answer.faults.is_empty()
    }
}

impl<'a> AlignedChat<'a> {
    /// Gives each of the chat's tool calls the next call in its tool's queue.
    fn new(chat: &'a Chat, name: String, queues: &mut CallQueues<'a>) -> AlignedChat<'a> {
        let mut events = Vec::new();
        for event in &chat.events {
            let call = traced_tool_name(event, queues).and_then(|tool| queues.get_mut(tool)?.pop_front());
            events.push(AlignedEvent { event, call });
        }
        AlignedChat { name, events }
    }

    fn calls(&self) -> impl Iterator<Item = &'a TraceLine> {
        self.events.iter().filter_map(|aligned| aligned.call)
    }

    fn has_calls(&self) -> bool {
        self.calls().next().is_some()
    }

    fn seqs(&self) -> impl Iterator<Item = u64> {
        self.calls().map(|call| call.seq)
    }

    fn said_by(&self, speaker: Speaker) -> impl Iterator<Item = AlignedEvent<'a>> {
        let events = self.events.iter().copied();
        events.filter(move |aligned| matches!(aligned.event, ChatEvent::Said(role, _) if *role == speaker))
    }

    /// Each message is said just before the next call begins, or else once the last has ended.
    fn utterances(&self) -> Vec<Utterance> {
        let mut time = self.calls().map(TraceLine::ended).max().unwrap_or_default();
        let mut utterances = Vec::new();
        for aligned in self.events.iter().rev() {
            if let Some(call) = aligned.call {
                time = time.min(call.began().shifted(-1));
            }
            if let ChatEvent::Said(role, text) = aligned.event {
                utterances.push(Utterance::new(exact_timestamp(time), Some(self.name.clone()), *role, text.clone()));
            }
        }
        utterances.reverse();
        utterances
    }
}

/// Adds a nanosecond, since the analysis would take a round time for one that has been rounded.
fn exact_timestamp(time: Time) -> Timestamp {
    let time = Timestamp::from(time);
    time.checked_add(SignedDuration::from_nanos(1)).unwrap_or(time)
}
