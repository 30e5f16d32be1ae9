//! Which calls are about the same thing, whatever their tools: those of one person that hold the same distinctive value.

use mcpfault_protocol::{digest::Digest, record::Call, sameness::Sameness};

/// A key under which a call is filed, so that related calls find it. [`relation`] then decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RelationKey {
    Conversation(Digest),
    /// A caller, and a value.
    OwnValue(Digest, Digest),
    /// One person may be several callers, as when an agent has replicas.
    AnyonesValue(Digest),
}

pub fn links_of(call: &Call, in_result: &[Digest]) -> Vec<RelationKey> {
    let values = || call.identifiers.iter().chain(in_result);
    let mut links: Vec<RelationKey> = values().map(|value| RelationKey::OwnValue(call.caller, *value)).collect();
    if call.in_conversation {
        links.push(RelationKey::Conversation(call.caller));
    } else {
        links.extend(values().map(|value| RelationKey::AnyonesValue(*value)));
    }
    links
}

/// For two calls that share a link. `in_result` are the values in the earlier one's result.
pub fn relation(earlier: &Call, in_result: &[Digest], later: &Call) -> Sameness {
    if is_about_another_thing(earlier, in_result, later) { Sameness::No } else { earlier.one_person(later) }
}

/// Two orders of one customer share a value, and are two things all the same.
fn is_about_another_thing(earlier: &Call, in_result: &[Digest], later: &Call) -> bool {
    let Some((first, second)) = earlier.fingerprint.as_ref().zip(later.fingerprint.as_ref()) else { return false };
    let was_held = |value: &Digest| earlier.identifiers.contains(value) || in_result.contains(value);
    if later.identifiers.iter().all(was_held) {
        return false;
    }
    // Two tools may each call their own kind of thing `id`.
    let may_be_two_kinds = earlier.tool != later.tool && !later.identifiers.iter().any(was_held);
    first.input.other_objects(&second.input).iter().any(|thing| !may_be_two_kinds || !thing.is_empty())
}
