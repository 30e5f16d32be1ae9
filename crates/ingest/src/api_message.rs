//! One message of a transcript or a span, read by the code that reads the same message on its way to a model.

use mcpfault_wire::{
    model::{self, ModelEvent},
    outline::{Outline, Part},
};
use serde_json::Value;

/// What a message holds, in any of the models' formats.
#[derive(Default)]
pub struct ApiMessage {
    /// Without the model's reasoning.
    pub texts: Vec<String>,
    pub calls: Vec<ApiCall>,
    pub results: Vec<ApiResult>,
}

pub struct ApiCall {
    pub id: Option<String>,
    pub tool: Option<String>,
    pub arguments: Value,
}

pub struct ApiResult {
    /// That of its call.
    pub id: Option<String>,
    pub text: String,
    /// The format's own mark for an error.
    pub is_error: bool,
}

impl ApiMessage {
    pub fn of(message: &Value) -> ApiMessage {
        let mut read = ApiMessage::default();
        if let Ok(outline) = Outline::of(&message.to_string()) {
            model::read_any_message(outline.root(), &mut |event| read.add(event));
        }
        read
    }

    fn add(&mut self, event: ModelEvent) {
        match event {
            ModelEvent::Said(_, text) => self.texts.push(text.text().into()),
            ModelEvent::Called(call) => {
                let arguments = serde_json::from_str(&call.arguments.text_or_json()).unwrap_or_default();
                self.calls.push(ApiCall { id: name(call.id), tool: name(call.name), arguments });
            }
            ModelEvent::Returned(result) => {
                let texts = Vec::from_iter(result.pieces().map(|piece| piece.get("text").or(piece).text_or_json()));
                self.results.push(ApiResult { id: name(result.id), text: texts.join("\n"), is_error: result.is_error });
            }
            _ => {}
        }
    }
}

fn name(part: Part) -> Option<String> {
    part.is_present().then(|| part.text_or_json().into())
}
