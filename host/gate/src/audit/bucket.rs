//! Files in S3-compatible storage, with the usual `AWS_` variables.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Method, StatusCode, Url};
use rusty_s3::{Credentials, S3Action, UrlStyle};

use crate::base::{Error, Result};

const SIGNATURE_LIFE: Duration = Duration::from_secs(600);

static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    Client::builder()
        .timeout(Duration::from_secs(120))
        .redirect(reqwest::redirect::Policy::none())
        .build()
});

pub(super) struct Bucket {
    /// With its endpoint and its region.
    pub(super) address: String,
    bucket: rusty_s3::Bucket,
    prefix: String,
    credentials: Credentials,
}

impl Bucket {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            Error::Invalid("a bucket is s3://BUCKET/PREFIX, perhaps with ?endpoint=URL&region=NAME, and with no key in it".into())
        };
        let mut url = Url::parse(text).map_err(|_| malformed())?;
        if url.authority().contains(['@', ':'])
            || url.query_pairs().any(|(name, _)| name != "endpoint" && name != "region")
        {
            return Err(malformed());
        }
        let given = |name: &str| {
            url.query_pairs().find(|(own, _)| own == name).map(|(_, value)| value.into_owned())
        };
        let variable = |names: [&str; 2]| {
            names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
        };
        let region = given("region")
            .or(variable(["AWS_REGION", "AWS_DEFAULT_REGION"]))
            .unwrap_or("us-east-1".into());
        let endpoint = given("endpoint")
            .or(variable(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]))
            .unwrap_or(format!("https://s3.{region}.amazonaws.com"));
        let base = Url::parse(&endpoint)
            .ok()
            .filter(|base| !base.authority().contains('@'))
            .ok_or_else(malformed)?;
        let name = url.host_str().ok_or_else(malformed)?.to_owned();
        let bucket = rusty_s3::Bucket::new(base, UrlStyle::Path, name, region.clone())
            .map_err(|_| malformed())?;
        let prefix = percent_encoding::percent_decode_str(url.path().trim_matches('/'))
            .decode_utf8_lossy()
            .into_owned();
        url.set_query(Some(&format!("endpoint={endpoint}&region={region}")));
        let credentials = Credentials::from_env().ok_or_else(|| {
            Error::Invalid(format!(
                "the archive in {url} needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ))
        })?;
        Ok(Self { address: url.into(), bucket, prefix, credentials })
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let url =
            self.bucket.put_object(Some(&self.credentials), &self.key(name)).sign(SIGNATURE_LIFE);
        self.send(Method::PUT, url, bytes)?
            .map(drop)
            .ok_or_else(|| self.failed("the bucket does not exist"))
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.send(
            Method::GET,
            self.bucket.get_object(Some(&self.credentials), &self.key(name)).sign(SIGNATURE_LIFE),
            &[],
        )
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        self.send(
            Method::DELETE,
            self.bucket
                .delete_object(Some(&self.credentials), &self.key(name))
                .sign(SIGNATURE_LIFE),
            &[],
        )
        .map(drop)
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix).trim_start_matches('/').into()
    }

    /// `None` for what does not exist. No error has the URL, which holds a signature.
    fn send(&self, method: Method, url: Url, body: &[u8]) -> Result<Option<Vec<u8>>> {
        let client = CLIENT.as_ref().map_err(|error| self.failed(error))?;
        let unreachable = |error: reqwest::Error| self.failed(error.without_url());
        let response =
            client.request(method, url).body(body.to_vec()).send().map_err(unreachable)?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => {
                Ok(Some(response.bytes().map_err(unreachable)?.into()))
            }
            status => Err(self.failed(format!("it answered {status}"))),
        }
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::Unavailable(format!("the archive in {} cannot be used: {cause}", self.address))
    }
}
