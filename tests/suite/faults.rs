//! A host's own device, through which a lost device and failed allocations are injected.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::mem::transmute;

use graphrun::ash::{self, vk};
use graphrun::{Device, DeviceOptions, ErrorKind, Graph, Requirements, Result, Session, Tensors};

use crate::common::fresh_device;
use crate::support::{fails, floats, graph, graph_with};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Allocate,
    Submit,
    Wait,
}

// For a small graph, graphrun makes these calls on its caller's thread, so tests on other threads do not meet.
thread_local! {
    static REAL: Cell<Option<(vk::PFN_vkAllocateMemory, vk::PFN_vkFreeMemory, vk::PFN_vkQueueSubmit, vk::PFN_vkWaitForFences)>> =
        const { Cell::new(None) };
    /// The call that is to fail, and how many times it succeeds first.
    static FAULT: Cell<Option<(Call, u32)>> = const { Cell::new(None) };
    static LIVE_ALLOCATIONS: Cell<i32> = const { Cell::new(0) };
}

fn is_due(call: Call) -> bool {
    let Some((_, left)) = FAULT.get().filter(|fault| fault.0 == call) else { return false };
    FAULT.set(Some((call, left.saturating_sub(1))));
    left == 0
}

unsafe extern "system" fn allocate(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo,
    callbacks: *const vk::AllocationCallbacks,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    if is_due(Call::Allocate) {
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    }
    LIVE_ALLOCATIONS.set(LIVE_ALLOCATIONS.get() + 1);
    // SAFETY: the caller's arguments go unchanged to the function that it meant.
    unsafe { REAL.get().unwrap().0(device, info, callbacks, memory) }
}

unsafe extern "system" fn free(
    device: vk::Device,
    memory: vk::DeviceMemory,
    callbacks: *const vk::AllocationCallbacks,
) {
    LIVE_ALLOCATIONS.set(LIVE_ALLOCATIONS.get() - 1);
    // SAFETY: as in `allocate`.
    unsafe { REAL.get().unwrap().1(device, memory, callbacks) }
}

unsafe extern "system" fn submit(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo,
    fence: vk::Fence,
) -> vk::Result {
    if is_due(Call::Submit) {
        return vk::Result::ERROR_DEVICE_LOST;
    }
    // SAFETY: as in `allocate`.
    unsafe { REAL.get().unwrap().2(queue, count, infos, fence) }
}

unsafe extern "system" fn wait(
    device: vk::Device,
    count: u32,
    fences: *const vk::Fence,
    all: u32,
    timeout: u64,
) -> vk::Result {
    // SAFETY: as in `allocate`. It really waits, since on a lost device nothing is running either.
    let result = unsafe { REAL.get().unwrap().3(device, count, fences, all, timeout) };
    if is_due(Call::Wait) { vk::Result::ERROR_DEVICE_LOST } else { result }
}

/// Runs `test` with a way to open graphrun on a device made here, then checks that no memory is left on it.
fn with_host_device(test: impl FnOnce(&dyn Fn() -> Device)) {
    // SAFETY: each object is made from the one before it with what `Requirements` lists, and destroyed only
    // once `test` has dropped all that it made. Each wrapper has the signature of the function it stands for.
    unsafe {
        let entry = ash::Entry::load().unwrap();
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None).unwrap();
        let usable =
            |physical| Some((physical, Requirements::query(&entry, &instance, vk::API_VERSION_1_3, physical).ok()?));
        let (physical, needs) = instance.enumerate_physical_devices().unwrap().into_iter().find_map(usable).unwrap();
        let (family, extensions) =
            (needs.queue_family(), Vec::from_iter(needs.extensions().iter().map(|name| name.as_ptr())));
        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
        let raw = needs.with_features(info, |info| instance.create_device(physical, info, None)).unwrap();

        let real = raw.fp_v1_0();
        REAL.set(Some((real.allocate_memory, real.free_memory, real.queue_submit, real.wait_for_fences)));
        let load = |name: &CStr| match name.to_bytes() {
            b"vkAllocateMemory" => allocate as *const c_void,
            b"vkFreeMemory" => free as *const c_void,
            b"vkQueueSubmit" => submit as *const c_void,
            b"vkWaitForFences" => wait as *const c_void,
            _ => transmute::<vk::PFN_vkVoidFunction, *const c_void>(
                instance.get_device_proc_addr(raw.handle(), name.as_ptr()),
            ),
        };
        let (faulty, queue) = (ash::Device::load_with(load, raw.handle()), raw.get_device_queue(family, 0));
        test(&|| Device::from_raw(&needs, &faulty, family, queue, &DeviceOptions::new()).unwrap());
        assert_eq!(LIVE_ALLOCATIONS.get(), 0);
        // The device is still the host's to use.
        raw.device_wait_idle().unwrap();
        raw.destroy_device(None);
        instance.destroy_instance(None);
    }
}

