//! Whether a later call would do an earlier one's work a second time.

use mcpfault_protocol::{
    record::Call,
    sameness::{self, Repetition, Sameness},
};

#[derive(Clone, Copy)]
pub struct Likeness {
    /// For the checks.
    pub sameness: Sameness,
    /// For the guard.
    pub repetition: Repetition,
    /// It is alike, and its text has the very same words.
    pub adds_no_word: bool,
}

/// `is_late`: the earlier call's window has passed.
pub fn likeness(earlier: &Call, later: &Call, is_late: bool) -> Likeness {
    let Some((first, second)) = earlier.fingerprint.as_ref().zip(later.fingerprint.as_ref()) else {
        return Likeness { sameness: earlier.same_request(later), repetition: Repetition::Same, adds_no_word: false };
    };
    let pair = sameness::compare(first, second);
    let only_reads = pair.by_fallback && later.seems_to_read();
    if only_reads || (is_late && !pair.is_close()) {
        return Likeness { sameness: Sameness::No, repetition: Repetition::None, adds_no_word: false };
    }
    let adds_no_word = !pair.by_fallback && first.asked.has_the_words_of(&second.asked);
    Likeness { sameness: pair.same_write(), repetition: pair.repetition(), adds_no_word }
}
