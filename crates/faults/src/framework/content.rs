//! Where text and data sit in the results of tools, resources, prompts and lists.

use std::borrow::Cow;

use mcpfault_crds::{faults::Only, matching::Method};
use mcpfault_wire::{
    envelope::{TEXT_CONTAINER_KEYS, quoted_texts},
    json::{self, JsonEdit},
};
use serde_json::{Value, json};

use super::{call_context::CallContext, example};

/// Each text of a result, in order.
pub fn texts<'a>(result: &'a str, visit: &mut impl FnMut(Cow<'a, str>)) {
    quoted_texts(result, &mut |quoted| {
        if let Some(text) = json::string(quoted) {
            visit(text);
        }
    });
}

/// Offers each text of a result to `edit`. None if it changed none of them.
fn edit_texts(result: &str, edit: &mut impl FnMut(&str) -> Option<String>) -> Option<String> {
    json::rebuild(result, |entry| match entry.key().as_deref() {
        Some("text") => {
            let edited = json::string(entry.value).and_then(|text| edit(&text));
            edited.map(|text| json::quote(&text)).into()
        }
        Some(key) if !TEXT_CONTAINER_KEYS.contains(&key) => JsonEdit::Keep,
        _ => edit_texts(entry.value, edit).into(),
    })
}

/// One form in which a result holds its data.
pub enum Data<'a> {
    Json(&'a str),
    /// A text that is not a JSON object or array.
    Prose(&'a str),
}

/// Applies one edit to all the forms of a result's data: structured content, JSON inside text, and a list's items.
pub fn edit_data(
    method: Method,
    only: Option<Only>,
    result: &str,
    mut edit: impl FnMut(Data) -> Option<String>,
) -> Option<String> {
    if let Some(key) = method.list_key() {
        return json::update(result, key, |items| edit(Data::Json(items)));
    }
    let structured_edited = match only {
        None => json::update(result, "structuredContent", |data| edit(Data::Json(data))),
        Some(_) => None,
    };
    let result = structured_edited.as_deref().unwrap_or(result);
    let texts_edited = edit_texts(result, &mut |text| match json::check(text) {
        Ok(data) if json::is_object(data) || json::is_array(data) => {
            // Only the JSON is replaced, so that the space around it stays.
            let edited = edit(Data::Json(data))?;
            Some(text.replacen(data, &edited, 1))
        }
        _ => edit(Data::Prose(text)),
    });
    texts_edited.or(structured_edited)
}

/// Whether results of this method hold text for a model.
pub fn has_text(method: Method) -> bool {
    matches!(method, Method::CallTool | Method::ReadResource | Method::GetPrompt)
}

/// The key that holds a result's items, and an item with this text.
fn text_item(call: &CallContext, text: &str) -> Option<(&'static str, Value)> {
    let block = json!({"type": "text", "text": text});
    match call.request.method {
        Method::CallTool => Some(("content", block)),
        Method::ReadResource => {
            Some(("contents", json!({"uri": call.request.name, "mimeType": "text/plain", "text": text})))
        }
        Method::GetPrompt => Some(("messages", json!({"role": "user", "content": block}))),
        _ => None,
    }
}

/// The result with a text added after its own.
pub fn append(call: &CallContext, result: &str, text: &str) -> Option<String> {
    let (key, item) = text_item(call, text)?;
    if !json::is_object(result) {
        return None;
    }
    let items = json::get(result, key).filter(|items| json::is_array(items)).unwrap_or("[]");
    Some(json::set(result, key, &json::push(items, &item.to_string())))
}

/// A list's item with a text added to its description.
pub fn add_to_description(item: &str, text: &str) -> Option<String> {
    if !json::is_object(item) {
        return None;
    }
    let old = json::get(item, "description").and_then(json::string).unwrap_or_default();
    let new = format!("{old}\n\n{text}");
    Some(json::set(item, "description", &json::quote(new.trim_start())))
}

/// The name by which a list's item is called: its URI if it has one.
pub fn item_name(item: &str) -> Cow<'_, str> {
    let [uri, template, name] = json::pick(item, ["uri", "uriTemplate", "name"]);
    uri.or(template).or(name).and_then(json::string).unwrap_or_default()
}

/// A successful result with nothing but this text, and structured content if the tool's schema demands it.
/// With no text it is empty.
pub fn invent(call: &CallContext, text: Option<&str>) -> Value {
    if let Some(key) = call.request.method.list_key() {
        return json!({key: []});
    }
    let Some((key, item)) = text_item(call, text.unwrap_or_default()) else { return json!({}) };
    let items = if text.is_some() { vec![item] } else { Vec::new() };
    let mut result = json!({key: items});
    if let Some(schema) = call.output_schema() {
        // The values come from the text if that is a JSON object, and otherwise from the call's arguments.
        let given = text.and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
        let arguments = serde_json::from_str(call.request.arguments.as_str()).unwrap_or_default();
        let filling = example::Filling { text, hints: given.unwrap_or(arguments) };
        result["structuredContent"] = example::of(&schema, &filling);
    }
    result
}
