//! The protocols that clients speak. A front turns requests into calls of the core, and the core's
//! results into its own codes. It holds no logic that another front would need too.

pub(crate) mod remoting;
