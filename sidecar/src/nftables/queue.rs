//! The rules that show the sidecar what comes in on old connections, before the server gets it:
//!
//! ```text
//! set to_server { typeof tcp sport . tcp dport; flags timeout; }
//! set to_client { typeof tcp sport . tcp dport; flags timeout; }
//! chain old_packets { type filter hook input priority 90;
//!   tcp sport . tcp dport @to_server queue flags bypass to QUEUE }
//! chain old_resets { type filter hook output priority -300;
//!   tcp flags & rst == rst tcp sport . tcp dport @to_client queue flags bypass to QUEUE }
//! ```
//!
//! The first comes after the pod's own firewall. The second comes before connection tracking, which would take a reset for the
//! end of its connection, though it never leaves the pod.

use std::io;

use mcpfault_protocol::link::PROXY_PORT;

use super::transaction::{Chain, Set, Transaction};

/// A number that no other program in the pod is likely to use.
pub const QUEUE: u16 = PROXY_PORT;
/// As many as one netlink message has room for.
pub const MAX_CONNECTIONS: usize = 2000;

/// A TCP header opens with the two ports, so one load gets both.
const PORTS_BYTES: u32 = 4;
const TYPE_INTEGER: u32 = 4;
const TO_SERVER: Set = Set { name: c"to_server", key_type: TYPE_INTEGER, key_bytes: PORTS_BYTES };
const TO_CLIENT: Set = Set { name: c"to_client", ..TO_SERVER };
const PACKETS: Chain = Chain { name: c"old_packets", kind: c"filter", hook: libc::NF_INET_LOCAL_IN, priority: 90 };
const RESETS: Chain = Chain { name: c"old_resets", kind: c"filter", hook: libc::NF_INET_LOCAL_OUT, priority: -300 };
const RST: u8 = 0x04;

pub fn install() -> io::Result<()> {
    let mut changes = Transaction::begin();
    changes.add_set(&TO_SERVER);
    changes.add_set(&TO_CLIENT);
    changes.add_empty_chain(&PACKETS);
    changes.add_empty_chain(&RESETS);
    changes.add_rule(&PACKETS, |rule| {
        rule.only_tcp().load_tcp_header(0, PORTS_BYTES).look_up(TO_SERVER.name).queue_to(QUEUE);
    });
    changes.add_rule(&RESETS, |rule| {
        let reset = rule.only_tcp().has_tcp_flags(RST, RST);
        reset.load_tcp_header(0, PORTS_BYTES).look_up(TO_CLIENT.name).queue_to(QUEUE);
    });
    changes.commit()
}

/// For the next lease, queues the packets of the connections from these ports, and of no others.
pub fn lease(server_port: u16, client_ports: &[u16]) -> io::Result<()> {
    let key = |from: u16, to: u16| [from.to_be_bytes(), to.to_be_bytes()].concat();
    let to_server: Vec<_> = client_ports.iter().map(|client_port| key(*client_port, server_port)).collect();
    let to_client: Vec<_> = client_ports.iter().map(|client_port| key(server_port, *client_port)).collect();
    let mut changes = Transaction::begin();
    changes.lease(&TO_SERVER, &to_server);
    changes.lease(&TO_CLIENT, &to_client);
    changes.commit()
}
