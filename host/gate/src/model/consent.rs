use oncegate_core::GrantRequest;

/// What a person agrees to besides the call as it was asked.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Consent {
    /// See [`Consent::grant`].
    pub grant: Option<GrantRequest>,
    /// See [`Consent::edit`].
    pub edit: Option<String>,
    /// See [`Consent::overrun`].
    pub overruns: Vec<String>,
}

impl Consent {
    /// Later calls like it pass too, within what the tool's policy offers.
    #[must_use]
    pub fn grant(self, request: GrantRequest) -> Self {
        Self { grant: Some(request), ..self }
    }

    /// The request is rejected, and the call with all of these arguments, as JSON text, is approved.
    #[must_use]
    pub fn edit(self, arguments: impl Into<String>) -> Self {
        Self { edit: Some(arguments.into()), ..self }
    }

    /// The person has been shown that the call may overrun this budget, which asks.
    #[must_use]
    pub fn overrun(mut self, budget: impl Into<String>) -> Self {
        self.overruns.push(budget.into());
        self
    }
}
