//! The calls that faults hold: capped in number, and found again when the client cancels one.

use std::collections::BTreeSet;

use mcpfault_wire::client::CallKey;
use rustc_hash::FxHashMap;

use crate::action::CallId;

pub struct HoldSlots {
    slots: FxHashMap<CallId, HoldSlot>,
    /// Those that have not been cancelled.
    by_key: BTreeSet<(CallKey, CallId)>,
    max_slots: usize,
}

enum HoldSlot {
    Open(CallKey),
    Cancelled,
}

impl HoldSlots {
    pub fn new(max_slots: usize) -> HoldSlots {
        HoldSlots { slots: FxHashMap::default(), by_key: BTreeSet::new(), max_slots }
    }

    pub fn has(&self, call: CallId) -> bool {
        self.slots.contains_key(&call)
    }

    /// False if none is free.
    pub fn take(&mut self, call: CallId, key: CallKey) -> bool {
        if self.slots.len() >= self.max_slots {
            return false;
        }
        self.by_key.insert((key.clone(), call));
        self.slots.insert(call, HoldSlot::Open(key));
        true
    }

    pub fn release(&mut self, call: CallId) {
        if let Some(HoldSlot::Open(key)) = self.slots.remove(&call) {
            self.by_key.remove(&(key, call));
        }
    }

    /// With no session, clients at one address may share ids. The oldest call is the likeliest to have timed out.
    pub fn cancel(&mut self, key: &CallKey) -> Option<CallId> {
        let (_, call) = *self.by_key.range((key.clone(), CallId(0))..).next().filter(|(own, _)| own == key)?;
        self.release(call);
        self.slots.insert(call, HoldSlot::Cancelled);
        Some(call)
    }

    pub fn is_cancelled(&self, call: CallId) -> bool {
        matches!(self.slots.get(&call), Some(HoldSlot::Cancelled))
    }
}
