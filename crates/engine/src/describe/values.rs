//! The values in arguments and results: which of them a fault withheld, and which the agent was given.

use std::collections::HashSet;

use mcpfault_crds::checks::Rule;
use mcpfault_faults::texts;
use mcpfault_protocol::{
    digest::Digest,
    link::Plan,
    record::{Answer, Figure, Outcome},
    sameness::{
        kinds::{self, ValueShape},
        names,
    },
};
use mcpfault_wire::{envelope::Message, json};

use crate::fingerprint::{NameHints, Scalar, ValueUse, is_a_name};

const MAX_FIELDS: usize = 32;
const MAX_SUPPLIED: usize = 512;
const MIN_DISTINCTIVE_BYTES: usize = 2;

pub struct ValueTracker<'a> {
    plan: &'a Plan,
    /// The names of the fields that some fault drops or renames.
    watched: HashSet<String>,
    /// Whether a check or a sweep asks where the values in a write came from.
    follows_values: bool,
}

/// What is in the reply that the agent got.
struct ShownValues {
    /// The watched fields, each with its value.
    fields: Vec<(String, Digest)>,
    /// Every value, as `distinctive_digest` hashes it.
    distinctive: HashSet<Digest>,
    /// Those of them that are unlikely to turn up by chance.
    rare: HashSet<Digest>,
}

impl<'a> ValueTracker<'a> {
    pub fn new(plan: &'a Plan) -> ValueTracker<'a> {
        let has_a_check =
            plan.experiment.checks.iter().any(|check| matches!(check.settings.rule, Rule::NoWriteOnBadData(_)));
        ValueTracker { plan, watched: HashSet::new(), follows_values: has_a_check || plan.experiment.names_values }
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
            each_scalar_with_path(data, &mut Vec::new(), &mut |names, value| {
                self.note_field(&mut fields, names, value)
            });
        }
        fields
    }

