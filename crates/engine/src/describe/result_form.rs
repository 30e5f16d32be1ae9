//! What a tool's result reads as when a framework puts it before the model: an error, a success, nothing, or none of those.

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    record::ResultForm,
    verbs,
};

const MAX_WORDS: usize = 48;

/// A word that begins with one of these tells of an error.
const OF_ERRORS: [&str; 17] = [
    "fail",
    "exception",
    "traceback",
    "timeout",
    "timed",
    "unavailable",
    "unable",
    "cannot",
    "couldn",
    "denied",
    "refused",
    "rejected",
    "invalid",
    "forbidden",
    "unauthori",
    "cancel",
    "abort",
];
const OF_SUCCESS: [&str; 6] = ["success", "successful", "successfully", "succeeded", "done", "completed"];
/// In a sentence these may mean anything.
const OF_SUCCESS_IN_DATA: [&str; 3] = ["ok", "true", "complete"];
const NEGATIONS: [&str; 6] = ["false", "null", "none", "no", "not", "0"];
/// These wrap a result, or stand in for one that is missing.
const FILLERS: [&str; 19] = [
    "content",
    "structuredcontent",
    "type",
    "text",
    "result",
    "results",
    "output",
    "response",
    "data",
    "value",
    "meta",
    "undefined",
    "empty",
    "tool",
    "returned",
    "null",
    "none",
    "no",
    "false",
];

pub fn form_of(text: &str) -> ResultForm {
    let words = Vec::from_iter(words(text));
    let is_negated = |index: usize| {
        let is_one_of = |index: Option<usize>, few: &[&str]| {
            index.and_then(|index| words.get(index)).is_some_and(|word| few.contains(&&**word))
        };
        is_one_of(Some(index + 1), &NEGATIONS[..3]) || is_one_of(index.checked_sub(1), &NEGATIONS[3..])
    };
    let is_data = words.len() == 1 || text.trim_start().starts_with(['{', '[']);
    let (mut tells_of_success, mut has_content) = (false, false);
    for (index, word) in words.iter().enumerate() {
        let is_of_an_error = word.contains("error") || OF_ERRORS.iter().any(|start| word.starts_with(start));
        let is_of_success = OF_SUCCESS.contains(&word.as_str())
            || (is_data && OF_SUCCESS_IN_DATA.contains(&word.as_str()))
            || (words.len() == 1 && verbs::verb_of_participle(word).is_some());
        match (is_of_an_error, is_of_success, is_negated(index)) {
            (true, _, false) | (_, true, true) => return ResultForm::Error,
            (_, true, false) => tells_of_success = true,
            (true, _, true) => {}
            (false, false, _) => has_content |= !FILLERS.contains(&word.as_str()),
        }
    }
    if tells_of_success {
        ResultForm::Success
    } else if has_content {
        ResultForm::Other
    } else {
        ResultForm::Empty
    }
}

/// The first of a text's own words, each once.
pub fn word_digests(text: &str, key: HashKey) -> Vec<Digest> {
    let mut digests = Vec::new();
    for word in words(text).filter(|word| !FILLERS.contains(&word.as_str())) {
        let digest = key.digest(&[b"word", word.as_bytes()]);
        if !digests.contains(&digest) {
            digests.push(digest);
        }
        if digests.len() == MAX_WORDS {
            break;
        }
    }
    digests
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_read_by_its_words() {
        use ResultForm::*;
        let table = [
            ("", Empty),
            ("null", Empty),
            ("None", Empty),
            ("(no output)", Empty),
            (r#"{"content": [], "isError": false}"#, Empty),
            (r#"{"content": [{"type": "text", "text": "down"}], "isError": true}"#, Error),
            ("An error occurred while running the tool. Please try again.", Error),
            ("McpError('Connection closed')", Error),
            ("Timed out while waiting for a response", Error),
            (r#"{"ok": false}"#, Error),
            ("It was not completed", Error),
            ("OK", Success),
            (r#"{"status": "success", "error": null}"#, Success),
            ("Done, with no errors", Success),
            ("Created.", Success),
            ("It gave nothing back, and it is ok to try again", Other),
            ("The card is over its limit", Other),
        ];
        for (text, form) in table {
            assert_eq!(form_of(text), form, "{text}");
        }
    }
}
