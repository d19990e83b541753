//! Flags for the linker of the shared library.

fn main() {
    let system = std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    if system == "linux" || system == "android" {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgraphrun.so");
        // Idle threads, and ONNX Runtime's tensors, outlive a `dlclose`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}
