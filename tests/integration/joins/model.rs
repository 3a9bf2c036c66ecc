//! Random customers, addresses and segments, and their join worked out day by day with none of the product's code.

use std::collections::{BTreeMap, HashMap};

use delta_scd::Project;
use fastrand::Rng;
use serde_json::Value;

use crate::support::{Scratch, query};

const DAYS: u32 = 14;
const FEEDS: [&str; 3] = ["customers", "addresses", "segments"];
const HEADERS: [&str; 3] = ["segment,plan,region", "owner,region,kind,city", "parent,label"];

const CONFIG: &str = r#"
[defaults.feed]
format = "rows"
key = "id"
time = "at"
delete_when = "op = 'D'"
where = "true"
truncate_when = "op = 'X'"

[feeds.customers]
path = "in/customers"
[feeds.addresses]
path = "in/addresses"
partial = PARTIAL
[feeds.segments]
path = "in/segments"

[defaults.dimension]
feed = "customers"
type = 2
join = [
  { feed = "addresses", on = ADDRESS_ON, where = "kind = 'billing'", columns = ["city"] },
  { feed = "segments", on = { segment = "id" }, prefix = "segment_" },
  { feed = "segments", on = { segment_parent = "id" }, prefix = "parent_", columns = ["label"] },
]

[dimensions.dim]
[dimensions.other]
OTHER
"#;

/// What the second dimension does differently.
#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Plain,
    OnlyCurrent,
    HoldsBackOslo,
    IgnoresLabels,
}

type Row = Vec<Option<String>>;

#[derive(Clone)]
enum Action {
    Put(Row),
    Delete,
    Truncate,
}

#[derive(Clone)]
struct Change {
    feed: usize,
    key: String,
    day: u32,
    action: Action,
}

#[derive(Clone)]
struct Living {
    since: u32,
    row: Row,
}

#[derive(Debug, PartialEq)]
struct Version {
    key: String,
    values: Row,
    from: u32,
    to: Option<u32>,
}

pub struct Star {
    pub scratch: Scratch,
    pub random: Rng,
    seed: u64,
    most_at_once: usize,
    variant: Variant,
    has_partial_addresses: bool,
    joins_on_region: bool,
    undelivered: Vec<Change>,
    /// Each file's name and changes.
    delivered: Vec<(String, Vec<Change>)>,
    file_count: usize,
    /// The key and start of the version that each id has been seen on.
    versions_by_id: HashMap<i64, (String, u32)>,
    ids_at_last_check: HashMap<(String, u32), i64>,
}

impl Star {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (variant, option) = [
            (Variant::HoldsBackOslo, "apply_when = \"city IS DISTINCT FROM 'Oslo'\""),
            (Variant::OnlyCurrent, "type = 1"),
            (Variant::IgnoresLabels, "noise = ['*_label']"),
            (Variant::Plain, "deletion_vectors = true"),
        ][seed as usize % 4];
        let has_partial_addresses = random.bool();
        let joins_on_region = random.bool();
        let on = if joins_on_region { "{ id = 'owner', region = 'region' }" } else { "{ id = 'owner' }" };
        let scratch = Scratch::empty();
        let config = CONFIG.replace("PARTIAL", &has_partial_addresses.to_string());
        scratch.write("scd.toml", config.replace("ADDRESS_ON", on).replace("OTHER", option));

