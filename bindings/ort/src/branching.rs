//! ORT's own kernel for `If`, under the provider's name. With it, a model needs no fallback for an `If` whose branches are
//! groups, where ORT would not pass a group of the whole `If` what those read.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use ort_sys::{OrtKernelInfo, OrtMemType, OrtStatusPtr};

use crate::abi::{OrtKernelImpl, OrtKernelRegistry};
use crate::api::{Owned, Result, check, ep_api};
use crate::provider;

/// The last that those versions of ORT know.
const LAST_OPSET: i32 = 25;

pub fn registry() -> Result<Owned<OrtKernelRegistry>> {
    let api = ep_api();
    // SAFETY: each object is released once, and ORT copies the texts and the definition.
    unsafe {
        let mut registry = Owned(null_mut(), api.ReleaseKernelRegistry);
        check((api.CreateKernelRegistry)(&mut registry.0))?;
        let mut builder = Owned(null_mut(), api.ReleaseKernelDefBuilder);
        let mut definition = Owned(null_mut(), api.ReleaseKernelDef);
        check((api.CreateKernelDefBuilder)(&mut builder.0))?;
        check((api.KernelDefBuilder_SetOperatorType)(builder.0, c"If".as_ptr()))?;
        check((api.KernelDefBuilder_SetSinceVersion)(builder.0, 1, LAST_OPSET))?;
        check((api.KernelDefBuilder_SetExecutionProvider)(builder.0, provider::name(null::<()>())))?;
        check((api.KernelDefBuilder_SetInputMemType)(builder.0, 0, OrtMemType::OrtMemTypeCPUInput))?;
        check((api.KernelDefBuilder_Build)(builder.0, &mut definition.0))?;
        check((api.KernelRegistry_AddKernel)(registry.0, definition.0, create_kernel, null_mut()))?;
        Ok(registry)
    }
}

unsafe extern "system" fn create_kernel(
    _: *mut c_void,
    info: *const OrtKernelInfo,
    kernel: *mut *mut OrtKernelImpl,
) -> OrtStatusPtr {
    // SAFETY: ORT passes the node of an `If`, and room for the kernel, which it then owns.
    unsafe { (ep_api().CreateIfKernel)(info, kernel) }
}
