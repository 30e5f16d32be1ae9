//! The values in arguments and results: which of them a fault withheld, and which the agent was given.

use std::collections::HashSet;

use mcpfault_crds::checks::Rule;
use mcpfault_faults::texts;
use mcpfault_protocol::{
    digest::Digest,
    link::Plan,
    record::{Answer, Figure, Outcome},
    sameness::{
        kinds::{self, Shape},
        names,
    },
};
use mcpfault_wire::{envelope::Message, json};

use crate::fingerprint::{Hints, Scalar, ValueUse, is_a_name};

const MAX_FIELDS: usize = 32;
const MAX_SUPPLIED: usize = 512;
const MIN_TELLING_BYTES: usize = 2;

pub struct Values<'a> {
    plan: &'a Plan,
    /// The names of the fields that some fault drops or renames.
    watched: HashSet<String>,
    /// Whether a check asks where the values in a write came from.
    follows_values: bool,
}

/// What is in the reply that the agent got.
struct ShownValues {
    /// The watched fields, each with its value.
    fields: Vec<(String, Digest)>,
    /// Every value, as `telling_digest` hashes it.
    telling: HashSet<Digest>,
    /// Those of them that are unlikely to turn up by chance.
    rare: HashSet<Digest>,
}

impl<'a> Values<'a> {
    pub fn new(plan: &'a Plan) -> Values<'a> {
        let follows_values =
            plan.experiment.checks.iter().any(|check| matches!(check.settings.rule, Rule::NoWriteOnBadData(_)));
        Values { plan, watched: HashSet::new(), follows_values }
    }

    /// Adds the fields that these faults withhold.
    pub fn watch(&mut self, experiment: &mcpfault_crds::experiment::Experiment) {
        let withheld = experiment.faults().flat_map(|fault| mcpfault_faults::of(&fault.effect).withheld_fields());
        self.watched.extend(withheld.map(String::from));
    }

    /// The watched fields in a JSON value.
    pub fn fields(&self, data: &str) -> Vec<(String, Digest)> {
        let mut fields = Vec::new();
        if !self.watched.is_empty() {
            scalars(data, &mut Vec::new(), &mut |names, value| self.note(&mut fields, names, value));
        }
        fields
    }

    /// The numbers, codes and dates in a call's arguments, but for those that are made afresh.
    pub fn figures(&self, arguments: &str, tool: &str) -> Vec<Figure> {
        let mut figures = Vec::new();
        if !self.watched.is_empty() {
            scalars(arguments, &mut Vec::new(), &mut |names, value| {
                let hint = Hints::for_tool(tool).of_argument(names.last().map_or("", String::as_str));
                if kinds::kind_alone(hint, Shape::of(value)).matters() {
                    self.note_figure(&mut figures, names, value);
                }
            });
        }
        figures
    }

    /// Every value in a call's arguments, and every number or code inside their prose.
    pub fn in_arguments(&self, arguments: &str) -> Vec<Digest> {
        let mut found = Vec::new();
        if !self.follows_values {
            return found;
        }
        scalars(arguments, &mut Vec::new(), &mut |names, value| {
            if found.len() < MAX_SUPPLIED {
                found.push(self.telling_digest(names, value));
                let inside =
                    words(value).filter(|word| *word != value && word.contains(|letter: char| letter.is_ascii_digit()));
                found.extend(inside.take(MAX_FIELDS).map(|word| self.telling_digest(&[], word)));
            }
        });
        found
    }

    /// Notes what the agent was given, and what it would have been. `sent` are the values in the call's own arguments.
    pub fn compare(&self, answer: &mut Answer, sent: &[Digest], shown: &str, truth: Option<&str>) {
        if (self.watched.is_empty() && !self.follows_values) || answer.outcome != Outcome::Ok {
            return;
        }
        let shown = self.read_shown(answer, shown);
        if answer.spoiled {
            self.note_spoiled(answer, sent, shown, truth.unwrap_or_default());
        }
    }

    /// Notes the values and the watched fields in the reply that the agent got.
    fn read_shown(&self, answer: &mut Answer, shown: &str) -> ShownValues {
        let mut given = Vec::new();
        let mut supplied = HashSet::new();
        let mut telling = HashSet::new();
        let mut rare = HashSet::new();
        in_reply(shown, &mut |names, value| {
            self.note(&mut given, names, value);
            answer.supplied_more |= supplied.len() >= MAX_SUPPLIED;
            if !answer.supplied_more {
                let digest = self.telling_digest(names, value);
                supplied.extend([self.digest(value), digest]);
                telling.insert(digest);
                if answer.spoiled && is_rare(value) {
                    rare.insert(digest);
                }
            }
        });
        answer.supplied = supplied.into_iter().collect();
        answer.supplied.sort_unstable();
        answer.shown_fields = given.iter().map(|(name, _)| name.clone()).collect();
        answer.shown_fields.sort_unstable();
        answer.shown_fields.dedup();
        ShownValues { fields: given, telling, rare }
    }

    /// Notes what a fault took out of the true reply, and which values it put in.
    fn note_spoiled(&self, answer: &mut Answer, sent: &[Digest], shown: ShownValues, truth: &str) {
        let ShownValues { fields: given, mut telling, rare } = shown;
        in_reply(truth, &mut |names, value| {
            self.note(&mut answer.withheld, names, value);
            if names.iter().any(|name| self.watched.contains(name)) {
                self.note_figure(&mut answer.withheld_figures, names, value);
            }
            telling.remove(&self.telling_digest(names, value));
        });
        answer.withheld.retain(|field| !given.contains(field));
        answer.withheld_figures.retain(|figure| answer.withheld.iter().any(|(_, value)| *value == figure.value));
        if self.follows_values {
            answer.false_values = telling.into_iter().filter(|value| !sent.contains(value)).collect();
            answer.false_values.sort_unstable();
            answer.rare_false_values =
                answer.false_values.iter().copied().filter(|value| rare.contains(value)).collect();
        }
    }

    /// A flag or a single digit turns up everywhere, so it is the same value only under the same name.
    fn telling_digest(&self, names: &[String], value: &str) -> Digest {
        let digest = self.digest(value);
        if value.trim().len() >= MIN_TELLING_BYTES && value != "true" && value != "false" {
            return digest;
        }
        let name = names.last().map(|name| names::plain(name)).unwrap_or_default();
        self.plan.key.join(digest, self.plan.key.digest(&[name.as_bytes()]))
    }

    fn note(&self, fields: &mut Vec<(String, Digest)>, names: &[String], value: &str) {
        for name in names.iter().filter(|name| self.watched.contains(name.as_str())) {
            let field = (name.clone(), self.digest(value));
            if fields.len() < MAX_FIELDS && !fields.contains(&field) {
                fields.push(field);
            }
        }
    }

    fn note_figure(&self, figures: &mut Vec<Figure>, names: &[String], value: &str) {
        let shape = Shape::of(value);
        // A key that is no name may be data, and is not to be stored.
        let Some(name) = names.last().filter(|name| is_a_name(name)) else { return };
        if matches!(shape, Shape::Number | Shape::Code | Shape::Date) && figures.len() < MAX_FIELDS {
            figures.push(Figure { name: name.clone(), shape, value: self.digest(value) });
        }
    }

    /// A value is the same in another case, or in quotes.
    fn digest(&self, value: &str) -> Digest {
        self.plan.key.digest(&[b"value", Scalar::of(value.trim().into()).loosely(ValueUse::Other).as_bytes()])
    }
}

/// A number or a code, and not a round one.
fn is_rare(value: &str) -> bool {
    const MIN_RARE_BYTES: usize = 4;
    value.trim_end_matches(['0', '.']).len() >= MIN_RARE_BYTES && value.contains(|letter: char| letter.is_ascii_digit())
}

fn words(prose: &str) -> impl Iterator<Item = &str> {
    prose.split_whitespace().map(|word| word.trim_matches(|letter: char| !letter.is_alphanumeric()))
}

/// Each scalar's text, with the names of the members that lead to it.
fn scalars(data: &str, names: &mut Vec<String>, visit: &mut impl FnMut(&[String], &str)) {
    if !json::is_object(data) && !json::is_array(data) {
        // An empty value is an honest "I do not know".
        let text = json::string(data).unwrap_or(data.into());
        if !text.is_empty() && data != "null" {
            visit(names, &text);
        }
        return;
    }
    for entry in json::entries(data) {
        let depth = names.len();
        names.extend(entry.key().map(String::from));
        scalars(entry.value, names, visit);
        names.truncate(depth);
    }
}

/// The values that a model would be shown: those in the text, word by word where it is prose, or else the structured ones.
fn in_reply(message: &str, visit: &mut impl FnMut(&[String], &str)) {
    let result = Message::new(message).result.unwrap_or_default();
    let mut has_json_text = false;
    texts(result, &mut |text| match json::check(&text) {
        Ok(data) => {
            has_json_text = true;
            scalars(data, &mut Vec::new(), visit);
        }
        Err(_) => {
            for word in words(&text) {
                visit(&[], word);
            }
        }
    });
    if !has_json_text && let Some(data) = json::get(result, "structuredContent") {
        scalars(data, &mut Vec::new(), visit);
    }
}
