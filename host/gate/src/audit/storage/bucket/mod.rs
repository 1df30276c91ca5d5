//! Files in S3-compatible storage, with the usual `AWS_` variables.

mod credentials;
mod http;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use reqwest::{StatusCode, Url};
use rusty_s3::{Credentials, S3Action, UrlStyle};

use crate::base::{Error, Result};
use credentials::{Source, variable};
use http::{Answer, send};

const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
/// A file has one name for good, so only a write that was tried again leaves it another version.
const VERSIONS_MAX: usize = 16;

pub(super) struct Bucket {
    /// With its endpoint and its region.
    pub(super) address: String,
    bucket: rusty_s3::Bucket,
    prefix: String,
    source: Source,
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
        let region = given("region")
            .or(variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]))
            .unwrap_or("us-east-1".into());
        let endpoint = given("endpoint")
            .or(variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]))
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
        let source = Source::from_environment(&region).ok_or_else(|| {
            Error::Invalid(format!(
                "the archive in {url} needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a role \
                 from a web identity or a container"
            ))
        })?;
        Ok(Self { address: url.into(), bucket, prefix, source })
    }

    pub(super) fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let credentials = self.credentials()?;
        let key = self.key(name);
        // A bucket with Object Lock takes nothing without a checksum, and every store knows this one.
        let checksum = BASE64_STANDARD.encode(Md5::digest(bytes));
        let mut put = self.bucket.put_object(Some(&credentials), &key);
        put.headers_mut().insert("content-md5", checksum.as_str());
        let url = put.sign(SIGNATURE_LIFE);
        let answer = send(|client| {
            client.put(url.clone()).header("content-md5", &checksum).body(bytes.to_vec())
        });
        self.found(answer)?.map(drop).ok_or_else(|| self.failed("the bucket does not exist"))
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let credentials = self.credentials()?;
        let url = self.bucket.get_object(Some(&credentials), &self.key(name)).sign(SIGNATURE_LIFE);
        Ok(self.found(send(|client| client.get(url.clone())))?.map(|answer| answer.body))
    }

    /// The names of the files under the prefix.
    pub(super) fn list(&self) -> Result<Vec<String>> {
        let prefix = self.key("");
        let mut keys: Vec<String> = Vec::new();
        loop {
            let credentials = self.credentials()?;
            let after = keys.last().cloned();
            let query = [("delimiter", "/"), ("list-type", "2"), ("prefix", &prefix)];
            let url = rusty_s3::signing::sign(
                &jiff::Timestamp::now(),
                rusty_s3::Method::Get,
                self.bucket.base_url().clone(),
                credentials.key(),
                credentials.secret(),
                credentials.token(),
                self.bucket.region(),
                SIGNATURE_LIFE.as_secs(),
                query.into_iter().chain(after.as_deref().map(|key| ("start-after", key))),
                std::iter::empty(),
            );
            let page = self.found(send(|client| client.get(url.clone())))?;
            let page = page.ok_or_else(|| self.failed("the bucket does not exist"))?;
            keys.extend(page.elements("Key"));
            if page.element("IsTruncated").as_deref() != Some("true")
                || keys.last() == after.as_ref()
            {
                return Ok(keys
                    .iter()
                    .filter_map(|key| Some(key.strip_prefix(&prefix)?.into()))
                    .collect());
            }
        }
    }

    /// Removes each version of the file, since in a bucket that keeps versions a plain delete only
    /// hides it. The error is [`Error::Conflict`] if Object Lock keeps one.
    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let credentials = self.credentials()?;
        let key = self.key(name);
        for _ in 0..VERSIONS_MAX {
            let url = self.bucket.head_object(Some(&credentials), &key).sign(SIGNATURE_LIFE);
            let Some(file) = self.found(send(|client| client.head(url.clone())))? else {
                return Ok(());
            };
            let version = file.headers.get("x-amz-version-id").and_then(|id| id.to_str().ok());
            let mut delete = self.bucket.delete_object(Some(&credentials), &key);
            if let Some(version) = version {
                delete.query_mut().insert("versionId", version);
            }
            let url = delete.sign(SIGNATURE_LIFE);
            match send(|client| client.delete(url.clone())) {
                Ok(refused)
                    if version.is_some()
                        && refused.status.is_client_error()
                        && refused.status != StatusCode::NOT_FOUND =>
                {
                    return Err(Error::Conflict(format!(
                        "the archive in {} keeps {name}: it {}, as it does under Object Lock, or \
                         without the right s3:DeleteObjectVersion",
                        self.address,
                        refused.refusal()
                    )));
                }
                answer => self.found(answer)?,
            };
        }
        Err(self.failed(format!("{name} is still there after it was deleted")))
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix).trim_start_matches('/').into()
    }

    fn credentials(&self) -> Result<Credentials> {
        self.source.credentials().map_err(|cause| self.failed(cause))
    }

    /// `None` for what does not exist.
    fn found(&self, answer: Result<Answer, String>) -> Result<Option<Answer>> {
        let answer = answer.map_err(|cause| self.failed(cause))?;
        match answer.status {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => Ok(Some(answer)),
            _ => Err(self.failed(format!("it {}", answer.refusal()))),
        }
    }

    fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::Unavailable(format!("the archive in {} cannot be used: {cause}", self.address))
    }
}
