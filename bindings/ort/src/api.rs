//! Calling ORT, and being called by it.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use graphrun::{ErrorKind, Remedy};
use ort_sys::{OrtApi, OrtApiBase, OrtErrorCode, OrtKeyValuePairs, OrtLogger, OrtLoggingLevel, OrtStatusPtr};

use crate::abi::{self, OrtEpApi};
use crate::boundary::{c_text, catching};
use crate::versions;

static API: OnceLock<&'static OrtApi> = OnceLock::new();

/// What becomes one of ORT's statuses.
#[derive(Clone, Debug)]
pub struct Failure {
    code: OrtErrorCode,
    pub message: String,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { code: OrtErrorCode::ORT_FAIL, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self { code: OrtErrorCode::ORT_INVALID_ARGUMENT, message: message.into() }
    }

    fn status(&self, api: &OrtApi) -> OrtStatusPtr {
        // SAFETY: ORT copies the text.
        unsafe { (api.CreateStatus)(self.code, c_text(&format!("graphrun: {}", self.message)).as_ptr()) }
    }
}

impl From<graphrun::Error> for Failure {
    fn from(error: graphrun::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => OrtErrorCode::ORT_INVALID_ARGUMENT,
            ErrorKind::Failed => OrtErrorCode::ORT_FAIL,
            _ => OrtErrorCode::ORT_EP_FAIL,
        };
        let hint = match error.remedy() {
            Some(Remedy::NarrowerFloat) => "\nhint: the option float=f16 chooses that type".to_owned(),
            Some(Remedy::ChooseFloat) => "\nhint: the option float=f32 does that".to_owned(),
            Some(Remedy::WiderFloat(names)) => format!("\nhint: set float=bf16, or keep_f32={}", names.join(",")),
            Some(Remedy::SplitSubmissions) => "\nhint: the option split=20e9 does that".to_owned(),
            _ => String::new(),
        };
        Self { code, message: format!("{error}{hint}") }
    }
}

/// Keeps ORT's table of functions.
///
/// # Safety
///
/// `base` must be that of an ORT which stays loaded.
pub unsafe fn connect(base: &OrtApiBase) -> Result<(), OrtStatusPtr> {
    /// The first version with plugins, whose table serves to make a status.
    const OLDEST: u32 = 22;
    // SAFETY: ORT gives a constant table, or null if it is older than the version.
    let table = |version| unsafe { (base.GetApi)(version).as_ref() };
    let Some(api) = table(abi::VERSION) else {
        let refusal = Failure::new(format!("the provider needs ONNX Runtime 1.{} or later", abi::VERSION));
        return Err(table(OLDEST).map(|api| refusal.status(api)).unwrap_or_default());
    };
    if !std::ptr::eq(*API.get_or_init(|| api), api) {
        return Err(Failure::new("the provider serves another copy of ONNX Runtime in this process").status(api));
    }
    // SAFETY: it gives a constant string.
    versions::set(&unsafe { text((base.GetVersionString)()) });
    #[cfg(windows)]
    stay_loaded();
    Ok(())
}

/// Tensors and idle threads outlive a registration, and so must the library. Elsewhere a flag of the linker sees to that.
#[cfg(windows)]
fn stay_loaded() {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const std::ffi::c_void, module: *mut *mut std::ffi::c_void) -> i32;
    }
    const PIN: u32 = 1;
    const FROM_ADDRESS: u32 = 4;
    // SAFETY: the address is one within this library, and there is room for the handle.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, (&raw const API).cast(), &mut std::ptr::null_mut()) };
}

pub fn api() -> &'static OrtApi {
    API.get().expect("ORT asks for the factory first")
}

pub fn ep_api() -> &'static OrtEpApi {
    // SAFETY: this is a constant table, which starts as `abi` declares it.
    unsafe { &*(api().GetEpApi)().cast() }
}

