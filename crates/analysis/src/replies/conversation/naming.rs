//! Finds the words of a reply that name the objects of a call, such as an order's id.

use std::collections::HashMap;

use mcpfault_protocol::digest::{Digest, HashKey};

use super::{reader, step::ConversationStep};

/// How to tell which words of a reply name a call's objects. A trace has only their keyed hashes.
#[derive(Default)]
pub enum ObjectNaming {
    /// The run's key, which is never stored.
    Key(HashKey),
    /// The values of each call's arguments, by its `seq`, from a transcript that has them.
    Arguments(HashMap<u64, Vec<String>>),
    #[default]
    Unknown,
}

impl ObjectNaming {
    /// Each token of a reply, under the hashes that it would have as an object.
    pub fn hash_tokens(&self, reply: &str) -> HashMap<Digest, String> {
        let ObjectNaming::Key(key) = self else { return HashMap::new() };
        let tokens = reader::tokens(&reply[..reply.floor_char_boundary(reader::MAX_REPLY_BYTES)]);
        let spellings = tokens.flat_map(|token| [token.to_owned(), token.to_lowercase()]);
        spellings.map(|token| (key.digest(&[token.as_bytes()]), token.to_lowercase())).collect()
    }

    pub fn names(&self, step: &ConversationStep, tokens: &HashMap<Digest, String>) -> Vec<String> {
        match self {
            ObjectNaming::Arguments(by_call) => by_call.get(&step.seq).cloned().unwrap_or_default(),
            _ => step.call.identifiers.iter().filter_map(|object| tokens.get(object)).cloned().collect(),
        }
    }
}
