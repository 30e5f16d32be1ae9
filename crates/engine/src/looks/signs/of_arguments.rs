//! The signs that come from what a write asked for.

use mcpfault_protocol::{
    digest::Digest,
    hidden::{ReadScope, SignStrength},
    sameness::{ArgumentKind, kinds::ValueShape},
    verbs::VerbClass,
};

use super::{ArgumentValue, MAX_PARTS, SignFinder, is_uncommon};
use crate::looks::records::{Term, tokens};

/// A text of so many words is unlikely to be in any result by chance.
const DISTINCTIVE_WORDS: usize = 4;

impl SignFinder<'_> {
    /// Adds the prose that the write sent.
    pub(super) fn add_content(&mut self) {
        let is_written = |value: &&ArgumentValue| value.shape == ValueShape::Prose && !value.name.starts_with("old");
        let texts: Vec<String> = self.values.iter().filter(is_written).map(|value| value.text.clone()).collect();
        for text in &texts {
            let is_an_object =
                self.values.iter().any(|value| value.text == *text && value.kind == ArgumentKind::Object);
            if is_an_object && !self.act.creates() {
                continue;
            }
            let counts_in =
                if tokens(text).count() >= DISTINCTIVE_WORDS { ReadScope::Any } else { ReadScope::OfTheSameKind };
            self.add(text, self.terms_of(text), counts_in, SignStrength::Shows);
        }
    }

    /// Adds the sign that all the values which the write sets stand in one record.
    pub(super) fn add_choices(&mut self) {
        let parts: Vec<&ArgumentValue> =
            self.values.iter().filter(|value| value.kind.matters()).take(MAX_PARTS).collect();
        let Some(first) = parts.first().map(|value| value.text.clone()) else { return };
        let is_an_amount =
            |value: &&ArgumentValue| value.shape == ValueShape::Number && value.kind == ArgumentKind::Choice;
        // An order has the amount of its refund all along.
        let may_be_there_already = (parts.iter().any(is_an_amount) && !self.act.edits()) || parts.len() == 1;
        let counts_in = if may_be_there_already { ReadScope::OfTheSameKind } else { ReadScope::Looks };
        let only_names_its_object = parts.len() == 1 && parts[0].kind == ArgumentKind::Object;
        if (only_names_its_object && !self.act.creates()) || self.act.does(VerbClass::Removes) {
            return;
        }
        let in_data = parts.iter().flat_map(|value| self.terms_in_data(value)).collect();
        let in_prose = parts.iter().flat_map(|value| self.terms_in_prose(value)).collect();
        self.add(&first, in_data, counts_in, SignStrength::Shows);
        self.add(&first, in_prose, counts_in, SignStrength::Shows);
    }

    /// In data, a number or a flag that was chosen counts only under its name.
    fn terms_in_data(&self, value: &ArgumentValue) -> Vec<Digest> {
        if value.kind == ArgumentKind::Choice && matches!(value.shape, ValueShape::Number | ValueShape::Flag) {
            return vec![Term::Member(&value.name, &value.text).digest(self.key)];
        }
        self.terms_of(&value.text)
    }

    /// In prose, a number has no name.
    fn terms_in_prose(&self, value: &ArgumentValue) -> Vec<Digest> {
        if value.kind == ArgumentKind::Choice && value.shape == ValueShape::Number {
            return vec![Term::NumberInProse(&value.text).digest(self.key)];
        }
        self.terms_in_data(value)
    }

    /// Adds the name that the write gave to what it made.
    pub(super) fn add_name(&mut self) {
        let name = self.values.iter().find(|value| value.name == "name").map(|value| value.text.clone());
        if let Some(name) = name
            && self.act.does(VerbClass::Creates)
        {
            self.add(&name, self.terms_of(&name), ReadScope::Looks, SignStrength::Suggests);
        }
    }

    /// Adds the sign that the write's object is now "cancelled", or is gone.
    pub(super) fn add_outcome(&mut self) {
        let verbs: Vec<_> = self.act.writing_verbs().collect();
        // Every record has been "created" and "updated" at some time.
        for verb in verbs.iter().filter(|verb| !matches!(verb.class, VerbClass::Creates | VerbClass::Edits)) {
            self.add_beside_an_object(Term::Done(verb.word).digest(self.key));
        }
        if self.act.does(VerbClass::Removes) {
            for object in self.objects() {
                self.add_absence(&object);
            }
        }
    }

    /// Adds the values that no result had supplied. A read may give the others under names, where the write had ids.
    pub(super) fn add_new_values(&mut self) {
        let parts =
            self.values.iter().filter(|value| value.kind.matters() && value.shape != ValueShape::Flag).take(MAX_PARTS);
        let (known, new): (Vec<&ArgumentValue>, Vec<&ArgumentValue>) =
            parts.partition(|value| self.was_read(&value.text));
        let Some(clue) = new.first().map(|value| value.text.clone()) else { return };
        // With no earlier read, all is new to us, though it may have been there all along.
        if known.is_empty() || self.act.does(VerbClass::Removes) {
            return;
        }
        let counts_in = if new.len() > 1 { ReadScope::Looks } else { ReadScope::OfTheSameKind };
        let is_distinctive = new.len() > 1 || new[0].shape == ValueShape::Code || is_uncommon(&clue);
        if is_distinctive {
            let terms = new.iter().flat_map(|value| self.terms_of(&value.text)).collect();
            self.add(&clue, terms, counts_in, SignStrength::Shows);
        }
    }
}
