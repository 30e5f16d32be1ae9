//! Combines all the values that go by one name into one argument of the fingerprint.

use mcpfault_protocol::{
    digest::Digest,
    sameness::{
        Argument, ArgumentKind, WordHashes,
        kinds::{self, NameHint, ValueShape},
        names,
    },
};
use mcpfault_wire::json;

use super::{ArgumentDraft, ArgumentReader, HashedValue};

const THE_REST: &str = "(the rest)";

impl ArgumentReader<'_> {
    pub(super) fn into_arguments(mut self) -> Vec<Argument> {
        let anchors = self.anchors();
        let mut arguments: Vec<Argument> =
            std::mem::take(&mut self.drafts).into_iter().map(|draft| self.argument(draft, &anchors)).collect();
        if self.is_cut {
            let value = self.key.digest(&[json::canonical(self.request.arguments).as_bytes()]);
            let (name, words) = (THE_REST.into(), WordHashes::default());
            arguments.push(Argument {
                name,
                kind: ArgumentKind::Content,
                value,
                loose_value: None,
                words,
                is_empty: false,
                is_unlisted: false,
                may_be_made_up: false,
                is_default: false,
            });
        }
        arguments.sort_by(|first, second| first.name.cmp(&second.name));
        arguments
    }

    /// For each item of a list, a hash of what it is about. It keeps an item's quantity with that item in any order.
    fn anchors(&self) -> Vec<u64> {
        if self.items == 0 {
            return Vec::new();
        }
        let mut by_object = vec![0u64; self.items + 1];
        let mut by_choice = vec![0u64; self.items + 1];
        for draft in self.drafts.iter().filter(|draft| draft.name.contains("[]")) {
            let anchors = match draft.kind {
                ArgumentKind::Object => &mut by_object,
                ArgumentKind::Choice => &mut by_choice,
                ArgumentKind::Content | ArgumentKind::Remark | ArgumentKind::Fresh => continue,
            };
            for (item, value) in draft.values.iter().filter_map(|value| Some((value.item?, value))) {
                anchors[item] = anchors[item].wrapping_add(value.loose.0);
            }
        }
        by_object.into_iter().zip(by_choice).map(|(object, choice)| if object != 0 { object } else { choice }).collect()
    }

    /// A schema often leaves open what is inside an argument, so only the outermost name counts.
    fn is_unlisted(&self, name: &str) -> bool {
        !self.schema.is_empty() && !self.schema.iter().any(|listed| names::lies_under(name, &listed.name))
    }

    fn goes_by_words(&self, draft: &ArgumentDraft) -> bool {
        let is_prose = draft.values[0].shape == ValueShape::Prose;
        match draft.kind {
            ArgumentKind::Content => true,
            ArgumentKind::Remark => draft.hint == NameHint::Description,
            ArgumentKind::Object => is_prose && !draft.was_supplied && kinds::may_be_coined(&draft.name),
            ArgumentKind::Fresh | ArgumentKind::Choice => false,
        }
    }

    fn argument(&self, draft: ArgumentDraft, anchors: &[u64]) -> Argument {
        let in_order = |digest: fn(&HashedValue) -> Digest| {
            draft.values.iter().map(digest).reduce(|all, next| self.key.join(all, next)).unwrap_or_default()
        };
        let anchored = |value: &HashedValue| match value.item.map(|item| anchors[item]) {
            Some(anchor) if anchor != 0 => self.key.join(Digest(anchor), value.loose),
            _ => value.loose,
        };
        let is_a_series = draft.kind == ArgumentKind::Choice && draft.values[0].shape == ValueShape::Number;
        let keeps_order = draft.values.len() > 1
            && ((is_a_series && !draft.name.contains("[].")) || kinds::keeps_order(&draft.name, &self.hints.tool));
        let mut value = in_order(|value| value.exact);
        let loose = if keeps_order {
            in_order(|value| value.loose)
        } else {
            // A sum is the same in any order.
            Digest(draft.values.iter().fold(0, |sum, value| anchored(value).0.wrapping_add(sum)))
        };
        if draft.name.contains("[].") {
            // Which items have this member is part of its value.
            value = self.key.join(value, loose);
        }
        Argument {
            kind: draft.kind,
            value,
            loose_value: if loose == value { None } else { Some(loose) },
            words: if self.goes_by_words(&draft) {
                WordHashes::of(&draft.text, self.key)
            } else {
                WordHashes::default()
            },
            is_unlisted: self.is_unlisted(&draft.name),
            is_empty: matches!(draft.text.trim(), "" | "[]"),
            is_default: draft.is_default,
            may_be_made_up: draft.may_be_made_up,
            name: draft.name,
        }
    }
}
