//! The memory that ORT takes for the device's.
//!
//! ORT moves each input and output with a call of its own, and a submission for each would cost more than a small model
//! does. So this is host memory, with a table of the tensors in it that really lie elsewhere. An input is copied here, and
//! travels with its run. An output is only entered in the table, and goes from the device to whoever reads it.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};

use graphrun::{DType, Device, DeviceTensor, TensorRef};
use ort_sys::{
    OrtAllocator, OrtAllocatorType, OrtDeviceMemoryType, OrtMemoryInfo, OrtMemoryInfoDeviceType, OrtStatusPtr, OrtValue,
};

use crate::abi::{self, OrtDataTransferImpl, OrtMemoryDevice};
use crate::api::{self, Result, ep_api, get, items, lock, respond};
use crate::compute::Output;
use crate::value::Tensor;

/// ORT tells memories apart by vendor and number. This one has no vendor, as WebGPU's has none, so its number is unusual.
const DEVICE_ID: i32 = 18258;
/// The room before each allocation, which holds its size.
const HEADER_BYTES: usize = 64;
/// A smaller input travels within its run's own command buffer, which is as quick as a copy on the device.
const MIN_RESIDENT_BYTES: usize = 64 << 10;

static INFO: AtomicPtr<OrtMemoryInfo> = AtomicPtr::new(null_mut());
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
    /// Only on a device.
    Output(Arc<Output>),
}

/// How ORT knows this memory. All devices share it, so a tensor of one session can be the input of any other.
pub fn info() -> Result<*const OrtMemoryInfo> {
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = lock(&CREATING);
    if INFO.load(Ordering::Acquire).is_null() {
        let (kind, allocator) =
            (OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_GPU, OrtAllocatorType::OrtDeviceAllocator);
        let (name, default) = (c"Graphrun".as_ptr(), OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT);
        // SAFETY: the name is a constant.
        INFO.store(
            unsafe { get!(CreateMemoryInfo_V2(name, kind, 0, DEVICE_ID, default, 0, allocator)) }?,
            Ordering::Release,
        );
    }
    Ok(INFO.load(Ordering::Acquire))
}

/// Shares a long copy among threads.
pub fn copy(source: &[u8], target: &mut [u8]) -> Result<()> {
    const PART_BYTES: usize = 1 << 30;
    for (source, target) in source.chunks(PART_BYTES).zip(target.chunks_mut(PART_BYTES)) {
        TensorRef::new(&[source.len()], source)?.copy_to_bytes(DType::U8, target)?;
    }
    Ok(())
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
    // SAFETY: while an output is in the table, nothing else uses its memory.
    if let Place::Output(output) = place { output.read_into(unsafe { tensor.bytes_mut() }) } else { Ok(()) }
}

/// Forgets what `tensor` held. Any other that it covers only in part keeps the rest.
fn overwrite(tensor: &Tensor) -> Result<()> {
    let covered = tensor.addresses();
    let sticks_out =
        |entry: &&Entry| entry.tensor.addresses().start < covered.start || entry.tensor.addresses().end > covered.end;
    if tensor.len == 0 { Ok(()) } else { take(covered.clone()).iter().filter(sticks_out).try_for_each(fetch) }
}

fn enter(tensor: &Tensor, place: Place) {
    if tensor.len > 0 {
        let _dropped_once_unlocked = lock(&TABLE).insert(tensor.data.addr(), Entry { tensor: tensor.clone(), place });
    }
}

/// Where exactly `tensor` is. With nothing, the memory itself holds it, if need be once others that it overlaps are fetched.
fn find(tensor: &Tensor) -> Result<Option<Place>> {
    let is_same = |entry: &&Entry| (entry.tensor.element, &entry.tensor.shape) == (tensor.element, &tensor.shape);
    let found = lock(&TABLE).get(&tensor.data.addr()).filter(is_same).map(|entry| entry.place.clone());
    if found.is_none() && tensor.len > 0 {
        take(tensor.addresses()).iter().try_for_each(fetch)?;
    }
    Ok(found)
}

