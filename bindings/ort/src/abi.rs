//! The tables of onnxruntime_ep_c_api.h, which `ort-sys` lacks, as of ORT 1.24. A later ORT reads no more of them than that.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_void};

use ort_sys::{
    OrtAllocator, OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtKernelContext, OrtKernelInfo, OrtKeyValuePairs,
    OrtLogger, OrtMemType, OrtMemoryInfo, OrtNode, OrtSessionOptions, OrtStatusPtr, OrtValue,
};

pub const VERSION: u32 = 24;

pub type OrtEpGraphSupportInfo = c_void;
pub type OrtKernelDef = c_void;
pub type OrtKernelDefBuilder = c_void;
pub type OrtKernelImpl = c_void;
pub type OrtKernelRegistry = c_void;
pub type OrtKernelCreateFunc =
    unsafe extern "system" fn(*mut c_void, *const OrtKernelInfo, *mut *mut OrtKernelImpl) -> OrtStatusPtr;
pub type OrtMemoryDevice = c_void;

/// A function that the provider neither has nor calls.
pub type Unused = Option<unsafe extern "system" fn()>;

/// Declares structs under their names in the header, and lists their layouts for the test.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }
        )*

        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] =
            &[$((stringify!($name), size_of::<$name>(), &[$((stringify!($field), std::mem::offset_of!($name, $field))),*])),*];
    };
}