/// A graph that uploads, works at load, keeps state, and has an output that must be staged.
fn busy_graph() -> Graph {
    let sections = r#"consts: { "c": (dtype: F32, shape: [200000], data: Fill(2)) }, state: { "s": (dtype: F32, shape: [200000]) },"#;
    let nodes =
        r#""negated": Neg(x: "c"), "sum": Add(a: "x", b: "negated"), "y": Store(into: "s", x: "sum", axis: 0, at: 0)"#;
    graph_with(sections, &["x: F32 [200000] = Fill(5)"], nodes, &["y"])
}

fn run(session: &mut Session) -> Result<()> {
    session.run(&Tensors::new()).map(|outputs| assert!(outputs["y"].to_f32().iter().all(|&value| value == 3.0)))
}

/// Fails `call` from its first use on, then from its second, and so on until a whole run gets through.
fn fail_at_every_turn(call: Call, check: impl Fn(Result<()>, &mut Session)) {
    with_host_device(|open| {
        for turn in 0.. {
            let device = open();
            let mut session = Session::new(&device, &busy_graph()).unwrap();
            FAULT.set(Some((call, turn)));
            let result = run(&mut session);
            FAULT.set(None);
            if result.is_ok() {
                return assert!(turn >= 2, "{call:?} was hardly used");
            }
            check(result, &mut session);
            drop(session);
            assert_eq!(device.statistics().allocated_bytes, 0);
        }
    });
}

#[test]
fn a_lost_device_is_a_clear_error_whenever_it_is_lost() {
    for call in [Call::Submit, Call::Wait] {
        fail_at_every_turn(call, |result, _| {
            assert_eq!(
                result.as_ref().err().and_then(|error| error.remedy()),
                Some(&graphrun::Remedy::SplitSubmissions)
            );
            fails(result, ErrorKind::DeviceLost, &["device was lost"]);
        });
    }
}

#[test]
fn a_failed_allocation_is_a_clear_error_after_which_the_session_still_works() {
    fail_at_every_turn(Call::Allocate, |result, session| {
        fails(result, ErrorKind::OutOfMemory, &["out of memory", "were needed", "the graph needs"]);
        run(session).unwrap();
    });
}

#[test]
fn a_memory_limit_gives_the_bytes_needed_and_available_and_evicts_old_plans_first() {
    let device = fresh_device(DeviceOptions::new().memory_limit(5 << 20));
    let mut session = Session::new(&device, &graph(&[r#"x: F32 ["n"]"#], r#""y": Neg(x: "x")"#, &["y"])).unwrap();
    let mut negate = |bytes: usize| session.run(&Tensors::new().with("x", floats(&[bytes / 4], &vec![1.0; bytes / 4])));
    fails(negate(3 << 20), ErrorKind::OutOfMemory, &["3.0 MiB were needed", "2.0 MiB are available", "6.0 MiB in all"]);
    assert_eq!(device.statistics().allocated_bytes, 0);
    // Either plan fits, but not both.
    for bytes in [2 << 20, 1 << 20, 2 << 20] {
        assert!(negate(bytes).unwrap()["y"].to_f32().iter().all(|&value| value == -1.0));
    }
}

#[test]
fn weights_that_load_later_take_no_room_from_a_conversion() {
    let sizes = [("first", 1), ("wide", 16), ("a", 20), ("b", 20)];
    let consts = sizes.into_iter().enumerate().map(|(seed, (name, mebibytes))| {
        format!(r#""{name}": (dtype: F32, shape: [{}], data: Uniform(seed: {seed})),"#, mebibytes << 18)
    });
    let nodes = r#""small": Cpy(x: "first", dtype: F16), "narrow": Cpy(x: "wide", dtype: F16),
        "u": Gather(x: "small", indices: "i"), "v": Gather(x: "narrow", indices: "i"),
        "w": Gather(x: "a", indices: "i"), "y": Gather(x: "b", indices: "i")"#;
    let sections = format!("consts: {{ {} }},", consts.collect::<String>());
    let graph = graph_with(&sections, &["i: I32 [1] = Fill(3)"], nodes, &["u", "v", "w", "y"]);
    // What stays takes 49 MiB, and has no room beside the 16 that are converted.
    let device = fresh_device(DeviceOptions::new().memory_limit(56 << 20));
    let outputs = Session::new(&device, &graph).unwrap().run(&Tensors::new()).unwrap();
    assert!(outputs["v"].to_f32()[0] > 0.0);
}

#[test]
fn a_device_below_the_floor_is_refused_for_what_it_lacks() {
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_0);
    // SAFETY: the instance is made for the version that `query` is told, and is destroyed last.
    unsafe {
        let entry = ash::Entry::load().unwrap();
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None).unwrap();
        let physical = instance.enumerate_physical_devices().unwrap()[0];
        let refusal = Requirements::query(&entry, &instance, vk::API_VERSION_1_0, physical).map(drop);
        fails(refusal, ErrorKind::NoDevice, &["lacks Vulkan 1.1"]);
        instance.destroy_instance(None);
    }
}
