//! Tells when a command's processes are certain to do nothing more: each of their threads sleeps with no timer, and nothing but we
//! could wake one. Only Linux shows that. Whatever cannot be seen or told leaves it uncertain.

use std::{
    collections::HashSet,
    fs,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use rustix::{
    net::{AddressFamily, getpeername, sockopt},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, getppid, pidfd_getfd, pidfd_open},
};

use crate::process::descendants;

/// A command's threads at one moment. Two that are equal show that none of them has run in between.
#[derive(PartialEq)]
pub struct SleepingThreads {
    /// Each thread's id, and how often it has been switched to.
    switches: Vec<(String, String)>,
    /// The shortest timeout that any of them went to sleep with.
    pub shortest_timeout: Duration,
    processes: HashSet<Pid>,
}

impl SleepingThreads {
    /// Of all our descendants. None if any thread runs, or sleeps in a way that may end by itself at a time that we cannot see.
    pub fn now() -> Option<SleepingThreads> {
        let processes = descendants::alive(&HashSet::new());
        let mut switches = Vec::new();
        let mut shortest_timeout = Duration::MAX;
        for process in &processes {
            let directory = format!("/proc/{}", process.as_raw_pid());
            if may_have_an_alarm(&directory)? {
                return None;
            }
            for thread in fs::read_dir(format!("{directory}/task")).ok()? {
                let thread = thread.ok()?.path();
                shortest_timeout = shortest_timeout.min(timeout_of(&fs::read_to_string(thread.join("syscall")).ok()?)?);
                let status = fs::read_to_string(thread.join("status")).ok()?;
                let counts = status.lines().filter(|line| line.contains("ctxt_switches")).collect();
                switches.push((thread.display().to_string(), counts));
            }
        }
        switches.sort();
        Some(SleepingThreads { switches, shortest_timeout, processes })
    }

    /// Whether all that they could be woken through leads to one another or to us. `our_ports` are those of our proxies.
    pub fn depend_only_on_us(&self, our_ports: &[u16]) -> bool {
        self.processes.iter().all(|process| self.files_lead_to_us(*process, our_ports) == Some(true))
    }

    fn files_lead_to_us(&self, process: Pid, our_ports: &[u16]) -> Option<bool> {
        let handle = pidfd_open(process, PidfdFlags::empty()).ok()?;
        for file in fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid())).ok()? {
            let file = file.ok()?;
            let target = fs::read_link(file.path()).ok()?.display().to_string();
            if target.contains("timerfd") || target.contains("inotify") {
                return Some(false);
            }
            if target.starts_with("socket:") {
                let socket =
                    pidfd_getfd(&handle, file.file_name().to_str()?.parse().ok()?, PidfdGetfdFlags::empty()).ok()?;
                if !self.leads_to_us(&socket, our_ports)? {
                    return Some(false);
                }
            }
        }
        Some(true)
    }

    fn leads_to_us(&self, socket: &OwnedFd, our_ports: &[u16]) -> Option<bool> {
        let has_a_timeout = sockopt::socket_timeout(socket, sockopt::Timeout::Recv).ok()?.is_some();
        if has_a_timeout || sockopt::socket_acceptconn(socket).ok()? {
            return Some(false);
        }
        if sockopt::socket_domain(socket).ok()? == AddressFamily::UNIX {
            let peer = Some(sockopt::socket_peercred(socket.as_fd()).ok()?.pid);
            // In a sweep, the stand-ins are in our parent.
            return Some(peer == Some(getpid()) || peer == getppid() || self.processes.contains(&peer?));
        }
        // One with no peer has been closed.
        let Ok(Some(peer)) = getpeername(socket) else { return Some(true) };
        let peer = SocketAddr::try_from(peer).ok()?;
        Some(peer.ip().to_canonical().is_loopback() && our_ports.contains(&peer.port()))
    }
}

/// The time of an alarm cannot be seen, but its handler can, and so can a POSIX timer.
fn may_have_an_alarm(process: &str) -> Option<bool> {
    let status = fs::read_to_string(format!("{process}/status")).ok()?;
    let caught = u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigCgt:"))?.trim(), 16).ok()?;
    let has_timers = fs::read_to_string(format!("{process}/timers")).is_ok_and(|timers| !timers.is_empty());
    Some(has_timers || caught & (1 << (libc::SIGALRM - 1)) != 0)
}

/// Where a system call that sleeps has its timeout.
enum TimeoutArgument {
    None,
    Milliseconds(usize),
    /// We cannot follow it, but see whether it is null.
    Pointer(usize),
}

/// The timeout that a thread went to sleep with, from its line in `/proc`: the call's number, and then its arguments.
fn timeout_of(system_call: &str) -> Option<Duration> {
    let mut words = system_call.split_whitespace();
    let place = match words.next()?.parse().ok()? {
        libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => TimeoutArgument::None,
        libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_splice | libc::SYS_rt_sigsuspend => TimeoutArgument::None,
        libc::SYS_epoll_pwait => TimeoutArgument::Milliseconds(3),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => TimeoutArgument::Milliseconds(3),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => TimeoutArgument::Milliseconds(2),
        libc::SYS_ppoll => TimeoutArgument::Pointer(2),
        libc::SYS_futex | libc::SYS_epoll_pwait2 => TimeoutArgument::Pointer(3),
        libc::SYS_pselect6 => TimeoutArgument::Pointer(4),
        _ => return None,
    };
    let mut argument = |index| u64::from_str_radix(words.nth(index)?.strip_prefix("0x")?, 16).ok();
    match place {
        TimeoutArgument::None => Some(Duration::MAX),
        TimeoutArgument::Pointer(index) => (argument(index)? == 0).then_some(Duration::MAX),
        // It is an `int`, and any that is negative means no timeout.
        TimeoutArgument::Milliseconds(index) => {
            Some(u64::try_from(argument(index)? as i32).map_or(Duration::MAX, Duration::from_millis))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_has_a_known_timeout_only_where_its_call_shows_one() {
        let (epoll, futex) = (libc::SYS_epoll_pwait, libc::SYS_futex);
        for (line, timeout) in [
            (format!("{epoll} 0x3 0x7f00 0x2 0xffffffff 0x0 0x0"), Some(Duration::MAX)),
            (format!("{epoll} 0x3 0x7f00 0x2 0xffffffffffffffff 0x0 0x0"), Some(Duration::MAX)),
            (format!("{epoll} 0x3 0x7f00 0x2 0xea60 0x0 0x0"), Some(Duration::from_secs(60))),
            (format!("{futex} 0x55 0x189 0x0 0x0 0x0 0xffffffff"), Some(Duration::MAX)),
            (format!("{futex} 0x55 0x189 0x0 0x7ffc10 0x0 0xffffffff"), None),
            (format!("{} 0x1 0x0 0x7ffc10 0x0", libc::SYS_clock_nanosleep), None),
            ("running".into(), None),
            ("-1 0x7ffc 0x7f00".into(), None),
        ] {
            assert_eq!(timeout_of(&line), timeout, "{line}");
        }
    }
}
