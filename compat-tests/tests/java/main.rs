//! Tests on the released Java jars. Run them with `compat-tests/run`.

mod conformance;
