//! From C's pointers to references. Each function is safe to call with null, or with a pointer that is what the header says.

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard};

use graphrun_ort::boundary::c_text;

use crate::status::{Failure, GraphrunStatus, Result, invalid, respond};

fn null(name: &str) -> Failure {
    invalid(format!("`{name}` is null"))
}

pub unsafe fn shared<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the header's rules hold.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

pub unsafe fn unique<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the header's rules hold.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(name))
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: the header's rules hold.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| invalid(format!("`{name}` is not UTF-8")))
}

fn check_array<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    if start.is_null() {
        return Err(null(name));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot have a length of {count}")));
    }
    Ok(())
}

/// An empty one may be null.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the header's rules hold.
    check_array(start, count, name).map(|()| unsafe { std::slice::from_raw_parts(start, count) })
}

pub unsafe fn array_mut<'a, T>(start: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    // SAFETY: the header's rules hold.
    check_array(start, count, name).map(|()| unsafe { std::slice::from_raw_parts_mut(start, count) })
}

/// Writes a result where the caller wants it.
pub unsafe fn put<T>(place: *mut T, name: &str, value: T) -> Result<()> {
    // SAFETY: the header's rules hold.
    check_array(place, 1, name).map(|()| unsafe { place.write(value) })
}

/// Hands the caller what `make` gives, or null if that fails.
unsafe fn hand_over<T>(place: *mut *mut T, name: &str, make: impl FnOnce() -> Result<*mut T>) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        put(place, name, std::ptr::null_mut())?;
        put(place, name, make()?)
    })
}

pub unsafe fn new_handle<T>(place: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { hand_over(place, name, || Ok(Box::into_raw(Box::new(make()?)))) }
}

pub unsafe fn new_text(place: *mut *mut c_char, make: impl FnOnce() -> Result<String>) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { hand_over(place, "text", || Ok(c_text(&make()?).into_raw())) }
}

pub unsafe fn free<T>(handle: *mut T) {
    respond(|| {
        // SAFETY: it is from `new_handle`, and is not used again.
        drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
        Ok(())
    });
}

pub fn lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    mutex.lock().map_err(|_| Failure(GraphrunStatus::Panicked, "an earlier call with this handle panicked".to_owned()))
}
