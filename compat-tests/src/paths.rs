//! Where the checkout, the program and a store's files are.

use std::path::{Path, PathBuf};

/// The name of the first file of a commit log or of a consume queue.
pub const FIRST_FILE: &str = "00000000000000000000";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `retrorocket` that was built with the same profile as the running test.
pub fn binary() -> PathBuf {
    let test_program = std::env::current_exe().unwrap();
    test_program
        .ancestors()
        .map(|folder| folder.join("retrorocket"))
        .find(|path| path.is_file())
        .expect("retrorocket is not built; run `cargo build` first")
}
