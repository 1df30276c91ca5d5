//! As much of OTLP's messages for traces as the gate sends. The tags are the protocol's.

use prost::Message;

pub(crate) const SERVER: i32 = 2;

#[derive(Message)]
pub(crate) struct Export {
    #[prost(message, required, tag = "1")]
    resource_spans: ResourceSpans,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, required, tag = "2")]
    scope_spans: ScopeSpans,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Clone, Message)]
pub(crate) struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub(crate) parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub(crate) name: String,
    #[prost(int32, tag = "6")]
    pub(crate) kind: i32,
    #[prost(fixed64, tag = "7")]
    pub(crate) start: u64,
    #[prost(fixed64, tag = "8")]
    pub(crate) end: u64,
    #[prost(message, repeated, tag = "9")]
    pub(crate) attributes: Vec<Attribute>,
}

#[derive(Clone, Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: Text,
}

#[derive(Clone, Message)]
struct Text {
    #[prost(string, tag = "1")]
    text: String,
}

pub(crate) fn attribute(key: &str, text: String) -> Attribute {
    Attribute { key: key.into(), value: Text { text } }
}

pub(crate) fn export(service: &str, spans: Vec<Span>) -> Export {
    let resource = Resource { attributes: vec![attribute("service.name", service.into())] };
    Export { resource_spans: ResourceSpans { resource, scope_spans: ScopeSpans { spans } } }
}
