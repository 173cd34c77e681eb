//! A map that remembers which of its keys have changed, in which order.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io;

use indexmap::{Equivalent, IndexMap};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::page::{Copying, Cursor, Page, PageHead, PageLimits, write_line};

/// At least this many changes stay listed, however small the map is.
const MIN_LISTED_CHANGES: usize = 4096;

/// An entry as a master's page gives it.
pub(crate) struct Change<K, V> {
    pub(crate) key: K,
    /// None means that the entry was removed.
    pub(crate) value: Option<V>,
}

impl<K: DeserializeOwned, V: DeserializeOwned> Change<K, V> {
    pub(crate) fn all_in(page: &Page) -> io::Result<Vec<Self>> {
        let mut changes = Vec::new();
        for line in serde_json::Deserializer::from_slice(&page.lines).into_iter() {
            let (key, value) = line?;
            changes.push(Self { key, value });
        }
        Ok(changes)
    }
}

struct Slot<V> {
    value: V,
    /// The version of its last change. An entry that was loaded has version 0, which is never
    /// listed.
    version: u64,
    /// The number of the last copy from a master that had this entry.
    copy: u32,
}

/// Keys should be cheap to clone.
pub(crate) struct Tracked<K, V> {
    /// A copy walks the entries by position, from the last to the first. A removal moves only the
    /// last entry, so the walk misses none, although the map changes meanwhile.
    entries: IndexMap<K, Slot<V>, foldhash::fast::RandomState>,
    /// The keys that have changed, each under the version of its last change.
    changes: BTreeMap<u64, K>,
    version: u64,
    /// The changes up to this version are no longer listed.
    forgotten_version: u64,
    incarnation: u64,
    /// Counts the copies that a master has begun to send here.
    copy: u32,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self {
            entries: IndexMap::default(),
            changes: BTreeMap::new(),
            version: 0,
            forgotten_version: 0,
            incarnation: fastrand::u64(1..),
            copy: 0,
        }
    }
}

impl<K: Clone + Eq + Hash, V> Tracked<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn get<Q: Equivalent<K> + Hash + ?Sized>(&self, key: &Q) -> Option<&V> {
        self.entries.get(key).map(|slot| &slot.value)
    }

    /// For a change that followers need not hear of.
    pub(crate) fn get_mut_untracked<Q: Equivalent<K> + Hash + ?Sized>(
        &mut self,
        key: &Q,
    ) -> Option<&mut V> {
        self.entries.get_mut(key).map(|slot| &mut slot.value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, slot)| (key, &slot.value))
    }

    /// Adds an entry from the table's file. That is no change, since every follower starts with a
    /// copy.
    pub(crate) fn load(&mut self, key: K, value: V) {
        self.entries.insert(
            key,
            Slot {
                value,
                version: 0,
                copy: self.copy,
            },
        );
    }

    /// Returns the value that the key had before.
    pub(crate) fn insert(&mut self, key: K, value: V) -> Option<V> {
        let slot = Slot {
            value,
            version: self.version + 1,
            copy: self.copy,
        };
        let old = self.entries.insert(key.clone(), slot);
        self.list_change(key, old.as_ref().map(|old| old.version));
        old.map(|old| old.value)
    }

    /// Marks an entry as changed, and returns it to be changed.
    pub(crate) fn change<Q: Equivalent<K> + Hash + ?Sized>(&mut self, key: &Q) -> Option<&mut V> {
        let (position, key, slot) = self.entries.get_full_mut(key)?;
        let key = key.clone();
        let old_version = std::mem::replace(&mut slot.version, self.version + 1);
        self.list_change(key, Some(old_version));
        Some(&mut self.entries[position].value)
    }

    pub(crate) fn remove<Q: Equivalent<K> + Hash + ?Sized>(&mut self, key: &Q) -> Option<V> {
        let (key, slot) = self.entries.swap_remove_entry(key)?;
        self.list_change(key, Some(slot.version));
        if self.entries.len() * 4 < self.entries.capacity() {
            self.entries.shrink_to(self.entries.len() * 2);
        }
        Some(slot.value)
    }

    fn list_change(&mut self, key: K, replaced_version: Option<u64>) {
        if let Some(replaced) = replaced_version {
            self.changes.remove(&replaced);
        }
        self.version += 1;
        self.changes.insert(self.version, key);
        // Only removals make the list longer than the map. Once there are that many, a new copy is
        // cheaper for a follower than hearing of them all.
        while self.changes.len() > MIN_LISTED_CHANGES + 2 * self.entries.len()
            && let Some((version, _)) = self.changes.pop_first()
        {
            self.forgotten_version = version;
        }
    }

    /// Visits up to `count` entries, going on from an earlier call that left `left` to visit, or
    /// from the start if that is `usize::MAX`. Returns how many are left then.
    pub(crate) fn visit_some(
        &self,
        left: usize,
        count: usize,
        mut visit: impl FnMut(&K, &V),
    ) -> usize {
        let end = left.min(self.entries.len());
        let start = end.saturating_sub(count);
        for (key, slot) in &self.entries[start..end] {
            visit(key, &slot.value);
        }
        start
    }

    pub(crate) fn cursor(&self) -> Cursor {
        Cursor {
            incarnation: self.incarnation,
            version: self.version,
            copying: Copying::NotStarted,
            has_gap: false,
        }
    }

    /// Takes note of the keys in a master's page. If the page ends a copy, returns the keys that
    /// the master turns out not to have, for the caller to remove.
    pub(crate) fn follow_copy<W>(&mut self, page: &Page, changes: &[Change<K, W>]) -> Vec<K> {
        if page.head.starts_copy {
            self.copy += 1;
        }
        for change in changes {
            if let Some(slot) = self.entries.get_mut(&change.key) {
                slot.copy = self.copy;
            }
        }
        if !page.head.ends_copy {
            return Vec::new();
        }
        let absent = self
            .entries
            .iter()
            .filter(|(_, slot)| slot.copy != self.copy);
        absent.map(|(key, _)| key.clone()).collect()
    }
}

