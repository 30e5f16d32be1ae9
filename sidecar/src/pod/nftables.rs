//! The rules that send a pod's new connections to the sidecar:
//!
//! ```text
//! table inet mcpfault {
//!   set ports { type inet_service; flags timeout; }
//!   chain inbound { type nat hook prerouting priority -90;
//!     tcp flags & (syn|ack) == syn tcp dport @ports redirect to :17410 }
//!   chain local { type nat hook output priority -90;
//!     oif lo meta mark != MARK tcp flags & (syn|ack) == syn tcp dport @ports redirect to :17410 }
//! }
//! ```
//!
//! The port stays in the set for only [`LEASE`], so the kernel itself lets go if the sidecar dies. Only SYNs match,
//! because redirecting a connection that exists would reset it. The table is never deleted, because that would reset the
//! connections that it has redirected. A mesh's rules, at priority -100, come first: we then catch its proxy's own
//! connection to the server, as we do those of `kubectl port-forward`.

use std::{ffi::CStr, io, time::Duration};

use mcpfault_protocol::link::PROXY_PORT;
use mcpfault_proxy::MARK;
use netlink_bindings::{
    nftables::{
        Chained, ChainedFinal, CmpOps, MetaKeys, Nfgenmsg, PayloadBase, PushExprListAttrs, Registers, SetFlags,
    },
    traits::Pusher,
    utils::{finalize_nested_header, push_header, push_nested_header},
};

use super::netlink;

pub const LEASE: Duration = Duration::from_secs(3);
const TABLE: &CStr = c"mcpfault";
const SET: &CStr = c"ports";
const PRIORITY: i32 = -90;
/// How `nft` is to show the set's keys: as ports.
const TYPE_INET_SERVICE: u32 = 13;
const LOOPBACK_INDEX: u32 = 1;
/// Each expression of a rule leaves its value here for the next.
const REGISTER: u32 = Registers::Reg1 as u32;

const TCP_DESTINATION_PORT_OFFSET: u32 = 2;
const TCP_FLAGS_OFFSET: u32 = 13;
const PORT_BYTES: u32 = size_of::<u16>() as u32;
const FLAGS_BYTES: u32 = size_of::<u8>() as u32;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

// From linux/netfilter/nf_tables.h. The library has no `redir`, misnumbers a lookup's register, and writes a timeout in
// the host's byte order.
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_LOOKUP_SREG: u16 = 2;
const NFTA_REDIR_REG_PROTO_MIN: u16 = 1;
const NFTA_SET_ELEM_TIMEOUT: u16 = 4;

#[derive(Clone, Copy)]
enum Chain {
    Inbound,
    Local,
}

/// Creates the table, or brings one that an earlier sidecar left up to date.
pub fn install() -> io::Result<()> {
    let mut changes = begin();
    changes.request().set_create().op_newtable_do(&inet()).encode().push_name(TABLE);
    changes
        .request()
        .set_create()
        .op_newset_do(&inet())
        .encode()
        .push_table(TABLE)
        .push_name(SET)
        .push_flags(SetFlags::Timeout as u32)
        .push_key_type(TYPE_INET_SERVICE)
        .push_key_len(PORT_BYTES)
        // The kernel wants one, though nothing here refers to it.
        .push_id(1);
    replace_chain(&mut changes, Chain::Inbound);
    replace_chain(&mut changes, Chain::Local);
    netlink::commit(&end(changes))
}

/// Redirects this port for the next [`LEASE`] or, given none, stops redirecting now.
pub fn lease(port: Option<u16>) -> io::Result<()> {
    netlink::commit(&lease_transaction(port))
}

/// The set is emptied and filled in one transaction, since older kernels do not renew an element that is added again.
fn lease_transaction(port: Option<u16>) -> ChainedFinal<'static> {
    let mut changes = begin();
    changes.request().op_delsetelem_do(&inet()).encode().push_table(TABLE).push_set(SET);
    if let Some(port) = port {
        let mut add = changes.request().set_create().op_newsetelem_do(&inet());
        let elements = add.encode().push_table(TABLE).push_set(SET).nested_elements();
        let mut element = elements.nested_elem().nested_key().push_value(&port.to_be_bytes()).end_nested();
        push_attribute(&mut element, NFTA_SET_ELEM_TIMEOUT, &(LEASE.as_millis() as u64).to_be_bytes());
        element.end_nested().end_nested();
    }
    end(changes)
}

