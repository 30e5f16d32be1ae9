//! What can be read from the names of tools and arguments, however they are spelled.

mod tool;

pub use self::tool::ToolName;

/// A path with this prefix is in a request's `_meta`, and not in its arguments.
pub const IN_META: &str = "_meta.";

/// The words of a name in snake, kebab, dotted or camel case, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|letter: char| !letter.is_alphanumeric()).filter(|part| !part.is_empty()) {
        let mut start = 0;
        let mut previous_is_lower = false;
        for (at, letter) in part.char_indices() {
            if letter.is_uppercase() && previous_is_lower {
                words.push(part[start..at].to_lowercase());
                start = at;
            }
            previous_is_lower = !letter.is_uppercase();
        }
        words.push(part[start..].to_lowercase());
    }
    words
}

/// A name in lower case and in the singular, with no separators, so that `order_ids` and `orderId` are equal.
pub fn plain(name: &str) -> String {
    let letters = name.chars().filter(|letter| letter.is_alphanumeric());
    let mut plain = String::with_capacity(name.len());
    for letter in letters {
        if letter.is_ascii() {
            plain.push(letter.to_ascii_lowercase());
        } else {
            plain.extend(letter.to_lowercase());
        }
    }
    plain.truncate(singular(&plain).len());
    plain
}

/// Good enough to compare two words: it takes an `s` off both or neither.
pub fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|rest| rest.len() > 1).unwrap_or(word)
}

/// The last step of a dotted path, without the brackets of a list.
pub fn leaf(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path).trim_end_matches("[]")
}

/// Whether the argument of this name is the one at a dotted path, or lies inside it. In a path, a number stands for the
/// items of a list.
pub fn lies_under(name: &str, path: &str) -> bool {
    let mut own_steps = name.split('.').map(|step| step.trim_end_matches("[]"));
    let mut wanted_steps = path.split('.').filter(|step| step.parse::<usize>().is_err()).peekable();
    wanted_steps.peek().is_some() && wanted_steps.all(|wanted| own_steps.next() == Some(wanted.trim_end_matches("[]")))
}

/// The known name that a misspelled one most likely meant, and how many edits away it is.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let spelled = |name: &str| words(name).concat();
    let wanted = spelled(name);
    let distances = known.into_iter().map(|other| (other, strsim::damerau_levenshtein(&wanted, &spelled(other))));
    distances.min_by_key(|(other, distance)| (*distance, *other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_same_words_in_any_case() {
        for name in ["order_id", "orderId", "orderID", "Order-Id", "order.id", "ORDER_ID"] {
            assert_eq!(words(name), ["order", "id"], "{name}");
        }
    }

    #[test]
    fn a_path_takes_in_all_that_lies_inside_it() {
        for (name, path, under) in [
            ("order.id", "order", true),
            ("order.id", "order.id", true),
            ("items[].sku", "items.0.sku", true),
            ("order_id", "order", false),
            ("order", "order.id", false),
            ("order", "0", false),
        ] {
            assert_eq!(lies_under(name, path), under, "{name} {path}");
        }
    }
}