        let is_steady = seed % 3 == 1;
        let mut undelivered = generate(&mut random, is_steady);
        if random.bool() {
            random.shuffle(&mut undelivered);
        }
        let mut star = Self {
            scratch,
            random,
            seed,
            most_at_once: if is_steady { 12 } else { 36 },
            variant,
            has_partial_addresses,
            joins_on_region,
            undelivered,
            delivered: Vec::new(),
            file_count: 0,
            versions_by_id: HashMap::new(),
            ids_at_last_check: HashMap::new(),
        };
        for feed in 0..FEEDS.len() {
            let is_first = |change: &Change| change.feed == feed && matches!(change.action, Action::Put(_));
            let first = star.undelivered.remove(star.undelivered.iter().position(is_first).unwrap());
            star.write_file(feed, vec![first]);
        }
        star
    }

    /// Writes some more changes, and some that have come before. `false` once there are none left.
    pub fn deliver(&mut self) -> bool {
        if self.undelivered.is_empty() {
            return false;
        }
        let count = self.random.usize(1..=self.most_at_once).min(self.undelivered.len());
        let mut changes: Vec<_> = self.undelivered.drain(..count).collect();
        changes.extend(self.delivered[self.random.usize(..self.delivered.len())].1.iter().take(3).cloned());
        for feed in 0..FEEDS.len() {
            let of_feed: Vec<_> = changes.iter().filter(|change| change.feed == feed).cloned().collect();
            if !of_feed.is_empty() {
                self.write_file(feed, of_feed);
            }
        }
        true
    }

    fn write_file(&mut self, feed: usize, changes: Vec<Change>) {
        self.file_count += 1;
        let blanks = ",".repeat(HEADERS[feed].matches(',').count());
        // A file with the very bytes of an earlier one would not be read.
        let mut text = format!("id,{},op,at\n", HEADERS[feed]);
        for Change { key, day, action, .. } in &changes {
            let cells = match action {
                Action::Put(row) => {
                    let cells: Vec<_> = row.iter().map(|cell| cell.as_deref().unwrap_or("")).collect();
                    format!("{},U{}", cells.join(","), self.file_count)
                }
                Action::Delete => format!("{blanks},D"),
                Action::Truncate => format!("{blanks},X"),
            };
            text += &format!("{key},{cells},2026-03-{day:02}\n");
        }
        let name = format!("{}/{}.csv", FEEDS[feed], self.file_count);
        self.scratch.write(&format!("in/{name}"), text);
        self.delivered.push((name, changes));
    }

    /// Retracts a file that has more than deletes, and that is not among the first of the feeds.
    pub fn retract_a_file(&mut self, project: &Project) {
        let has_values =
            |changes: &[Change]| changes.iter().any(|change| matches!(change.action, Action::Put(_)));
        let candidates =
            (FEEDS.len()..self.delivered.len()).filter(|&index| has_values(&self.delivered[index].1));
        let Some(index) = self.random.choice(candidates.collect::<Vec<_>>()) else { return };
        let (name, _) = self.delivered.remove(index);
        let (feed, _) = name.split_once('/').unwrap();
        project.retract(feed, &format!("in/{name}"), None, false).unwrap().1.into_result().unwrap();
    }

    pub fn forget_a_key(&mut self, project: &Project) {
        let feed = self.random.usize(..FEEDS.len());
        let key = format!("{}{}", &FEEDS[feed][..1], self.random.u8(..3));
        let receipt = project.forget(FEEDS[feed], std::slice::from_ref(&key), false).unwrap();
        assert!(receipt.errors.is_empty(), "seed {}: {:?}", self.seed, receipt.errors);
        let stays = |change: &Change| change.key != key;
        self.undelivered.retain(stays);
        for (_, changes) in &mut self.delivered {
            changes.retain(stays);
        }
    }

    /// The living rows of a feed at the end of a day, by key.
    fn table_on(&self, feed: usize, day: u32) -> BTreeMap<String, Living> {
        let mut changes: Vec<_> = self.delivered.iter().flat_map(|(_, changes)| changes).collect();
        changes.retain(|change| change.feed == feed && change.day <= day);
        changes.sort_by_key(|change| change.day);
        let mut table: BTreeMap<String, Living> = BTreeMap::new();
        for change in changes {
            match &change.action {
                Action::Truncate => table.clear(),
                Action::Delete => {
                    table.remove(&change.key);
                }
                Action::Put(row) => {
                    let living = Living { since: change.day, row: row.clone() };
                    let living = table.entry(change.key.clone()).or_insert(living);
                    for (old, new) in living.row.iter_mut().zip(row) {
                        if new.is_some() || !(feed == 1 && self.has_partial_addresses) {
                            old.clone_from(new);
                        }
                    }
                }
            }
        }
        table
    }

    /// Each customer's segment, plan, region, city, the segment's parent and label, and the parent's label.
    fn joined_on(&self, day: u32) -> BTreeMap<String, Row> {
        let addresses = self.table_on(1, day);
        let segments = self.table_on(2, day);
        let segment = |id: &Option<String>| {
            id.as_ref().and_then(|id| segments.get(id)).map_or(vec![None, None], |found| found.row.clone())
        };
        let mut joined = BTreeMap::new();
        for (key, customer) in self.table_on(0, day) {
            let matching = addresses.iter().filter(|(_, address)| {
                let is_in_region = address.row[1].is_some() && address.row[1] == customer.row[2];
                address.row[0].as_ref() == Some(&key)
                    && address.row[2].as_deref() == Some("billing")
                    && (is_in_region || !self.joins_on_region)
            });
            let address = matching.max_by_key(|(id, address)| (address.since, *id));
            let own_segment = segment(&customer.row[0]);
            let parent = segment(&own_segment[0]);
            let mut row = customer.row;
            row.push(address.and_then(|(_, address)| address.row[3].clone()));
            row.extend(own_segment);
            row.push(parent[1].clone());
            joined.insert(key, row);
        }
        joined
    }

    fn expected(&self, variant: Variant) -> Vec<Version> {
        let mut versions: Vec<Version> = Vec::new();
        for day in 1..=DAYS {
            let joined = self.joined_on(day);
            for version in versions.iter_mut().filter(|version| version.to.is_none()) {
                if !joined.contains_key(&version.key) {
                    version.to = Some(day);
                }
            }
            for (key, mut values) in joined {
                if variant == Variant::HoldsBackOslo && values[3].as_deref() == Some("Oslo") {
                    continue;
                }
                if variant == Variant::IgnoresLabels {
                    values.truncate(5);
                }
                match versions.iter_mut().find(|version| version.key == key && version.to.is_none()) {
                    Some(current) if current.values == values => continue,
                    Some(current) => current.to = Some(day),
                    None => {}
                }
                versions.push(Version { key, values, from: day, to: None });
            }
        }
        versions.retain(|version| version.to.is_none() || variant != Variant::OnlyCurrent);
        versions.sort_by_key(|version| (version.key.clone(), version.from));
        versions
    }

    /// Sets both dimensions against the model, and the ids against those of all earlier checks.
    pub fn check(&mut self) {
        let project = self.scratch.project();
        let read = |name: &str| query(&project, &format!("SELECT * FROM {name} ORDER BY id, valid_from"));
        let other: Vec<_> = read("other").iter().map(version_of).collect();
        assert_eq!(other, self.expected(self.variant), "seed {}", self.seed);
        let rows = read("dim");
        let versions: Vec<_> = rows.iter().map(version_of).collect();
        assert_eq!(versions, self.expected(Variant::Plain), "seed {}", self.seed);

        let mut ids = HashMap::new();
        for (row, version) in rows.iter().zip(versions) {
            let id = row["scd_id"].as_i64().unwrap();
            let start = (version.key, version.from);
            assert_eq!(*self.versions_by_id.entry(id).or_insert(start.clone()), start, "seed {}", self.seed);
            assert_eq!(*self.ids_at_last_check.get(&start).unwrap_or(&id), id, "seed {}", self.seed);
            ids.insert(start, id);
        }
        self.ids_at_last_check = ids;
    }
}

