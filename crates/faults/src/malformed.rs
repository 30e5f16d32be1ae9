//! A reply that breaks the protocol.

use mcpfault_crds::{
    faults::{Malformation, Malformed},
    matching::Method,
};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::json::{self, JsonEdit};

use crate::{ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply};

impl Fault for Malformed {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Answers { runs: true })
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        match self.form.unwrap_or(Malformation::Truncated) {
            Malformation::Truncated => {
                let middle = reply.message.floor_char_boundary(reply.message.len() / 2);
                reply.message.truncate(middle);
            }
            Malformation::WrongId => {
                // The id is far from any that a client would use, or the reply could answer another of its calls.
                let id = call.rng().u32(1 << 30..1 << 31);
                reply.message = json::set(&reply.message, "id", &id.to_string());
            }
            Malformation::WrongShape => {
                let key = match call.request.method {
                    Method::Initialize => Some("protocolVersion"),
                    method => method.list_key(),
                };
                match key {
                    Some(key) => reply.edit(|result| json::update(result, key, |value| Some(wrap(value))))?,
                    None => reply.edit(wrap_texts)?,
                }
            }
        }
        Ok(())
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { is_no_answer: true, works_on_handshake: true, ..FaultProperties::default() }
    }
}

/// Puts a value inside an object, where the protocol expects it bare.
fn wrap(value: &str) -> String {
    format!(r#"{{"value":{value}}}"#)
}

fn wrap_texts(part: &str) -> Option<String> {
    json::rebuild(part, |entry| match entry.key().as_deref() {
        Some("text") => JsonEdit::Value(wrap(entry.value)),
        Some("structuredContent" | "_meta") => JsonEdit::Keep,
        _ => wrap_texts(entry.value).into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::*;

    #[test]
    fn each_form_breaks_one_thing() {
        let (result, form) = (structured(json!({"text": "é"})), |form| json!({"malformed": {"as": form}}));
        assert!(
            serde_json::from_str::<Value>(&call().reply(form("truncated"), result.clone()).unwrap().message).is_err()
        );
        let wrong_id = call().message(form("wrongId"), result.clone()).unwrap();
        assert!(wrong_id["id"].as_u64().unwrap() > 1 && wrong_id["result"] == result);
        let wrong_shape = call().result(form("wrongShape"), result.clone()).unwrap();
        assert_eq!(wrong_shape["content"][0]["text"], json!({"value": result["content"][0]["text"]}));
        assert_eq!(wrong_shape["structuredContent"], result["structuredContent"]);
    }
}
