//! The cursors that faults hand out. Each holds the server's own, since the server must never see one of ours.
//!
//! A cursor may come back when its fault has ended, and then the engine follows it.

use mcpfault_protocol::{digest::Digest, sameness::name_digest};
use mcpfault_wire::{json, request::Request};

use super::{content, reply::Reply, scene::Scene};

/// Our cursors are this and a draw. Then may come the count of items that the client has had and the hash of the last, each
/// after a dot. Last come a colon and the server's cursor, as JSON, if there was one.
const PREFIX: &str = "mcpfault-page-";

/// Where a cursor of ours leads.
struct Position {
    /// Empty for the server's first page.
    servers: String,
    after: Option<Had>,
}

/// The items of that page that the client has had.
struct Had {
    count: usize,
    last: Digest,
}

impl Position {
    /// `cursor` is JSON.
    fn of(cursor: &str) -> Option<Position> {
        let cursor = json::string(cursor)?;
        let (ours, servers) = cursor.strip_prefix(PREFIX)?.split_once(':')?;
        let servers = json::check(servers).unwrap_or_default().into();
        Some(Position { servers, after: Had::of(ours) })
    }
}

impl Had {
    fn of(cursor: &str) -> Option<Had> {
        let (_draw, rest) = cursor.split_once('.')?;
        let (count, last) = rest.split_once('.')?;
        Some(Had { count: count.parse().ok()?, last: Digest(u64::from_str_radix(last, 16).ok()?) })
    }

    /// How many of these items to leave out. The list may have changed, and names may occur twice.
    fn count_among(&self, items: &[&str]) -> usize {
        let ends = (1..=items.len()).filter(|end| hash_of(items[end - 1]) == self.last);
        ends.min_by_key(|end| end.abs_diff(self.count)).unwrap_or(self.count.min(items.len()))
    }
}

fn servers_cursor(request: &Request) -> String {
    let cursor = request.arguments.as_str();
    Position::of(cursor).map_or_else(|| cursor.into(), |position| position.servers)
}

fn hash_of(item: &str) -> Digest {
    name_digest(&content::item_name(item))
}

/// A new cursor that leads to the same place as this request's.
pub fn to_the_same_page(call: &Scene) -> String {
    spell(call, Position::of(call.request.arguments.as_str()).and_then(|position| position.after))
}

/// A cursor that leads to the items of the server's page which come after these.
pub fn after(call: &Scene, had: &[&str]) -> Option<String> {
    Some(spell(call, Some(Had { count: had.len(), last: hash_of(had.last()?) })))
}

fn spell(call: &Scene, had: Option<Had>) -> String {
    let had = had.map(|Had { count, last }| format!(".{count}.{last:?}")).unwrap_or_default();
    format!("{PREFIX}{:?}{had}:{}", call.draw, servers_cursor(call.request))
}

/// Where among the items of the server's page a request's cursor goes on.
pub fn start(request: &Request, items: &[&str]) -> usize {
    Position::of(request.arguments.as_str()).and_then(|position| position.after).map_or(0, |had| had.count_among(items))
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

/// Leaves out the items that the client has had, unless a fault has done so.
pub fn follow(request: &Request, reply: &mut Reply) {
    let Some(key) = request.method.list_key().filter(|_| goes_on(request) && !reply.has_followed_cursor) else {
        return;
    };
    let skip = |list: &str| {
        let items: Vec<&str> = json::entries(list).map(|item| item.value).collect();
        Some(format!("[{}]", items[start(request, &items)..].join(",")))
    };
    _ = reply.edit(|result| json::update(result, key, skip));
}
