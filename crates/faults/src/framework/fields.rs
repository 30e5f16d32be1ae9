//! Finds the fields that a fault names: by a dotted path from the top, or by a bare name at any depth.

use mcpfault_wire::json::{self, JsonEdit, JsonEntry};

/// Whether `name` means the field at `path`. Arrays add nothing to a path, so `flights.price` is each flight's price.
pub fn matches(name: &str, path: &[String]) -> bool {
    let is_full_path = |path: &[String]| name.split('.').eq(path.iter().map(String::as_str));
    if path.last().is_some_and(|last| last == name) || is_full_path(path) {
        return true;
    }
    // Python servers wrap a value that is not an object in `result`, but only in its structured form.
    match path {
        [first, rest @ ..] if first == "result" => is_full_path(rest),
        _ => false,
    }
}

/// The last part of a field's name.
pub fn leaf(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// Offers every member at every depth to `change`, innermost first, with its path and its value as it now stands.
pub fn edit(data: &str, change: &mut impl FnMut(&[String], &str) -> JsonEdit) -> Option<String> {
    walk(data, &mut Vec::new(), change)
}

fn walk(data: &str, path: &mut Vec<String>, change: &mut impl FnMut(&[String], &str) -> JsonEdit) -> Option<String> {
    json::rebuild(data, |entry: &JsonEntry| {
        let Some(key) = entry.key() else { return walk(entry.value, path, change).into() };
        path.push(key.into_owned());
        let inner = walk(entry.value, path, change);
        let outcome = match change(path, inner.as_deref().unwrap_or(entry.value)) {
            JsonEdit::Keep => inner.into(),
            changed => changed,
        };
        path.pop();
        outcome
    })
}
