//! Sessions: planning, running, and reading outputs.

use std::ffi::{c_char, c_void};
use std::sync::{Mutex, MutexGuard};

use graphrun::Session;

use crate::device::GraphrunDevice;
use crate::graph::GraphrunGraph;
use crate::pointers::{array_mut, free, lock, new_handle, new_text, put, shared, text};
use crate::status::{GraphrunStatus, Result, invalid, respond};
use crate::tensor::{GraphrunDType, GraphrunForm, GraphrunInput, GraphrunTensor, read_dtype, read_inputs};

/// A graph on a device, for inputs of any shapes.
pub struct GraphrunSession(Mutex<Session>);

pub unsafe fn locked<'a>(session: *mut GraphrunSession) -> Result<MutexGuard<'a, Session>> {
    // SAFETY: the header's rules hold.
    lock(&unsafe { shared(session, "session") }?.0)
}

/// Opens a session for the graph as it is now. Nothing is planned or loaded until it is needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_open(
    device: *const GraphrunDevice,
    graph: *const GraphrunGraph,
    session: *mut *mut GraphrunSession,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe {
        new_handle(session, "session", || {
            Ok(GraphrunSession(Mutex::new(Session::new(
                &shared(device, "device")?.inner,
                &shared(graph, "graph")?.inner,
            )?)))
        })
    }
}

/// Cuts each run into submissions of about so many operations, for a GPU that also drives a display. 0 undoes that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_split(session: *mut GraphrunSession, operations: u64) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let mut session = locked(session)?;
        session.wait_idle()?;
        session.split_submissions((operations > 0).then_some(operations));
        Ok(())
    })
}

/// Gets ready for inputs like these, and for all sizes within the graph's ranges. With ranges there need be no inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_prepare(
    session: *mut GraphrunSession,
    inputs: *const GraphrunInput,
    count: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { Ok(locked(session)?.prepare(&read_inputs(inputs, count)?).map(drop)?) })
}

/// Makes the text of the plan for inputs like these.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_plan(
    session: *mut GraphrunSession,
    inputs: *const GraphrunInput,
    count: usize,
    text: *mut *mut c_char,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { new_text(text, || Ok(locked(session)?.plan_for(&read_inputs(inputs, count)?)?.to_string())) }
}

/// Runs the graph and waits for it. Its outputs can then be read, until the session next runs or plans.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_run(
    session: *mut GraphrunSession,
    inputs: *const GraphrunInput,
    count: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { Ok(locked(session)?.submit(&read_inputs(inputs, count)?)?.wait()?) })
}

/// Starts a run, and returns once the inputs have been copied. Its outputs can be read after graphrun_session_wait, if no call
/// but graphrun_session_poll comes between.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_submit(
    session: *mut GraphrunSession,
    inputs: *const GraphrunInput,
    count: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { Ok(locked(session)?.submit(&read_inputs(inputs, count)?).map(drop)?) })
}

/// Tells whether graphrun_session_wait would return at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_poll(session: *mut GraphrunSession, is_done: *mut bool) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { put(is_done, "is_done", locked(session)?.submitted_run().is_none_or(|mut run| run.is_done())) })
}

/// Waits for the run that was submitted, and gives its status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_wait(session: *mut GraphrunSession) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        Ok(locked(session)?.submitted_run().ok_or_else(|| invalid("no run is waiting to be finished"))?.wait()?)
    })
}

/// Gives the dtype and the shape of an output of the last run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_output_form(
    session: *mut GraphrunSession,
    name: *const c_char,
    form: *mut GraphrunForm,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        let (mut session, name) = (locked(session)?, text(name, "name")?);
        let dtype = session.output_dtype(name)?;
        put(form, "form", GraphrunForm::new(Some(dtype), session.output_shape(name)?)?)
    })
}

/// Copies an output of the last run to `data` as `dtype`, which takes exactly `bytes`. A float can be read as any float, and an
/// integer as any that holds it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_read_output(
    session: *mut GraphrunSession,
    name: *const c_char,
    dtype: GraphrunDType,
    data: *mut c_void,
    bytes: usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe {
        Ok(locked(session)?.output_into_bytes(
            text(name, "name")?,
            read_dtype(dtype)?,
            array_mut(data.cast(), bytes, "data")?,
        )?)
    })
}

/// Makes a copy of an output of the last run within the device, which can be the input of any session there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_copy_output(
    session: *mut GraphrunSession,
    name: *const c_char,
    tensor: *mut *mut GraphrunTensor,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { new_handle(tensor, "tensor", || Ok(GraphrunTensor(locked(session)?.device_output(text(name, "name")?)?))) }
}

/// It first waits for any run that the device is still working on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_session_free(session: *mut GraphrunSession) {
    // SAFETY: the header's rules hold.
    unsafe { free(session) }
}
