//! Decides what kind each argument is: an object, a choice, content, a remark, or a value that is made afresh.

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::Digest,
    sameness::{
        ArgumentKind,
        kinds::{self, NameHint, ValueShape},
        names,
    },
};

use super::{ArgumentDraft, ArgumentReader, MAX_OBJECTS, MAX_SUPPLIED_BYTES};
use crate::fingerprint::Scalar;

/// An id that is longer was drawn at random, and one that is shorter was counted out.
const MIN_RANDOM_BYTES: usize = 20;

impl ArgumentReader<'_> {
    /// Whether an earlier result had this value. Results are searched only if the answer could change the value's kind.
    pub(super) fn was_supplied(&self, value: &str, scalar: &Scalar, hint: NameHint) -> bool {
        let could_matter = match kinds::kind_without_context(hint, scalar.shape) {
            ArgumentKind::Content => true,
            ArgumentKind::Object => scalar.shape == ValueShape::Prose,
            ArgumentKind::Fresh => hint != NameHint::Is(ArgumentKind::Fresh),
            ArgumentKind::Remark | ArgumentKind::Choice => false,
        };
        could_matter && value.len() <= MAX_SUPPLIED_BYTES && (self.request.was_supplied)(value)
    }

    pub(super) fn kind_of(&self, value: &str, scalar: &Scalar, hint: NameHint, path: &str) -> ArgumentKind {
        let kind = kinds::kind_without_context(hint, scalar.shape);
        let is_enum = self.schema.iter().any(|listed| listed.is_enum && listed.name == path);
        if kind == ArgumentKind::Content && is_enum {
            ArgumentKind::Choice
        } else if hint == NameHint::TimeOfSending && !is_a_moment(value, scalar) {
            ArgumentKind::Object
        } else {
            kind
        }
    }

    /// Decides the kinds that depend on the call's other arguments, such as whether a note is its content.
    pub(super) fn settle_kinds(&mut self) {
        if self.drafts.iter().all(|draft| draft.kind.matters()) {
            return;
        }
        let sent = || self.drafts.iter().filter(|draft| !draft.is_default);
        let objects = || sent().filter(|draft| draft.kind == ArgumentKind::Object);
        // To `approve`, a request id is the object whoever else is named. To `resolve_case` it is not, beside a case.
        let is_acted_on =
            |draft: &ArgumentDraft| names::words(&draft.name).iter().any(|word| self.hints.tool.acts_on(word));
        let has_its_object = objects().any(|draft| !self.hints.tool.decides() || is_acted_on(draft));
        let is_an_amount = |draft: &ArgumentDraft| {
            draft.kind == ArgumentKind::Choice
                && draft.values[0].shape == ValueShape::Number
                && kinds::is_an_amount(&draft.name)
        };
        let notes_are_the_point = self.hints.tool.takes_text() && !sent().any(is_an_amount);
        let has_content = sent().any(|draft| draft.kind.matters());
        let has_a_point = has_content || sent().any(|draft| draft.hint == NameHint::RequestId);
        let creates = self.hints.tool.creates();
        for draft in &mut self.drafts {
            let looks_random = draft.text.len() > MIN_RANDOM_BYTES;
            draft.kind = match (draft.hint, draft.kind) {
                (NameHint::RequestId, ArgumentKind::Fresh) if has_its_object => ArgumentKind::Fresh,
                (NameHint::RequestId, ArgumentKind::Fresh) if creates && has_content && looks_random => {
                    ArgumentKind::Content
                }
                (NameHint::RequestId, ArgumentKind::Fresh) => ArgumentKind::Object,
                (NameHint::Note | NameHint::Description, ArgumentKind::Remark) if notes_are_the_point => {
                    ArgumentKind::Content
                }
                (NameHint::Note | NameHint::Description | NameHint::Reason, ArgumentKind::Remark) if !has_a_point => {
                    ArgumentKind::Content
                }
                (_, kind) => kind,
            };
        }
    }

    /// With `identity`, the values of those arguments. Its names mark an object in calls to other tools too.
    pub(super) fn objects(&self, experiment: &Experiment) -> Vec<Digest> {
        let tool_spec = experiment.tool(self.request.server, self.request.name);
        let own_paths = tool_spec.and_then(|tool_spec| tool_spec.identity.as_deref()).unwrap_or_default();
        let is_own = |draft: &ArgumentDraft| own_paths.iter().any(|path| names::lies_under(&draft.name, path));
        let is_narrowed = self.drafts.iter().any(is_own);
        let all_paths = || experiment.tools.iter().flat_map(|tool| tool.identity.iter().flatten());
        let is_object = |draft: &&ArgumentDraft| {
            if is_narrowed {
                return is_own(draft);
            }
            draft.kind == ArgumentKind::Object || all_paths().any(|path| names::leaf(path) == names::leaf(&draft.name))
        };
        let mut objects = Vec::new();
        for value in self.drafts.iter().filter(is_object).flat_map(|draft| &draft.values) {
            let is_distinctive = value.shape != ValueShape::Flag && !value.is_empty;
            if is_distinctive && objects.len() < MAX_OBJECTS && !objects.contains(&value.as_object) {
                objects.push(value.as_object);
            }
        }
        objects
    }
}

/// A day is no time of sending, and Slack's `"1712345678.123456"` is the id of a message.
fn is_a_moment(value: &str, scalar: &Scalar) -> bool {
    match scalar.shape {
        ValueShape::Date => scalar.text.len() > "2030-01-31".len(),
        ValueShape::Number if value.starts_with('"') => {
            scalar.text.split_once('.').is_none_or(|(_, fraction)| fraction.len() != 6)
        }
        _ => true,
    }
}
