//! What this process knows to be secret. All that it writes or prints passes through [`hide`].
//!
//! There is one list for the whole process, so that no writer can be handed a shorter one.

mod finding;
mod hiding;
mod shapes;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock, OnceLock},
};

use parking_lot::Mutex;

pub use self::finding::{Secrets, ValueOrigin, names_a_secret, without_keys, without_named_values};
use self::hiding::Hider;
use crate::files::env_file;

pub const HIDDEN: &str = "***";

static KNOWN: LazyLock<Mutex<Arc<KnownSecrets>>> =
    LazyLock::new(|| Mutex::new(Arc::new(KnownSecrets::of(in_this_process()))));

struct KnownSecrets {
    secrets: Secrets,
    /// Hides only the secrets that cannot turn up by chance. Each hider is built when it is first needed.
    distinctive: OnceLock<Hider>,
    all: OnceLock<Hider>,
}

impl KnownSecrets {
    fn of(secrets: Secrets) -> KnownSecrets {
        KnownSecrets { secrets, distinctive: OnceLock::new(), all: OnceLock::new() }
    }

    fn hide<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let distinctive = self.secrets.0.iter().filter(|secret| secret.is_distinctive);
        self.distinctive.get_or_init(|| Hider::of(distinctive.map(|secret| secret.value.as_str()))).hide(text)
    }

    fn hide_in_quote<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.all.get_or_init(|| Hider::of(self.secrets.0.iter().map(|secret| secret.value.as_str()))).hide(text)
    }
}

/// Finds the secrets in our environment, in our arguments, and in the `.env` that an agent which is started here would
/// load.
fn in_this_process() -> Secrets {
    let mut secrets = Secrets::default();
    for (name, value) in std::env::vars_os() {
        secrets.add_named(&name.to_string_lossy(), &value.to_string_lossy(), ValueOrigin::Inherited);
    }
    if let Ok(file) = env_file::read(".env".as_ref()) {
        for (name, value) in &file.variables {
            secrets.add_named(name, value, ValueOrigin::Inherited);
        }
        secrets.add_named("", &file.text, ValueOrigin::Inherited);
    }
    secrets.add_command(&Vec::from_iter(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned())));
    secrets
}

fn known() -> Arc<KnownSecrets> {
    KNOWN.lock().clone()
}

/// From now on these are hidden too.
pub fn learn(mut secrets: Secrets) {
    let mut known = KNOWN.lock();
    if !secrets.0.is_subset(&known.secrets.0) {
        secrets.0.extend(known.secrets.0.iter().cloned());
        *known = Arc::new(KnownSecrets::of(secrets));
    }
}

/// Like [`learn`], for one header or other setting of a server.
pub fn learn_setting(name: &str, value: &str) {
    let mut secrets = Secrets::default();
    secrets.add_named(name, value, ValueOrigin::Setting);
    learn(secrets);
}

/// Like [`learn`], for the members of a tool's arguments or result that are named for a credential.
pub fn learn_from_data(json: &str) {
    let mut secrets = Secrets::default();
    secrets.add_data(json);
    learn(secrets);
}

/// Hides secrets in a whole file or message, in any format. It leaves a password such as `postgres` or `123456`, since
/// hiding that in a tool's name or in a number would change what a trace means.
pub fn hide(text: &str) -> Cow<'_, str> {
    as_text(text, known().hide(text.as_bytes()))
}

/// Hides secrets in what others have said: a payload, a reply, a command or its output. Unlike [`hide`], it hides weak
/// passwords too.
pub fn hide_in_quote(text: &str) -> Cow<'_, str> {
    as_text(text, hide_in_output(text.as_bytes()))
}

/// Like [`hide_in_quote`], for output that may not be text.
pub fn hide_in_output(output: &[u8]) -> Cow<'_, [u8]> {
    known().hide_in_quote(output)
}

fn as_text<'a>(text: &'a str, hidden: Cow<[u8]>) -> Cow<'a, str> {
    match hidden {
        Cow::Borrowed(_) => text.into(),
        Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}
