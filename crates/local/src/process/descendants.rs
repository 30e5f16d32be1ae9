//! Finds the processes that descend from this one, even those that have left their parent, group or session.

use std::collections::{HashMap, HashSet};

use rustix::process::Pid;
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// Has a process whose parent exits become our child, so that it can still be found. Only Linux can do that.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Our live descendants, without the `excluded` processes and their descendants.
pub fn alive(excluded: &HashSet<Pid>) -> HashSet<Pid> {
    if !has_children() {
        return HashSet::new();
    }
    ProcessTree::alive().descendants(&[rustix::process::getpid()], excluded)
}

/// The machine's processes, by their parents.
#[derive(Default)]
pub struct ProcessTree(HashMap<Option<Pid>, Vec<Pid>>);

impl ProcessTree {
    pub fn alive() -> ProcessTree {
        let mut processes = ProcessTree::default();
        let Ok(mut system) = System::new() else { return processes };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
        let to_pid = |id: sysinfo::Pid| Pid::from_raw(id.as_u32().try_into().ok()?);
        for process in system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie) {
            processes.0.entry(process.parent().and_then(to_pid)).or_default().extend(to_pid(process.pid()));
        }
        processes
    }

    pub fn all(&self) -> impl Iterator<Item = Pid> {
        self.0.values().flatten().copied()
    }

    /// The descendants of `ancestors`, without the `excluded` processes and their descendants.
    pub fn descendants(mut self, ancestors: &[Pid], excluded: &HashSet<Pid>) -> HashSet<Pid> {
        let mut found = HashSet::new();
        let mut parents = ancestors.to_vec();
        while let Some(parent) = parents.pop() {
            let children = self.0.remove(&Some(parent)).unwrap_or_default();
            for child in children {
                if !excluded.contains(&child) {
                    found.insert(child);
                    parents.push(child);
                }
            }
        }
        found
    }
}

/// This is much cheaper than listing every process of the machine.
fn has_children() -> bool {
    use rustix::process::{WaitId, WaitIdOptions, waitid};
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}
