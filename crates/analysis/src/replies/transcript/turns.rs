//! Ties each turn of a transcript to its calls: by conversation or trace id if the calls have them, and otherwise by time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    time::Time,
};

use super::{Speaker, Transcript, Utterance};
use crate::replies::conversation::{ConversationStep, TurnText};

/// How long after a conversation's last words a call may still be for them.
const UNANSWERED_FOR: Duration = Duration::from_secs(600);
const CROWDED: &str = "several people's calls fall in its turn; set spec.traffic.conversation to a header";

pub struct TiedTurn {
    /// With an empty reply, for the calls that came after its conversation's last words.
    pub said: TurnText,
    pub tokens: Option<u64>,
    /// From the user's words to the agent's last, as the transcript gives them.
    pub from: Time,
    pub until: Time,
    /// The calls of its whole conversation, and which of them are its own.
    pub steps: Arc<Vec<ConversationStep>>,
    pub own: Range<usize>,
    pub is_last: bool,
    /// It is a trace that names no conversation, so other turns may have come before it.
    pub stands_alone: bool,
    pub doubt: Option<&'static str>,
}

/// Gives the turns in the order of time. `steps` are in the order of their start. The error says why the transcript has
/// nothing to do with these calls.
pub fn tie_to_calls(
    whole: &Transcript,
    steps: &[ConversationStep],
    seeded: HashKey,
    started: Time,
) -> Result<Vec<TiedTurn>, String> {
    let transcript = &whole.utterances;
    if transcript.iter().all(|utterance| utterance.role == Speaker::User) {
        return Err("the agent said nothing".into());
    }
    let mut spoken: BTreeMap<Option<&String>, Vec<&Utterance>> = BTreeMap::new();
    for utterance in transcript {
        spoken.entry(utterance.conversation.as_ref().or(utterance.trace.as_ref())).or_default().push(utterance);
    }
    let mut conversations: Vec<Vec<TiedTurn>> = spoken.values().map(|utterances| turns_of(utterances)).collect();
    let named = calls_by_id(spoken.values(), &whole.calls, steps, seeded);
    // If any conversation is found by an id, one that is not made no calls.
    if named.iter().any(|calls| !calls.is_empty()) {
        for (turns, calls) in conversations.iter_mut().zip(named) {
            tie_by_id(turns, calls);
        }
    } else if let Some(kind) = ids_on_both_sides(transcript, steps) {
        return Err(format!("none of its {kind} ids is that of any call"));
    } else {
        tie_all_by_time(&mut conversations, transcript, steps, started);
    }
    for turns in &mut conversations {
        turns.retain(|turn| !turn.said.reply.is_empty() || !turn.own.is_empty());
        if let Some(last) = turns.last_mut() {
            last.is_last = true;
        }
    }
    let mut turns: Vec<TiedTurn> = conversations.into_iter().flatten().collect();
    turns.sort_by_key(|turn| (turn.from, turn.until));
    if turns.iter().all(|turn| turn.own.is_empty()) { Err(apart_in_time(transcript, steps)) } else { Ok(turns) }
}

fn tie_all_by_time(
    conversations: &mut [Vec<TiedTurn>],
    transcript: &[Utterance],
    steps: &[ConversationStep],
    started: Time,
) {
    // A turn with no reply is kept only for the user's words that end the whole transcript.
    let last_words = transcript.last().filter(|last| last.role == Speaker::User).map(|last| Time::from(last.time));
    let last_words = last_words.filter(|at| *at >= started);
    for turns in conversations.iter_mut() {
        turns.pop_if(|last| last.said.reply.is_empty() && Some(last.until) != last_words);
    }
    doubt_the_overlapping(conversations);
    let troubled: Vec<ConversationStep> = steps.iter().filter(|step| step.met_trouble()).cloned().collect();
    for turns in conversations {
        tie_by_time(turns, steps, &troubled);
    }
}

/// Divides one conversation into turns, which have no calls yet.
fn turns_of(utterances: &[&Utterance]) -> Vec<TiedTurn> {
    let conversation = &utterances[0].conversation;
    let turn = |reply: String, (from, until, replied_at), user_bytes_before: usize| TiedTurn {
        said: TurnText {
            conversation: conversation.clone(),
            reply,
            replied_at,
            user_text: Arc::default(),
            user_bytes_before,
        },
        tokens: None,
        from,
        until,
        steps: Arc::default(),
        own: 0..0,
        is_last: false,
        stands_alone: conversation.is_none() && utterances[0].trace.is_some(),
        doubt: None,
    };
    let mut turns = Vec::new();
    let mut asked = String::new();
    let mut from = Time::default();
    for said in utterances.chunk_by(|first, second| first.role == second.role) {
        let (first, last) = (said[0], said[said.len() - 1]);
        let text = Vec::from_iter(said.iter().map(|utterance| utterance.content.as_str())).join("\n\n");
        if first.role == Speaker::User {
            asked += &(text.to_lowercase() + "\n");
            from = first.time.into();
        } else {
            let tokens = said.iter().filter_map(|utterance| utterance.tokens).reduce(u64::saturating_add);
            let times = (from, last.time.into(), end_of(last.time));
            turns.push(TiedTurn { tokens, ..turn(text.trim().into(), times, asked.len()) });
        }
    }
    let last = utterances[utterances.len() - 1];
    let until = Time::from(last.time);
    let from = if last.role == Speaker::User { from } else { until };
    turns.push(turn(String::new(), (from, until, until + UNANSWERED_FOR), asked.len()));
    let asked = Arc::<str>::from(asked);
    for turn in &mut turns {
        turn.said.user_text = asked.clone();
    }
    turns
}

