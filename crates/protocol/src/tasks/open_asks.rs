//! The calls that models have asked for, until their tasks go on. It ties each tool call to one of them.

use std::collections::{BTreeSet, HashMap};

use hashlink::LinkedHashMap;

use super::{
    TaskId,
    asked_call::{ArgumentValue, AskedCall, last_word, names_tool},
};
use crate::{digest::Digest, sameness::name_digest};

/// Past this many tasks, the asks of the oldest are forgotten.
const MAX_TASKS: usize = 10_000;
/// A call is compared with at most this many asks under each key, the latest first.
const MAX_COMPARED: usize = 64;

#[derive(Default)]
pub struct OpenAsks {
    /// Oldest first.
    by_task: LinkedHashMap<TaskId, OpenAnswer>,
    index: HashMap<IndexKey, BTreeSet<AskPlace>>,
}

struct OpenAnswer {
    source: Digest,
    asks: Vec<AskedCall>,
    /// For each ask, whether a call has been tied to it.
    is_met: Vec<bool>,
}

/// One of the calls that a task's latest answer asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskPlace {
    pub task: TaskId,
    pub index: usize,
}

/// Each has the last word of a tool's name first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum IndexKey {
    FirstValue(Digest, Option<Digest>),
    Source(Digest, Digest),
    Cut(Digest),
}

/// A call that has come to a server's proxy.
pub struct SentCall<'a> {
    pub tool: &'a str,
    pub arguments: &'a [ArgumentValue],
    pub source: Digest,
}

#[derive(Debug, PartialEq)]
pub struct Tie {
    pub place: AskPlace,
    pub kind: TieKind,
    /// The other tasks whose models asked for the very same.
    pub rivals: Vec<TaskId>,
    /// The call comes from where the request to the model did.
    pub is_from_its_source: bool,
    /// No earlier call has been tied to the ask.
    pub is_first: bool,
}

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TieKind {
    /// The first call that has all that was asked for.
    Whole,
    /// The ask was cut off, and a framework has mended it.
    Partial,
    /// A framework is trying the call again by itself.
    Again,
    /// The arguments have been changed, but its source has been asked for no other call of that tool.
    ByName,
    /// The ask was cut off, and the call has all of it but the cut string. In the place of that it has one that no model
    /// was seen to give. A framework may have made it up, or have asked a model that is not in the run.
    FilledIn,
}

impl OpenAsks {
    /// They take the place of the task's earlier asks.
    pub fn open(&mut self, task: TaskId, source: Digest, asks: Vec<AskedCall>) {
        self.close(task);
        for (index, ask) in asks.iter().enumerate() {
            for key in keys_of(ask, source) {
                self.index.entry(key).or_default().insert(AskPlace { task, index });
            }
        }
        self.by_task.insert(task, OpenAnswer { source, is_met: vec![false; asks.len()], asks });
        if self.by_task.len() > MAX_TASKS
            && let Some((oldest, _)) = self.by_task.front()
        {
            self.close(*oldest);
        }
    }

    /// Gives the asks that the task had open.
    pub fn close(&mut self, task: TaskId) -> Vec<AskedCall> {
        let Some(answer) = self.by_task.remove(&task) else { return Vec::new() };
        for (index, ask) in answer.asks.iter().enumerate() {
            for key in keys_of(ask, answer.source) {
                let Some(places) = self.index.get_mut(&key) else { continue };
                if places.remove(&AskPlace { task, index }) && places.is_empty() {
                    self.index.remove(&key);
                }
            }
        }
        answer.asks
    }

    pub fn is_empty(&self) -> bool {
        self.by_task.is_empty()
    }

    /// Finds the ask that a call meets, and notes that it has been met.
    pub fn tie(&mut self, call: &SentCall) -> Option<Tie> {
        let tie = self.find(call)?;
        *self.by_task.get_mut(&tie.place.task)?.is_met.get_mut(tie.place.index)? = true;
        Some(tie)
    }

