//! Postcard with the format's growth rule: a body that ends early reads as if zeros followed it.
//!
//! In postcard a zero byte is 0, `false`, `None` and the empty string, so every missing field takes
//! its default.

use serde::{Deserialize, Serialize, Serializer};

use crate::Error;

/// The zeros that follow a body. They are bounded, so that a hostile length cannot draw on them for
/// ever.
static PADDING: [u8; 128] = [0; 128];

/// A source for postcard that gives a body and then zeros.
struct Padded<'a> {
    body: &'a [u8],
    padding: &'static [u8],
}

impl<'a> postcard::de_flavors::Flavor<'a> for Padded<'a> {
    type Remainder = ();
    type Source = &'a [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        Ok(self.try_take_n(1)?[0])
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        let taken = if self.body.is_empty() {
            self.padding.split_off(..count)
        } else {
            self.body.split_off(..count)
        };
        taken.ok_or(postcard::Error::DeserializeUnexpectedEnd)
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads a frame's body. Missing fields take their defaults and extra bytes are ignored.
pub(crate) fn parse<'a, T: Deserialize<'a>>(
    body: &'a [u8],
    what: &'static str,
) -> Result<T, Error> {
    let mut source = postcard::Deserializer::from_flavor(Padded {
        body,
        padding: &PADDING,
    });
    T::deserialize(&mut source).map_err(|_| Error::Malformed(what))
}

/// Takes one value off the front of `bytes`, with no padding: for items inside a body, which cannot
/// grow.
pub(crate) fn take<'a, T: Deserialize<'a>>(
    bytes: &mut &'a [u8],
    what: &'static str,
) -> Result<T, Error> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Error::Malformed(what))?;
    *bytes = rest;
    Ok(value)
}

/// Serializes a slice in one piece. Serde would otherwise write the same bytes one at a time.
pub(crate) fn as_bytes<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// The encoded size of `value`.
pub fn size(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .unwrap_or(usize::MAX)
}

/// Appends the encoding of `value` to `out`.
#[cfg(feature = "std")]
pub fn append(out: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, out).expect("a vector accepts every write");
}
