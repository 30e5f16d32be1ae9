//! Works out what a read's result would hold once a write has taken effect, and would not have held before.

mod of_arguments;
mod of_reply;
mod of_sql;

use std::{cell::OnceCell, sync::Arc};

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    hidden::{ReadScope, SignStrength, SignTest, WriteSign},
    sameness::{
        ArgumentKind,
        kinds::{self, ValueShape},
        name_digest,
        names::{self, ToolName},
    },
};
use rustc_hash::FxHashSet;

use super::records::{ReadCall, ResultRecords, Term, each_scalar, tokens};
use crate::{access::CallOperation, context::recent::RecentResult};

const MAX_SIGNS: usize = 24;
/// Of a write's objects, its choices and the words of a text, only the first so many are looked for.
const MAX_PARTS: usize = 8;
const MAX_REREADS: usize = 3;

pub struct WriteCall<'a> {
    pub tool: &'a str,
    pub operation: Option<&'a CallOperation>,
    /// These two are JSON.
    pub arguments: &'a str,
    pub result: &'a str,
    /// The results that the agent had had by then.
    pub earlier: &'a [Arc<RecentResult>],
}

/// A value in a write's arguments.
struct ArgumentValue {
    name: String,
    text: String,
    shape: ValueShape,
    kind: ArgumentKind,
}

struct SignFinder<'a> {
    write: &'a WriteCall<'a>,
    key: HashKey,
    /// The tool's name, or the action's where its tool does many things.
    act: ToolName,
    values: Vec<ArgumentValue>,
    /// The tokens of those values.
    sent: FxHashSet<Digest>,
    /// The records of each earlier result, parsed when they are first needed.
    earlier: Vec<OnceCell<ResultRecords>>,
    found: Vec<WriteSign>,
}

pub fn of(write: &WriteCall, key: HashKey) -> Vec<WriteSign> {
    let tool = ToolName::new(write.tool);
    let values = values_in(write.arguments, &tool, write.operation);
    let act = match write.operation {
        Some(CallOperation::Action(action)) => action.clone(),
        _ => tool,
    };
    let earlier = write.earlier.iter().map(|_| OnceCell::new()).collect();
    let sent =
        values.iter().flat_map(|value| tokens(&value.text)).map(|token| Term::Token(token).digest(key)).collect();
    let mut signs = SignFinder { write, key, act, values, sent, earlier, found: Vec::new() };
    match write.operation {
        Some(CallOperation::Sql(sql)) => {
            signs.add_literals(sql);
            signs.add_sums(sql);
        }
        _ => {
            signs.add_content();
            signs.add_choices();
            signs.add_new_values();
            signs.add_name();
            signs.add_outcome();
        }
    }
    signs.add_reply();
    signs.add_changes();
    signs.found
}

/// The tools whose results gave the agent this write's values. To call one again is to look.
pub fn sources(tool: &str, arguments: &str, earlier: &[Arc<RecentResult>]) -> Vec<Digest> {
    let mut values = values_in(arguments, &ToolName::new(tool), None);
    let is_distinctive = |value: &ArgumentValue| {
        value.kind == ArgumentKind::Object || (value.shape != ValueShape::Flag && value.text.len() > 2)
    };
    values.retain(|value| value.kind.matters() && is_distinctive(value));
    let mut tools = Vec::new();
    for recent in earlier {
        let name = name_digest(recent.tool());
        if tools.len() < MAX_PARTS && !tools.contains(&name) && values.iter().any(|value| recent.mentions(&value.text))
        {
            tools.push(name);
        }
    }
    tools
}

fn values_in(arguments: &str, tool: &ToolName, operation: Option<&CallOperation>) -> Vec<ArgumentValue> {
    let mut values = Vec::new();
    each_scalar(arguments, "", &mut |name, value| {
        let is_the_action = matches!(operation, Some(CallOperation::Action(action)) if action.words() == names::words(start_of(&value.text)));
        if values.len() < 4 * MAX_PARTS && !value.text.is_empty() && !is_the_action {
            let kind = kinds::kind_without_context(kinds::hint(name, tool), value.shape);
            values.push(ArgumentValue {
                name: name.into(),
                text: start_of(&value.text).into(),
                shape: value.shape,
                kind,
            });
        }
    });
    values
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(512)]
}

