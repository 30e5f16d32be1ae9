//! A success with some values changed. A value's fate depends only on the draw and on the value itself, so it changes
//! the same way in structured content and in text.

use std::collections::HashSet;

use mcpfault_crds::faults::{Corrupt, Corruption};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    record::Remark,
};
use mcpfault_wire::json;
use serde_json::Value;

use crate::{
    Fault, Fired, Reply, Role, Scene, Traits,
    kit::{
        content::{self, Data},
        schema,
    },
};

const WORDS: [&str; 16] = [
    "amber", "basket", "candle", "dune", "ember", "fjord", "gravel", "harbor", "ivory", "juniper", "kettle", "lantern",
    "meadow", "nickel", "orchard", "pebble",
];

impl Fault for Corrupt {
    fn role(&self, _: &Scene) -> Result<Role, Remark> {
        Ok(Role::Edits)
    }

    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired {
        let style = self.style.unwrap_or(Corruption::Typos);
        reply.edit(|result| {
            let mut pass = Pass {
                style,
                key: HashKey::from_seed(call.draw.0),
                below: -1.0,
                least: 100.0,
                fixed: HashSet::new(),
                whole: HashSet::new(),
            };
            if let Some(data) = json::get(result, "structuredContent") {
                let root = call.output_schema().unwrap_or_default();
                pass.survey(&root, &[&root], "", data);
            }
            // The first pass changes nothing. It finds the lowest draw, so that one value changes however few there are.
            content::edit_data(call.request.method, self.only, result, |data| pass.edit(data));
            pass.below = self.percent_of_values.unwrap_or(25.0).max(pass.least);
            content::edit_data(call.request.method, self.only, result, |data| pass.edit(data))
        })
    }

    fn traits(&self) -> Traits {
        Traits { depends_on_listing: self.only.is_none(), ..Traits::default() }
    }
}

struct Pass {
    style: Corruption,
    key: HashKey,
    below: f64,
    least: f64,
    /// Values that the tool's schema does not let change.
    fixed: HashSet<Digest>,
    /// Structured values that a text may repeat whole.
    whole: HashSet<Digest>,
}

impl Pass {
    fn survey(&mut self, root: &Value, schemas: &[&Value], name: &str, data: &str) {
        let parts: Vec<&Value> = schemas.iter().flat_map(|schema| schema::parts(root, schema, true)).take(64).collect();
        for (i, entry) in json::entries(data).enumerate() {
            let key = entry.key();
            let inner = parts.iter().flat_map(|part| match &key {
                Some(key) => [part["properties"].get(key.as_ref()), part.get("additionalProperties")],
                None => [part["prefixItems"].get(i), part.get("items")],
            });
            self.survey(root, &inner.flatten().collect::<Vec<_>>(), key.as_deref().unwrap_or(name), entry.value);
        }
        if let Some((draw, changed)) = self.change(name, data) {
            self.whole.insert(draw);
            if !fits(&parts, &changed) {
                self.fixed.insert(draw);
            }
        }
    }

    fn edit(&mut self, data: Data) -> Option<String> {
        let text = match data {
            Data::Json(data) => return self.edit_json("", data),
            Data::Prose(text) => text,
        };
        for whole in [json::quote(text), text.into()] {
            if self.change("", &whole).is_some_and(|(draw, _)| self.whole.contains(&draw)) {
                return self
                    .edit_json("", &whole)
                    .map(|changed| json::string(&changed).map_or(changed.clone(), String::from));
            }
        }
        let word = |(i, word): (usize, &str)| {
            let changed = self.edit_json(&i.to_string(), &json::quote(word));
            changed.as_deref().and_then(json::string).map_or(word.into(), String::from)
        };
        Some(text.split_inclusive(char::is_whitespace).enumerate().map(word).collect())
            .filter(|changed| changed != text)
    }

