//! What a session keeps on the device from one run to the next.

use std::ffi::{c_char, c_void};

use graphrun::TensorRef;

use crate::pointers::{array_mut, new_text, put, shared, text};
use crate::session::{GraphrunSession, locked};
use crate::status::{GraphrunStatus, respond};
use crate::tensor::{GraphrunDType, GraphrunForm, read_dtype};

/// Makes a text with the path of each state on a line.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_state_list(session: *mut GraphrunSession, text: *mut *mut c_char) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { new_text(text, || Ok(locked(session)?.state_paths()?.into_iter().map(|path| path + "\n").collect())) }
}

/// Gives the dtype and the present shape of a state. That takes as long as reading it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_state_form(
    session: *mut GraphrunSession,
    path: *const c_char,
    form: *mut GraphrunForm,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let state = locked(session)?.read_state(text(path, "path")?)?;
        put(form, "form", GraphrunForm::new(Some(state.dtype()), state.shape())?)
    })
}

/// Copies a state to `data` as `dtype`, which takes exactly `bytes`. It refuses one that a failed run has left half written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_state_read(
    session: *mut GraphrunSession,
    path: *const c_char,
    dtype: GraphrunDType,
    data: *mut c_void,
    bytes: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let state = locked(session)?.read_state(text(path, "path")?)?;
        Ok(TensorRef::from(&state).copy_to_bytes(read_dtype(dtype)?, array_mut(data.cast(), bytes, "data")?)?)
    })
}

/// Replaces the whole of a state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_state_write(
    session: *mut GraphrunSession,
    path: *const c_char,
    form: *const GraphrunForm,
    data: *const c_void,
    bytes: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let state = shared(form, "form")?.with_data(data, bytes)?.to_tensor()?;
        Ok(locked(session)?.write_state(text(path, "path")?, &state)?)
    })
}

/// Sets every state to zero, and empties those of paired inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_state_reset(session: *mut GraphrunSession) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { Ok(locked(session)?.reset_state()?) })
}
