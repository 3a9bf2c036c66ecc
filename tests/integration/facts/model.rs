//! Random customers, colours and orders, and the join that they should give. It shares no code with the product.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::{Scratch, query};

const CUSTOMERS: u8 = 12;
const ORDERS: u8 = 60;
const DAYS: u8 = 28;
const COLOURS: u8 = 2;

#[derive(Clone, Copy)]
pub struct CustomerChange {
    id: u8,
    day: u8,
    /// `None` deletes the customer.
    plan: Option<u8>,
    colour: u8,
}

/// The dimension `joined` has the shade of each customer's colour.
#[derive(Clone, Copy)]
pub struct ColourChange {
    id: u8,
    day: u8,
    /// `None` deletes the colour.
    shade: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Dimension {
    Plain,
    Joined,
}

#[derive(Clone, Copy)]
pub struct OrderChange {
    id: u8,
    sequence: usize,
    is_delete: bool,
    customer: Option<u8>,
    ordered: u8,
    shipped: Option<u8>,
    amount: u8,
}

/// The version that a fact should point at.
#[derive(Debug, PartialEq)]
struct Version {
    customer: u8,
    first_day: u8,
}

pub struct Star {
    pub scratch: Scratch,
    pub random: Rng,
    seed: u64,
    memory: usize,
    tracks_colour: bool,
    keeps_deleted: bool,
    backdates: bool,
    waiting_customers: Vec<CustomerChange>,
    waiting_orders: Vec<OrderChange>,
    waiting_colours: Vec<ColourChange>,
    /// By the name of their file.
    customer_files: BTreeMap<String, Vec<CustomerChange>>,
    orders: Vec<OrderChange>,
    colours: Vec<ColourChange>,
    forgotten: BTreeSet<u8>,
    deliveries: usize,
}

impl Star {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut star = Self {
            scratch: Scratch::empty(),
            seed,
            memory: if seed % 4 < 2 { 32 << 10 } else { 1 << 30 },
            tracks_colour: true,
            keeps_deleted: random.u8(..3) == 0,
            backdates: random.u8(..3) == 0,
            waiting_customers: customer_changes(&mut random),
            waiting_orders: order_changes(&mut random),
            waiting_colours: colour_changes(&mut random),
            colours: Vec::new(),
            customer_files: BTreeMap::new(),
            orders: Vec::new(),
            forgotten: BTreeSet::new(),
            deliveries: 0,
            random,
        };
        star.write_config();
        star.deliver_customers();
        star.deliver_orders();
        // A feed has its columns only once it has had more than deletes.
        let first = star.waiting_colours.remove(0);
        star.write_colours(vec![first]);
        star
    }

    fn write_config(&self) {
        let deleted = if self.keeps_deleted { "deleted = 'is_gone'" } else { "" };
        let first_valid_from = if self.backdates { "first_valid_from = 2024-01-01" } else { "" };
        let noise = if self.tracks_colour { "" } else { "noise = ['colour']" };
        let has_vectors = self.seed % 2 == 1;
        // Times as text are read row by row, and timestamps also by their files' bounds.
        let time_type = if self.seed.is_multiple_of(3) { "string" } else { "timestamp" };
        let config = format!(
            "[defaults.feed]\nformat = 'rows'\nkey = 'id'\ndelete_when = \"op = 'D'\"\n\
             [feeds.orders]\npath = 'in/orders/'\nsequence = 'seq'\n\
             types = {{ id = 'int', ordered_at = '{time_type}' }}\n\
             [feeds.customers]\npath = 'in/customers/'\ntime = 'at'\ntypes = {{ id = 'int' }}\n\
             [dimensions.dim]\nfeed = 'customers'\ntype = 2\ndeletion_vectors = {has_vectors}\n\
             {deleted}\n{first_valid_from}\n{noise}\n\
             [feeds.colours]\npath = 'in/colours/'\ntime = 'at'\ntypes = {{ id = 'int' }}\n\
             [dimensions.joined]\nfeed = 'customers'\ntype = 2\ndeletion_vectors = {has_vectors}\n\
             join = [{{ feed = 'colours', on = {{ colour = 'id' }} }}]\n\
             {deleted}\n{first_valid_from}\n{noise}\n\
             [dimensions.latest]\nfeed = 'customers'\ntype = 1\n{deleted}\n\
             [facts.fact]\nfeed = 'orders'\ntime = 'ordered_at'\ndeletion_vectors = {has_vectors}\n\
             keys.ordered_sk = {{ dimension = 'dim', on = {{ customer = 'id' }} }}\n\
             keys.shipped_sk = {{ dimension = 'dim', on = {{ customer = 'id' }}, time = 'shipped_at' }}\n\
             keys.joined_sk = {{ dimension = 'joined', on = {{ customer = 'id' }} }}\n\
             keys.latest_sk = {{ dimension = 'latest', on = {{ customer = 'id' }} }}\n"
        );
        self.scratch.write("scd.toml", config);
    }

    pub fn project(&self) -> delta_scd::Project {
        self.scratch.project().with_memory(self.memory)
    }