structs! {
    OrtEpFactory {
        ort_version_supported: u32,
        GetName: extern "system" fn(*const OrtEpFactory) -> *const c_char,
        GetVendor: extern "system" fn(*const OrtEpFactory) -> *const c_char,
        GetSupportedDevices: unsafe extern "system" fn(
            *const OrtEpFactory, *const *const OrtHardwareDevice, usize, *mut *mut OrtEpDevice, usize, *mut usize,
        ) -> OrtStatusPtr,
        CreateEp: unsafe extern "system" fn(
            *const OrtEpFactory, *const *const OrtHardwareDevice, *const *const OrtKeyValuePairs, usize,
            *const OrtSessionOptions, *const OrtLogger, *mut *mut OrtEp,
        ) -> OrtStatusPtr,
        ReleaseEp: unsafe extern "system" fn(*const OrtEpFactory, *mut OrtEp),
        GetVendorId: extern "system" fn(*const OrtEpFactory) -> u32,
        GetVersion: extern "system" fn(*const OrtEpFactory) -> *const c_char,
        ValidateCompiledModelCompatibilityInfo: Unused,
        CreateAllocator: unsafe extern "system" fn(
            *const OrtEpFactory, *const OrtMemoryInfo, *const OrtKeyValuePairs, *mut *const OrtAllocator,
        ) -> OrtStatusPtr,
        ReleaseAllocator: extern "system" fn(*const OrtEpFactory, *mut OrtAllocator),
        CreateDataTransfer: unsafe extern "system" fn(*const OrtEpFactory, *mut *const OrtDataTransferImpl) -> OrtStatusPtr,
        IsStreamAware: extern "system" fn(*const OrtEpFactory) -> bool,
        CreateSyncStreamForDevice: Unused,
        GetHardwareDeviceIncompatibilityDetails: Unused,
        CreateExternalResourceImporterForDevice: Unused,
        GetNumCustomOpDomains: Unused,
        GetCustomOpDomains: Unused,
    }
    OrtEp {
        ort_version_supported: u32,
        GetName: extern "system" fn(*const OrtEp) -> *const c_char,
        GetCapability: unsafe extern "system" fn(*mut OrtEp, *const OrtGraph, *mut OrtEpGraphSupportInfo) -> OrtStatusPtr,
        Compile: unsafe extern "system" fn(
            *mut OrtEp, *const *const OrtGraph, *const *const OrtNode, usize, *mut *mut OrtNodeComputeInfo, *mut *mut OrtNode,
        ) -> OrtStatusPtr,
        ReleaseNodeComputeInfos: unsafe extern "system" fn(*mut OrtEp, *mut *mut OrtNodeComputeInfo, usize),
        GetPreferredDataLayout: Unused,
        ShouldConvertDataLayoutForOp: Unused,
        SetDynamicOptions: Unused,
        OnRunStart: unsafe extern "system" fn(*mut OrtEp, *const c_void) -> OrtStatusPtr,
        OnRunEnd: extern "system" fn(*mut OrtEp, *const c_void, bool) -> OrtStatusPtr,
        CreateAllocator: Unused,
        CreateSyncStreamForDevice: Unused,
        GetCompiledModelCompatibilityInfo: Unused,
        GetKernelRegistry: unsafe extern "system" fn(*mut OrtEp, *mut *const OrtKernelRegistry) -> OrtStatusPtr,
        IsConcurrentRunSupported: Unused,
    }
    OrtNodeComputeInfo {
        ort_version_supported: u32,
        CreateState: extern "system" fn(*mut OrtNodeComputeInfo, *mut c_void, *mut *mut c_void) -> OrtStatusPtr,
        Compute: unsafe extern "system" fn(*mut OrtNodeComputeInfo, *mut c_void, *mut OrtKernelContext) -> OrtStatusPtr,
        ReleaseState: extern "system" fn(*mut OrtNodeComputeInfo, *mut c_void),
    }
    OrtNodeFusionOptions {
        ort_version_supported: u32,
        drop_constant_initializers: bool,
    }
    OrtDataTransferImpl {
        ort_version_supported: u32,
        Release: extern "system" fn(*mut OrtDataTransferImpl),
        CanCopy: unsafe extern "system" fn(*const OrtDataTransferImpl, *const OrtMemoryDevice, *const OrtMemoryDevice) -> bool,
        CopyTensors: unsafe extern "system" fn(
            *mut OrtDataTransferImpl, *const *const OrtValue, *const *mut OrtValue, *mut *mut c_void, usize,
        ) -> OrtStatusPtr,
    }
    // ORT's own table, of which this is only the start. An array stands for the functions from that one on.
    OrtEpApi {
        CreateEpDevice: unsafe extern "system" fn(
            *const OrtEpFactory, *const OrtHardwareDevice, *const OrtKeyValuePairs, *const OrtKeyValuePairs, *mut *mut OrtEpDevice,
        ) -> OrtStatusPtr,
        ReleaseEpDevice: Unused,
        EpGraphSupportInfo_AddNodesToFuse: unsafe extern "system" fn(
            *mut OrtEpGraphSupportInfo, *const *const OrtNode, usize, *const OrtNodeFusionOptions,
        ) -> OrtStatusPtr,
        EpGraphSupportInfo_AddSingleNode: unsafe extern "system" fn(*mut OrtEpGraphSupportInfo, *const OrtNode) -> OrtStatusPtr,
        NodeComputeContext_NodeName: Unused,
        EpDevice_AddAllocatorInfo: unsafe extern "system" fn(*mut OrtEpDevice, *const OrtMemoryInfo) -> OrtStatusPtr,
        MemoryInfo_GetMemoryDevice: unsafe extern "system" fn(*const OrtMemoryInfo) -> *const OrtMemoryDevice,
        Value_GetMemoryDevice: unsafe extern "system" fn(*const OrtValue) -> *const OrtMemoryDevice,
        MemoryDevice_AreEqual: unsafe extern "system" fn(*const OrtMemoryDevice, *const OrtMemoryDevice) -> bool,
        MemoryDevice_GetDeviceType: unsafe extern "system" fn(*const OrtMemoryDevice) -> i32,
        MemoryDevice_GetMemoryType: [Unused; 8],
        CreateKernelRegistry: unsafe extern "system" fn(*mut *mut OrtKernelRegistry) -> OrtStatusPtr,
        ReleaseKernelRegistry: unsafe extern "system" fn(*mut OrtKernelRegistry),
        KernelRegistry_AddKernel: unsafe extern "system" fn(
            *mut OrtKernelRegistry, *const OrtKernelDef, OrtKernelCreateFunc, *mut c_void,
        ) -> OrtStatusPtr,
        CreateKernelDefBuilder: unsafe extern "system" fn(*mut *mut OrtKernelDefBuilder) -> OrtStatusPtr,
        ReleaseKernelDefBuilder: unsafe extern "system" fn(*mut OrtKernelDefBuilder),
        KernelDefBuilder_SetOperatorType: unsafe extern "system" fn(*mut OrtKernelDefBuilder, *const c_char) -> OrtStatusPtr,
        KernelDefBuilder_SetDomain: Unused,
        KernelDefBuilder_SetSinceVersion: unsafe extern "system" fn(*mut OrtKernelDefBuilder, i32, i32) -> OrtStatusPtr,
        KernelDefBuilder_SetExecutionProvider: unsafe extern "system" fn(*mut OrtKernelDefBuilder, *const c_char) -> OrtStatusPtr,
        KernelDefBuilder_SetInputMemType: unsafe extern "system" fn(*mut OrtKernelDefBuilder, usize, OrtMemType) -> OrtStatusPtr,
        KernelDefBuilder_SetOutputMemType: [Unused; 4],
        KernelDefBuilder_Build: unsafe extern "system" fn(*mut OrtKernelDefBuilder, *mut *mut OrtKernelDef) -> OrtStatusPtr,
        ReleaseKernelDef: unsafe extern "system" fn(*mut OrtKernelDef),
        KernelDef_GetOperatorType: [Unused; 11],
        CreateIfKernel: unsafe extern "system" fn(*const OrtKernelInfo, *mut *mut OrtKernelImpl) -> OrtStatusPtr,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn the_tables_are_laid_out_as_in_the_installed_header() {
        let headers = std::env::var("ORT_INCLUDE_DIR").expect("scripts/test-c sets ORT_INCLUDE_DIR");
        let mut source = "#include <cstddef>\n#include <onnxruntime_c_api.h>\n".to_owned();
        source += &format!("static_assert(ORT_API_VERSION == {});\n", super::VERSION);
        for (name, size, fields) in super::LAYOUTS {
            let relation = if *name == "OrtEpApi" { ">=" } else { "==" };
            source += &format!("static_assert(sizeof({name}) {relation} {size});\n");
            for (field, offset) in *fields {
                source += &format!("static_assert(offsetof({name}, {field}) == {offset});\n");
            }
        }
        let arguments = ["-std=c++17", "-fsyntax-only", "-I", &headers, "-x", "c++", "-"];
        let mut compiler = Command::new("c++").args(arguments).stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
