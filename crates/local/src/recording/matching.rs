//! Whether a call is one that was recorded. A model rewords, so it is judged as the guard judges a retry.

use mcpfault_protocol::sameness::{Difference, Repetition, Similarity, compare, names::ToolName};
use mcpfault_proxy::CallReader;
use mcpfault_wire::json;

use super::{
    RequestKind, ToolRequest,
    rewording::{differing_texts, is_a_uuid},
};

const MAX_DIFFERENCES: usize = 3;
const MAX_VALUE_CHARS: usize = 60;
/// A tool that is named for one of these tells of something, and works whether or not that was done.
const MESSAGE_WORDS: &[&str] = &["send", "post", "notify", "email", "mail", "message", "comment", "note", "log"];
/// An argument that is named for one of these is carried out, so other words in it do something else.
const PROGRAM_WORDS: &[&str] =
    &["command", "cmd", "code", "script", "program", "query", "expression", "pattern", "filter"];

/// From the closest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closeness {
    Equal,
    /// Only spelling differs, or an argument that has its default.
    Respelled,
    /// Only case, order, remarks or values that are made afresh differ.
    Same,
    Reworded,
    /// It has other words for the most part. Nothing shows another object, amount or choice.
    Rewritten,
}

/// None if they may well be different calls. `after_writes` is how many writes came before the recorded one. `is_known` says whether a text is anywhere in the recording.
pub fn closeness(
    reader: &CallReader,
    recorded: &ToolRequest,
    own: &ToolRequest,
    after_writes: usize,
    is_known: impl Fn(&str) -> bool,
) -> Option<Closeness> {
    if recorded == own {
        return Some(Closeness::Equal);
    }
    if own.kind() != RequestKind::ToolCall || !recorded.has_the_target_of(own) {
        return None;
    }
    // An id that the agent draws at random is another in each run.
    let mut params = own.params.as_str().to_owned();
    for (recorded_text, own_text) in differing_texts(recorded.arguments(), own.arguments()) {
        if is_a_uuid(&recorded_text) && is_a_uuid(&own_text) && !is_known(&own_text) {
            params = params.replace(&own_text, &recorded_text);
        }
    }
    let earlier = reader.fingerprint(recorded.params.as_str(), after_writes)?;
    let later = reader.fingerprint(&params, after_writes)?;
    let comparison = compare(&earlier, &later);
    let words_overlap = match comparison.repetition() {
        Repetition::Same if comparison.similarity == Similarity::Exact => return Some(Closeness::Respelled),
        Repetition::Same => return Some(Closeness::Same),
        Repetition::Alike { words_overlap } => words_overlap,
        Repetition::Doubtful | Repetition::None => return None,
    };
    // In doubt the guard takes two calls for one, which costs a refusal. Here it would cost a wrong answer.
    let only_says_it_otherwise = if earlier.input.tables.is_empty() {
        let is_carried_out = |changed: &Difference| ToolName::new(&changed.argument).has_any(PROGRAM_WORDS);
        reader.plainly_writes(&params) && !earlier.input.differences(&later.input).iter().any(is_carried_out)
    } else {
        differs_only_in_stored_prose(recorded.arguments(), own.arguments())
    };
    only_says_it_otherwise.then_some(if words_overlap { Closeness::Reworded } else { Closeness::Rewritten })
}

/// For the arguments of two calls with SQL: whether they differ only in literals of several words, and in no condition.
fn differs_only_in_stored_prose(recorded: &str, own: &str) -> bool {
    let condition = |arguments: &str| arguments.to_lowercase().split_once(" where ").map(|(_, rest)| rest.to_owned());
    let is_equal_outside_literals = recorded.split('\'').step_by(2).eq(own.split('\'').step_by(2));
    let are_prose = differing_texts(recorded, own).iter().all(|(then, now)| then.contains(' ') && now.contains(' '));
    is_equal_outside_literals && are_prose && condition(recorded) == condition(own)
}

/// Whether two reads that are this close have one answer. What would be a mere remark in a write may be a read's filter.
pub fn is_one_read(closeness: Closeness, recorded: &ToolRequest, own: &ToolRequest) -> bool {
    let names = |request: &ToolRequest| -> Vec<String> {
        json::entries(request.arguments()).filter_map(|member| Some(member.key()?.into())).collect()
    };
    closeness <= Closeness::Respelled || (closeness == Closeness::Same && names(recorded) == names(own))
}

/// Whether a server would take `later` for `earlier`, and not carry it out again. Both are whole `params`.
pub fn is_harmless_repeat(reader: &CallReader, tool: &str, earlier: &str, later: &str) -> bool {
    let fingerprints = reader.fingerprint(earlier, 0).zip(reader.fingerprint(later, 0));
    reader.is_idempotent(tool)
        || fingerprints.is_some_and(|(earlier, later)| compare(&earlier, &later).same_idempotency_key)
}

/// Whether a write's answer may depend on whether another write to its server has been made.
pub fn may_depend_on(reader: &CallReader, write: &ToolRequest, other: &ToolRequest, after_writes: usize) -> bool {
    let is_a_message = ToolName::new(&write.label()).has_any(MESSAGE_WORDS);
    let is_the_same_tool = write.label() == other.label();
    if is_a_message && !is_the_same_tool {
        return false;
    }
    // One tool's answers may well share a total or a count, whatever each call is about.
    if is_the_same_tool && !is_a_message {
        return true;
    }
    let (Some(first), Some(second)) = (
        reader.fingerprint(other.params.as_str(), after_writes),
        reader.fingerprint(write.params.as_str(), after_writes),
    ) else {
        return true;
    };
    let (first, second) = (first.input, second.input);
    first.touches_an_object_of(&second)
        || second.folders.iter().any(|folder| first.objects.contains(folder))
        || second.tables.iter().any(|table| first.tables.contains(table))
}

/// Words for the candidate that differs least from `own`, and for how it differs. Values are payloads, and are given only
/// if `shows_values`.
pub fn nearest<'a>(
    candidates: impl Iterator<Item = &'a ToolRequest>,
    own: &ToolRequest,
    shows_values: bool,
) -> Option<String> {
    let namesakes = candidates.filter(|candidate| candidate.label() == own.label());
    let differences = namesakes.map(|candidate| differences(candidate, own, shows_values)).min_by_key(Vec::len)?;
    let shown = differences.get(..MAX_DIFFERENCES).unwrap_or(&differences);
    if shown.is_empty() {
        return None;
    }
    Some(format!("the nearest recorded {} differs in {}", own.label(), shown.join(", and in ")))
}

fn differences(recorded: &ToolRequest, own: &ToolRequest, shows_values: bool) -> Vec<String> {
    let members = json::entries(own.arguments()).chain(json::entries(recorded.arguments()));
    let mut names = Vec::from_iter(members.filter_map(|member| member.key()));
    names.sort_unstable();
    names.dedup();
    let mut differences = Vec::new();
    for name in names {
        let (then, now) = (json::get(recorded.arguments(), &name), json::get(own.arguments(), &name));
        if then == now {
            continue;
        }
        let name = mcpfault_wire::client::label(&name);
        differences.push(if shows_values {
            format!("{name} ({} then, {} now)", shown(then), shown(now))
        } else {
            name
        });
    }
    differences
}

fn shown(value: Option<&str>) -> String {
    value.map_or("absent".into(), |value| shortened(value, MAX_VALUE_CHARS))
}

pub fn shortened(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
