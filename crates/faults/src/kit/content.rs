//! Where text and data sit in the results of tools, resources, prompts and lists.

use std::borrow::Cow;

use mcpfault_crds::{faults::Only, matching::Method};
use mcpfault_wire::{
    envelope::{HOLDERS, quoted_texts},
    json::{self, Change},
};
use serde_json::{Value, json};

use super::{scene::Scene, schema};

/// Each text of a result, in order.
pub fn texts<'a>(result: &'a str, visit: &mut impl FnMut(Cow<'a, str>)) {
    quoted_texts(result, &mut |text| json::string(text).into_iter().for_each(&mut *visit));
}

fn edit_texts(result: &str, edit: &mut impl FnMut(&str) -> Option<String>) -> Option<String> {
    json::rebuild(result, |entry| match entry.key().as_deref() {
        Some("text") => json::string(entry.value).and_then(|text| edit(&text)).map(|text| json::quote(&text)).into(),
        Some(key) if !HOLDERS.contains(&key) => Change::Keep,
        _ => edit_texts(entry.value, edit).into(),
    })
}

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
    let structured =
        only.is_none().then(|| json::update(result, "structuredContent", |data| edit(Data::Json(data)))).flatten();
    let in_text = edit_texts(structured.as_deref().unwrap_or(result), &mut |text| match json::check(text) {
        Ok(data) if json::is_object(data) || json::is_array(data) => {
            Some(text.replacen(data, &edit(Data::Json(data))?, 1))
        }
        _ => edit(Data::Prose(text)),
    });
    in_text.or(structured)
}

/// Whether results of this method hold text for a model.
pub fn has_text(method: Method) -> bool {
    matches!(method, Method::CallTool | Method::ReadResource | Method::GetPrompt)
}

/// The key that holds a result's items, and an item with this text.
fn text_item(call: &Scene, text: &str) -> Option<(&'static str, Value)> {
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
pub fn append(call: &Scene, result: &str, text: &str) -> Option<String> {
    let (key, item) = text_item(call, text)?;
    let items = json::get(result, key).filter(|items| json::is_array(items)).unwrap_or("[]");
    json::is_object(result).then(|| json::set(result, key, &json::push(items, &item.to_string())))
}

/// A list's item with a text added to its description.
pub fn describe(item: &str, text: &str) -> Option<String> {
    let description = json::get(item, "description").and_then(json::string).unwrap_or_default();
    json::is_object(item)
        .then(|| json::set(item, "description", &json::quote(format!("{description}\n\n{text}").trim_start())))
}

/// What a list's item is called by.
pub fn item_name(item: &str) -> Cow<'_, str> {
    json::pick(item, ["uri", "uriTemplate", "name"])
        .into_iter()
        .flatten()
        .next()
        .and_then(json::string)
        .unwrap_or_default()
}

/// A successful result with nothing but this text, and structured content if the tool's schema demands it.
/// With no text it is empty.
pub fn invent(call: &Scene, text: Option<&str>) -> Value {
    if let Some(key) = call.request.method.list_key() {
        return json!({key: []});
    }
    let Some((key, item)) = text_item(call, text.unwrap_or_default()) else { return json!({}) };
    let mut result = json!({key: text.map(|_| item).into_iter().collect::<Vec<_>>()});
    if let Some(schema) = call.output_schema() {
        let given = text.and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
        let arguments = serde_json::from_str(call.request.arguments.as_str()).unwrap_or_default();
        result["structuredContent"] =
            schema::example(&schema, &schema::Filling { text, hints: given.unwrap_or(arguments) });
    }
    result
}
