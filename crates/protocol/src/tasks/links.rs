//! Finds the task whose latest answer a request goes on from.

use std::collections::{BTreeSet, HashMap};

use hashlink::{LinkedHashMap, LruCache};

use super::TaskId;
use crate::digest::Digest;

/// Past this many, the task that has waited longest is forgotten.
const MAX_TASKS: usize = 10_000;

pub struct TaskLinks {
    /// The tasks that wait for their next request, by each key of their latest answers.
    waiting: HashMap<Digest, BTreeSet<TaskId>>,
    keys_of: LinkedHashMap<TaskId, Vec<Digest>>,
    /// The task that last went on from each key, since a request may be sent again.
    continued: LruCache<Digest, TaskId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TaskLink {
    pub task: TaskId,
    /// False if another task has had the very same messages, so that it could be either.
    pub is_sure: bool,
}

impl Default for TaskLinks {
    fn default() -> TaskLinks {
        TaskLinks { waiting: HashMap::new(), keys_of: LinkedHashMap::new(), continued: LruCache::new(MAX_TASKS) }
    }
}

impl TaskLinks {
    /// Has a task wait for the request that goes on from its answer.
    pub fn wait(&mut self, task: TaskId, known_as: &[Digest]) {
        self.forget(task);
        for key in known_as {
            self.waiting.entry(*key).or_default().insert(task);
        }
        self.keys_of.insert(task, known_as.to_vec());
        if self.keys_of.len() > MAX_TASKS
            && let Some((oldest, _)) = self.keys_of.front()
        {
            self.forget(*oldest);
        }
    }

    /// The waiting task that a request goes on with. Of several that fit, it is the one that began last.
    pub fn take_waiting(&mut self, follows: &[Digest]) -> Option<TaskLink> {
        let fitting = follows.iter().filter_map(|key| self.waiting.get(key)).min_by_key(|tasks| tasks.len())?;
        let link = TaskLink { task: *fitting.last()?, is_sure: fitting.len() == 1 };
        self.forget(link.task);
        self.continued.insert(*follows.first()?, link.task);
        Some(link)
    }

    /// The task that has gone on from the same answer before.
    pub fn continued_before(&mut self, follows: &[Digest]) -> Option<TaskId> {
        self.continued.get(follows.first()?).copied()
    }

    pub fn forget(&mut self, task: TaskId) {
        for key in self.keys_of.remove(&task).into_iter().flatten() {
            let Some(tasks) = self.waiting.get_mut(&key) else { continue };
            if tasks.remove(&task) && tasks.is_empty() {
                self.waiting.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_that_fits_fewest_tasks_decides() {
        let [same_id, first_messages, second_messages] = [1, 2, 3].map(Digest);
        let mut links = TaskLinks::default();
        links.wait(7, &[same_id, first_messages]);
        links.wait(8, &[same_id, second_messages]);
        assert_eq!(links.take_waiting(&[same_id, first_messages]), Some(TaskLink { task: 7, is_sure: true }));
        assert_eq!(links.take_waiting(&[first_messages]), None);
        assert_eq!(links.continued_before(&[same_id, first_messages]), Some(7));
    }

    #[test]
    fn of_two_tasks_with_the_same_messages_neither_is_sure() {
        let mut links = TaskLinks::default();
        links.wait(7, &[Digest(1)]);
        links.wait(8, &[Digest(1)]);
        assert_eq!(links.take_waiting(&[Digest(1)]), Some(TaskLink { task: 8, is_sure: false }));
    }
}
