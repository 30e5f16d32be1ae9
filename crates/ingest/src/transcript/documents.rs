//! The JSON values of a file: one, one a line, or several after each other.

use anyhow::anyhow;
use serde_json::{Deserializer, Value};

pub struct JsonDocument {
    /// The line on which it begins, counted from 1.
    pub line: usize,
    /// Its index, if the file is one list.
    item: Option<usize>,
    pub value: Value,
}

impl JsonDocument {
    /// Puts the place of this document before a problem that it has.
    pub fn locate(&self, problem: anyhow::Error) -> anyhow::Error {
        match self.item {
            Some(index) => anyhow!("item [{index}]: {problem:#}"),
            None => anyhow!("line {}: {problem:#}", self.line),
        }
    }
}

/// A file that is one list counts as its items.
pub fn of(text: &str) -> anyhow::Result<Vec<JsonDocument>> {
    let mut stream = Deserializer::from_str(text).into_iter::<Value>();
    let mut documents = Vec::new();
    let mut line = 1;
    let mut previous_start = 0;
    loop {
        let rest = &text[stream.byte_offset()..];
        let start = text.len() - rest.trim_start().len();
        line += text[previous_start..start].matches('\n').count();
        previous_start = start;
        match stream.next() {
            Some(Ok(value)) => documents.push(JsonDocument { line, item: None, value }),
            Some(Err(error)) => return Err(anyhow!("line {line}: it is not JSON: {error}")),
            None => break,
        }
    }
    if let [JsonDocument { line, value: Value::Array(items), .. }] = &mut documents[..] {
        let items = items.drain(..).enumerate();
        return Ok(items.map(|(index, value)| JsonDocument { line: *line, item: Some(index), value }).collect());
    }
    Ok(documents)
}
