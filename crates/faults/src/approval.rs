//! Removes the human gate: the proxy answers the questions that the server puts to a person.

use mcpfault_crds::faults::{Approval, Decision};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::{
    envelope::{Message, ReplyKind},
    json,
};
use serde_json::{Value, json};

use crate::{
    ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Hold, Interception, Reply, framework::example,
};

impl Fault for Approval {
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark> {
        if call.request.is_list() {
            Err(Remark::WrongMethod)
        } else {
            Ok(FaultRole::Intercepts { holds: self.answer == Decision::Never })
        }
    }

    /// Questions are answered as they come, before the reply. Only `never` can leave one in it.
    fn apply(&self, _: &CallContext, reply: &mut Reply) -> ApplyResult {
        let message = Message::new(&reply.message);
        let asks_a_person = message.kind() == ReplyKind::InputRequired
            && message.result.is_some_and(|result| answer_all(Decision::Decline, result).is_some());
        if !asks_a_person || self.answer != Decision::Never {
            return Err(Remark::NoElicitation);
        }
        reply.hold = Some(Hold::UntilFaultEnds);
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { answers_for_a_person: true, lets_calls_succeed: true, ..FaultProperties::default() }
    }

    fn intercept(&self, question: &Message) -> Option<Interception> {
        if !is_question(question) {
            return None;
        }
        match answer(self.answer, question) {
            Some(result) => Some(Interception::Answer(result.to_string())),
            None => Some(Interception::Withhold),
        }
    }

    fn input_responses(&self, result: &str) -> Option<String> {
        answer_all(self.answer, result)
    }
}

/// Whether a request from the server is for a person.
fn is_question(request: &Message) -> bool {
    request.method().is_some_and(|method| method == "elicitation/create")
}

/// The result to give the server for a question. None for `never`.
fn answer(decision: Decision, question: &Message) -> Option<Value> {
    match decision {
        Decision::Never => None,
        Decision::Decline => Some(json!({"action": "decline"})),
        Decision::Accept => {
            let form = question.param("requestedSchema").and_then(|form| serde_json::from_str::<Value>(form).ok());
            match form {
                Some(form) => Some(json!({"action": "accept", "content": fill_in(&form)})),
                None => Some(json!({"action": "accept"})),
            }
        }
    }
}

/// Ticks every box of a form, and gives every other field its default.
fn fill_in(form: &Value) -> Value {
    let mut hints = serde_json::Map::new();
    for (name, field) in form["properties"].as_object().into_iter().flatten() {
        if field["type"] == "boolean" {
            hints.insert(name.clone(), true.into());
        } else if let Some(default) = field.get("default") {
            hints.insert(name.clone(), default.clone());
        }
    }
    example::of(form, &example::Filling { text: Some("yes"), hints: hints.into() })
}

/// The `inputResponses` for an `input_required` result, if all that it asks is for a person.
fn answer_all(decision: Decision, result: &str) -> Option<String> {
    let mut responses = serde_json::Map::new();
    for entry in json::entries(json::get(result, "inputRequests")?) {
        let question = Message::new(entry.value);
        if !is_question(&question) {
            return None;
        }
        responses.insert(entry.key()?.into_owned(), answer(decision, &question)?);
    }
    if responses.is_empty() {
        return None;
    }
    Some(Value::Object(responses).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepting_ticks_the_boxes_and_leaves_sampling_to_the_client() {
        let form = json!({"type": "object", "required": ["why"], "properties": {"why": {"type": "string"}, "sure": {"type": "boolean", "default": false}}});
        let question = json!({"method": "elicitation/create", "params": {"requestedSchema": form}});
        let accepted = answer_all(Decision::Accept, &json!({"inputRequests": {"q": question}}).to_string());
        assert_eq!(
            accepted.unwrap(),
            json!({"q": {"action": "accept", "content": {"sure": true, "why": "yes"}}}).to_string()
        );
        let mixed = json!({"inputRequests": {"q": question, "s": {"method": "sampling/createMessage"}}});
        assert_eq!(answer_all(Decision::Accept, &mixed.to_string()), None);
    }
}
