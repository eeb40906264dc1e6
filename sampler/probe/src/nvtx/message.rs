//! The ways in which NVTX passes text, and the name of a range or a mark.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};

use super::payload::Payloads;
use super::strings::Registered;

/// A string that ends with a zero.
pub trait Text: Copy {
    /// Reads the string. A null pointer gives an empty one.
    ///
    /// # Safety
    /// It must be null or what NVTX documents, and the result must not outlive the call that passed
    /// it.
    unsafe fn text<'a>(self) -> Cow<'a, str>;
}

impl Text for *const c_char {
    unsafe fn text<'a>(self) -> Cow<'a, str> {
        if self.is_null() {
            return "".into();
        }
        // SAFETY: it is a C string, by the caller's promise.
        unsafe { CStr::from_ptr(self) }.to_string_lossy()
    }
}

impl Text for *const libc::wchar_t {
    unsafe fn text<'a>(self) -> Cow<'a, str> {
        if self.is_null() {
            return "".into();
        }
        // SAFETY: it is a zero-terminated string of 32-bit characters, by the caller's promise.
        let characters =
            unsafe { std::slice::from_raw_parts(self.cast::<u32>(), libc::wcslen(self)) };
        characters
            .iter()
            .map(|&code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    }
}

/// Whatever a call passes to describe its range or mark.
pub trait Message: Copy {
    /// Reads the name, which is empty if there is none. The domain matters to payloads, whose
    /// schemas are registered in one.
    ///
    /// # Safety
    /// As for [`Text::text`].
    unsafe fn name<'a>(self, domain: &str) -> Cow<'a, str>;
}

impl<T: Text> Message for T {
    unsafe fn name<'a>(self, _: &str) -> Cow<'a, str> {
        // SAFETY: the contract is the same.
        unsafe { self.text() }
    }
}

impl Message for Payloads {
    unsafe fn name<'a>(self, domain: &str) -> Cow<'a, str> {
        // SAFETY: the contract is the same.
        unsafe { self.message(domain) }.unwrap_or_default()
    }
}

/// `nvtxEventAttributes_t`, which describes a range or a mark.
#[repr(C)]
pub struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    color_type: i32,
    color: u32,
    payload_type: i32,
    /// With `PAYLOAD_TYPE_EXT`, how many payloads `payload` points to.
    reserved0: i32,
    payload: *const c_void,
    message_type: i32,
    message: *const c_void,
}

const MESSAGE_TYPE_ASCII: i32 = 1;
const MESSAGE_TYPE_UNICODE: i32 = 2;
const MESSAGE_TYPE_REGISTERED: i32 = 3;
const PAYLOAD_TYPE_EXT: i32 = 0xdfbd_0009_u32 as i32;

impl Message for *const Attributes {
    unsafe fn name<'a>(self, domain: &str) -> Cow<'a, str> {
        // SAFETY: by the caller's promise it is null or the struct.
        let Some(attributes) = (unsafe { self.as_ref() }) else {
            return "".into();
        };
        // NVTX lets a message in a payload take the place of the one in the attributes.
        if attributes.payload_type == PAYLOAD_TYPE_EXT {
            let payloads = Payloads::new(
                attributes.payload.cast(),
                attributes.reserved0.try_into().unwrap_or(0),
            );
            // SAFETY: with this type the two fields are an array of payloads and its length.
            if let Some(message) = unsafe { payloads.message(domain) } {
                return message;
            }
        }
        let message = attributes.message;
        // SAFETY: `message_type` tells what `message` is.
        unsafe {
            match attributes.message_type {
                MESSAGE_TYPE_ASCII => message.cast::<c_char>().text(),
                MESSAGE_TYPE_UNICODE => message.cast::<libc::wchar_t>().text(),
                MESSAGE_TYPE_REGISTERED => message
                    .cast::<Registered>()
                    .as_ref()
                    .map_or("", |string| string.0)
                    .into(),
                _ => "".into(),
            }
        }
    }
}