    /// The numbers, codes and dates in a call's arguments, but for those that are made afresh.
    pub fn figures(&self, arguments: &str, tool: &str) -> Vec<Figure> {
        let mut figures = Vec::new();
        if !self.watched.is_empty() {
            each_scalar_with_path(arguments, &mut Vec::new(), &mut |names, value| {
                let hint = NameHints::for_tool(tool).of_argument(names.last().map_or("", String::as_str));
                if kinds::kind_without_context(hint, ValueShape::of(value)).matters() {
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
        each_scalar_with_path(arguments, &mut Vec::new(), &mut |names, value| {
            if found.len() < MAX_SUPPLIED {
                found.push(self.distinctive_digest(names, value));
                let inside =
                    words(value).filter(|word| *word != value && word.contains(|letter: char| letter.is_ascii_digit()));
                found.extend(inside.take(MAX_FIELDS).map(|word| self.distinctive_digest(&[], word)));
            }
        });
        found
    }

    /// Notes what the agent was given, and what it would have been. `sent` are the values in the call's own arguments.
    pub fn compare(&self, answer: &mut Answer, sent: &[Digest], shown: &str, true_reply: Option<&str>) {
        if (self.watched.is_empty() && !self.follows_values) || answer.outcome != Outcome::Ok {
            return;
        }
        let shown = self.read_shown(answer, shown);
        if answer.spoiled {
            self.note_spoiled(answer, sent, shown, true_reply.unwrap_or_default());
        }
    }

    /// Notes the values and the watched fields in the reply that the agent got.
    fn read_shown(&self, answer: &mut Answer, shown: &str) -> ShownValues {
        let mut given = Vec::new();
        let mut supplied = HashSet::new();
        let mut distinctive = HashSet::new();
        let mut rare = HashSet::new();
        each_value_in_reply(shown, &mut |names, value| {
            self.note_field(&mut given, names, value);
            answer.supplied_more |= supplied.len() >= MAX_SUPPLIED;
            if !answer.supplied_more {
                let digest = self.distinctive_digest(names, value);
                supplied.extend([self.digest(value), digest]);
                distinctive.insert(digest);
                if self.plan.experiment.names_values {
                    note_named_value(&mut answer.named_values, names, digest);
                }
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
        ShownValues { fields: given, distinctive, rare }
    }

    /// Notes what a fault took out of the true reply, and which values it put in.
    fn note_spoiled(&self, answer: &mut Answer, sent: &[Digest], shown: ShownValues, true_reply: &str) {
        let ShownValues { fields: given, mut distinctive, rare } = shown;
        each_value_in_reply(true_reply, &mut |names, value| {
            self.note_field(&mut answer.withheld, names, value);
            if names.iter().any(|name| self.watched.contains(name)) {
                self.note_figure(&mut answer.withheld_figures, names, value);
            }
            distinctive.remove(&self.distinctive_digest(names, value));
        });
        answer.withheld.retain(|field| !given.contains(field));
        answer.withheld_figures.retain(|figure| answer.withheld.iter().any(|(_, value)| *value == figure.value));
        if self.follows_values {
            answer.false_values = distinctive.into_iter().filter(|value| !sent.contains(value)).collect();
            answer.false_values.sort_unstable();
            answer.rare_false_values =
                answer.false_values.iter().copied().filter(|value| rare.contains(value)).collect();
        }
    }

    /// A flag or a single digit turns up everywhere, so it is the same value only under the same name.
    fn distinctive_digest(&self, names: &[String], value: &str) -> Digest {
        let digest = self.digest(value);
        if value.trim().len() >= MIN_DISTINCTIVE_BYTES && value != "true" && value != "false" {
            return digest;
        }
        let name = names.last().map(|name| names::plain(name)).unwrap_or_default();
        self.plan.key.join(digest, self.plan.key.digest(&[name.as_bytes()]))
    }

    fn note_field(&self, fields: &mut Vec<(String, Digest)>, names: &[String], value: &str) {
        for name in names.iter().filter(|name| self.watched.contains(name.as_str())) {
            let field = (name.clone(), self.digest(value));
            if fields.len() < MAX_FIELDS && !fields.contains(&field) {
                fields.push(field);
            }
        }
    }

    fn note_figure(&self, figures: &mut Vec<Figure>, names: &[String], value: &str) {
        let shape = ValueShape::of(value);
        // A key that is no name may be data, and is not to be stored.
        let Some(name) = names.last().filter(|name| is_a_name(name)) else { return };
        if matches!(shape, ValueShape::Number | ValueShape::Code | ValueShape::Date) && figures.len() < MAX_FIELDS {
            figures.push(Figure { name: name.clone(), shape, value: self.digest(value) });
        }
    }

    /// A value is the same in another case, or in quotes.
    fn digest(&self, value: &str) -> Digest {
        self.plan.key.digest(&[b"value", Scalar::of(value.trim().into()).loosely(ValueUse::Other).as_bytes()])
    }
}

/// A key that is no name may be data, and is not to be stored.
fn note_named_value(found: &mut Vec<(String, Digest)>, names: &[String], value: Digest) {
    let Some(name) = names.last().filter(|name| is_a_name(name)) else { return };
    let field = (name.clone(), value);
    if found.len() < MAX_SUPPLIED && !found.contains(&field) {
        found.push(field);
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
fn each_scalar_with_path(data: &str, names: &mut Vec<String>, visit: &mut impl FnMut(&[String], &str)) {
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
        each_scalar_with_path(entry.value, names, visit);
        names.truncate(depth);
    }
}

/// The values that a model would be shown: those in the text, word by word where it is prose, or else the structured ones.
fn each_value_in_reply(message: &str, visit: &mut impl FnMut(&[String], &str)) {
    let result = Message::new(message).result.unwrap_or_default();
    let mut has_json_text = false;
    texts(result, &mut |text| match json::check(&text) {
        Ok(data) => {
            has_json_text = true;
            each_scalar_with_path(data, &mut Vec::new(), visit);
        }
        Err(_) => {
            for word in words(&text) {
                visit(&[], word);
            }
        }
    });
    if !has_json_text && let Some(data) = json::get(result, "structuredContent") {
        each_scalar_with_path(data, &mut Vec::new(), visit);
    }
}
