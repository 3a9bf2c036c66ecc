//! Says how two sets of [`Rules`] differ, in the terms of `scd.toml`.

use itertools::Itertools;
use serde_json::Value;

use super::options::Rules;
use super::surrogate_key::SurrogateKey;

impl Rules {
    /// Each option that differs, as `name: old -> new`.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let mut old = old.clone();
        if old.surrogate_keys != self.surrogate_keys {
            // These are made to hold the columns that `keys` reads, and would repeat its change.
            old.columns.clone_from(&self.columns);
            old.derive.clone_from(&self.derive);
        }
        let mut changes = Vec::new();
        compare_members("", &serde_json::json!(old), &serde_json::json!(self), &mut changes);
        changes
    }
}

fn compare_members(prefix: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    let objects = [old, new].into_iter().filter_map(Value::as_object);
    for name in objects.flat_map(|object| object.keys()).unique() {
        compare(&format!("{prefix}{name}"), &old[name], &new[name], changes);
    }
}

fn compare(option: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    if old == new {
        return;
    }
    if old.is_object() && new.is_object() {
        return compare_members(&format!("{option}."), old, new, changes);
    }
    if let Some(names) = entry_names(old)
        && entry_names(new).as_ref() == Some(&names)
    {
        for (index, name) in names.iter().enumerate() {
            compare_members(&format!("{option}.{name}."), &old[index], &new[index], changes);
        }
        return;
    }
    changes.push(format!("{option}: {} -> {}", show(old), show(new)));
}

/// Of `keys` the columns, and of `join` the feeds. `None` for any other option.
fn entry_names(option: &Value) -> Option<Vec<&str>> {
    let entries = option.as_array()?;
    entries.iter().map(|entry| entry.get("column").or(entry.get("feed"))?.as_str()).collect()
}

fn show(value: &Value) -> String {
    if let Some(names) = entry_names(value) {
        return Value::from(names).to_string();
    }
    match value {
        Value::Null => "not set".into(),
        Value::String(text) => Value::from(SurrogateKey::name_in_options(text)).to_string(),
        _ => value.to_string(),
    }
}
