//! Where the provider is, by its own metadata, and the OAuth client that talks to it.

use futures_util::future::BoxFuture;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AsyncHttpClient, AuthType, AuthUrl, ClientId, ClientSecret, EndpointNotSet, EndpointSet,
    ExtraTokenFields, HttpRequest, HttpResponse, RedirectUrl, RequestTokenError,
    StandardRevocableToken, StandardTokenResponse, TokenUrl,
};
use oncegate_api::Problem;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{SignIn, refused, unreachable};
use crate::identity::keys::{TIMEOUT, fetch, is_protected};

pub(super) type Tokens = StandardTokenResponse<IdToken, BasicTokenType>;
pub(super) type Failure = RequestTokenError<std::io::Error, BasicErrorResponse>;

/// One that has the endpoints for authorization and for tokens.
type Client = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct IdToken {
    pub(super) id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

#[derive(Deserialize)]
pub(super) struct Endpoints {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    pub(super) jwks_uri: Url,
    pub(super) userinfo_endpoint: Option<Url>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl Endpoints {
    pub(super) fn has_scope(&self, scope: &str) -> bool {
        self.scopes_supported.iter().flatten().any(|own| own == scope)
    }
}

impl SignIn {
    pub(super) async fn discover(&self) -> Result<Endpoints, Problem> {
        let endpoints: Endpoints = fetch(&self.discovery_url, None).await.map_err(unreachable)?;
        if endpoints.issuer != self.settings.issuer {
            return Err(refused(&format!(
                "the identity provider's issuer is {:.200}, which `identity.issuer` must be exactly",
                endpoints.issuer
            )));
        }
        let urls =
            [&endpoints.authorization_endpoint, &endpoints.token_endpoint, &endpoints.jwks_uri];
        if !urls.into_iter().chain(&endpoints.userinfo_endpoint).all(is_protected) {
            return Err(refused("the identity provider names an endpoint without HTTPS"));
        }
        Ok(endpoints)
    }

    pub(super) fn client(&self, endpoints: &Endpoints) -> Client {
        let methods = endpoints.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic =
            methods.is_none_or(|methods| methods.iter().any(|own| own == "client_secret_basic"));
        let client = oauth2::Client::new(ClientId::new(self.client_id.clone()))
            .set_auth_uri(AuthUrl::from_url(endpoints.authorization_endpoint.clone()))
            .set_token_uri(TokenUrl::from_url(endpoints.token_endpoint.clone()))
            .set_redirect_uri(RedirectUrl::from_url(self.redirect.clone()))
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        match &self.settings.client_secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.reveal().into())),
            None => client,
        }
    }
}

/// The server's own HTTP client, as `oauth2` takes one.
pub(super) struct Http;

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = std::io::Error;
    type Future = BoxFuture<'c, std::io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let client = crate::http_client().map_err(std::io::Error::other)?;
            let exchange = async {
                let mut request = reqwest::Request::try_from(request)?;
                *request.timeout_mut() = Some(TIMEOUT);
                let answer = client.execute(request).await?;
                let mut response = HttpResponse::default();
                *response.status_mut() = answer.status();
                response.headers_mut().clone_from(answer.headers());
                *response.body_mut() = answer.bytes().await?.into();
                Ok(response)
            };
            exchange.await.map_err(|error| std::io::Error::other(oncegate_api::explain(error)))
        })
    }
}

/// Without the provider's own words, which may quote what was sent.
pub(super) fn explain_failure(failure: Failure) -> Problem {
    match failure {
        Failure::ServerResponse(answer) => {
            refused(&format!("the identity provider answered with {:.40}", answer.error().as_ref()))
        }
        Failure::Request(cause) => unreachable(cause),
        Failure::Parse(..) | Failure::Other(_) => unreachable("its answer holds no tokens"),
    }
}
