//! The memory that ORT takes for the device's.
//!
//! ORT moves each input and output with a call of its own, and a submission for each would cost more than a small model
//! does. So this is host memory, with a table of the tensors in it that really lie elsewhere. An input is copied here or borrowed,
//! and travels with its run. An output is only entered in the table, and goes from the device to whoever reads it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use graphrun::{Device, DeviceTensor, TensorRef};
use ort_sys::{OrtMemoryInfoDeviceType, OrtStatusPtr, OrtValue};

use crate::abi::{self, OrtDataTransferImpl, OrtMemoryDevice};
use crate::api::{Result, ep_api, items, lock, respond};
use crate::memory_info::is_ours;
use crate::running::Output;
use crate::value::{Tensor, copy};

/// A smaller input travels within its run's own command buffer, which is as quick as a copy on the device.
const MIN_RESIDENT_BYTES: usize = 64 << 10;

/// By their first addresses. None overlaps another.
static TABLE: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct Entry {
    tensor: Tensor,
    place: Place,
}

// SAFETY: an entry is removed before its memory is freed, and ORT orders the uses of a tensor.
unsafe impl Send for Entry {}

#[derive(Clone)]
enum Place {
    /// Here, and a run has read it since it was written.
    Read,
    /// Here and on a device, since runs keep reading it.
    Uploaded(Arc<Device>, DeviceTensor),
    /// In the program's own tensor, during a run on that thread.
    Borrowed(Tensor, ThreadId),
    /// Only on a device.
    Output(Arc<Output>),
}

/// Where a run finds an input.
pub enum Source {
    Host(Tensor),
    Device(DeviceTensor),
}

thread_local! {
    /// Whether all that ORT copies here on this thread will stay where it is until `stop_borrowing`.
    static BORROWS: Cell<bool> = const { Cell::new(false) };
}

/// For a run with no node on the CPU. Its only tensors there are the program's own, which last as long as it does.
pub fn start_borrowing() {
    BORROWS.set(true);
}

pub fn is_borrowing() -> bool {
    BORROWS.get()
}

/// Copies what is borrowed and still in use, such as an input that is also a bound output.
pub fn stop_borrowing() -> Result<()> {
    if !BORROWS.replace(false) {
        return Ok(());
    }
    let is_borrowed =
        |_: &usize, entry: &mut Entry| matches!(entry.place, Place::Borrowed(_, by) if by == thread::current().id());
    let borrowed = Vec::from_iter(lock(&TABLE).extract_if(.., is_borrowed));
    borrowed.iter().try_for_each(|(_, entry)| fetch(entry))
}

/// Removes the entries that overlap `addresses`.
fn take(addresses: Range<usize>) -> Vec<Entry> {
    let mut table = lock(&TABLE);
    let overlapping =
        table.range(..addresses.end).rev().take_while(|(_, entry)| entry.tensor.addresses().end > addresses.start);
    let starts = Vec::from_iter(overlapping.map(|(&start, _)| start));
    starts.iter().filter_map(|start| table.remove(start)).collect()
}

/// Makes the memory itself hold an entry's value.
fn fetch(Entry { tensor, place }: &Entry) -> Result<()> {
    // SAFETY: while a value that lies elsewhere is in the table, nothing else uses its memory.
    let bytes = || unsafe { tensor.bytes_mut() };
    match place {
        Place::Output(output) => output.read_into(bytes()),
        Place::Borrowed(source, _) => copy(source.bytes(), bytes()),
        Place::Read | Place::Uploaded(..) => Ok(()),
    }
}

/// For memory that is being freed.
pub fn forget(addresses: Range<usize>) {
    drop(take(addresses));
}

/// Forgets what `tensor` held. Any other that it covers only in part keeps the rest.
fn overwrite(tensor: &Tensor) -> Result<()> {
    let covered = tensor.addresses();
    let sticks_out =
        |entry: &&Entry| entry.tensor.addresses().start < covered.start || entry.tensor.addresses().end > covered.end;
    if !tensor.can_be_elsewhere() {
        return Ok(());
    }
    take(covered.clone()).iter().filter(sticks_out).try_for_each(fetch)
}

fn enter(tensor: &Tensor, place: Place) {
    if tensor.can_be_elsewhere() {
        let _dropped_once_unlocked = lock(&TABLE).insert(tensor.data.addr(), Entry { tensor: tensor.clone(), place });
    }
}

