//! Outliving the `SIGBUS` that comes of reading a mapped page which its file no longer has.
//!
//! The lost pages are replaced by zeros, and the read goes on. The next check then gives an ordinary error, on whose
//! way out temporary files are removed, as they would not be if the handler ended the process.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

/// A multiple of every system's page size, since a handler may not ask for that.
const PAGE_MULTIPLE: usize = 1 << 16;

/// What the signal did before, and still does for a fault in other memory.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

pub fn install() {
    // SAFETY: all zeros is a valid `sigaction`, and `handle` has the signature that `SA_SIGINFO` asks for.
    PREVIOUS.get_or_init(|| unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = handle as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    });
}

/// When it returns, the instruction that faulted is tried again.
extern "C" fn handle(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the system passes a valid `siginfo_t`. If the signal was no fault, the address is only a stray number.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    // A signal that another process sent could interrupt the holder of the watch's lock. A fault cannot, since no
    // mapped byte is read under that lock.
    let is_fault = matches!(code, libc::BUS_ADRALN | libc::BUS_ADRERR | libc::BUS_OBJERR);
    if is_fault && fill_with_zeros(address) {
        return;
    }
    if let Some(previous) = PREVIOUS.get() {
        // SAFETY: the system itself gave this action.
        unsafe { libc::sigaction(libc::SIGBUS, previous, ptr::null_mut()) };
    }
}

/// Puts zeros in the place of a watched mapping from `address` on, and says whether there was one.
fn fill_with_zeros(address: usize) -> bool {
    let Some(mut watch) = super::watch() else { return false };
    let Some(mapping) = watch.mappings.iter_mut().find(|mapping| mapping.addresses.contains(&address)) else {
        return false;
    };
    mapping.has_lost_pages = true;
    let start = address - (address - mapping.addresses.start) % PAGE_MULTIPLE;
    let (length, flags) = (mapping.addresses.end - start, libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: these pages belong to a read-only mapping, which leaves the watch before it is unmapped. They stay
    // readable, and their contents change no more than another program has already changed them.
    unsafe { libc::mmap(ptr::without_provenance_mut(start), length, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
}
