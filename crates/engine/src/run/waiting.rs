//! Calls or background requests that wait for an event, each at most until a deadline.

use std::collections::BTreeSet;

use mcpfault_protocol::time::Time;
use rustc_hash::FxHashMap;

use crate::action::CallId;

/// For what waits as long as it takes.
pub const NO_DEADLINE: Time = Time::MAX;

pub struct WaitList<T> {
    items: FxHashMap<CallId, (T, Time)>,
    deadlines: BTreeSet<(Time, CallId)>,
}

impl<T> Default for WaitList<T> {
    fn default() -> Self {
        WaitList { items: FxHashMap::default(), deadlines: BTreeSet::new() }
    }
}

impl<T> WaitList<T> {
    pub fn put(&mut self, id: CallId, item: T, deadline: Time) {
        if deadline != NO_DEADLINE {
            self.deadlines.insert((deadline, id));
        }
        self.items.insert(id, (item, deadline));
    }

    pub fn take(&mut self, id: CallId) -> Option<T> {
        let (item, deadline) = self.items.remove(&id)?;
        if deadline != NO_DEADLINE {
            self.deadlines.remove(&(deadline, id));
        }
        Some(item)
    }

    /// Leaves it where it is unless it passes the test, since an answer may come after its asker has moved on.
    pub fn take_if(&mut self, id: CallId, test: impl FnOnce(&T) -> bool) -> Option<T> {
        if test(&self.items.get(&id)?.0) { self.take(id) } else { None }
    }

    /// The one whose deadline passed first.
    pub fn take_due(&mut self, now: Time) -> Option<(CallId, T)> {
        let (_, id) = *self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        Some((id, self.take(id)?))
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut T> {
        self.items.get_mut(&id).map(|(item, _)| item)
    }

    pub fn contains(&self, id: CallId) -> bool {
        self.items.contains_key(&id)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        self.items.values().any(|(item, _)| test(item))
    }

    /// Oldest first.
    pub fn ids_where(&mut self, test: impl Fn(&mut T) -> bool) -> Vec<CallId> {
        let mut ids: Vec<CallId> =
            self.items.iter_mut().filter_map(|(id, (item, _))| test(item).then_some(*id)).collect();
        ids.sort_unstable();
        ids
    }

    pub fn next_deadline(&self) -> Time {
        self.deadlines.first().map_or(NO_DEADLINE, |(deadline, _)| *deadline)
    }
}
