//! One spelling for all the spellings of a string, a number or a flag.

use std::{borrow::Cow, path::Path};

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    sameness::kinds::ValueShape,
};
use mcpfault_wire::json;
use percent_encoding::percent_decode_str;
use url::Url;

const MAX_ADDRESS_BYTES: usize = 2048;
const MAX_PATH_ENDINGS: usize = 6;

/// What a value stands for, which decides how far its spelling is normalized.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueUse {
    /// It names something. Any slash may make it a path, and `1.10` is not `1.1`.
    Object,
    Other,
}

pub struct Scalar<'a> {
    /// With no quotes and no outer space.
    pub text: Cow<'a, str>,
    pub shape: ValueShape,
    pub had_outer_space: bool,
}

impl<'a> Scalar<'a> {
    /// `value` is JSON.
    pub fn read(value: &'a str) -> Scalar<'a> {
        match json::string(value) {
            // Halves of surrogate pairs all read as U+FFFD, and must not make different strings equal.
            Some(text) if text.contains('\u{fffd}') => Scalar::of(value.into()),
            Some(text) if text.trim() == text => Scalar::of(text),
            Some(text) => Scalar { had_outer_space: true, ..Scalar::of(text.trim().to_owned().into()) },
            None if value.contains(['e', 'E']) => Scalar::of(json::canonical(value).into()),
            None if value.contains('.') => Scalar::of(value.trim_end_matches('0').trim_end_matches('.').into()),
            None => Scalar::of(value.into()),
        }
    }

    pub fn of(text: Cow<'a, str>) -> Scalar<'a> {
        Scalar { shape: ValueShape::of(&text), text, had_outer_space: false }
    }

    /// `50.00` as `50`. Not for an object, since versions 1.1 and 1.10 are two.
    pub fn as_amount(&self) -> &str {
        let is_decimal = self.shape == ValueShape::Number && self.text.matches('.').count() == 1;
        if is_decimal { self.text.trim_end_matches('0').trim_end_matches('.') } else { &self.text }
    }

    /// The same in any case, with or without a currency sign, for one instant in any time zone, and for any spelling of a
    /// path or a URL.
    pub fn loosely(&self, used_as: ValueUse) -> Cow<'_, str> {
        match self.as_address(used_as) {
            Some(address) => Scalar::of(address.into()).in_one_spelling(used_as).into_owned().into(),
            None => self.in_one_spelling(used_as),
        }
    }

    /// The folder that it is in, if it is a path.
    pub fn folder(&self) -> Option<Scalar<'static>> {
        let address = self.as_address(ValueUse::Object).filter(|address| !address.contains("://"))?;
        let folder = Path::new(&address).parent()?.to_str()?;
        Some(Scalar::of(if folder.is_empty() { "." } else { folder }.to_owned().into()))
    }

    /// The relative paths that may lead to the same file, if it is an absolute one.
    pub fn path_endings(&self) -> Vec<Scalar<'static>> {
        let is_absolute = |path: &String| path.starts_with(['/', '~']) || path.get(1..3) == Some(":/");
        let Some(path) = self.as_address(ValueUse::Object).filter(is_absolute) else { return Vec::new() };
        let endings = path.rmatch_indices('/').map(|(at, _)| Scalar::of(path[at + 1..].to_owned().into()));
        endings.take(MAX_PATH_ENDINGS).collect()
    }

    /// A path or a URL in its normal form.
    fn as_address(&self, used_as: ValueUse) -> Option<String> {
        let may_be_one =
            (used_as == ValueUse::Object || self.shape == ValueShape::Code) && self.text.len() <= MAX_ADDRESS_BYTES;
        if !may_be_one || !self.text.contains(['/', '\\']) {
            return None;
        }
        if self.text.contains("://") {
            let url = Url::parse(&self.text).ok()?;
            return Some(percent_decode_str(url.as_str().trim_end_matches('/')).decode_utf8().ok()?.into());
        }
        path_clean::clean(self.text.replace('\\', "/")).into_os_string().into_string().ok()
    }

    fn in_one_spelling(&self, used_as: ValueUse) -> Cow<'_, str> {
        match self.shape {
            ValueShape::Number if used_as == ValueUse::Other => {
                without_separators(self.as_amount().trim_start_matches(['$', '€', '£', '¥']))
            }
            ValueShape::Date => self.as_moment().map_or(self.text.as_ref().into(), Cow::Owned),
            // In an id that has both cases, each letter's counts.
            ValueShape::Code if self.has_both_cases() && !self.text.contains('@') => self.text.as_ref().into(),
            _ if self.text.contains(char::is_uppercase) => self.text.to_lowercase().into(),
            _ => self.text.as_ref().into(),
        }
    }

    fn as_moment(&self) -> Option<String> {
        let instant = self.text.parse::<jiff::Timestamp>().map(|instant| instant.to_string());
        instant.or_else(|_| self.text.parse::<jiff::civil::DateTime>().map(|time| time.to_string())).ok()
    }

    fn has_both_cases(&self) -> bool {
        self.text.contains(char::is_uppercase) && self.text.contains(char::is_lowercase)
    }
}

/// `1,200` as `1200`. `1,5` may be one and a half, and stays.
fn without_separators(number: &str) -> Cow<'_, str> {
    let whole = number.split('.').next().unwrap_or(number);
    let has_thousands = whole.contains(',') && whole.split(',').skip(1).all(|group| group.len() == 3);
    if has_thousands { number.replace(',', "").into() } else { number.into() }
}

/// The digest by which a value in one call's arguments or result is found again in another's.
pub fn object_digest(scalar: &Scalar, key: HashKey) -> Digest {
    key.digest(&[scalar.loosely(ValueUse::Object).as_bytes()])
}
