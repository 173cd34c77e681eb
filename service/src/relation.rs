//! An index from each name to the names that go with it, such as a group's topics. It spares a
//! scan of a whole table when one name is asked for or removed.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

pub struct Relation<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Relation<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Borrow<str> + Clone + Ord, V: Borrow<str> + Clone + Ord> Relation<K, V> {
    pub fn of(&self, key: &str) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    /// The stored form of a key that has any value.
    pub fn key(&self, key: &str) -> Option<&K> {
        self.0.get_key_value(key).map(|(key, _)| key)
    }

    pub fn insert(&mut self, key: &K, value: &V) {
        self.0.entry(key.clone()).or_default().insert(value.clone());
    }

    pub fn remove(&mut self, key: &str, value: &str) {
        if let Some(values) = self.0.get_mut(key) {
            values.remove(value);
            if values.is_empty() {
                self.0.remove(key);
            }
        }
    }

    /// Removes a key, and returns its values.
    pub fn take(&mut self, key: &str) -> BTreeSet<V> {
        self.0.remove(key).unwrap_or_default()
    }
}
