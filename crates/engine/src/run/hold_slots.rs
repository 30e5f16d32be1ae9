//! The calls that faults hold: capped in number, and found again when the client cancels one.

use std::collections::BTreeSet;

use mcpfault_wire::client::CallKey;
use rustc_hash::FxHashMap;

use crate::action::CallId;

pub struct HoldSlots {
    slots: FxHashMap<CallId, Slot>,
    /// Those that have not been cancelled.
    by_key: BTreeSet<(CallKey, CallId)>,
    most: usize,
}

enum Slot {
    Open(CallKey),
    Cancelled,
}

impl HoldSlots {
    pub fn new(most: usize) -> HoldSlots {
        HoldSlots { slots: FxHashMap::default(), by_key: BTreeSet::new(), most }
    }

    pub fn has(&self, call: CallId) -> bool {
        self.slots.contains_key(&call)
    }

    /// False if none is free.
    pub fn take(&mut self, call: CallId, key: CallKey) -> bool {
        if self.slots.len() >= self.most {
            return false;
        }
        self.by_key.insert((key.clone(), call));
        self.slots.insert(call, Slot::Open(key));
        true
    }

    pub fn give_up(&mut self, call: CallId) {
        if let Some(Slot::Open(key)) = self.slots.remove(&call) {
            self.by_key.remove(&(key, call));
        }
    }

    /// With no session, clients at one address may share ids. The oldest call is the likeliest to have timed out.
    pub fn cancel(&mut self, key: &CallKey) -> Option<CallId> {
        let (_, call) = *self.by_key.range((key.clone(), CallId(0))..).next().filter(|(own, _)| own == key)?;
        self.give_up(call);
        self.slots.insert(call, Slot::Cancelled);
        Some(call)
    }

    pub fn is_cancelled(&self, call: CallId) -> bool {
        matches!(self.slots.get(&call), Some(Slot::Cancelled))
    }
}
