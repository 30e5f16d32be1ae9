//! The cursors that faults hand out. Each holds the server's own, since the server must never see one of ours.
//!
//! A cursor may come back when its fault has ended, and then the engine follows it.

use mcpfault_protocol::{digest::Digest, sameness::name_digest};
use mcpfault_wire::{json, request::Request};

use super::{call_context::CallContext, content, reply::Reply};

/// Our cursors have the form `mcpfault-page-DRAW[.COUNT.HASH]:[SERVER_CURSOR]`. `COUNT` and `HASH` are the fields of
/// [`SeenItems`], and `SERVER_CURSOR` is JSON.
const PREFIX: &str = "mcpfault-page-";

/// Where a cursor of ours leads.
struct PagePosition {
    /// As JSON. Empty for the server's first page.
    server_cursor: String,
    /// None if the cursor leads to the start of the server's page.
    seen: Option<SeenItems>,
}

/// The items of the server's page that the client has already been given.
struct SeenItems {
    count: usize,
    /// The hash of the last one's name.
    last: Digest,
}

impl PagePosition {
    /// `cursor` is JSON. None if it is not one of ours.
    fn parse(cursor: &str) -> Option<PagePosition> {
        let cursor = json::string(cursor)?;
        let (our_part, server_cursor) = cursor.strip_prefix(PREFIX)?.split_once(':')?;
        let server_cursor = json::check(server_cursor).unwrap_or_default().into();
        Some(PagePosition { server_cursor, seen: SeenItems::parse(our_part) })
    }
}

impl SeenItems {
    fn parse(our_part: &str) -> Option<SeenItems> {
        let (_draw, rest) = our_part.split_once('.')?;
        let (count, last) = rest.split_once('.')?;
        Some(SeenItems { count: count.parse().ok()?, last: Digest(u64::from_str_radix(last, 16).ok()?) })
    }

    /// How many of these items to leave out. The list may have changed, and names may occur twice.
    fn count_among(&self, items: &[&str]) -> usize {
        let ends = (1..=items.len()).filter(|end| hash_of(items[end - 1]) == self.last);
        let nearest_end = ends.min_by_key(|end| end.abs_diff(self.count));
        nearest_end.unwrap_or(self.count.min(items.len()))
    }
}

fn seen_items(request: &Request) -> Option<SeenItems> {
    PagePosition::parse(request.arguments.as_str())?.seen
}

fn server_cursor(request: &Request) -> String {
    let cursor = request.arguments.as_str();
    match PagePosition::parse(cursor) {
        Some(position) => position.server_cursor,
        None => cursor.into(),
    }
}

fn hash_of(item: &str) -> Digest {
    name_digest(&content::item_name(item))
}

/// A new cursor that leads to the same place as this request's.
pub fn to_the_same_page(call: &CallContext) -> String {
    encode(call, seen_items(call.request))
}

/// A cursor that leads to the items of the server's page which come after these.
pub fn after(call: &CallContext, items: &[&str]) -> Option<String> {
    let seen = SeenItems { count: items.len(), last: hash_of(items.last()?) };
    Some(encode(call, Some(seen)))
}

fn encode(call: &CallContext, seen: Option<SeenItems>) -> String {
    let seen = match seen {
        Some(SeenItems { count, last }) => format!(".{count}.{last:?}"),
        None => String::new(),
    };
    format!("{PREFIX}{:?}{seen}:{}", call.draw, server_cursor(call.request))
}

/// The index, among the items of the server's page, of the first one that the request's cursor asks for.
pub fn start(request: &Request, items: &[&str]) -> usize {
    seen_items(request).map_or(0, |seen| seen.count_among(items))
}

/// Whether a request asks for the rest of a page that a fault cut short.
pub fn continues_cut_page(request: &Request) -> bool {
    request.is_list() && seen_items(request).is_some()
}

/// A list request that carries one of our cursors, with the server's own in its place.
pub fn restore(message: &str) -> Option<String> {
    json::update(message, "params", |params| {
        let PagePosition { server_cursor, .. } = PagePosition::parse(json::get(params, "cursor")?)?;
        if server_cursor.is_empty() {
            Some(json::remove(params, "cursor"))
        } else {
            Some(json::set(params, "cursor", &server_cursor))
        }
    })
}

/// Leaves out the items that the client has already been given, unless a fault has done so.
pub fn follow(request: &Request, reply: &mut Reply) {
    if reply.has_followed_cursor || !continues_cut_page(request) {
        return;
    }
    let Some(key) = request.method.list_key() else { return };
    let skip = |list: &str| {
        let items: Vec<&str> = json::entries(list).map(|item| item.value).collect();
        Some(format!("[{}]", items[start(request, &items)..].join(",")))
    };
    _ = reply.edit(|result| json::update(result, key, skip));
}
