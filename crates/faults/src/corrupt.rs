//! A success with some values changed.
//!
//! What happens to a value depends only on the call's draw and on the value itself, so it changes in the same way in
//! structured content and in text.

use std::collections::HashSet;

use mcpfault_crds::faults::{Corrupt, Corruption};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    record::Remark,
};
use mcpfault_wire::json;
use serde_json::Value;

use crate::{
    ApplyResult, CallContext, Fault, FaultProperties, FaultRole, Reply,
    framework::{
        content::{self, Data},
        schema::{self, Branches},
    },
};

const WORDS: [&str; 16] = [
    "amber", "basket", "candle", "dune", "ember", "fjord", "gravel", "harbor", "ivory", "juniper", "kettle", "lantern",
    "meadow", "nickel", "orchard", "pebble",
];

impl Fault for Corrupt {
    fn role(&self, _: &CallContext) -> Result<FaultRole, Remark> {
        Ok(FaultRole::Edits)
    }

    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult {
        let style = self.style.unwrap_or(Corruption::Typos);
        reply.edit(|result| {
            let mut corrupter = Corrupter::new(style, call.draw);
            if let Some(data) = json::get(result, "structuredContent") {
                let root = call.output_schema().unwrap_or_default();
                corrupter.check_against_schema(&root, &[&root], "", data);
            }
            // The first pass changes nothing. It finds the lowest draw, so that one value changes however few there are.
            content::edit_data(call.request.method, self.only, result, |data| corrupter.edit(data));
            corrupter.threshold = self.percent_of_values.unwrap_or(25.0).max(corrupter.lowest_draw);
            content::edit_data(call.request.method, self.only, result, |data| corrupter.edit(data))
        })
    }

    fn properties(&self) -> FaultProperties {
        FaultProperties { depends_on_listing: self.only.is_none(), ..FaultProperties::default() }
    }
}

/// Decides which values of one result change, and what they become.
struct Corrupter {
    style: Corruption,
    key: HashKey,
    /// A value changes if its draw, as a percentage, is at most this.
    threshold: f64,
    /// The lowest draw, as a percentage, among the values seen so far that could change.
    lowest_draw: f64,
    /// The draws of the values that the tool's schema does not let change.
    pinned_by_schema: HashSet<Digest>,
    /// The draws of the values in structured content. A text may repeat one of them whole.
    structured_values: HashSet<Digest>,
}

/// What would happen to one string or number.
struct CorruptedValue {
    draw: Digest,
    /// The corrupted value, as JSON.
    changed: String,
}

impl Corrupter {
    /// It changes nothing until its `threshold` is raised.
    fn new(style: Corruption, draw: Digest) -> Corrupter {
        Corrupter {
            style,
            key: HashKey::from_seed(draw.0),
            threshold: -1.0,
            lowest_draw: 100.0,
            pinned_by_schema: HashSet::new(),
            structured_values: HashSet::new(),
        }
    }

    /// Notes each value of the structured content `data`, and whether `schemas` would still accept it once changed.
    fn check_against_schema(&mut self, root: &Value, schemas: &[&Value], name: &str, data: &str) {
        let parts: Vec<&Value> = schemas
            .iter()
            .flat_map(|schema| schema::parts(root, schema, Branches::All))
            .take(schema::MAX_PARTS)
            .collect();
        for (index, entry) in json::entries(data).enumerate() {
            let key = entry.key();
            let mut entry_schemas = Vec::new();
            for part in &parts {
                let found = match &key {
                    Some(key) => [part["properties"].get(key.as_ref()), part.get("additionalProperties")],
                    None => [part["prefixItems"].get(index), part.get("items")],
                };
                entry_schemas.extend(found.into_iter().flatten());
            }
            self.check_against_schema(root, &entry_schemas, key.as_deref().unwrap_or(name), entry.value);
        }
        if let Some(CorruptedValue { draw, changed }) = self.candidate(name, data) {
            self.structured_values.insert(draw);
            if !fits_schema(&parts, &changed) {
                self.pinned_by_schema.insert(draw);
            }
        }
    }

