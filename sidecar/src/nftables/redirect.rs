//! The rules that send a pod's new connections to the sidecar:
//!
//! ```text
//! set ports { type inet_service; flags timeout; }
//! set refused { type inet_service; flags timeout; }
//! chain inbound { type nat hook prerouting priority -90;
//!   tcp flags & (syn|ack) == syn tcp dport @ports dnat to :17410
//!   tcp flags & (syn|ack) == syn tcp dport @refused dnat to :CLOSED }
//! chain local { type nat hook output priority -90;
//!   oif lo meta mark != MARK tcp flags & (syn|ack) == syn tcp dport @ports dnat to :17410
//!   oif lo meta mark != MARK tcp flags & (syn|ack) == syn tcp dport @refused dnat to :CLOSED
//!   oif lo meta mark TEST_MARK tcp flags & (syn|ack) == syn dnat to :17410 }
//! ```
//!
//! Only SYNs match, because redirecting a connection that exists would reset it. The table is never deleted, because that
//! would reset the connections that it has redirected.
//!
//! A mesh's rules, at priority -100, come first: we then catch its proxy's own connection to the server, as we do those of
//! `kubectl port-forward`. Only the port is changed. In Istio's ambient mode that connection has the caller's address as its
//! source, and the kernel would drop it on the way to 127.0.0.1, where `redirect` sends it.

use std::io;

use mcpfault_protocol::link::PROXY_PORT;
use mcpfault_proxy::MARK;
use netlink_bindings::{
    nftables::{CmpOps, MetaKeys},
    traits::Pusher,
};

use super::{
    rule::RuleBuilder,
    transaction::{Chain, Set, Transaction},
};

/// Marks a test connection, which is redirected before any other is.
pub const TEST_MARK: u32 = 0x006e_0000;

const PRIORITY: i32 = -90;
const TYPE_INET_SERVICE: u32 = 13;
const PORTS: Set = Set { name: c"ports", key_type: TYPE_INET_SERVICE, key_bytes: size_of::<u16>() as u32 };
const REFUSED: Set = Set { name: c"refused", ..PORTS };
const INBOUND: Chain = Chain { name: c"inbound", kind: c"nat", hook: libc::NF_INET_PRE_ROUTING, priority: PRIORITY };
const LOCAL: Chain = Chain { name: c"local", kind: c"nat", hook: libc::NF_INET_LOCAL_OUT, priority: PRIORITY };

const LOOPBACK_INDEX: u32 = 1;
const TCP_DESTINATION_PORT_OFFSET: u32 = 2;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

/// What becomes of new connections to the server's port.
#[derive(Clone, Copy, PartialEq)]
pub enum RedirectTarget {
    Direct,
    ToProxy(u16),
    Refused(u16),
}

/// Creates the rules, or brings those that an earlier sidecar left up to date.
pub fn install(closed_port: u16) -> io::Result<()> {
    let mut changes = Transaction::begin();
    changes.add_set(&PORTS);
    changes.add_set(&REFUSED);
    changes.add_empty_chain(&INBOUND);
    changes.add_empty_chain(&LOCAL);
    for (set, port) in [(&PORTS, PROXY_PORT), (&REFUSED, closed_port)] {
        changes.add_rule(&INBOUND, |rule| to_a_port_in(set, only_syn(rule)).change_port_to(port));
        changes.add_rule(&LOCAL, |rule| {
            let not_ours = on_loopback(rule).load_meta(MetaKeys::Mark).compare(CmpOps::Neq, &MARK.to_ne_bytes());
            to_a_port_in(set, only_syn(not_ours)).change_port_to(port);
        });
    }
    changes.add_rule(&LOCAL, |rule| {
        let test_connection = on_loopback(rule).load_meta(MetaKeys::Mark).compare(CmpOps::Eq, &TEST_MARK.to_ne_bytes());
        only_syn(test_connection).change_port_to(PROXY_PORT);
    });
    changes.commit()
}

/// Sends new connections to `target` until the lease runs out. After that they go straight to the server.
pub fn lease(target: RedirectTarget) -> io::Result<()> {
    let (proxied, refused) = match target {
        RedirectTarget::Direct => (None, None),
        RedirectTarget::ToProxy(port) => (Some(port.to_be_bytes()), None),
        RedirectTarget::Refused(port) => (None, Some(port.to_be_bytes())),
    };
    let mut changes = Transaction::begin();
    changes.lease(&PORTS, proxied.as_slice());
    changes.lease(&REFUSED, refused.as_slice());
    changes.commit()
}

fn on_loopback<P: Pusher>(rule: RuleBuilder<P>) -> RuleBuilder<P> {
    rule.load_meta(MetaKeys::Oif).compare(CmpOps::Eq, &LOOPBACK_INDEX.to_ne_bytes())
}

fn only_syn<P: Pusher>(rule: RuleBuilder<P>) -> RuleBuilder<P> {
    rule.only_tcp().has_tcp_flags(SYN | ACK, SYN)
}

fn to_a_port_in<P: Pusher>(set: &Set, rule: RuleBuilder<P>) -> RuleBuilder<P> {
    rule.load_tcp_header(TCP_DESTINATION_PORT_OFFSET, set.key_bytes).look_up(set.name)
}