/// Where exactly `tensor` is. With nothing, the memory itself holds it, if need be once others that it overlaps are fetched.
fn find(tensor: &Tensor) -> Result<Option<Place>> {
    if !tensor.can_be_elsewhere() {
        return Ok(None);
    }
    let is_same = |entry: &&Entry| (entry.tensor.element, &entry.tensor.shape) == (tensor.element, &tensor.shape);
    let found = lock(&TABLE).get(&tensor.data.addr()).filter(is_same).map(|entry| entry.place.clone());
    if found.is_none() {
        take(tensor.addresses()).iter().try_for_each(fetch)?;
    }
    Ok(found)
}

/// Makes `output` the value of `tensor`. It goes there at once if that `is_read_in_place`, or is ORT's own memory.
pub fn assign(tensor: Tensor, output: Arc<Output>, is_read_in_place: bool) -> Result<()> {
    overwrite(&tensor)?;
    if is_read_in_place || !tensor.is_ours {
        return fetch(&Entry { tensor, place: Place::Output(output) });
    }
    enter(&tensor, Place::Output(output));
    Ok(())
}

/// An input of a run on `device`.
pub fn source(tensor: Tensor, device: &Arc<Device>) -> Result<Source> {
    match find(&tensor)? {
        Some(Place::Borrowed(source, _)) => return Ok(Source::Host(source)),
        Some(Place::Output(output)) => match output.on(device)? {
            Some(copy) => return Ok(Source::Device(copy)),
            None => fetch(&Entry { tensor: tensor.clone(), place: Place::Output(output) })?,
        },
        Some(Place::Uploaded(owner, copy)) if Arc::ptr_eq(&owner, device) => return Ok(Source::Device(copy)),
        Some(Place::Read) => {
            let whole = TensorRef::from_bytes(tensor.dtype()?, &tensor.shape, tensor.bytes())?.to_tensor()?;
            let copy = DeviceTensor::upload(device, &whole)?;
            enter(&tensor, Place::Uploaded(device.clone(), copy.clone()));
            return Ok(Source::Device(copy));
        }
        None if tensor.is_ours && tensor.len > MIN_RESIDENT_BYTES => enter(&tensor, Place::Read),
        Some(Place::Uploaded(..)) | None => {}
    }
    Ok(Source::Host(tensor))
}

pub static DATA_TRANSFER: OrtDataTransferImpl = OrtDataTransferImpl {
    ort_version_supported: abi::VERSION,
    Release: release,
    CanCopy: can_copy,
    CopyTensors: copy_tensors,
};

extern "system" fn release(_: *mut OrtDataTransferImpl) {}

unsafe extern "system" fn can_copy(
    _: *const OrtDataTransferImpl,
    source: *const OrtMemoryDevice,
    target: *const OrtMemoryDevice,
) -> bool {
    const CPU: i32 = OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU as i32;
    // SAFETY: ORT passes two that are alive.
    unsafe {
        let can_reach = |memory| is_ours(memory) || (ep_api().MemoryDevice_GetDeviceType)(memory) == CPU;
        (is_ours(source) || is_ours(target)) && can_reach(source) && can_reach(target)
    }
}

unsafe extern "system" fn copy_tensors(
    _: *mut OrtDataTransferImpl,
    sources: *const *const OrtValue,
    targets: *const *mut OrtValue,
    _: *mut *mut c_void,
    count: usize,
) -> OrtStatusPtr {
    // SAFETY: ORT passes `count` pairs of tensors of equal sizes, and nothing else uses a target meanwhile.
    respond(|| unsafe {
        for (&source, &target) in items(sources, count).iter().zip(items(targets, count)) {
            let (source, target) = (Tensor::of(source)?, Tensor::of(target)?);
            if source.data == target.data {
                continue;
            }
            let (place, can_stand_in) = (find(&source)?, target.is_ours && source.shape == target.shape);
            overwrite(&target)?;
            match place {
                Some(place @ Place::Output(_)) if can_stand_in => enter(&target, place),
                Some(place @ (Place::Output(_) | Place::Borrowed(..))) => fetch(&Entry { tensor: target, place })?,
                _ if can_stand_in && !source.is_ours && BORROWS.get() => {
                    enter(&target, Place::Borrowed(source, thread::current().id()))
                }
                _ => copy(source.bytes(), target.bytes_mut())?,
            }
        }
        Ok(())
    })
}
