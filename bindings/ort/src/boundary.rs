//! What any library that is called from C needs. The C library, which links the provider, has these from here.

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// `text` for C, with a space for each zero in it.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// The outcome of `work`. If it panics, that is the error that `on_panic` makes of a message.
pub fn catching<E>(work: impl FnOnce() -> Result<(), E>, on_panic: impl FnOnce(String) -> E) -> Result<(), E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(on_panic(format!("a panic, which is a bug in graphrun: {}", cause.unwrap_or("no cause was given"))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_cause() {
        let message = |work: fn() -> Result<(), String>| catching(work, |message| message).unwrap_err();
        assert!(message(|| panic!("plain")).ends_with("a bug in graphrun: plain"));
        assert!(message(|| panic!("{}", std::hint::black_box(7))).ends_with(": 7"));
        assert!(message(|| std::panic::panic_any(7)).ends_with("no cause was given"));
        assert_eq!(message(|| Err("refused".to_owned())), "refused");
    }
}
