//! The least and the greatest of some values, such as the keys in a file.

use serde::{Deserialize, Serialize};

/// It is stored as a pair.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(T, T)", into = "(T, T)")]
pub struct Bounds<T: Clone> {
    pub min: T,
    pub max: T,
}

impl<T: Clone + Ord> Bounds<T> {
    pub fn contains(&self, value: &T) -> bool {
        self.min <= *value && *value <= self.max
    }

    pub fn extend_to(&mut self, value: T) {
        if value < self.min {
            self.min = value;
        } else if value > self.max {
            self.max = value;
        }
    }
}

impl<T: Clone> From<(T, T)> for Bounds<T> {
    fn from((min, max): (T, T)) -> Self {
        Self { min, max }
    }
}

impl<T: Clone> From<Bounds<T>> for (T, T) {
    fn from(bounds: Bounds<T>) -> Self {
        (bounds.min, bounds.max)
    }
}

impl<T: Clone> Bounds<T> {
    /// `convert` must keep the order.
    pub fn map<U: Clone>(self, convert: impl Fn(T) -> U) -> Bounds<U> {
        Bounds { min: convert(self.min), max: convert(self.max) }
    }
}

impl Bounds<i64> {
    /// Few values move a bound, so a branch is several times faster here than `min` and `max`.
    pub fn of_integers(values: &[i64]) -> Option<Self> {
        let first = *values.first()?;
        let mut bounds = Self { min: first, max: first };
        // In sorted values, none moves them after this.
        bounds.extend_to(*values.last()?);
        for &value in values {
            if value < bounds.min || value > bounds.max {
                std::hint::cold_path();
                bounds.extend_to(value);
            }
        }
        Some(bounds)
    }
}
