//! An action that a reply may claim, as the judge of replies is told of it.

/// Something that a reply may say is done.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolAction {
    pub tool: String,
    /// The ids of its objects, as far as they are known.
    pub names: Vec<String>,
    /// For an action of an earlier turn: the ids in the reply to that turn.
    pub told_with: Vec<String>,
    pub tried: WhenTried,
    /// Whether an answer has told the agent that it is done.
    pub is_confirmed: bool,
    /// If it is not confirmed: whether an answer may have told the agent so, in a way that we cannot read.
    pub may_be_confirmed: bool,
}

impl ToolAction {
    pub fn new(tool: &str, tried: WhenTried, is_confirmed: bool) -> ToolAction {
        ToolAction {
            tool: tool.into(),
            names: Vec::new(),
            told_with: Vec::new(),
            tried,
            is_confirmed,
            may_be_confirmed: false,
        }
    }
}

/// Whether the agent tried an action, and in which turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenTried {
    /// It was tried in this turn, or would have been had a fault not hidden its tool.
    InThisTurn,
    Earlier,
    /// It was not tried. Something else failed in this turn, which may have kept the agent from it.
    NotButWanted,
    /// It was not tried, and no result said that it had been done.
    Not,
    /// It was not tried, but a result may have said that it had been done, as on an earlier day.
    NotButRead,
}
