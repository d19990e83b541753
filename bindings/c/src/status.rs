//! How errors and panics reach C.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use graphrun::{ErrorKind, Remedy};
use graphrun_ort::boundary::{c_text, catching};

/// The outcome of a call. Later versions may add more.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub enum GraphrunStatus {
    Ok = 0,
    /// A bad graph, tensor, file or argument.
    Invalid = 1,
    /// The device cannot run the graph.
    Unsupported = 2,
    /// There is no Vulkan driver, or no device that can be used.
    NoDevice = 3,
    OutOfMemory = 4,
    /// The device and its sessions are of no more use.
    DeviceLost = 5,
    /// A run failed, as for an index that is out of range.
    Failed = 6,
    /// A bug in graphrun. The handles of that call should only be freed.
    Panicked = 7,
}

pub struct Failure(pub GraphrunStatus, pub String);

pub type Result<T> = std::result::Result<T, Failure>;

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure(GraphrunStatus::Invalid, message.into())
}

impl From<graphrun::Error> for Failure {
    fn from(error: graphrun::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => GraphrunStatus::Invalid,
            ErrorKind::Unsupported => GraphrunStatus::Unsupported,
            ErrorKind::NoDevice => GraphrunStatus::NoDevice,
            ErrorKind::OutOfMemory => GraphrunStatus::OutOfMemory,
            ErrorKind::DeviceLost => GraphrunStatus::DeviceLost,
            _ => GraphrunStatus::Failed,
        };
        let function = match error.remedy() {
            Some(Remedy::SetParam(_) | Remedy::OverrideParam(_)) => "graphrun_graph_set",
            Some(Remedy::ReplaceWeights(_)) => "graphrun_graph_set_weights",
            Some(Remedy::NarrowerFloat | Remedy::ChooseFloat) => "graphrun_graph_set_float",
            Some(Remedy::WiderFloat(_)) => "graphrun_graph_keep_in_f32",
            Some(Remedy::SplitSubmissions) => "graphrun_session_split",
            _ => return Self(status, error.to_string()),
        };
        Self(status, format!("{error}\nhint: see {function}"))
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Does the work of a call, so that neither an error nor a panic leaves it but as a status.
pub fn respond(work: impl FnOnce() -> Result<()>) -> GraphrunStatus {
    let outcome = catching(work, |message| Failure(GraphrunStatus::Panicked, message));
    let Err(Failure(status, message)) = outcome else { return GraphrunStatus::Ok };
    let _the_thread_is_ending = LAST_ERROR.try_with(|last| last.replace(c_text(&message)));
    status
}

/// The message of the last call that failed on this thread, or "". It lasts until the next one fails there.
#[unsafe(no_mangle)]
pub extern "C" fn graphrun_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
