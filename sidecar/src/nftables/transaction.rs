//! Changes to our one table, which the kernel makes all together or not at all.

use std::{ffi::CStr, io, time::Duration};

use netlink_bindings::nftables::{Chained, ChainedFinal, Nfgenmsg, PushRuleAttrs, SetFlags};

use super::rule::{RuleBuilder, push_attribute};
use crate::netlink;

/// How long an element stays in a set.
pub const LEASE: Duration = Duration::from_secs(3);
const TABLE: &CStr = c"mcpfault";
/// From linux/netfilter/nf_tables.h. The library writes a timeout in the host's byte order.
const NFTA_SET_ELEM_TIMEOUT: u16 = 4;

pub struct Set {
    pub name: &'static CStr,
    /// How `nft` is to show its keys.
    pub key_type: u32,
    pub key_bytes: u32,
}

pub struct Chain {
    pub name: &'static CStr,
    pub kind: &'static CStr,
    pub hook: i32,
    pub priority: i32,
}

pub struct Transaction(Chained<'static>);

impl Transaction {
    pub fn begin() -> Transaction {
        let mut changes = Chained::new(netlink::FIRST_SEQ);
        changes.request().op_batch_begin_do(&marker());
        Transaction(changes)
    }

    /// Makes the table too. Either may be there already.
    pub fn add_set(&mut self, set: &Set) {
        self.0.request().set_create().op_newtable_do(&inet()).encode().push_name(TABLE);
        self.0
            .request()
            .set_create()
            .op_newset_do(&inet())
            .encode()
            .push_table(TABLE)
            .push_name(set.name)
            .push_flags(SetFlags::Timeout as u32)
            .push_key_type(set.key_type)
            .push_key_len(set.key_bytes)
            // The kernel wants one, though nothing here refers to it.
            .push_id(1);
    }

    /// Takes out any rules that an earlier sidecar left in it.
    pub fn add_empty_chain(&mut self, chain: &Chain) {
        self.0
            .request()
            .set_create()
            .op_newchain_do(&inet())
            .encode()
            .push_table(TABLE)
            .push_name(chain.name)
            .nested_hook()
            .push_num(chain.hook as u32)
            .push_priority(chain.priority)
            .end_nested()
            .push_type(chain.kind);
        self.0.request().op_delrule_do(&inet()).encode().push_table(TABLE).push_chain(chain.name);
    }

    pub fn add_rule(&mut self, chain: &Chain, write: impl FnOnce(RuleBuilder<PushRuleAttrs<&mut Vec<u8>>>)) {
        let mut add = self.0.request().set_create().set_append().op_newrule_do(&inet());
        write(RuleBuilder(add.encode().push_table(TABLE).push_chain(chain.name).nested_expressions()));
    }

    /// Has the set hold just these keys, for the next [`LEASE`]. It is emptied and filled, since older kernels do not renew
    /// an element that is added again.
    pub fn lease(&mut self, set: &Set, keys: &[impl AsRef<[u8]>]) {
        self.0.request().op_delsetelem_do(&inet()).encode().push_table(TABLE).push_set(set.name);
        if keys.is_empty() {
            return;
        }
        let mut add = self.0.request().set_create().op_newsetelem_do(&inet());
        let mut elements = add.encode().push_table(TABLE).push_set(set.name).nested_elements();
        for key in keys {
            let mut element = elements.nested_elem().nested_key().push_value(key.as_ref()).end_nested();
            push_attribute(&mut element, NFTA_SET_ELEM_TIMEOUT, &(LEASE.as_millis() as u64).to_be_bytes());
            elements = element.end_nested();
        }
        elements.end_nested();
    }

    pub fn commit(self) -> io::Result<()> {
        netlink::commit(&self.end())
    }

    fn end(mut self) -> ChainedFinal<'static> {
        self.0.request().op_batch_end_do(&marker());
        self.0.finalize()
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// In the other byte order it would be millions of years, and the kernel would never let go.
    #[test]
    fn a_lease_is_three_seconds_in_network_byte_order() {
        let timeout = [&12u16.to_ne_bytes()[..], &4u16.to_ne_bytes(), &[0, 0, 0, 0, 0, 0, 0x0b, 0xb8]].concat();
        let has_timeout = |keys: &[[u8; 2]]| {
            let mut changes = Transaction::begin();
            changes.lease(&Set { name: c"ports", key_type: 0, key_bytes: 2 }, keys);
            changes.end().buf().windows(timeout.len()).any(|bytes| bytes == timeout)
        };
        assert!(has_timeout(&[[0, 80]]));
        assert!(!has_timeout(&[]));
    }
}