    fn edit(&mut self, data: Data) -> Option<String> {
        match data {
            Data::Json(data) => self.edit_json("", data),
            Data::Prose(text) => self.edit_prose(text),
        }
    }

    fn edit_prose(&mut self, text: &str) -> Option<String> {
        // A text that repeats a structured string or number must change just as that does.
        for as_json in [json::quote(text), text.into()] {
            let candidate = self.candidate("", &as_json);
            if candidate.is_some_and(|candidate| self.structured_values.contains(&candidate.draw)) {
                let changed = self.edit_json("", &as_json)?;
                let unquoted = json::string(&changed).map(String::from);
                return Some(unquoted.unwrap_or(changed));
            }
        }
        let mut edited = String::new();
        for (index, word) in text.split_inclusive(char::is_whitespace).enumerate() {
            let changed = self.edit_json(&index.to_string(), &json::quote(word));
            match changed.as_deref().and_then(json::string) {
                Some(changed) => edited.push_str(&changed),
                None => edited.push_str(word),
            }
        }
        if edited == text { None } else { Some(edited) }
    }

    fn edit_json(&mut self, name: &str, data: &str) -> Option<String> {
        if json::is_object(data) || json::is_array(data) {
            return json::rebuild(data, |entry| {
                self.edit_json(entry.key().as_deref().unwrap_or(name), entry.value).into()
            });
        }
        let CorruptedValue { draw, changed } = self.candidate(name, data)?;
        if self.pinned_by_schema.contains(&draw) {
            return None;
        }
        self.lowest_draw = self.lowest_draw.min(draw.percent());
        if draw.percent() <= self.threshold { Some(changed) } else { None }
    }

    /// None if this style has nothing to change in the scalar.
    fn candidate(&self, name: &str, scalar: &str) -> Option<CorruptedValue> {
        let text = json::string(scalar);
        if text.is_none() && (self.style != Corruption::Numbers || scalar.parse::<f64>().is_err()) {
            return None;
        }
        // Python servers wrap a value that is not an object in `result`, but only in its structured form.
        let name = if name == "result" { "" } else { name };
        let canonical = json::canonical(scalar);
        let draw = self.key.digest(&[name.as_bytes(), canonical.as_bytes()]);
        let rng = &mut fastrand::Rng::with_seed(draw.0);
        let changed = match text {
            Some(text) => json::quote(&corrupt_text(&text, self.style, rng)),
            None => other_digit(&canonical, rng),
        };
        if changed == canonical { None } else { Some(CorruptedValue { draw, changed }) }
    }
}

/// Whether a schema with these parts is sure to accept the changed string or number.
fn fits_schema(parts: &[&Value], changed: &str) -> bool {
    let has = |keyword: &str| parts.iter().any(|part| part.get(keyword).is_some());
    if has("enum") || has("const") {
        return false;
    }
    let Some(text) = json::string(changed) else {
        return changed.parse().is_ok_and(|number| schema::number_fits(parts, number));
    };
    if has("pattern") || has("format") {
        return false;
    }
    let length = text.chars().count() as u64;
    parts.iter().all(|part| {
        part["minLength"].as_u64().is_none_or(|min| length >= min)
            && part["maxLength"].as_u64().is_none_or(|max| length <= max)
    })
}

fn corrupt_text(text: &str, style: Corruption, rng: &mut fastrand::Rng) -> String {
    match style {
        Corruption::Typos => replace_runs(text, char::is_alphanumeric, |word| typo(word, rng)),
        Corruption::Words => replace_runs(text, char::is_alphabetic, |word| other_word(word, rng)),
        Corruption::Numbers => replace_runs(text, |c| c.is_ascii_digit(), |digits| other_digit(digits, rng)),
    }
}

/// Replaces each unbroken run of the characters that `is_in_run` accepts, and keeps what lies between the runs.
fn replace_runs(text: &str, is_in_run: fn(char) -> bool, mut replace: impl FnMut(&str) -> String) -> String {
    let mut replaced = String::new();
    for piece in text.split_inclusive(|c| !is_in_run(c)) {
        let run = piece.trim_end_matches(|c| !is_in_run(c));
        if !run.is_empty() {
            replaced.push_str(&replace(run));
        }
        replaced.push_str(&piece[run.len()..]);
    }
    replaced
}