    /// Writes a file of one feed or of several, unless all has been delivered.
    pub fn deliver(&mut self) -> bool {
        if self.waiting_customers.is_empty() && self.waiting_orders.is_empty() {
            return false;
        }
        let choice = self.random.u8(..3);
        if choice != 0 {
            self.deliver_customers();
        }
        if choice != 1 {
            self.deliver_orders();
        }
        if self.random.bool() {
            self.deliver_colours();
        }
        true
    }

    fn deliver_customers(&mut self) {
        let mut changes = take_some(&mut self.waiting_customers, &mut self.random, 16);
        let delivered: Vec<_> = self.customer_files.values().flatten().copied().collect();
        changes.extend(self.random.choice(delivered));
        let mut text = "id,plan,colour,op,at\n".to_owned();
        for change in &changes {
            let op = if change.plan.is_some() { "U" } else { "D" };
            let plan = cell(change.plan);
            text += &format!("{},{plan},{},{op},{}\n", change.id, change.colour, date(change.day));
        }
        let name = self.write_file("customers", text);
        self.customer_files.insert(name, changes);
    }

    fn deliver_orders(&mut self) {
        let mut changes = take_some(&mut self.waiting_orders, &mut self.random, 32);
        changes.extend(self.random.choice(&self.orders));
        let mut text = "id,customer,amount,ordered_at,shipped_at,op,seq\n".to_owned();
        for change in &changes {
            let OrderChange { id, amount, sequence, .. } = change;
            let customer = cell(change.customer);
            let ordered = date(change.ordered);
            let shipped = cell(change.shipped.map(date));
            let op = if change.is_delete { "D" } else { "U" };
            text += &format!("{id},{customer},{amount},{ordered},{shipped},{op},{sequence}\n");
        }
        self.write_file("orders", text);
        self.orders.extend(changes);
    }

    fn deliver_colours(&mut self) {
        let changes = take_some(&mut self.waiting_colours, &mut self.random, 4);
        self.write_colours(changes);
    }

    fn write_colours(&mut self, changes: Vec<ColourChange>) {
        let mut text = "id,shade,op,at\n".to_owned();
        for change in &changes {
            let op = if change.shade.is_some() { "U" } else { "D" };
            text += &format!("{},{},{op},{}\n", change.id, cell(change.shade), date(change.day));
        }
        self.write_file("colours", text);
        self.colours.extend(changes);
    }

    /// Blank lines make each file's content its own.
    fn write_file(&mut self, feed: &str, text: String) -> String {
        self.deliveries += 1;
        let name = format!("in/{feed}/{}.csv", self.deliveries);
        self.scratch.write(&name, text + &"\n".repeat(self.deliveries));
        name
    }

    /// `dim` and `joined` must then be rebuilt.
    pub fn change_rules(&mut self) {
        self.tracks_colour = !self.tracks_colour;
        self.write_config();
    }

    /// Takes a file of customers out of the model, and returns its name. One always stays.
    pub fn retract(&mut self) -> Option<String> {
        let is_journaled = |change: &CustomerChange| !self.forgotten.contains(&change.id);
        let files = self.customer_files.iter().skip(1);
        let files: Vec<_> = files.filter(|(_, changes)| changes.iter().any(is_journaled)).collect();
        let name = self.random.choice(files)?.0.clone();
        self.customer_files.remove(&name);
        Some(name)
    }

    /// Takes a customer out of the model, and returns their key.
    pub fn forget(&mut self) -> String {
        let id = self.random.u8(..CUSTOMERS);
        self.forgotten.insert(id);
        id.to_string()
    }

    /// Takes a colour out of the model, and returns its key.
    pub fn forget_colour(&mut self) -> String {
        let id = self.random.u8(..COLOURS);
        self.colours.retain(|change| change.id != id);
        self.waiting_colours.retain(|change| change.id != id);
        id.to_string()
    }

    /// What the dimension tracks of a customer at the end of a day. `None` if they are not alive.
    fn state_on(&self, dimension: Dimension, customer: u8, day: u8) -> Option<Vec<Option<u8>>> {
        let changes = self.customer_files.values().flatten();
        let so_far = changes.filter(|change| change.id == customer && change.day <= day);
        let latest = so_far.max_by_key(|change| change.day)?;
        let mut state = vec![Some(latest.plan?)];
        if self.tracks_colour {
            state.push(Some(latest.colour));
        }
        if dimension == Dimension::Joined {
            let of_colour =
                self.colours.iter().filter(|change| change.id == latest.colour && change.day <= day);
            state.push(of_colour.max_by_key(|change| change.day).and_then(|change| change.shade));
        }
        Some(state)
    }