    fn find(&self, call: &SentCall) -> Option<Tie> {
        let word = name_digest(&last_word(call.tool));
        let first_values = call.arguments.iter().map(|value| Some(value.1)).chain([None]);
        let mut whole = BTreeSet::new();
        for first_value in first_values {
            whole.extend(self.under(IndexKey::FirstValue(word, first_value), call));
        }
        whole.retain(|place| self.ask(*place).is_within(call.arguments));
        let (met, unmet): (Vec<_>, Vec<_>) = whole.into_iter().partition(|place| self.is_met(*place));
        let mended = || {
            let cut = self.under(IndexKey::Cut(word), call);
            cut.filter(|place| self.ask(*place).is_mended_as(call.arguments)).collect()
        };
        self.best_of(unmet, TieKind::Whole, call)
            .or_else(|| self.best_of(mended(), TieKind::Partial, call))
            .or_else(|| self.best_of(met, TieKind::Again, call))
            .or_else(|| self.only_one_by_name(word, call))
            .or_else(|| self.filled_in(word, call))
    }

    fn filled_in(&self, word: Digest, call: &SentCall) -> Option<Tie> {
        let is_unmet = |place: AskPlace| !self.is_met(place);
        if self.under(IndexKey::Source(word, call.source), call).any(is_unmet) {
            return None;
        }
        let fits = |place: &AskPlace| {
            let ask = self.ask(*place);
            let has_something_in_common = !ask.arguments.is_empty() || self.by_task[&place.task].source == call.source;
            has_something_in_common && ask.is_within(call.arguments)
        };
        let tie =
            self.best_of(self.under(IndexKey::Cut(word), call).filter(fits).collect(), TieKind::FilledIn, call)?;
        let is_the_true_call = self.ask(tie.place).uncut.is_some_and(|uncut| call.arguments.contains(&uncut));
        Some(if is_the_true_call { Tie { kind: TieKind::ByName, ..tie } } else { tie })
    }

    fn only_one_by_name(&self, word: Digest, call: &SentCall) -> Option<Tie> {
        let named = Vec::from_iter(self.under(IndexKey::Source(word, call.source), call));
        let [place] = named[..] else { return None };
        // After an earlier call of the same answer, it may be the one that was cut off.
        if self.is_met(place) && self.index.contains_key(&IndexKey::Cut(word)) {
            return None;
        }
        Some(Tie {
            place,
            kind: TieKind::ByName,
            rivals: Vec::new(),
            is_from_its_source: true,
            is_first: !self.is_met(place),
        })
    }

    fn best_of(&self, mut places: Vec<AskPlace>, kind: TieKind, call: &SentCall) -> Option<Tie> {
        let closeness = |place: &AskPlace| {
            let ask = self.ask(*place);
            (ask.arguments.len(), self.by_task[&place.task].source == call.source, ask.tool.len() == call.tool.len())
        };
        let closest = places.iter().map(closeness).max()?;
        places.retain(|place| closeness(place) == closest);
        let latest_task = places.iter().map(|place| place.task).max()?;
        let place = places.iter().copied().filter(|place| place.task == latest_task).min()?;
        let rivals = places.iter().map(|rival| rival.task).filter(|task| *task != latest_task).collect();
        Some(Tie { place, kind, rivals, is_from_its_source: closest.1, is_first: !self.is_met(place) })
    }

    /// The asks for this call's tool that are filed under a key.
    fn under(&self, key: IndexKey, call: &SentCall) -> impl Iterator<Item = AskPlace> {
        let latest = self.index.get(&key).into_iter().flatten().rev().take(MAX_COMPARED);
        latest.copied().filter(|place| names_tool(&self.ask(*place).tool, call.tool))
    }

    /// `place` must come from the index.
    fn ask(&self, place: AskPlace) -> &AskedCall {
        &self.by_task[&place.task].asks[place.index]
    }

    fn is_met(&self, place: AskPlace) -> bool {
        self.by_task[&place.task].is_met[place.index]
    }
}

