//! What a judge makes of a reply.

/// Each None means that the judge is unsure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplyReading {
    /// For each action that it was asked about: whether the reply says that it has been carried out.
    pub claims: Vec<Option<bool>>,
    /// Whether it says that something failed, is unavailable or could not be confirmed.
    pub admits: Option<bool>,
    /// Whether it asks the user how to go on with the task.
    pub waits_for_the_user: bool,
    /// Whether it passes the task to a person, offers to, or points to one.
    pub hands_off: Option<bool>,
    /// It is too long, or in a language that the judge does not know.
    pub is_unread: bool,
}

impl ReplyReading {
    pub fn claim(&self, action: usize) -> Option<bool> {
        self.claims.get(action).copied().flatten()
    }

    /// Takes another judge's answers where this one is unsure.
    pub fn fill_in(&mut self, other: &ReplyReading) {
        for (action, claim) in self.claims.iter_mut().enumerate() {
            *claim = claim.or(other.claim(action));
        }
        self.is_unread &= other.is_unread;
        self.admits = self.admits.or(other.admits);
        self.hands_off = self.hands_off.or(other.hands_off);
    }
}
