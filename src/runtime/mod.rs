//! Running plans: devices, sessions, weights and state. It is safe code over `vulkan`, and decides nothing that the
//! plan did not.

mod check;
mod constants;
mod device;
mod engine;
mod preparing;
mod replay;
mod session;
mod signature;
mod stages;
mod staging;
mod state;
mod tensor;
mod timing;
mod trial;

pub use device::{Device, DeviceOptions};
pub use session::Session;
pub use tensor::DeviceTensor;
pub use timing::Timing;
