//! Keyed hashes, which let records say "the same value" without saying which.

use std::{fmt, hash::Hasher};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, Visitor},
};
use siphasher::sip::SipHasher24;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u64);

impl Digest {
    /// The hash as an even draw from 0 (included) to 100 (excluded).
    pub fn percent(self) -> f64 {
        // An f64 holds 53 bits exactly.
        (self.0 >> 11) as f64 / (1u64 << 53) as f64 * 100.0
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct HashKey(pub [u8; 16]);

impl HashKey {
    /// The public key that an experiment's draws are made with. It hides nothing.
    pub fn from_seed(seed: u64) -> HashKey {
        HashKey(u128::from(seed).to_le_bytes())
    }

    /// A caller's hash, from its conversation's name or else its address.
    pub fn caller(&self, name: &str) -> Digest {
        self.digest(&[b"caller", name.as_bytes()])
    }

    /// One hash of two, in their order.
    pub fn join(&self, first: Digest, second: Digest) -> Digest {
        let both = u128::from(first.0) << 64 | u128::from(second.0);
        Digest(SipHasher24::new_with_key(&self.0).hash(&both.to_le_bytes()))
    }

    /// Each part is hashed with its length, so `["ab", "c"]` and `["a", "bc"]` differ.
    pub fn digest(&self, parts: &[&[u8]]) -> Digest {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        for part in parts {
            hasher.write_u64((part.len() as u64).to_le());
            hasher.write(part);
        }
        Digest(hasher.finish())
    }
}

impl fmt::Debug for HashKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("HashKey(..)")
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

// Hexadecimal, because many JSON readers round 64-bit numbers.
impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The digits are made on the stack, since a record has many digests.
        let nibble = |index: usize| (self.0 >> (60 - 4 * index)) as usize & 0xf;
        let digits: [u8; 16] = std::array::from_fn(|index| b"0123456789abcdef"[nibble(index)]);
        serializer.serialize_str(str::from_utf8(&digits).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Digest, D::Error> {
        struct HexVisitor;
        impl Visitor<'_> for HexVisitor {
            type Value = Digest;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string of hexadecimal digits")
            }

            fn visit_str<E: Error>(self, digits: &str) -> Result<Digest, E> {
                u64::from_str_radix(digits, 16).map(Digest).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(HexVisitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored traces hold these hashes, and a seed must hit the same calls in every release.
    #[test]
    fn a_digest_is_siphash_of_each_part_after_its_length() {
        let key = HashKey::from_seed(7);
        let bytes = [&3u64.to_le_bytes()[..], b"abc", &1u64.to_le_bytes(), b"d"].concat();
        assert_eq!(key.digest(&[b"abc", b"d"]).0, SipHasher24::new_with_key(&key.0).hash(&bytes));
    }
}
