//! Lets a schema have any names, such as a namespace with a hyphen or the field `__$operation`.
//!
//! Debezium makes its namespaces from topic names and need not adjust them. They play no part in decoding.

use std::sync::Once;

use apache_avro::AvroResult;
use apache_avro::validator::{
    EnumSymbolNameValidator, RecordFieldNameValidator, SchemaNameValidator, SchemaNamespaceValidator,
    set_enum_symbol_name_validator, set_record_field_name_validator, set_schema_name_validator,
    set_schema_namespace_validator,
};

struct AnyName;

impl SchemaNameValidator for AnyName {
    /// Where the name starts, after its namespace.
    fn validate(&self, name: &str) -> AvroResult<usize> {
        Ok(name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

impl SchemaNamespaceValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// This holds for the whole process. If a program that embeds scd has set its own rules, those stay.
pub fn allow_any() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        set_schema_name_validator(Box::new(AnyName)).ok();
        set_schema_namespace_validator(Box::new(AnyName)).ok();
        set_record_field_name_validator(Box::new(AnyName)).ok();
        set_enum_symbol_name_validator(Box::new(AnyName)).ok();
    });
}