impl SignFinder<'_> {
    /// Adds the sign that a read of the write's object, made again, no longer gives what it did.
    fn add_changes(&mut self) {
        let Some(object) = self.objects().into_iter().next() else { return };
        let values = self.terms_of(&object);
        let mut reads = Vec::new();
        for index in 0..self.earlier.len() {
            let recent = &self.write.earlier[index];
            if reads.len() >= MAX_REREADS || !(recent.mentions(&object) || recent.arguments().contains(&object)) {
                continue;
            }
            let &ResultRecords { read, result, .. } = self.earlier_records(index);
            // Only the latest result of a read says how things stood.
            if !reads.contains(&read) && !values.is_empty() {
                reads.push(read);
                let test = SignTest::Changed { read, result };
                self.found.push(WriteSign {
                    values: values.clone(),
                    test,
                    counts_in: ReadScope::Any,
                    strength: SignStrength::Suggests,
                });
            }
        }
    }

    fn earlier_records(&self, index: usize) -> &ResultRecords {
        let recent = &self.write.earlier[index];
        let read = || ReadCall { tool: recent.tool(), arguments: recent.arguments(), result: recent.result() };
        self.earlier[index].get_or_init(|| ResultRecords::of(read(), self.key))
    }

    fn add_beside_an_object(&mut self, term: Digest) {
        for object in self.objects() {
            let mut terms = self.terms_of(&object);
            terms.push(term);
            self.add(&object, terms, ReadScope::Any, SignStrength::Suggests);
        }
    }

    fn add_absence(&mut self, object: &str) {
        let values = self.terms_of(object);
        self.keep(WriteSign {
            values,
            test: SignTest::Absent,
            counts_in: ReadScope::Looks,
            strength: SignStrength::Suggests,
        });
    }

    /// Adds a sign, unless an earlier result held it too. `clue` is one of its values: results that lack it are not parsed.
    fn add(&mut self, clue: &str, values: Vec<Digest>, counts_in: ReadScope, strength: SignStrength) {
        if self.found.len() >= MAX_SIGNS {
            return;
        }
        let clue = tokens(clue).next().unwrap_or_default();
        let held_it = |(index, recent): (usize, &Arc<RecentResult>)| {
            (recent.result().contains(clue) || recent.arguments().contains(clue))
                && self.earlier_records(index).has_in_one_record(&values)
        };
        if !self.write.earlier.iter().enumerate().any(held_it) {
            self.keep(WriteSign { values, test: SignTest::Present, counts_in, strength });
        }
    }

    fn keep(&mut self, sign: WriteSign) {
        if !sign.values.is_empty() && self.found.len() < MAX_SIGNS && !self.found.contains(&sign) {
            self.found.push(sign);
        }
    }

    /// What the write acts on. People and places count only if it names nothing else, since a customer has other orders too.
    fn objects(&self) -> Vec<String> {
        if let Some(CallOperation::Sql(sql)) = self.write.operation {
            return Vec::from_iter(sql.keys.first().cloned());
        }
        let all = Vec::from_iter(self.values.iter().filter(|value| value.kind == ArgumentKind::Object).take(MAX_PARTS));
        if all.is_empty() {
            // As `appt: 880` is, under a name that we do not know.
            let supplied =
                self.values.iter().filter(|value| value.shape == ValueShape::Number && self.was_read(&value.text));
            return Vec::from_iter(supplied.take(1).map(|value| value.text.clone()));
        }
        let own = Vec::from_iter(all.iter().copied().filter(|value| !kinds::names_a_preexisting_thing(&value.name)));
        let objects = if own.is_empty() { all } else { own };
        objects.into_iter().map(|value| value.text.clone()).collect()
    }

    fn was_read(&self, text: &str) -> bool {
        self.write.earlier.iter().any(|recent| recent.mentions(text))
    }

    fn was_sent(&self, text: &str) -> bool {
        self.terms_of(text).iter().all(|term| self.sent.contains(term))
    }

    /// Of a path or a URL, only the last step, since a list of its folder has no more.
    fn terms_of(&self, text: &str) -> Vec<Digest> {
        let is_a_path = ValueShape::of(text) == ValueShape::Code;
        let text = if is_a_path { text.trim_end_matches('/').rsplit('/').next().unwrap_or(text) } else { text };
        tokens(text).take(MAX_PARTS).map(|token| Term::Token(token).digest(self.key)).collect()
    }
}

/// Whether a number is unlikely to turn up by chance: it has four digits or more, and is neither round nor a year.
fn is_uncommon(number: &str) -> bool {
    let is_a_year = number.len() == 4 && number.starts_with("20");
    !is_a_year && number.trim_end_matches(['0', '.', ',']).bytes().filter(u8::is_ascii_digit).count() >= 4
}