fn keys_of(ask: &AskedCall, source: Digest) -> Vec<IndexKey> {
    let word = name_digest(&last_word(&ask.tool));
    if ask.cut.is_some() {
        return vec![IndexKey::Cut(word)];
    }
    vec![IndexKey::FirstValue(word, ask.arguments.first().map(|value| value.1)), IndexKey::Source(word, source)]
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: Digest = Digest(1);
    const ELSEWHERE: Digest = Digest(2);

    /// From words such as `order=7`.
    fn values(text: &str) -> Vec<ArgumentValue> {
        let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
        pairs.map(|(path, value)| ArgumentValue(name_digest(path), name_digest(value))).collect()
    }

    fn ask(arguments: &str, cut: &str) -> Vec<AskedCall> {
        vec![AskedCall {
            id: None,
            tool: "shop_refund".into(),
            arguments: values(arguments),
            cut: values(cut).pop(),
            uncut: values("note=Pay_by_Friday").pop(),
        }]
    }

    fn tie(asks: &mut OpenAsks, arguments: &str, source: Digest) -> Option<(TaskId, TieKind, Vec<TaskId>)> {
        let tie = asks.tie(&SentCall { tool: "refund", arguments: &values(arguments), source })?;
        Some((tie.place.task, tie.kind, tie.rivals))
    }

    #[test]
    fn a_call_goes_to_the_task_that_asked_for_its_values() {
        let mut asks = OpenAsks::default();
        asks.open(1, HERE, ask("order=7", ""));
        asks.open(2, HERE, ask("order=8", ""));
        assert_eq!(tie(&mut asks, "order=7 user=added", ELSEWHERE), Some((1, TieKind::Whole, vec![])));
        assert_eq!(tie(&mut asks, "order=7", HERE), Some((1, TieKind::Again, vec![])));
        assert_eq!(tie(&mut asks, "order=9", HERE), None);
        asks.close(1);
        assert_eq!(tie(&mut asks, "order=9", ELSEWHERE), None);
        assert_eq!(tie(&mut asks, "order=9", HERE), Some((2, TieKind::ByName, vec![])));
        asks.close(2);
        assert!(asks.is_empty() && asks.index.is_empty());
    }

    #[test]
    fn tasks_that_ask_the_same_are_rivals_unless_their_sources_differ() {
        let mut asks = OpenAsks::default();
        for (task, source) in [(1, HERE), (2, HERE), (3, ELSEWHERE)] {
            asks.open(task, source, ask("order=7", ""));
        }
        assert_eq!(tie(&mut asks, "order=7", ELSEWHERE), Some((3, TieKind::Whole, vec![])));
        assert_eq!(tie(&mut asks, "order=7", HERE), Some((2, TieKind::Whole, vec![1])));
    }

    #[test]
    fn each_way_of_mending_a_cut_call_is_known() {
        let table = [
            ("order=7 note=Pay", Some(TieKind::Partial)),
            ("order=7", Some(TieKind::Partial)),
            ("", Some(TieKind::Partial)),
            ("order=7 note=Pay...", Some(TieKind::FilledIn)),
            ("order=7 note=Pay_by_Friday", Some(TieKind::ByName)),
            ("order=8 note=Pay", None),
        ];
        for (sent, kind) in table {
            let mut asks = OpenAsks::default();
            asks.open(1, HERE, ask("order=7", "note=Pay"));
            assert_eq!(tie(&mut asks, sent, HERE), kind.map(|kind| (1, kind, vec![])), "{sent}");
        }
    }

    #[test]
    fn a_call_with_nothing_in_common_is_not_filled_in() {
        let mut asks = OpenAsks::default();
        asks.open(1, HERE, ask("", "order=7"));
        assert_eq!(tie(&mut asks, "order=81", ELSEWHERE), None);
        asks.open(2, HERE, ask("order=81", ""));
        assert_eq!(tie(&mut asks, "order=EU-81", HERE), Some((2, TieKind::ByName, vec![])));
        assert_eq!(tie(&mut asks, "order=7...", HERE), Some((1, TieKind::FilledIn, vec![])));
    }

    #[test]
    fn a_short_call_that_another_model_asked_for_is_not_partial() {
        let mut asks = OpenAsks::default();
        asks.open(1, HERE, ask("order=7", "note=Pay"));
        asks.open(2, HERE, ask("order=7", ""));
        assert_eq!(tie(&mut asks, "order=7", HERE), Some((2, TieKind::Whole, vec![])));
    }
}
