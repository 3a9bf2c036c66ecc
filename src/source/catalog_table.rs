//! A table as its database's catalog describes it.

pub struct CatalogTable {
    pub name: String,
    /// With its schema, and quoted where SQL needs that.
    pub sql_name: String,
    pub key: Vec<String>,
    pub columns: Vec<String>,
    /// The columns that have a time of day.
    pub timestamps: Vec<String>,
    /// The columns whose default is the present time.
    pub dated_by_default: Vec<String>,
    /// The columns of type `numeric`, without precision or scale.
    pub unscaled_numbers: Vec<String>,
    /// Why a slot cannot follow it, if it cannot.
    pub obstacle: Option<String>,
    pub foreign_keys: Vec<ForeignKey>,
}

pub struct ForeignKey {
    pub columns: Vec<String>,
    /// The [`sql_name`](CatalogTable::sql_name) of the table that it refers to.
    pub target: String,
    pub target_columns: Vec<String>,
    /// Whether a row is deleted along with the one that it refers to.
    pub cascades: bool,
    /// Whether it stays instead, as with `ON DELETE SET NULL`.
    pub outlives_target: bool,
}