fn replace_chain(changes: &mut Chained, chain: Chain) {
    let (name, hook) = match chain {
        Chain::Inbound => (c"inbound", libc::NF_INET_PRE_ROUTING),
        Chain::Local => (c"local", libc::NF_INET_LOCAL_OUT),
    };
    changes
        .request()
        .set_create()
        .op_newchain_do(&inet())
        .encode()
        .push_table(TABLE)
        .push_name(name)
        .nested_hook()
        .push_num(hook as u32)
        .push_priority(PRIORITY)
        .end_nested()
        .push_type(c"nat");
    changes.request().op_delrule_do(&inet()).encode().push_table(TABLE).push_chain(name);

    let mut add = changes.request().set_create().set_append().op_newrule_do(&inet());
    let rule = Rule(add.encode().push_table(TABLE).push_chain(name).nested_expressions());
    let rule = match chain {
        Chain::Inbound => rule,
        Chain::Local => rule
            .load_meta(MetaKeys::Oif)
            .compare(CmpOps::Eq, &LOOPBACK_INDEX.to_ne_bytes())
            .load_meta(MetaKeys::Mark)
            .compare(CmpOps::Neq, &MARK.to_ne_bytes()),
    };
    rule.load_meta(MetaKeys::L4Proto)
        .compare(CmpOps::Eq, &[libc::IPPROTO_TCP as u8])
        .load_tcp_header(TCP_FLAGS_OFFSET, FLAGS_BYTES)
        .mask(SYN | ACK)
        .compare(CmpOps::Eq, &[SYN])
        .load_tcp_header(TCP_DESTINATION_PORT_OFFSET, PORT_BYTES)
        .look_up(SET)
        .redirect_to(PROXY_PORT);
}

/// A rule's expressions. The first comparison or lookup that fails ends it.
struct Rule<P: Pusher>(PushExprListAttrs<P>);

impl<P: Pusher> Rule<P> {
    fn load_meta(self, key: MetaKeys) -> Self {
        let meta = self.0.nested_elem().nested_data_meta().push_dreg(REGISTER).push_key(key as u32);
        Rule(meta.end_nested().end_nested())
    }

    fn load_tcp_header(self, offset: u32, bytes: u32) -> Self {
        let payload = self.0.nested_elem().nested_data_payload().push_dreg(REGISTER);
        let payload = payload.push_base(PayloadBase::TransportHeader as u32).push_offset(offset).push_len(bytes);
        Rule(payload.end_nested().end_nested())
    }

    fn mask(self, bits: u8) -> Self {
        let bitwise = self.0.nested_elem().nested_data_bitwise();
        let bitwise = bitwise.push_sreg(REGISTER).push_dreg(REGISTER).push_len(FLAGS_BYTES);
        let bitwise = bitwise.nested_mask().push_value(&[bits]).end_nested();
        let bitwise = bitwise.nested_xor().push_value(&[0]).end_nested();
        Rule(bitwise.end_nested().end_nested())
    }

    fn compare(self, operator: CmpOps, value: &[u8]) -> Self {
        let comparison = self.0.nested_elem().nested_data_cmp().push_sreg(REGISTER).push_op(operator as u32);
        let comparison = comparison.nested_data().push_value(value).end_nested();
        Rule(comparison.end_nested().end_nested())
    }

    fn look_up(self, set: &CStr) -> Self {
        let mut lookup = self.0.nested_elem().nested_data_lookup().push_set(set);
        push_attribute(&mut lookup, NFTA_LOOKUP_SREG, &REGISTER.to_be_bytes());
        Rule(lookup.end_nested().end_nested())
    }

    fn redirect_to(self, port: u16) {
        let immediate = self.0.nested_elem().nested_data_immediate().push_dreg(REGISTER);
        let immediate = immediate.nested_data().push_value(&port.to_be_bytes()).end_nested();
        let expressions = immediate.end_nested().end_nested();

        let mut redirect = expressions.nested_elem().push_name(c"redir");
        let data = push_nested_header(redirect.as_vec_mut(), NFTA_EXPR_DATA);
        push_attribute(&mut redirect, NFTA_REDIR_REG_PROTO_MIN, &REGISTER.to_be_bytes());
        finalize_nested_header(redirect.as_vec_mut(), data);
        redirect.end_nested().end_nested();
    }
}

fn push_attribute(attributes: &mut impl Pusher, kind: u16, value: &[u8]) {
    push_header(attributes.as_vec_mut(), kind, value.len() as u16);
    attributes.as_vec_mut().extend(value);
}

/// The header of a change to a table for both IPv4 and IPv6.
fn inet() -> Nfgenmsg {
    Nfgenmsg { nfgen_family: libc::NFPROTO_INET as u8, ..Nfgenmsg::default() }
}

/// The header of the messages that open and close a transaction.
fn marker() -> Nfgenmsg {
    let mut header = Nfgenmsg::default();
    header.set_res_id(libc::NFNL_SUBSYS_NFTABLES as u16);
    header
}

fn begin() -> Chained<'static> {
    let mut changes = Chained::new(netlink::FIRST_SEQ);
    changes.request().op_batch_begin_do(&marker());
    changes
}

fn end(mut changes: Chained<'static>) -> ChainedFinal<'static> {
    changes.request().op_batch_end_do(&marker());
    changes.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In the other byte order it would be millions of years, and the kernel would never let go.
    #[test]
    fn a_lease_is_three_seconds_in_network_byte_order() {
        let timeout = [&12u16.to_ne_bytes()[..], &4u16.to_ne_bytes(), &[0, 0, 0, 0, 0, 0, 0x0b, 0xb8]].concat();
        let has_timeout = |port| lease_transaction(port).buf().windows(timeout.len()).any(|bytes| bytes == timeout);
        assert!(has_timeout(Some(8080)));
        assert!(!has_timeout(None));
    }
}
