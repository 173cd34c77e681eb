//! Release ordinals, by which a frame states its sender's version.

/// The release that we state, which is V3_2_6. A 3.2.6 name server fails on an ordinal above 139.
pub const VERSION: i32 = 79;

const V3_0_1_SNAPSHOT: i32 = 16;
pub const LAST_3_X: i32 = 139;
/// The first release with SQL92 filters, which is 4.1.0.
pub const FIRST_WITH_SQL: i32 = 232;

/// The name of a release ordinal, as 3.2.6 tools print it.
pub fn version_name(ordinal: i32) -> String {
    if ordinal < V3_0_1_SNAPSHOT {
        return "V3_0_0_SNAPSHOT".into();
    }
    if ordinal > LAST_3_X {
        return "HigherVersion".into();
    }
    let patches_by_minor = [1..=15, 0..=9, 0..=9, 1..=9, 1..=9, 1..=9];
    let mut releases = patches_by_minor
        .into_iter()
        .enumerate()
        .flat_map(|(minor, patches)| patches.map(move |patch| (minor, patch)));
    // Each release has two ordinals: its snapshot's, and then its own.
    let position = (ordinal - V3_0_1_SNAPSHOT) as usize;
    let (minor, patch) = releases.nth(position / 2).unwrap_or_default();
    let suffix = if position.is_multiple_of(2) {
        "_SNAPSHOT"
    } else {
        ""
    };
    format!("V3_{minor}_{patch}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinals_have_the_originals_names() {
        for (ordinal, name) in [
            (28, "V3_0_7_SNAPSHOT"),
            (37, "V3_0_11"),
            (62, "V3_1_8_SNAPSHOT"),
            (78, "V3_2_6_SNAPSHOT"),
            (VERSION, "V3_2_6"),
            (115, "V3_4_6"),
            (137, "V3_5_8"),
            (409, "HigherVersion"),
        ] {
            assert_eq!(version_name(ordinal), name);
        }
    }
}
