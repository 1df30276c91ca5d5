//! The reader of forms and queries, which its crate keeps private.

use oncegate::Route;

#[path = "../../../host/egress/src/api/form.rs"]
mod reader;

/// A form that is taken and can be written again reads the same the second time.
pub(crate) fn form(text: &str) -> bool {
    let Some(form) = text.strip_suffix('\n') else { return false };
    let mut route = Route::default();
    route.as_json = vec!["json".into()];
    route.repeated = vec!["id".into()];
    route.commas = vec!["tags".into()];
    route.maps = vec!["/map".into()];
    let Ok(members) = reader::decode(form.as_bytes(), &route) else { return false };
    if let Ok(written) = reader::encode(&Vec::from_iter(members.iter()), &route) {
        assert_eq!(reader::decode(written.as_bytes(), &route).unwrap(), members);
    }
    true
}
