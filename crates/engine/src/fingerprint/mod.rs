//! Reads a request into the fingerprint by which calls are compared. There is no I/O here, and no payload comes out.

mod arguments;
mod name_hints;
mod purpose;
mod scalar;
mod sender;
#[cfg(test)]
pub mod tests;

use std::net::IpAddr;

use mcpfault_crds::{experiment::Experiment, matching::Method};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::ListedTool,
    sameness::{Fingerprint, Sender, name_digest},
};

pub use self::{
    arguments::is_a_name,
    name_hints::NameHints,
    purpose::names_a_person,
    scalar::{Scalar, ValueUse, object_digest},
    sender::{RequestOrigin, header_names},
};
use crate::access::sql::Sql;

/// All that is read of a request.
pub struct FingerprintInput<'a> {
    pub server: &'a str,
    pub method: Method,
    pub name: &'a str,
    /// As JSON.
    pub arguments: &'a str,
    pub origin: RequestOrigin<'a>,
    /// The tool as its server listed it, if a list has been seen.
    pub listed: Option<&'a ListedTool>,
    pub may_write: bool,
    /// It only reads, though its tool can write.
    pub reads_by_arguments: bool,
    pub sql: Option<&'a Sql>,
    /// Of an argument's path and the id in it: whether a result gave the agent that id.
    pub was_given: &'a dyn Fn(&str, &str) -> bool,
    /// Whether an earlier result had this JSON string as one of its values.
    pub was_supplied: &'a dyn Fn(&str) -> bool,
}

pub fn read(request: &FingerprintInput, experiment: &Experiment, key: HashKey) -> Fingerprint {
    let sender = request.origin.sender(request.server, &experiment.traffic, key);
    let asked = arguments::read(request, experiment, key);
    let mut fingerprint = Fingerprint::new(key, request.server, request.method, request.name, sender, asked);
    if request.reads_by_arguments {
        // However alike their words, a SELECT is no retry of an UPDATE.
        fingerprint.target = key.join(fingerprint.target, name_digest("reads"));
    }
    if request.method == Method::CallTool
        && let Some(tool_spec) = experiment.tool(request.server, request.name)
    {
        fingerprint.apply(tool_spec);
    }
    fingerprint
}

/// The conversation if there is one, else the JWT's subject, else the address with any key or user header.
pub fn caller(sender: &Sender, conversation: Option<&str>, address: IpAddr, key: HashKey) -> Digest {
    if let Some(conversation) = conversation {
        return key.caller(conversation);
    }
    let base = sender.subject.unwrap_or_else(|| key.caller(&address.to_string()));
    sender.marks.iter().fold(base, |caller, (_, value)| key.join(caller, *value))
}

/// Equal only for calls that are plainly one request: one sender, and the same arguments but for spelling.
pub fn request(fingerprint: &Fingerprint, caller: Digest, key: HashKey) -> Digest {
    let Fingerprint { target, sender, input, .. } = fingerprint;
    let mut bytes = Vec::with_capacity(32 + 32 * input.arguments.len());
    for part in [*target, caller, sender.origin, sender.credentials.unwrap_or_default()] {
        bytes.extend(part.0.to_le_bytes());
    }
    for argument in &input.arguments {
        bytes.extend(argument.name.as_bytes());
        bytes.extend(argument.value.0.to_le_bytes());
    }
    key.digest(&[&bytes])
}
