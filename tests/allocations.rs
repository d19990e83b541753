//! A steady run allocates nothing. The test has a binary to itself, for the sake of its allocator.
#![cfg(feature = "runtime")]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use graphrun::{Device, DeviceTensor, Graph, Session, Tensor, TensorRef};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: it leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller makes the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller makes the same promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_steady_run_allocates_nothing() {
    const LARGE: usize = 300_000;
    let text = r#"(version: 1, outputs: ["y", "picked"],
        inputs: { "x": (dtype: F32, shape: ["n"]), "shift": (dtype: F32, shape: []), "at": (dtype: I32, shape: []) },
        nodes: { "y": Add(a: "x", b: "shift"), "picked": Gather(x: "y", indices: "at") })"#;
    let device = Device::open().unwrap();
    let mut session = Session::new(&device, &Graph::parse(text).unwrap()).unwrap();
    let shift = DeviceTensor::upload(&device, &Tensor::from_f32(&[], &[1.0]).unwrap()).unwrap();
    let (x, mut y, mut picked) = (vec![2.0f32; LARGE], vec![0.0f32; LARGE], [0.0f64]);
    let mut run = || {
        let (x, at) = (TensorRef::new(&[LARGE], &x).unwrap(), TensorRef::new(&[], &[7i64]).unwrap());
        session.submit(&[("x", x.into()), ("shift", (&shift).into()), ("at", at.into())]).unwrap().wait().unwrap();
        session.output_into("y", &mut y).and_then(|()| session.output_into("picked", &mut picked)).unwrap();
    };
    run();
    let before = (ALLOCATIONS.get(), device.statistics().allocations, device.statistics().recordings);
    (0..20).for_each(|_| run());
    assert_eq!((ALLOCATIONS.get(), device.statistics().allocations, device.statistics().recordings), before);
    assert_eq!((y[LARGE - 1], picked), (3.0, [3.0]));
}
