//! Whether a later call would do an earlier one's work a second time.

use mcpfault_protocol::{
    record::Call,
    sameness::{self, Repetition, Sameness},
};

#[derive(Clone, Copy)]
pub struct Likeness {
    /// Whether the checks take the two for one write.
    pub sameness: Sameness,
    /// Whether the guard would take the later call for a repeat.
    pub repetition: Repetition,
    /// It is alike, and its text has the very same words.
    pub adds_no_word: bool,
}

/// The state of the earlier call's `retryWindow`.
#[derive(Clone, Copy, PartialEq)]
pub enum RetryWindow {
    Open,
    Passed,
}

pub fn likeness(earlier: &Call, later: &Call, window: RetryWindow) -> Likeness {
    let Some((first, second)) = earlier.fingerprint.as_ref().zip(later.fingerprint.as_ref()) else {
        return Likeness { sameness: earlier.same_request(later), repetition: Repetition::Same, adds_no_word: false };
    };
    let pair = sameness::compare(first, second);
    let only_reads = pair.by_fallback && later.seems_to_read();
    if only_reads || (window == RetryWindow::Passed && !pair.is_close()) {
        return Likeness { sameness: Sameness::No, repetition: Repetition::None, adds_no_word: false };
    }
    let adds_no_word = !pair.by_fallback && first.input.has_the_words_of(&second.input);
    Likeness { sameness: pair.same_write(), repetition: pair.repetition(), adds_no_word }
}
