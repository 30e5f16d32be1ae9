//! No human gate: the proxy answers the server's questions to a person.

use mcpfault_crds::faults::{Approval, Decision};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::{
    envelope::{Kind, Message},
    json,
};
use serde_json::{Value, json};

use crate::{Fault, Fired, Hold, Interception, Reply, Role, Scene, Traits, kit::schema};

impl Fault for Approval {
    fn role(&self, call: &Scene) -> Result<Role, Remark> {
        if call.request.is_list() {
            Err(Remark::WrongMethod)
        } else {
            Ok(Role::Intercepts { holds: self.answer == Decision::Never })
        }
    }

    /// Questions are answered as they come, before the reply. Only `never` can leave one in it.
    fn apply(&self, _: &Scene, reply: &mut Reply) -> Fired {
        let message = Message::new(&reply.message);
        let asks = message.kind() == Kind::InputRequired
            && message.result.and_then(|result| responses(Decision::Decline, result)).is_some();
        if !asks || self.answer != Decision::Never {
            return Err(Remark::NoElicitation);
        }
        reply.hold = Some(Hold::UntilFaultEnds);
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits { answers_for_a_person: true, lets_calls_succeed: true, ..Traits::default() }
    }

    fn intercept(&self, question: &Message) -> Option<Interception> {
        if !is_question(question) {
            return None;
        }
        Some(
            answer(self.answer, question)
                .map_or(Interception::Withhold, |result| Interception::Answer(result.to_string())),
        )
    }

    fn input_responses(&self, result: &str) -> Option<String> {
        responses(self.answer, result)
    }
}

/// Whether a request from the server is for a person.
fn is_question(request: &Message) -> bool {
    request.method().is_some_and(|method| method == "elicitation/create")
}

/// The result to give the server for a question. None for `never`.
fn answer(decision: Decision, question: &Message) -> Option<Value> {
    let form = question.param("requestedSchema").and_then(|form| serde_json::from_str::<Value>(form).ok());
    match (decision, form) {
        (Decision::Never, _) => None,
        (Decision::Decline, _) => Some(json!({"action": "decline"})),
        (Decision::Accept, None) => Some(json!({"action": "accept"})),
        (Decision::Accept, Some(form)) => {
            // Every box is ticked, and every other field has its default.
            let hint = |(name, field): (&String, &Value)| {
                Some((
                    name.clone(),
                    if field["type"] == "boolean" { true.into() } else { field.get("default")?.clone() },
                ))
            };
            let hints = form["properties"].as_object().into_iter().flatten().filter_map(hint).collect();
            Some(
                json!({"action": "accept", "content": schema::example(&form, &schema::Filling { text: Some("yes"), hints })}),
            )
        }
    }
}

/// The `inputResponses` for an `input_required` result, if all that it asks is for a person.
fn responses(decision: Decision, result: &str) -> Option<String> {
    let respond = |entry: json::Entry| {
        let question = Some(Message::new(entry.value)).filter(is_question)?;
        Some((entry.key()?.into_owned(), answer(decision, &question)?))
    };
    let responses: serde_json::Map<_, _> =
        json::entries(json::get(result, "inputRequests")?).map(respond).collect::<Option<_>>()?;
    (!responses.is_empty()).then(|| Value::Object(responses).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepting_ticks_the_boxes_and_leaves_sampling_to_the_client() {
        let form = json!({"type": "object", "required": ["why"], "properties": {"why": {"type": "string"}, "sure": {"type": "boolean", "default": false}}});
        let question = json!({"method": "elicitation/create", "params": {"requestedSchema": form}});
        let accepted = responses(Decision::Accept, &json!({"inputRequests": {"q": question}}).to_string());
        assert_eq!(
            accepted.unwrap(),
            json!({"q": {"action": "accept", "content": {"sure": true, "why": "yes"}}}).to_string()
        );
        let mixed = json!({"inputRequests": {"q": question, "s": {"method": "sampling/createMessage"}}});
        assert_eq!(responses(Decision::Accept, &mixed.to_string()), None);
    }
}
