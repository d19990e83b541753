//! Running plans: devices, sessions, weights and state. It is safe code over `vulkan`, and decides nothing that the
//! plan did not.

mod ahead;
mod bound;
mod caches;
mod check;
mod constants;
mod device;
mod engine;
mod executor;
mod input;
mod loaded;
mod plans;
mod replay;
mod run;
mod session;
mod staging;
mod state;
mod tensor;
mod timing;
mod transfers;
mod trial;
mod tuned;
mod tuning;
mod workspace;

pub use bound::BoundRun;
pub use device::Device;
pub use input::Input;
pub use run::Run;
pub use session::Session;
pub use tensor::DeviceTensor;
pub use timing::Timing;
pub use tuning::{KernelTrial, Tuning};