impl<K: Clone + Eq + Hash + Serialize, V: Serialize> Tracked<K, V> {
    /// Every line holds the entry's present value, so a follower never goes back in time.
    pub(crate) fn changes_since(&self, mut cursor: Cursor, limits: PageLimits) -> Page {
        if cursor.incarnation != self.incarnation
            || !(self.forgotten_version..=self.version).contains(&cursor.version)
        {
            cursor = Cursor {
                has_gap: true,
                ..self.cursor()
            };
        }
        let mut lines = Vec::new();
        for (&version, key) in self.changes.range(cursor.version + 1..) {
            write_line(&(key, self.get(key)), &mut lines);
            cursor.version = version;
            if lines.len() >= limits.change_bytes {
                break;
            }
        }

        let before = cursor.copying;
        cursor.copying = self.copy_some(before, limits.copy_bytes, &mut lines);
        cursor.has_gap &= cursor.copying != Copying::Done;
        let head = PageHead {
            next: cursor,
            starts_copy: before == Copying::NotStarted,
            ends_copy: before != Copying::Done && cursor.copying == Copying::Done,
            has_latest_change: cursor.version == self.version,
        };
        Page { head, lines }
    }

    fn copy_some(&self, copying: Copying, max_bytes: usize, lines: &mut Vec<u8>) -> Copying {
        let mut left = match copying {
            Copying::NotStarted => usize::MAX,
            Copying::Left(_) if max_bytes == 0 => return copying,
            Copying::Left(left) => left,
            Copying::Done => return Copying::Done,
        };
        let limit = lines.len() + max_bytes;
        loop {
            left = self.visit_some(left, 1, |key, value| write_line(&(key, value), lines));
            if left == 0 {
                return Copying::Done;
            }
            if lines.len() >= limit {
                return Copying::Left(left);
            }
        }
    }
}

