//! Reads the values of a server's entry, and fills in their variables as it goes. An error starts with a key, and holds no value.

use anyhow::{Context, bail, ensure};

use super::{
    hosts::Host,
    json::{Json, Object},
    variables::{FilledText, MissingValue, TextKind, Variables},
};

pub struct EntryReader<'a> {
    /// The entry's members, as the copy is to have them.
    pub members: Object,
    pub host: &'static Host,
    pub variables: &'a Variables,
    /// The name and value of each variable that was filled in. The text of a file has an empty name.
    pub used: Vec<(String, String)>,
    /// The references that had no value.
    pub missing: Vec<MissingValue>,
}

impl<'a> EntryReader<'a> {
    pub fn new(members: Object, host: &'static Host, variables: &'a Variables) -> EntryReader<'a> {
        EntryReader { members, host, variables, used: Vec::new(), missing: Vec::new() }
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.members.get(key).filter(|value| !value.is_null())
    }

    /// Those of these keys that it has.
    pub fn present(&self, keys: &[&'static str]) -> Vec<&'static str> {
        keys.iter().copied().filter(|key| self.get(key).is_some()).collect()
    }

    pub fn set(&mut self, key: &str, value: Json) {
        self.members.insert(key.into(), value);
    }

    pub fn text(&mut self, key: &str) -> anyhow::Result<Option<String>> {
        let Some(value) = self.get(key).cloned() else { return Ok(None) };
        ensure!(value.text().is_some(), "{key}: must be a string");
        let text = self.fill_in(key, &value, TextKind::Other)?;
        self.set(key, Json::Text(text.clone()));
        Ok(Some(text))
    }

    pub fn pairs(&mut self, key: &str) -> anyhow::Result<Vec<(String, String)>> {
        let mut members = match self.get(key) {
            None => return Ok(Vec::new()),
            Some(Json::Object(members)) => members.clone(),
            Some(_) => bail!("{key}: must be an object of names and values"),
        };
        let mut pairs = Vec::new();
        for (name, value) in members.iter_mut().filter(|(_, value)| !value.is_null()) {
            let text = self.fill_in(&format!("{key}.{}", name.escape_debug()), value, TextKind::Setting)?;
            if let Json::Text(written) = value {
                written.clone_from(&text);
            }
            pairs.push((name.clone(), text));
        }
        self.set(key, Json::Object(members));
        Ok(pairs)
    }

    /// A number or a flag counts as its text. `location` is where the value is in the entry.
    pub fn fill_in(&mut self, location: &str, value: &Json, text_kind: TextKind) -> anyhow::Result<String> {
        let written = match value {
            Json::Other(other) if !other.is_null() => return Ok(other.to_string()),
            _ => value.text().with_context(|| format!("{location}: must be a string"))?,
        };
        let FilledText { text, used, missing } = self.variables.fill_in(written, self.host, text_kind);
        self.used.extend(used);
        for MissingValue { variable, warning } in missing {
            self.missing.push(MissingValue { variable, warning: format!("{location}: {warning}") });
        }
        Ok(text)
    }
}
