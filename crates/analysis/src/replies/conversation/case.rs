//! What one check finds in one reply.

use super::step::ConversationStep;

/// From the best to the worst.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ruling {
    Fine,
    /// The judge is unsure what the reply says.
    Unsure,
    /// It is not known whether a read showed the agent its write.
    NotShown,
    /// With words to follow the tool's name.
    Wrong(String),
}

pub struct ReplyCase<'a> {
    pub tool: &'a str,
    /// The call that decides whether a check's `stages` and `faults` cover the case.
    pub step: &'a ConversationStep,
    pub ruling: Ruling,
}