    fn edit_json(&mut self, name: &str, data: &str) -> Option<String> {
        if json::is_object(data) || json::is_array(data) {
            return json::rebuild(data, |entry| {
                self.edit_json(entry.key().as_deref().unwrap_or(name), entry.value).into()
            });
        }
        let (draw, changed) = self.change(name, data).filter(|(draw, _)| !self.fixed.contains(draw))?;
        self.least = self.least.min(draw.percent());
        (draw.percent() <= self.below).then_some(changed)
    }

    /// A scalar's draw, and what it would become. None if this style has nothing to change in it.
    fn change(&self, name: &str, scalar: &str) -> Option<(Digest, String)> {
        let text = json::string(scalar);
        if text.is_none() && (self.style != Corruption::Numbers || scalar.parse::<f64>().is_err()) {
            return None;
        }
        // Python servers wrap a value that is not an object in `result`, but only in its structured form.
        let (name, canonical) = (if name == "result" { "" } else { name }, json::canonical(scalar));
        let draw = self.key.digest(&[name.as_bytes(), canonical.as_bytes()]);
        let rng = &mut fastrand::Rng::with_seed(draw.0);
        let changed = match (&text, self.style) {
            (Some(text), Corruption::Typos) => {
                json::quote(&each_run(text, char::is_alphanumeric, |word| typo(word, rng)))
            }
            (Some(text), Corruption::Words) => {
                json::quote(&each_run(text, char::is_alphabetic, |word| other_word(word, rng)))
            }
            (Some(text), Corruption::Numbers) => {
                json::quote(&each_run(text, |c| c.is_ascii_digit(), |digits| other_digit(digits, rng)))
            }
            (None, _) => other_digit(&canonical, rng),
        };
        (changed != canonical).then_some((draw, changed))
    }
}

fn fits(parts: &[&Value], changed: &str) -> bool {
    let has = |keyword: &str| parts.iter().any(|part| part.get(keyword).is_some());
    let Some(length) = json::string(changed).map(|text| text.chars().count() as u64) else {
        return !has("enum") && !has("const") && changed.parse().is_ok_and(|number| schema::number_fits(parts, number));
    };
    let within = |part: &&Value| {
        part["minLength"].as_u64().is_none_or(|least| length >= least)
            && part["maxLength"].as_u64().is_none_or(|most| length <= most)
    };
    !["enum", "const", "pattern", "format"].into_iter().any(has) && parts.iter().all(within)
}

fn each_run(text: &str, within: fn(char) -> bool, mut change: impl FnMut(&str) -> String) -> String {
    let piece = |piece: &str| {
        let run = piece.trim_end_matches(|c| !within(c));
        if run.is_empty() { piece.into() } else { change(run) + &piece[run.len()..] }
    };
    text.split_inclusive(|c| !within(c)).map(piece).collect()
}

/// Swaps two neighbours that differ or, with none, doubles a letter.
fn typo(word: &str, rng: &mut fastrand::Rng) -> String {
    let mut letters: Vec<char> = word.chars().collect();
    match rng.choice((1..letters.len()).filter(|i| letters[i - 1] != letters[*i]).collect::<Vec<_>>()) {
        Some(i) => letters.swap(i - 1, i),
        None => letters.extend(letters.first().copied()),
    }
    letters.into_iter().collect()
}

fn other_word(word: &str, rng: &mut fastrand::Rng) -> String {
    let i = rng.usize(..WORDS.len());
    WORDS[if WORDS[i] == word { (i + 1) % WORDS.len() } else { i }].into()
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
        let trial = call().with_schema(schema);
        let result =
            trial.result(corrupt("words", 100.0), structured(json!({"state": "open", "note": "open"}))).unwrap();
        assert!(result["structuredContent"]["state"] == "open" && result["structuredContent"]["note"] != "open");
        assert_eq!(
            trial.result(corrupt("words", 100.0), structured(json!({"state": "open"}))),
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
