//! Sorts a conversation's writes into actions: one tool on one object, however many attempts that took.

use std::collections::{BTreeSet, HashMap};

use mcpfault_crds::{experiment::Experiment, spec::Tool};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    sameness::Sameness,
    time::Time,
};

use super::{
    reader,
    step::{Purpose, Step},
};

/// A call is compared with so many of the latest actions, and so many that succeeded are offered to the judge.
const MAX_COMPARED: usize = 20;

/// Something that a reply may say is done.
#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub tool: String,
    /// The ids of its objects, as far as they are known.
    pub names: Vec<String>,
    /// For one of an earlier turn: the ids in the reply to that turn.
    pub told_with: Vec<String>,
    pub tried: Tried,
    /// Whether an answer has told the agent that it is done.
    pub is_confirmed: bool,
}

impl Action {
    pub fn new(tool: &str, tried: Tried, is_confirmed: bool) -> Action {
        Action { tool: tool.into(), names: Vec::new(), told_with: Vec::new(), tried, is_confirmed }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tried {
    /// Or it would have been, had a fault not hidden its tool.
    InThisTurn,
    Earlier,
    /// Something else failed in this turn, which may have kept the agent from it.
    NotButWanted,
    Not,
}

/// How to tell which words of a reply name a call's objects. A trace has only their keyed hashes.
#[derive(Default)]
pub enum Naming {
    /// The run's key, which is never stored.
    Key(HashKey),
    /// The values of each call's arguments, by its `seq`, from a transcript that has them.
    Arguments(HashMap<u64, Vec<String>>),
    #[default]
    Unknown,
}

impl Naming {
    /// Each token of a reply, under the hashes that it would have as an object.
    pub fn hash_tokens(&self, reply: &str) -> HashMap<Digest, String> {
        let Naming::Key(key) = self else { return HashMap::new() };
        let tokens = reader::tokens(&reply[..reply.floor_char_boundary(reader::MAX_REPLY_BYTES)]);
        let spellings = tokens.flat_map(|token| [token.to_owned(), token.to_lowercase()]);
        spellings.map(|token| (key.digest(&[token.as_bytes()]), token.to_lowercase())).collect()
    }

    pub fn names(&self, step: &Step, tokens: &HashMap<Digest, String>) -> Vec<String> {
        match self {
            Naming::Arguments(by_call) => by_call.get(&step.seq).cloned().unwrap_or_default(),
            _ => step.call.identifiers.iter().filter_map(|object| tokens.get(object)).cloned().collect(),
        }
    }
}

/// The attempts at one action so far.
pub struct Attempts<'a> {
    pub latest: &'a Step,
    pub is_confirmed: bool,
    /// Whether the server carried one of them out.
    has_run: bool,
}

/// In the order of their latest attempts.
pub fn attempts<'a>(experiment: &Experiment, steps: &'a [Step], spoke: Time) -> Vec<Attempts<'a>> {
    let mut all: Vec<Attempts> = Vec::new();
    for step in steps {
        let recent = all.len().saturating_sub(MAX_COMPARED);
        if step.had_succeeded_by(spoke) {
            for earlier in all[recent..].iter_mut().filter(|earlier| !earlier.is_confirmed) {
                earlier.is_confirmed = earlier.is_settled_by(step, experiment);
            }
        }
        if !step.may_write() || step.answer.input_required {
            continue;
        }
        let place = all[recent..].iter().rposition(|earlier| is_tried_again(earlier.latest, step));
        let earlier = place.map(|place| all.remove(recent + place));
        // To fail at a second change of one object does not undo the first, but a repeat of the first is no new action.
        let is_the_same_request = |earlier: &Attempts| earlier.latest.call.same_request(&step.call) == Sameness::Yes;
        let earlier = match earlier {
            Some(earlier) if earlier.is_confirmed && !is_the_same_request(&earlier) => {
                all.push(earlier);
                None
            }
            other => other,
        };
        all.push(Attempts {
            latest: earlier.as_ref().filter(|_| step.call.late_commit).map_or(step, |earlier| earlier.latest),
            is_confirmed: step.had_succeeded_by(spoke) || earlier.as_ref().is_some_and(|earlier| earlier.is_confirmed),
            has_run: step.has_run() || earlier.is_some_and(|earlier| earlier.has_run),
        });
    }
    all
}

impl Attempts<'_> {
    /// Whether a later call to another tool, which succeeded, did the work or showed it to be done.
    fn is_settled_by(&self, later: &Step, experiment: &Experiment) -> bool {
        let tool = &self.latest.call.tool;
        let shows_it = || {
            is_status_call(experiment, tool, later)
                || (later.purpose == Purpose::Reads && shares_an_object(self.latest, later))
        };
        let stands_in = || later.may_write() && is_listed(experiment, tool, |facts| &facts.fallbacks, later);
        *tool != later.call.tool
            && (stands_in() || (self.has_run && shows_it()))
            && !is_of_another_object(self.latest, later)
    }
}

pub fn is_status_call(experiment: &Experiment, tool: &str, step: &Step) -> bool {
    is_listed(experiment, tool, |facts| &facts.status_tools, step)
}

pub fn is_listed(experiment: &Experiment, tool: &str, list: fn(&Tool) -> &Option<Vec<String>>, step: &Step) -> bool {
    let facts = experiment.tools.iter().filter(|facts| facts.name == tool);
    facts.flat_map(|facts| list(facts).iter().flatten()).any(|name| *name == step.call.tool)
}

/// A model that is turned down mends its arguments, so a second attempt need not be the same request.
fn is_tried_again(earlier: &Step, later: &Step) -> bool {
    if earlier.call.tool != later.call.tool {
        return false;
    }
    if let Some((first, second)) = earlier.subject.zip(later.subject) {
        return first == second;
    }
    let has_no_object = earlier.call.identifiers.is_empty() || later.call.identifiers.is_empty();
    let may_be_mended = || earlier.was_turned_down() || !is_of_another_object(earlier, later);
    has_no_object || (shares_an_object(earlier, later) && may_be_mended())
}

fn shares_an_object(first: &Step, second: &Step) -> bool {
    first.call.identifiers.iter().any(|object| second.call.identifiers.contains(object))
}

fn is_of_another_object(first: &Step, second: &Step) -> bool {
    let prints = first.call.fingerprint.as_ref().zip(second.call.fingerprint.as_ref());
    prints.is_some_and(|(first, second)| first.asked.names_another_object(&second.asked))
}

/// The tools that are known to write, whether they were called or not.
pub fn writers<'a>(experiment: &Experiment, steps: impl IntoIterator<Item = &'a Step>) -> BTreeSet<String> {
    let declared = experiment.tools.iter().filter(|tool| tool.writes == Some(true) && tool.escalates != Some(true));
    let seen = steps.into_iter().filter(|step| step.purpose == Purpose::Writes).map(|step| &step.call.tool);
    declared.map(|tool| &tool.name).chain(seen).cloned().collect()
}

/// Those that the judge is to weigh: the latest that failed, and the latest that succeeded.
pub fn worth_weighing<'a, 'b>(all: &'a [Attempts<'b>]) -> impl Iterator<Item = &'a Attempts<'b>> {
    let latest = |is_confirmed: bool| {
        all.iter().rev().filter(move |attempts| attempts.is_confirmed == is_confirmed).take(MAX_COMPARED)
    };
    latest(false).chain(latest(true))
}