/// Swaps two neighbours that differ or, with none, doubles a letter.
fn typo(word: &str, rng: &mut fastrand::Rng) -> String {
    let mut letters: Vec<char> = word.chars().collect();
    let swappable: Vec<usize> = (1..letters.len()).filter(|i| letters[i - 1] != letters[*i]).collect();
    match rng.choice(swappable) {
        Some(i) => letters.swap(i - 1, i),
        None => letters.extend(letters.first().copied()),
    }
    letters.into_iter().collect()
}

fn other_word(word: &str, rng: &mut fastrand::Rng) -> String {
    let mut index = rng.usize(..WORDS.len());
    if WORDS[index] == word {
        index = (index + 1) % WORDS.len();
    }
    WORDS[index].into()
}

/// Changes the first digit that counts, and never to zero, so a number keeps its sign, size and type.
fn other_digit(number: &str, rng: &mut fastrand::Rng) -> String {
    let Some(at) = number.find(|c| matches!(c, '1'..='9')).or(number.find('0')) else { return number.into() };
    let others: Vec<char> = ('1'..='9').filter(|digit| !number[at..].starts_with(*digit)).collect();
    format!("{}{}{}", &number[..at], others[rng.usize(..others.len())], &number[at + 1..])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};

    fn corrupt(style: &str, percent: f64) -> Value {
        json!({"corrupt": {"style": style, "percentOfValues": percent}})
    }

    #[test]
    fn about_that_share_of_values_changes_the_same_way_in_both_forms() {
        for style in ["typos", "words", "numbers"] {
            let data = json!({"items": (0..400).map(|n| format!("item {n}")).collect::<Vec<_>>()});
            let result = call().result(corrupt(style, 35.0), structured(data.clone())).unwrap();
            assert_eq!(result, structured(result["structuredContent"].clone()));
            let changed = (0..400).filter(|i| result["structuredContent"]["items"][i] != data["items"][i]).count();
            assert!((110..170).contains(&changed), "{style}: {changed}");
        }
    }

    #[test]
    fn one_value_changes_however_small_the_share() {
        let result = call().result(corrupt("numbers", 0.0), structured(json!({"a": 10, "b": 2.5, "c": true}))).unwrap();
        let data = &result["structuredContent"];
        assert!((data["a"] == 10) != (data["b"] == 2.5) && data["a"].is_u64() && data["c"] == true, "{data}");
    }

    #[test]
    fn values_stay_within_the_schema() {
        let schema =
            json!({"properties": {"state": {"$ref": "#/$defs/s"}, "note": {}}, "$defs": {"s": {"enum": ["open"]}}});
        let test_call = call().with_schema(schema);
        let result =
            test_call.result(corrupt("words", 100.0), structured(json!({"state": "open", "note": "open"}))).unwrap();
        assert!(result["structuredContent"]["state"] == "open" && result["structuredContent"]["note"] != "open");
        assert_eq!(
            test_call.result(corrupt("words", 100.0), structured(json!({"state": "open"}))),
            Err(Remark::NothingToChange)
        );
    }

    #[test]
    fn a_wrapped_value_changes_like_its_text() {
        let wrapped = json!({"content": [{"type": "text", "text": "all is well"}], "structuredContent": {"result": "all is well"}});
        let result = call().result(corrupt("typos", 1.0), wrapped).unwrap();
        assert_eq!(result["content"][0]["text"], result["structuredContent"]["result"]);
    }

    #[test]
    fn prose_changes_word_by_word() {
        let result = call()
            .result(corrupt("numbers", 100.0), json!({"content": [{"type": "text", "text": "Pay $120 now."}]}))
            .unwrap();
        let text = result["content"][0]["text"].as_str().unwrap();
        assert!(text.starts_with("Pay $") && text.ends_with("20 now.") && text != "Pay $120 now.", "{text}");
    }
}
