//! The JSON Schemas of the types that write their own JSON.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Code, Digest, IntentId, JsonText, OwnerKey, TaskId, Time};

macro_rules! schemas {
    ($($name:ident: $schema:tt,)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Code: {"type": "string", "pattern": "^[A-Z0-9_]{1,64}$"},
    Digest: {"type": "string", "pattern": "^[0-9a-f]{64}$"},
    IntentId: {"type": "string", "pattern": "^[0-9a-f]{36}$"},
    TaskId: {"type": "string", "pattern": "^[0-9a-f]{36}$"},
    OwnerKey: {"type": "string", "pattern": "^[0-9a-f]{32}$"},
    JsonText: {"type": "object", "additionalProperties": true},
    Time: {"type": "string", "format": "date-time"},
}
