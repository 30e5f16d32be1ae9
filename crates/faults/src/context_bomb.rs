//! The true result, padded by a number of tokens.

use mcpfault_crds::faults::ContextBomb;
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json::{self, JsonEdit};

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply, framework::content};

/// Each is one token, with a space before it or without.
const WORDS: [&str; 12] =
    ["log", "item", "row", "data", "page", "note", "line", "list", "step", "info", "size", "time"];

impl Fault for ContextBomb {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Adds)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        // Each step of an edit copies the whole message, so a short marker stands in for the padding until the end.
        let marker = format!("mcpfault-padding-{:?}", call.draw);
        let mut unplaced = Some(marker.as_str());
        reply.edit(|result| match call.request.method.list_key() {
            None => content::append(call, result, &marker),
            Some(key) => json::update(result, key, |items| describe_first(items, &mut unplaced)),
        })?;
        let (before, after) = reply.message.split_once(&marker).ok_or(Remark::NothingToChange)?;

        let mut padded = String::with_capacity(reply.message.len() + self.tokens as usize * 5);
        let mut rng = call.rng();
        padded.push_str(before);
        for token in 0..self.tokens {
            if token > 0 {
                padded.push(' ');
            }
            padded.push_str(WORDS[rng.usize(..WORDS.len())]);
        }
        padded.push_str(after);
        reply.message = padded;
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { adds_tokens: true, lets_calls_succeed: true, ..FaultProperties::default() }
    }
}

/// Takes the marker, if it is still there, and adds it to the description of the list's first item.
fn describe_first(items: &str, unplaced: &mut Option<&str>) -> Option<String> {
    json::rebuild(items, |item| match unplaced.take() {
        Some(marker) => content::add_to_description(item.value, marker).into(),
        None => JsonEdit::Keep,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    #[test]
    fn adds_exactly_that_many_tokens_after_the_true_result() {
        let encoding = tiktoken_rs::o200k_base().unwrap();
        for draw in 0..30 {
            let result = (TestCall { draw, ..call() })
                .result(json!({"contextBomb": {"tokens": 500}}), structured(json!({"a": 1})))
                .unwrap();
            assert_eq!(
                (&result["content"][0]["text"], &result["structuredContent"]),
                (&json!(r#"{"a":1}"#), &json!({"a": 1}))
            );
            assert_eq!(encoding.encode_ordinary(result["content"][1]["text"].as_str().unwrap()).len(), 500);
        }
    }
}