/// Makes `output` the value of `tensor`.
pub fn assign(tensor: &Tensor, output: Arc<Output>) -> Result<()> {
    overwrite(tensor)?;
    enter(tensor, Place::Output(output));
    Ok(())
}

/// An input of a run on `device`. With nothing, it is in its own bytes.
pub fn on_device(tensor: &Tensor, device: &Arc<Device>) -> Result<Option<DeviceTensor>> {
    match find(tensor)? {
        Some(Place::Output(output)) => match output.on(device)? {
            Some(copy) => Ok(Some(copy)),
            None => fetch(&Entry { tensor: tensor.clone(), place: Place::Output(output) }).map(|()| None),
        },
        Some(Place::Uploaded(owner, copy)) => Ok(Arc::ptr_eq(&owner, device).then_some(copy)),
        Some(Place::Read) => {
            let whole = TensorRef::from_bytes(tensor.dtype()?, &tensor.shape, tensor.bytes())?.to_tensor()?;
            let copy = DeviceTensor::upload(device, &whole)?;
            enter(tensor, Place::Uploaded(device.clone(), copy.clone()));
            Ok(Some(copy))
        }
        None => {
            if tensor.len > MIN_RESIDENT_BYTES {
                enter(tensor, Place::Read);
            }
            Ok(None)
        }
    }
}

pub static ALLOCATOR: OrtAllocator = OrtAllocator {
    version: abi::VERSION,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(describe),
    Reserve: None,
    GetStats: None,
    AllocOnStream: None,
};

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(HEADER_BYTES)?, HEADER_BYTES).ok()
}

/// Pages that are never written, as those of an output are not, take no memory.
extern "system" fn allocate(_: *mut OrtAllocator, bytes: usize) -> *mut c_void {
    let Some(layout) = layout(bytes) else { return null_mut() };
    // SAFETY: the layout is not empty, and starts with a header that is aligned for a size.
    unsafe {
        let header = std::alloc::alloc(layout);
        if header.is_null() {
            return null_mut();
        }
        header.cast::<usize>().write(bytes);
        header.add(HEADER_BYTES).cast()
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, data: *mut c_void) {
    if data.is_null() {
        return;
    }
    // SAFETY: ORT hands back what `allocate` gave, once.
    api::release(|| unsafe {
        let header = data.cast::<u8>().sub(HEADER_BYTES);
        let bytes = header.cast::<usize>().read();
        drop(take(data.addr()..data.addr() + bytes));
        std::alloc::dealloc(header, layout(bytes).expect("it was allocated with this layout"));
    });
}

extern "system" fn describe(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    INFO.load(Ordering::Acquire)
}

pub static DATA_TRANSFER: OrtDataTransferImpl = OrtDataTransferImpl {
    ort_version_supported: abi::VERSION,
    Release: release,
    CanCopy: can_copy,
    CopyTensors: copy_tensors,
};

extern "system" fn release(_: *mut OrtDataTransferImpl) {}

unsafe fn is_ours(memory: *const OrtMemoryDevice) -> bool {
    let info = INFO.load(Ordering::Acquire);
    // SAFETY: both are alive.
    !info.is_null() && unsafe { (ep_api().MemoryDevice_AreEqual)(memory, (ep_api().MemoryInfo_GetMemoryDevice)(info)) }
}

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
            let is_target_ours = is_ours((ep_api().Value_GetMemoryDevice)(target));
            let (source, target) = (Tensor::of(source)?, Tensor::of(target)?);
            if source.data == target.data {
                continue;
            }
            match find(&source)? {
                Some(Place::Output(output)) if is_target_ours && source.shape == target.shape => {
                    assign(&target, output)?
                }
                Some(Place::Output(output)) => {
                    overwrite(&target).and_then(|()| output.read_into(target.bytes_mut()))?
                }
                _ => overwrite(&target).and_then(|()| copy(source.bytes(), target.bytes_mut()))?,
            }
        }
        Ok(())
    })
}
