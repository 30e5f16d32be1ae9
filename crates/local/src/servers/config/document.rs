//! A config's text, in JSON or TOML, and its copy in the same.

use std::path::Path;

use anyhow::{Context, anyhow};
use serde::Serialize;
use toml_edit::{DocumentMut, Item, ser::ValueSerializer};

use super::json::{Json, Object};

pub struct ConfigDocument {
    pub tree: Json,
    /// It keeps what the tree cannot: comments, layout and dates.
    toml: Option<DocumentMut>,
}

impl ConfigDocument {
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<ConfigDocument> {
        if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("toml")) {
            return Ok(ConfigDocument {
                tree: Json::parse(text).context("it is not valid JSON, nor named as TOML")?,
                toml: None,
            });
        }
        // The library's own message quotes the line, which may hold a key.
        let toml: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("it is not valid TOML: line {}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        Ok(ConfigDocument { tree: toml_edit::de::from_document(toml.clone())?, toml: Some(toml) })
    }

    /// Gives the object at these keys each of these members.
    pub fn update(&mut self, keys: &[String], members: Object) -> anyhow::Result<()> {
        let Some(Json::Object(object)) = self.tree.at_mut(keys) else { return Ok(()) };
        for (key, value) in members {
            if let Some(toml) = &mut self.toml
                && object.get(&key) != Some(&value)
            {
                let table = keys.iter().fold(toml.as_item_mut(), |item, key| &mut item[key]);
                table[&key] = Item::Value(value.serialize(ValueSerializer::new())?);
            }
            object.insert(key, value);
        }
        Ok(())
    }

    /// JSON is given plain, with no comments, so that any agent can read it.
    pub fn text(&self) -> serde_json::Result<String> {
        match &self.toml {
            Some(toml) => Ok(toml.to_string()),
            None => serde_json::to_string_pretty(&self.tree),
        }
    }
}
