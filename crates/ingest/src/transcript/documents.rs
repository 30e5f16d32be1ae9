//! The JSON values of a file: one, one a line, or several after each other.

use anyhow::anyhow;
use serde_json::{Deserializer, Value};

pub struct JsonDocument {
    /// Where it begins, from 1.
    pub line: usize,
    /// Its place, if the file is one list.
    item: Option<usize>,
    pub value: Value,
}

impl JsonDocument {
    pub fn locate(&self, problem: anyhow::Error) -> anyhow::Error {
        match self.item {
            Some(place) => anyhow!("item [{place}]: {problem:#}"),
            None => anyhow!("line {}: {problem:#}", self.line),
        }
    }
}

/// A file that is one list counts as its items.
pub fn of(text: &str) -> anyhow::Result<Vec<JsonDocument>> {
    let mut stream = Deserializer::from_str(text).into_iter::<Value>();
    let mut documents = Vec::new();
    let (mut line, mut counted) = (1, 0);
    loop {
        let rest = &text[stream.byte_offset()..];
        let start = text.len() - rest.trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            Some(Ok(value)) => documents.push(JsonDocument { line, item: None, value }),
            Some(Err(error)) => return Err(anyhow!("line {line}: it is not JSON: {error}")),
            None => break,
        }
    }
    Ok(match &mut documents[..] {
        [JsonDocument { line, value: Value::Array(items), .. }] => items
            .drain(..)
            .enumerate()
            .map(|(place, value)| JsonDocument { line: *line, item: Some(place), value })
            .collect(),
        _ => documents,
    })
}