    /// Goes through the days up to `day`, and notes where the customer's state last changed.
    fn version_at(&self, dimension: Dimension, customer: u8, day: u8) -> Option<Version> {
        let mut state = None;
        let mut first_day = None;
        let mut has_lived = false;
        for today in 1..=DAYS {
            if today > day && (has_lived || !self.backdates) {
                break;
            }
            let next = self.state_on(dimension, customer, today);
            if next != state {
                let is_backdated = self.backdates && !has_lived;
                first_day = Some(if is_backdated { 1 } else { today });
                has_lived = true;
            }
            state = next;
        }
        if self.forgotten.contains(&customer) || (state.is_none() && !self.keeps_deleted) {
            return None;
        }
        Some(Version { customer, first_day: first_day? })
    }

    /// Sets the fact table against the join of all that has been delivered.
    pub fn check(&self) {
        let mut latest = BTreeMap::new();
        let mut changes = self.orders.clone();
        changes.sort_by_key(|change| change.sequence);
        for change in changes {
            latest.insert(change.id, change);
        }
        latest.retain(|_, change| !change.is_delete);

        let project = self.project();
        let number = |value: &serde_json::Value| value.as_i64().unwrap();
        let versions_of = |table: &str| {
            query(&project, &format!("SELECT scd_id, id, date_part('day', valid_from) AS day FROM {table}"))
        };
        let plain = versions_of("dim");
        let joined = versions_of("joined");
        let version_with = |versions: &[serde_json::Value], id: &serde_json::Value| {
            if *id == -1 {
                return None;
            }
            let row = versions.iter().find(|row| row["scd_id"] == *id).expect("the id is of a version");
            Some(Version { customer: number(&row["id"]) as u8, first_day: number(&row["day"]) as u8 })
        };
        let latest_rows = query(&project, "SELECT scd_id, id FROM latest");
        let latest_id = |customer: u8| latest_rows.iter().find(|row| row["id"] == customer).unwrap();

        let facts = query(&project, "SELECT * FROM fact ORDER BY id");
        assert_eq!(facts.len(), latest.len(), "seed {}", self.seed);
        for (fact, order) in facts.iter().zip(latest.values()) {
            let place = format!("seed {}, delivery {}: {fact}", self.seed, self.deliveries);
            let at = |day: Option<u8>| self.version_at(Dimension::Plain, order.customer?, day?);
            let when_ordered = |customer| self.version_at(Dimension::Joined, customer, order.ordered);
            assert_eq!(fact["id"], order.id, "{place}");
            assert_eq!(fact["amount"], order.amount.to_string(), "{place}");
            assert_eq!(version_with(&plain, &fact["ordered_sk"]), at(Some(order.ordered)), "{place}");
            assert_eq!(version_with(&plain, &fact["shipped_sk"]), at(order.shipped), "{place}");
            assert_eq!(
                version_with(&joined, &fact["joined_sk"]),
                order.customer.and_then(when_ordered),
                "{place}"
            );
            let expected = at(Some(DAYS)).map_or(-1, |now| number(&latest_id(now.customer)["scd_id"]));
            assert_eq!(fact["latest_sk"], expected, "{place}");
        }
    }
}

fn date(day: u8) -> String {
    format!("2024-01-{day:02}")
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Up to `most` from the front, where the earliest are, and now and then one from anywhere.
fn take_some<T>(waiting: &mut Vec<T>, random: &mut Rng, most: usize) -> Vec<T> {
    let mut taken = Vec::new();
    for _ in 0..random.usize(most / 4..most).min(waiting.len()) {
        let index = if random.u8(..4) == 0 { random.usize(..waiting.len()) } else { 0 };
        taken.push(waiting.remove(index));
    }
    taken
}

/// At most one a day for each customer, in order of time.
fn customer_changes(random: &mut Rng) -> Vec<CustomerChange> {
    let mut changes = Vec::new();
    for day in 1..=DAYS {
        for id in 0..CUSTOMERS {
            if random.u8(..5) == 0 {
                let plan = random.u8(..2);
                let plan = if random.u8(..5) > 0 { Some(plan) } else { None };
                changes.push(CustomerChange { id, day, plan, colour: random.u8(..COLOURS) });
            }
        }
    }
    changes
}

/// Each colour has a shade on the first day, and changes now and then.
fn colour_changes(random: &mut Rng) -> Vec<ColourChange> {
    let mut changes = Vec::new();
    for day in 1..=DAYS {
        for id in 0..COLOURS {
            if day == 1 || random.u8(..8) == 0 {
                let shade = random.u8(..3);
                let shade = if day == 1 || random.u8(..5) > 0 { Some(shade) } else { None };
                changes.push(ColourChange { id, day, shade });
            }
        }
    }
    changes
}

/// Some are of no customer, and some of one that never comes.
fn order_changes(random: &mut Rng) -> Vec<OrderChange> {
    let change = |sequence| OrderChange {
        id: random.u8(..ORDERS),
        sequence,
        is_delete: random.u8(..8) == 0,
        customer: if random.u8(..10) > 0 { Some(random.u8(..=CUSTOMERS)) } else { None },
        ordered: random.u8(1..=DAYS),
        shipped: if random.bool() { Some(random.u8(1..=DAYS)) } else { None },
        amount: random.u8(..),
    };
    (1..=120).map(change).collect()
}
