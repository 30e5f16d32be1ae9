//! The cursors that faults hand out. Each holds the server's own, since the server must never see one of ours.

use mcpfault_wire::json;

use super::scene::Scene;

/// Our cursors are this, a draw, a colon and then the server's cursor, as JSON, if there was one.
const PREFIX: &str = "mcpfault-page-";

/// A new cursor that leads to the same page as this request's.
pub fn to_the_same_page(call: &Scene) -> String {
    format!("{PREFIX}{:?}:{}", call.draw, call.request.arguments.as_str())
}

/// A list request that carries one of our cursors, with the server's own in its place.
pub fn restore(message: &str) -> Option<String> {
    json::update(message, "params", |params| {
        let cursor = json::string(json::get(params, "cursor")?)?;
        let (_, servers) = cursor.strip_prefix(PREFIX)?.split_once(':')?;
        Some(match json::check(servers) {
            Ok(servers) => json::set(params, "cursor", servers),
            Err(_) => json::remove(params, "cursor"),
        })
    })
}
