//! The parts of a reply that a model would read.

use std::borrow::Cow;

use mcpfault_crds::matching::Method;
use mcpfault_wire::{
    envelope::{Message, quoted_texts},
    json,
};

use super::tokens::CountableText;

/// The text that a reply would put before a model.
pub fn each_text<'a>(method: Method, message: &'a str, visit: &mut impl FnMut(Cow<'a, str>)) {
    each_part(method, message, &mut |words| visit(words.text()));
}

pub fn each_part<'a>(method: Method, message: &'a str, visit: &mut impl FnMut(CountableText<'a>)) {
    let message = Message::new(message);
    if let Some(error) = message.error {
        if let Some(text) = json::get(error, "message")
            && text.starts_with('"')
        {
            visit(CountableText::Quoted(text));
        }
        return;
    }
    let result = message.result.unwrap_or_default();
    let mut has_text = false;
    quoted_texts(result, &mut |text| {
        has_text = true;
        visit(CountableText::Quoted(text));
    });
    if !has_text && let Some(data) = json::get(result, method.list_key().unwrap_or("structuredContent")) {
        visit(CountableText::Plain(data));
    }
}