/// A time in whole seconds or milliseconds stands for any moment in that one.
fn end_of(time: Timestamp) -> Time {
    Time::from(time).shifted(match time.subsec_nanosecond() {
        0 => 999_999,
        nanoseconds if nanoseconds % 1_000_000 == 0 => 999,
        _ => 0,
    })
}

/// For each conversation, the calls that it lists, and those that carry its name or the id of one of its traces.
fn calls_by_id<'a>(
    conversations: impl Iterator<Item = &'a Vec<&'a Utterance>>,
    listed: &HashMap<String, Vec<u64>>,
    steps: &[ConversationStep],
    seeded: HashKey,
) -> Vec<Vec<ConversationStep>> {
    let mut by_id: HashMap<Digest, Vec<usize>> = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        for id in step.call.conversation.into_iter().chain(step.call.trace) {
            by_id.entry(id).or_default().push(index);
        }
    }
    for (name, seqs) in listed {
        let indices = seqs.iter().filter_map(|seq| steps.binary_search_by_key(seq, |step| step.seq).ok());
        by_id.entry(seeded.caller(name)).or_default().extend(indices);
    }
    let own_calls = |utterances: &Vec<&Utterance>| {
        let ids = utterances.iter().flat_map(|utterance| utterance.conversation.iter().chain(&utterance.trace));
        let indices: BTreeSet<usize> = ids.filter_map(|id| by_id.remove(&seeded.caller(id))).flatten().collect();
        indices.into_iter().map(|index| steps[index].clone()).collect()
    };
    conversations.map(own_calls).collect()
}

fn began_by(steps: &[ConversationStep], time: Time) -> usize {
    steps.partition_point(|step| step.began <= time)
}

/// Each call goes to the first reply after it.
fn tie_by_id(turns: &mut [TiedTurn], calls: Vec<ConversationStep>) {
    let calls = Arc::new(calls);
    let mut first = 0;
    for turn in turns {
        let end = began_by(&calls, turn.said.replied_at).max(first);
        turn.steps = calls.clone();
        turn.own = first..end;
        first = end;
    }
}

fn tie_by_time(turns: &mut [TiedTurn], all: &[ConversationStep], troubled: &[ConversationStep]) {
    let mut calls = Vec::new();
    let mut taken_until = Time::default();
    for turn in turns.iter_mut() {
        let within = |steps: &[ConversationStep]| {
            let end = began_by(steps, turn.said.replied_at);
            began_by(steps, turn.from.shifted(-1).max(taken_until)).min(end)..end
        };
        // A turn that overlaps another is not judged. One call shows whether that matters, however many it spans.
        let own = match turn.doubt {
            Some(_) => {
                let latest = troubled[within(troubled)].last().or(all[within(all)].last());
                latest.map(std::slice::from_ref).unwrap_or_default()
            }
            None => &all[within(all)],
        };
        if own.iter().any(|step| step.call.caller != own[0].call.caller) {
            turn.doubt = Some(CROWDED);
        }
        turn.own = calls.len()..calls.len() + own.len();
        calls.extend_from_slice(own);
        taken_until = turn.said.replied_at;
    }
    let calls = Arc::new(calls);
    for turn in turns {
        turn.steps = calls.clone();
    }
}

fn doubt_the_overlapping(conversations: &mut [Vec<TiedTurn>]) {
    let mut turns: Vec<&mut TiedTurn> = conversations.iter_mut().flatten().collect();
    turns.sort_by_key(|turn| (turn.from, turn.until));
    let mut latest_end = Time::default();
    for index in 0..turns.len() {
        let runs_into_the_next = turns.get(index + 1).is_some_and(|next| next.from < turns[index].until);
        let turn = &mut turns[index];
        turn.doubt = (turn.from < latest_end || runs_into_the_next).then_some(CROWDED);
        latest_end = latest_end.max(turn.until);
    }
}

fn ids_on_both_sides(transcript: &[Utterance], steps: &[ConversationStep]) -> Option<&'static str> {
    let has_conversations = transcript.iter().any(|utterance| utterance.conversation.is_some())
        && steps.iter().any(|step| step.call.conversation.is_some());
    // Langfuse may have ids of its own.
    let is_of_opentelemetry = |id: &String| id.len() == 32 && id.chars().all(|digit| digit.is_ascii_hexdigit());
    let has_traces = transcript.iter().filter_map(|utterance| utterance.trace.as_ref()).any(is_of_opentelemetry)
        && steps.iter().any(|step| step.call.trace.is_some());
    if has_conversations {
        Some("conversation")
    } else if has_traces {
        Some("trace")
    } else {
        None
    }
}

fn apart_in_time(transcript: &[Utterance], steps: &[ConversationStep]) -> String {
    let times = transcript.first().zip(transcript.last()).zip(steps.first().zip(steps.last()));
    let Some(((first, last), (began, ended))) = times else { return "no call was made".into() };
    let [first, last, began, ended] = [first.time, last.time, began.began.into(), ended.began.into()];
    format!(
        "no call falls in any of its turns, from {first:.0} to {last:.0}; the calls are from {began:.0} to {ended:.0}"
    )
}
