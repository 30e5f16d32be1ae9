//! Finds the processes that descend from this one, even those that have left their parent, group or session.

use std::collections::{HashMap, HashSet};

use rustix::process::Pid;
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// Has a process whose parent exits become our child, so that it can still be found. Only Linux can do that.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Those that are alive, but for the `spared` and their own descendants.
pub fn alive(spared: &HashSet<Pid>) -> HashSet<Pid> {
    if !has_children() {
        return HashSet::new();
    }
    let Ok(mut system) = System::new() else { return HashSet::new() };
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    let to_pid = |id: sysinfo::Pid| Pid::from_raw(id.as_u32().try_into().ok()?);
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for process in system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie) {
        if let Some((parent, pid)) = process.parent().and_then(to_pid).zip(to_pid(process.pid())) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = HashSet::new();
    let mut parents = vec![rustix::process::getpid()];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).into_iter().flatten().filter(|child| !spared.contains(child)) {
            found.insert(child);
            parents.push(child);
        }
    }
    found
}

/// It spares a look at every process of the machine.
fn has_children() -> bool {
    use rustix::process::{WaitId, WaitIdOptions, waitid};
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}
