//! Tells which call of an answer a piece belongs to.

use super::event::CallPiece;

const MAX_CALLS: usize = 128;

/// Numbers an answer's calls in the order in which they begin.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct CallCounter(Vec<(Option<u64>, String)>);

impl CallCounter {
    /// None for a piece of no call that has begun, such as that of a tool which the provider runs.
    pub fn number_of(&mut self, piece: &CallPiece) -> Option<usize> {
        let id = piece.id.word();
        // Some servers give every call of a stream the same index.
        let is_its_call =
            |(index, own_id): &(Option<u64>, String)| *index == piece.index && (id.is_empty() || own_id == id);
        if piece.index.is_some()
            && let Some(number) = self.0.iter().rposition(is_its_call)
        {
            return Some(number);
        }
        let begins_a_call = piece.index.is_none() || !id.is_empty() || piece.name.is_present();
        if !begins_a_call || self.0.len() >= MAX_CALLS {
            return None;
        }
        self.0.push((piece.index, id.into()));
        Some(self.0.len() - 1)
    }
}