/// Does the work of a call from ORT, so that neither an error nor a panic leaves it but as a status.
pub fn respond(work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    catching(work, Failure::new).err().map(|failure| failure.status(api())).unwrap_or_default()
}

/// The same for a call that has no status to give.
pub fn release(work: impl FnOnce()) {
    let _already_printed = catch_unwind(AssertUnwindSafe(work));
}

/// Takes over a status that ORT has returned.
///
/// # Safety
///
/// Nothing else may release it.
pub unsafe fn check(status: OrtStatusPtr) -> Result<()> {
    if status.0.is_null() {
        return Ok(());
    }
    // SAFETY: the message is copied before the status goes.
    unsafe {
        let message = text((api().GetErrorMessage)(status.0));
        (api().ReleaseStatus)(status.0);
        Err(Failure::new(message))
    }
}

/// Calls a function of ORT that gives a status.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => { $crate::api::check(($crate::api::api().$function)($($argument),*)) };
}

/// Calls one that writes its result through a last argument.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        $crate::api::call!($function($($argument,)* &raw mut result)).map(|()| result)
    }};
}

/// Calls one that counts the items of `$owner`, and one that lists them.
macro_rules! list {
    ($count:ident, $list:ident, $owner:expr) => {
        $crate::api::get!($count($owner)).and_then(|count: usize| {
            let mut items = vec![std::mem::zeroed(); count];
            if count > 0 {
                $crate::api::call!($list($owner, items.as_mut_ptr(), count))?;
            }
            Ok(items)
        })
    };
}

pub(crate) use {call, get, list};

/// One of ORT's objects, with the function that releases it.
pub struct Owned<T>(pub *mut T, pub unsafe extern "system" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: nothing else releases it, and ORT takes null for nothing.
        unsafe { self.1(self.0) }
    }
}

/// A copy of a C string, which is empty for null.
///
/// # Safety
///
/// Any other pointer must be to such a string.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller promises that.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

/// An array that may be null if it is empty.
///
/// # Safety
///
/// Otherwise as for [`std::slice::from_raw_parts`].
pub unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller promises that.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// A copy of ORT's keys and values.
///
/// # Safety
///
/// `pairs` must be alive.
pub unsafe fn key_values(pairs: *const OrtKeyValuePairs) -> Vec<(String, String)> {
    let (mut keys, mut values, mut count) = (std::ptr::null(), std::ptr::null(), 0);
    // SAFETY: ORT gives two arrays of `count` strings.
    unsafe {
        (api().GetKeyValuePairs)(pairs, &mut keys, &mut values, &mut count);
        items(keys, count).iter().zip(items(values, count)).map(|(&key, &value)| (text(key), text(value))).collect()
    }
}

/// The entries of a session's configuration.
///
/// # Safety
///
/// `options` must be alive.
pub unsafe fn config_entries(options: *const ort_sys::OrtSessionOptions) -> Result<Vec<(String, String)>> {
    // SAFETY: the caller promises that, and the entries are copied before they are released.
    unsafe {
        let entries = Owned(get!(GetSessionOptionsConfigEntries(options))?, api().ReleaseKeyValuePairs);
        Ok(key_values(entries.0))
    }
}

/// For data that each change leaves whole, even if a panic follows.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The log of a session, which outlives the session's provider.
#[derive(Clone, Copy)]
pub struct Log(pub *const OrtLogger);

impl Log {
    pub fn info(self, message: &str) {
        self.write(OrtLoggingLevel::ORT_LOGGING_LEVEL_INFO, message);
    }

    pub fn warn(self, message: &str) {
        self.write(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, message);
    }

    fn write(self, level: OrtLoggingLevel, message: &str) {
        const NO_FILE: [ort_sys::os_char; 1] = [0];
        let message = c_text(message);
        // SAFETY: the logger is alive, and copies the texts.
        let _only_a_log = unsafe {
            call!(Logger_LogMessage(self.0, level, message.as_ptr(), NO_FILE.as_ptr(), 0, c"graphrun".as_ptr()))
        };
    }
}
