//! The cursors that faults hand out. Each holds the server's own, since the server must never see one of ours.
//!
//! A cursor may come back when its fault has ended, so it is the engine that follows it.

use mcpfault_protocol::{digest::Digest, sameness::name_digest};
use mcpfault_wire::{
    json::{self, Change},
    request::Request,
};

use super::{content, reply::Reply, scene::Scene};

/// Our cursors are this and a draw. Then may come a dot and the hash of the last item that the client has. Last come a
/// colon and the server's cursor, as JSON, if there was one.
const PREFIX: &str = "mcpfault-page-";

/// Where a cursor of ours leads.
struct Position {
    /// Empty for the server's first page.
    servers: String,
    /// The item of that page after which the client goes on.
    after: Option<String>,
}

impl Position {
    /// `cursor` is JSON.
    fn of(cursor: &str) -> Option<Position> {
        let cursor = json::string(cursor)?;
        let (ours, servers) = cursor.strip_prefix(PREFIX)?.split_once(':')?;
        let servers = json::check(servers).unwrap_or_default().into();
        Some(Position { servers, after: ours.split_once('.').map(|(_, after)| after.into()) })
    }
}

fn servers_cursor(request: &Request) -> String {
    let cursor = request.arguments.as_str();
    Position::of(cursor).map_or_else(|| cursor.into(), |position| position.servers)
}

fn hash_of(item: &str) -> Digest {
    name_digest(&content::item_name(item))
}

/// A new cursor that leads to the same page of the server's as this request's.
pub fn to_the_same_page(call: &Scene) -> String {
    format!("{PREFIX}{:?}:{}", call.draw, servers_cursor(call.request))
}

/// A cursor that leads to the items after this one.
pub fn after(call: &Scene, item: &str) -> String {
    format!("{PREFIX}{:?}.{:?}:{}", call.draw, hash_of(item), servers_cursor(call.request))
}

/// Whether a request asks for the rest of a page that a fault cut short.
pub fn goes_on(request: &Request) -> bool {
    request.is_list() && Position::of(request.arguments.as_str()).is_some_and(|position| position.after.is_some())
}

/// A list request that carries one of our cursors, with the server's own in its place.
pub fn restore(message: &str) -> Option<String> {
    json::update(message, "params", |params| {
        let Position { servers, .. } = Position::of(json::get(params, "cursor")?)?;
        Some(if servers.is_empty() { json::remove(params, "cursor") } else { json::set(params, "cursor", &servers) })
    })
}

/// The server's reply to a request that `goes_on`, without the items that the client has had.
pub fn skip_earlier_items(request: &Request, message: &str) -> Option<String> {
    let key = request.method.list_key()?;
    let last_seen = Position::of(request.arguments.as_str())?.after?;
    let skip = |items: &str| {
        // If that item is gone the list has changed, and the client starts over.
        let mut left = 1 + json::entries(items).position(|item| format!("{:?}", hash_of(item.value)) == last_seen)?;
        json::rebuild(items, |_| match left.checked_sub(1) {
            Some(fewer) => {
                left = fewer;
                Change::Drop
            }
            None => Change::Keep,
        })
    };
    let mut reply = Reply::new(message.into());
    reply.edit(|result| json::update(result, key, skip)).ok()?;
    Some(reply.message)
}
