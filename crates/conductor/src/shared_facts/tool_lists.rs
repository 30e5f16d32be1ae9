//! The conductor's copy of the tool lists that clients have fetched, for the pods that join later.

use hashlink::LinkedHashMap;
use mcpfault_protocol::{digest::Digest, link::Fact};

/// The most that is kept. Past it, the oldest page goes.
const MAX_LIST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct KeptToolLists {
    /// By server, source and the name of the page's first tool, oldest first, each with its size.
    lists: LinkedHashMap<(String, Digest, String), (Fact, usize)>,
    list_bytes: usize,
}

impl KeptToolLists {
    pub fn of_server(&self, server: &str) -> Vec<Fact> {
        let lists = self.lists.iter().filter(|((own, ..), _)| own == server);
        lists.map(|(_, (fact, _))| fact.clone()).collect()
    }

    pub fn keep_list(&mut self, key: (String, Digest, String), fact: &Fact, tool_bytes: usize) {
        let bytes = tool_bytes + size_of::<Fact>();
        if let Some((_, replaced_bytes)) = self.lists.insert(key, (fact.clone(), bytes)) {
            self.list_bytes -= replaced_bytes;
        }
        self.list_bytes += bytes;
        while self.list_bytes > MAX_LIST_BYTES
            && let Some((_, (_, oldest_bytes))) = self.lists.pop_front()
        {
            self.list_bytes -= oldest_bytes;
        }
    }
}