impl<K: Clone + Eq + Hash + DeserializeOwned, V: DeserializeOwned + PartialEq> Tracked<K, V> {
    /// Applies a master's page to a table that needs nothing more done.
    pub(crate) fn apply(&mut self, page: &Page) -> io::Result<()> {
        let changes = Change::all_in(page)?;
        for key in self.follow_copy(page, &changes) {
            self.remove(&key);
        }
        for Change { key, value } in changes {
            match value {
                Some(value) if self.get(&key) == Some(&value) => None,
                Some(value) => self.insert(key, value),
                None => self.remove(&key),
            };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL_PAGES: PageLimits = PageLimits {
        change_bytes: 40,
        copy_bytes: 40,
    };

    fn content(map: &Tracked<u32, u32>) -> BTreeMap<u32, u32> {
        map.iter().map(|(key, value)| (*key, *value)).collect()
    }

    fn filled(count: u32) -> Tracked<u32, u32> {
        let mut map = Tracked::default();
        for key in 0..count {
            map.load(key, 0);
        }
        map
    }

    /// Sends one page through its encoding.
    fn send(
        master: &Tracked<u32, u32>,
        cursor: &mut Cursor,
        follower: &mut Tracked<u32, u32>,
    ) -> Page {
        let mut bytes = Vec::new();
        master
            .changes_since(*cursor, SMALL_PAGES)
            .encode(&mut bytes);
        let page = Page::decode(&bytes).unwrap();
        follower.apply(&page).unwrap();
        *cursor = page.next();
        page
    }

    fn send_all(master: &Tracked<u32, u32>, cursor: &mut Cursor, follower: &mut Tracked<u32, u32>) {
        while !send(master, cursor, follower).is_empty() {}
    }

    #[test]
    fn a_follower_ends_up_equal_whatever_changes_during_the_copy() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut master = filled(random.u32(..60));
            let mut follower = filled(random.u32(..80));
            let mut cursor = master.cursor();
            for step in 1..random.u32(2..100) {
                let key = random.u32(..80);
                match random.u8(..3) {
                    0 => _ = master.insert(key, step),
                    1 => _ = master.remove(&key),
                    _ => _ = send(&master, &mut cursor, &mut follower),
                }
            }
            send_all(&master, &mut cursor, &mut follower);
            assert_eq!(content(&follower), content(&master), "seed {seed}");
        }
    }

    #[test]
    fn a_change_does_not_wait_for_the_copy() {
        let mut master = filled(10_000);
        let mut follower = Tracked::default();
        let mut cursor = master.cursor();
        master.insert(0, 7);
        let page = send(&master, &mut cursor, &mut follower);
        assert_eq!(follower.get(&0), Some(&7));
        assert!(page.is_up_to_date());
        assert!(!cursor.has_copy());
    }

    #[test]
    fn after_the_copy_a_page_holds_only_what_changed() {
        let mut master = filled(1000);
        let mut cursor = master.cursor();
        send_all(&master, &mut cursor, &mut Tracked::default());
        *master.change(&5).unwrap() = 1;
        *master.change(&5).unwrap() = 2;
        master.remove(&6);
        assert_eq!(
            master.changes_since(cursor, SMALL_PAGES).lines,
            b"[5,2]\n[6,null]\n"
        );
    }

    #[test]
    fn a_follower_that_missed_removals_is_not_up_to_date_until_it_has_a_new_copy() {
        let mut master = filled(10_000);
        let mut follower = Tracked::default();
        let mut cursor = master.cursor();
        send_all(&master, &mut cursor, &mut follower);
        for key in 100..10_000 {
            master.remove(&key);
        }
        assert!(!send(&master, &mut cursor, &mut follower).is_up_to_date());
        send_all(&master, &mut cursor, &mut follower);
        assert!(send(&master, &mut cursor, &mut follower).is_up_to_date());
        assert_eq!(content(&follower), content(&master));
    }

    #[test]
    fn a_cursor_from_another_run_starts_a_new_copy() {
        let mut follower = Tracked::default();
        let mut cursor = Cursor::default();
        send_all(&filled(5), &mut cursor, &mut follower);
        send_all(&filled(3), &mut cursor, &mut follower);
        assert_eq!(follower.len(), 3);
    }
}
