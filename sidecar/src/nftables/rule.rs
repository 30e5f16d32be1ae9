//! Writes one rule.

use std::ffi::CStr;

use netlink_bindings::{
    nftables::{CmpOps, MetaKeys, PayloadBase, PushExprListAttrs, Registers},
    traits::Pusher,
    utils::push_header,
};

/// Each expression of a rule leaves its value here for the next.
const REGISTER: u32 = Registers::Reg1 as u32;
const TCP_FLAGS_OFFSET: u32 = 13;
const FLAGS_BYTES: u32 = size_of::<u8>() as u32;

// From linux/netfilter/nf_tables.h. The library misnumbers a lookup's register.
const NFTA_LOOKUP_SREG: u16 = 2;
const NFT_NAT_DNAT: u32 = 1;

// For `xt_NFQ_info_v3`, in linux/netfilter/xt_NFQUEUE.h.
const NFQUEUE_REVISION: u32 = 3;
const ONE_QUEUE: u16 = 1;
const NFQ_FLAG_BYPASS: u16 = 1;
const PADDING: [u8; 2] = [0; 2];

/// A rule's expressions. The first comparison or lookup that fails ends it.
pub struct RuleBuilder<P: Pusher>(pub PushExprListAttrs<P>);

impl<P: Pusher> RuleBuilder<P> {
    pub fn load_meta(self, key: MetaKeys) -> Self {
        let meta = self.0.nested_elem().nested_data_meta().push_dreg(REGISTER).push_key(key as u32);
        RuleBuilder(meta.end_nested().end_nested())
    }

    pub fn load_tcp_header(self, offset: u32, bytes: u32) -> Self {
        let payload = self.0.nested_elem().nested_data_payload().push_dreg(REGISTER);
        let payload = payload.push_base(PayloadBase::TransportHeader as u32).push_offset(offset).push_len(bytes);
        RuleBuilder(payload.end_nested().end_nested())
    }

    fn mask(self, bits: u8) -> Self {
        let bitwise = self.0.nested_elem().nested_data_bitwise();
        let bitwise = bitwise.push_sreg(REGISTER).push_dreg(REGISTER).push_len(FLAGS_BYTES);
        let bitwise = bitwise.nested_mask().push_value(&[bits]).end_nested();
        let bitwise = bitwise.nested_xor().push_value(&[0]).end_nested();
        RuleBuilder(bitwise.end_nested().end_nested())
    }

    pub fn compare(self, operator: CmpOps, value: &[u8]) -> Self {
        let comparison = self.0.nested_elem().nested_data_cmp().push_sreg(REGISTER).push_op(operator as u32);
        let comparison = comparison.nested_data().push_value(value).end_nested();
        RuleBuilder(comparison.end_nested().end_nested())
    }

    pub fn look_up(self, set: &CStr) -> Self {
        let mut lookup = self.0.nested_elem().nested_data_lookup().push_set(set);
        push_attribute(&mut lookup, NFTA_LOOKUP_SREG, &REGISTER.to_be_bytes());
        RuleBuilder(lookup.end_nested().end_nested())
    }

    pub fn only_tcp(self) -> Self {
        self.load_meta(MetaKeys::L4Proto).compare(CmpOps::Eq, &[libc::IPPROTO_TCP as u8])
    }

    /// Of the flags in `among`, just those in `set` are set.
    pub fn has_tcp_flags(self, among: u8, set: u8) -> Self {
        self.load_tcp_header(TCP_FLAGS_OFFSET, FLAGS_BYTES).mask(among).compare(CmpOps::Eq, &[set])
    }

    /// Has the packet wait for a verdict from the program that holds this queue. If none does, the packet goes on.
    ///
    /// This is iptables' target, which more kernels have than nftables' own.
    pub fn queue_to(self, queue: u16) {
        let settings = [queue, ONE_QUEUE, NFQ_FLAG_BYPASS].map(u16::to_ne_bytes).concat();
        let target = self.0.nested_elem().nested_data_target().push_name(c"NFQUEUE").push_rev(NFQUEUE_REVISION);
        target.push_info(&[&settings[..], &PADDING].concat()).end_nested().end_nested().end_nested();
    }

    /// Leaves the address as it is.
    pub fn change_port_to(self, port: u16) {
        let immediate = self.0.nested_elem().nested_data_immediate().push_dreg(REGISTER);
        let immediate = immediate.nested_data().push_value(&port.to_be_bytes()).end_nested();
        let mut expressions = immediate.end_nested().end_nested();
        // Older kernels have no form for both families. Each of these passes over a packet of the other.
        for family in [libc::NFPROTO_IPV4, libc::NFPROTO_IPV6] {
            let nat = expressions.nested_elem().nested_data_nat().push_type(NFT_NAT_DNAT).push_family(family as u32);
            expressions = nat.push_reg_proto_min(REGISTER).end_nested().end_nested();
        }
        expressions.end_nested();
    }
}

pub fn push_attribute(attributes: &mut impl Pusher, kind: u16, value: &[u8]) {
    push_header(attributes.as_vec_mut(), kind, value.len() as u16);
    attributes.as_vec_mut().extend(value);
}