fn version_of(row: &Value) -> Version {
    let names = ["segment", "plan", "region", "city", "segment_parent", "segment_label", "parent_label"];
    let day = |name: &str| row[name].as_str().map(|time| time[8..10].parse().unwrap());
    Version {
        key: row["id"].as_str().unwrap().into(),
        values: names
            .iter()
            .filter_map(|name| row.get(name))
            .map(|cell| cell.as_str().map(Into::into))
            .collect(),
        from: day("valid_from").unwrap(),
        to: day("valid_to"),
    }
}

/// In order of time, with at most one change for each key and day.
/// If it `is_steady`, the joined feeds seldom change and customers keep what they are joined by.
fn generate(random: &mut Rng, is_steady: bool) -> Vec<Change> {
    let segments: &[&str] = &["s0", "s1", "s2", "s9", ""];
    let regions: &[&str] = &["north", "north", "north", "south", ""];
    let choices: [&[&[&str]]; 3] = [
        &[segments, &["free", "pro"], regions],
        &[
            &["c0", "c1", "c2", "c3", ""],
            regions,
            &["billing", "billing", "shipping", ""],
            &["Oslo", "Riga", "Bern", ""],
        ],
        &[segments, &["Small", "Large", "Top"]],
    ];
    let mut changes = Vec::new();
    for day in 1..=DAYS {
        for (feed, keys) in [4, 7, 3].into_iter().enumerate() {
            if day > 2 && random.u8(..40) == 0 {
                changes.push(Change { feed, key: String::new(), day, action: Action::Truncate });
                continue;
            }
            for number in 0..keys {
                let is_first = day == 1 && number == 0;
                let percent = match feed {
                    _ if !is_steady => 30,
                    0 => 70,
                    _ if day == 1 => 100,
                    _ => 3,
                };
                if !is_first && random.u8(..100) >= percent {
                    continue;
                }
                let action = if !is_first && random.u8(..6) == 0 {
                    Action::Delete
                } else {
                    let mut cells: Vec<_> =
                        choices[feed].iter().map(|values| values[random.usize(..values.len())]).collect();
                    if is_steady && feed == 0 && random.u8(..8) > 0 {
                        cells[0] = segments[number];
                        cells[2] = regions[number];
                    }
                    let cells = cells.into_iter();
                    Action::Put(
                        cells.map(|cell| Some(cell.to_owned()).filter(|cell| !cell.is_empty())).collect(),
                    )
                };
                changes.push(Change { feed, key: format!("{}{number}", &FEEDS[feed][..1]), day, action });
            }
        }
    }
    changes
}
