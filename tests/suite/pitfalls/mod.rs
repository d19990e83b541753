//! Faults that users of similar engines have reported, each as the smallest input that shows it.

mod attention;
mod deform;
#[cfg(feature = "runtime")]
mod drivers;
mod hardware;
mod layout;
mod matrices;
mod numbers;
mod sizes;
