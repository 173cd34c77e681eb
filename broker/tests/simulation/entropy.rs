//! Seeded randomness for every library. Raft's timeouts, Tokio's `select!` and the ids of stores
//! all start from the C library's `getrandom`, so this program brings its own.

use std::cell::Cell;
use std::ffi::c_uint;

thread_local! {
    static STATE: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn seed_this_thread(seed: u64) {
    STATE.set(seed + 1);
    fastrand::seed(seed);
}

/// # Safety
///
/// `buffer` has room for `length` bytes, as the C library's function requires too.
#[allow(unsafe_code, reason = "it replaces a function of the C library")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: c_uint) -> isize {
    let mut random = fastrand::Rng::with_seed(STATE.get());
    for index in 0..length {
        // SAFETY: The index is below the length that the caller has room for.
        unsafe { buffer.add(index).write(random.u8(..)) };
    }
    STATE.set(random.u64(..));
    length as isize
}
