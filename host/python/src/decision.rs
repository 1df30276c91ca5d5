//! A decision, whose fields become Python values only when they are asked for.

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::raise;

/// Each is `None` where it does not apply.
const OPTIONAL: &str = "outcome field rule entry risk intent_id grant_id replacement token expires_at approval_url args_hash policy_version arguments arguments_text";

/// The gate's answer. It is true only for an allow.
#[pyclass(frozen, module = "oncegate")]
pub(crate) struct Decision(pub(crate) oncegate::Decision);

#[pymethods]
impl Decision {
    /// Reads what `to_json` wrote.
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        serde_json::from_str(json).map(Self).map_err(raise)
    }

    /// As the HTTP API gives it, with any token.
    fn to_json(&self) -> PyResult<String> {
        serde_json::to_string(&self.0).map_err(raise)
    }

    #[getter]
    fn decision(&self) -> &str {
        self.0.verdict.as_str()
    }

    #[getter]
    fn code(&self) -> &str {
        self.0.code.as_str()
    }

    #[getter]
    fn message(&self) -> &str {
        &self.0.message
    }

    #[getter]
    fn fields(&self) -> Vec<String> {
        self.0.fields.clone()
    }

    #[getter]
    fn same_attempt(&self) -> bool {
        self.0.same_attempt
    }

    /// The arguments of `replacement`, digit for digit.
    #[getter]
    fn replacement_text(&self) -> Option<&str> {
        self.0.replacement.as_ref().map(|edit| edit.arguments.as_str())
    }

    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let default = match name {
            "remaining" | "asks" => pyo3::types::PyList::empty(py).into_any(),
            _ if OPTIONAL.split(' ').any(|known| known == name) => py.None().into_bound(py),
            _ => return Err(PyAttributeError::new_err(format!("a decision has no `{name}`"))),
        };
        let exactly =
            [("parse_float", py.import("decimal")?.getattr("Decimal")?)].into_py_dict(py)?;
        let whole = py.import("json")?.call_method("loads", (self.to_json()?,), Some(&exactly))?;
        whole.call_method1("get", (name, default))
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        Ok((self.to_json()?,))
    }

    fn __bool__(&self) -> bool {
        self.0.is_allow()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    /// Without the token and the arguments, which must not reach a log.
    fn __repr__(&self) -> String {
        format!("<Decision {}>", self.0)
    }
}
