//! The distinctive values in arguments and results, by which calls are related.

use std::collections::HashSet;

use mcpfault_faults::texts;
use mcpfault_protocol::{
    digest::Digest,
    link::Plan,
    record::{Answer, Outcome},
    sameness::{
        ArgumentFingerprint, ArgumentKind,
        kinds::{NameHint, ValueShape},
        name_digest, names,
    },
};
use mcpfault_wire::json;

use crate::fingerprint::{NameHints, Scalar, object_digest};

const MAX_IDENTIFIERS: usize = 256;
/// In a result, a code must be this long to count, unless its member is named like an identifier.
const MIN_CODE_BYTES: usize = 4;
const MAX_IDENTIFIER_BYTES: usize = 512;

pub struct IdentifierFinder<'a> {
    plan: &'a Plan,
    /// The names of every tool's `identity` arguments, which mark an identifier in any other call too.
    declared: HashSet<&'a str>,
    /// Whether a check relates calls by what is in their results.
    for_checks: bool,
}

#[derive(Default)]
pub struct FoundIdentifiers {
    pub values: Vec<Digest>,
    pub names: Vec<Digest>,
}

impl FoundIdentifiers {
    /// `order_id` and `orderIds` are the same name.
    fn add_name(&mut self, name: &str) {
        let digest = name_digest(&names::plain(name));
        if !self.names.contains(&digest) {
            self.names.push(digest);
        }
    }
}

impl<'a> IdentifierFinder<'a> {
    pub fn new(plan: &'a Plan) -> IdentifierFinder<'a> {
        let experiment = &plan.experiment;
        let identities = experiment.tools.iter().flat_map(|tool| tool.identity.iter().flatten());
        let for_checks = experiment.checks.iter().any(|check| check.settings.rule.relates_calls());
        IdentifierFinder { plan, declared: identities.map(|path| names::leaf(path)).collect(), for_checks }
    }

    /// A result is searched only if something would use what is found: a check, or the tie between a call that met
    /// trouble and a call to its fallback or status tool.
    pub fn wanted_from(&self, tool: &str, answer: &Answer) -> bool {
        let tools = self.plan.experiment.tools.iter();
        let mut recovery_tools = tools.flat_map(|tool| tool.status_tools.iter().chain(&tool.fallbacks)).flatten();
        let met_trouble = answer.outcome != Outcome::Ok || !answer.faults.is_empty();
        self.for_checks || recovery_tools.any(|name| met_trouble || name == tool)
    }

    pub fn in_arguments(&self, asked: &ArgumentFingerprint) -> FoundIdentifiers {
        let mut found = FoundIdentifiers { values: asked.objects.clone(), names: Vec::new() };
        for argument in &asked.arguments {
            let name = names::leaf(&argument.name);
            if argument.kind == ArgumentKind::Object || self.declared.contains(name) {
                found.add_name(name);
            }
        }
        found
    }

    pub fn in_result(&self, result: &str, found: &mut FoundIdentifiers) {
        if let Some(data) = json::get(result, "structuredContent") {
            self.in_data(data, "", found);
        }
        texts(result, &mut |text| match json::check(&text) {
            Ok(data) => self.in_data(data, "", found),
            Err(_) => self.in_prose(&text, found),
        });
    }

    /// `name` is that of the member that `value` stands under.
    fn in_data(&self, value: &str, name: &str, found: &mut FoundIdentifiers) {
        if found.values.len() >= MAX_IDENTIFIERS {
            return;
        }
        if json::is_object(value) || json::is_array(value) {
            for entry in json::entries(value) {
                self.in_data(entry.value, entry.key().as_deref().unwrap_or(name), found);
            }
            return;
        }
        if value == "null" || value.len() > MAX_IDENTIFIER_BYTES {
            return;
        }
        let scalar = Scalar::read(value);
        let hint = NameHints::for_tool("").of_argument(name);
        let is_named =
            self.declared.contains(name) || matches!(hint, NameHint::Is(ArgumentKind::Object) | NameHint::RequestId);
        if is_named && scalar.shape != ValueShape::Flag && !scalar.text.is_empty() {
            found.add_name(name);
            self.add(&scalar, found);
        } else if hint != NameHint::Is(ArgumentKind::Choice) {
            self.in_prose(&scalar.text, found);
        }
    }

    fn in_prose(&self, text: &str, found: &mut FoundIdentifiers) {
        for word in text.split_whitespace() {
            let word = Scalar::of(word.trim_matches(|letter: char| !letter.is_alphanumeric() && letter != '/').into());
            if word.shape == ValueShape::Code && word.text.len() >= MIN_CODE_BYTES {
                self.add(&word, found);
            }
        }
    }

    fn add(&self, scalar: &Scalar, found: &mut FoundIdentifiers) {
        if found.values.len() >= MAX_IDENTIFIERS {
            return;
        }
        let digest = object_digest(scalar, self.plan.key);
        if !found.values.contains(&digest) {
            found.values.push(digest);
        }
    }
}
