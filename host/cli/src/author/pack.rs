//! Making packs, and moving them through an OCI registry.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use oncegate::{Checker, Digest, PolicySource, Publisher, Settings};
use serde_json::json;

use super::block_on;
use crate::options::Files;
use crate::output::{Output, Status, count};

const PACK_TYPE: &str = "application/vnd.oncegate.pack.v1";
const CONFIG_TYPE: &str = "application/vnd.oncegate.pack.config.v1+json";

#[derive(Subcommand)]
pub(crate) enum PackCommand {
    /// Make a publisher's key, and print its public half
    Keygen {
        /// The publisher's name, such as security@example.com
        name: String,
        /// A new file for the private key
        #[arg(long, short, value_name = "FILE", default_value = "publisher.key")]
        output: PathBuf,
    },
    /// Sign a module, its configuration and its fixtures as one file
    Pack {
        #[command(flatten)]
        files: Files,
        /// Fixture files or folders; by default the *.test.toml beside the configuration
        #[arg(long, value_name = "PATH")]
        fixtures: Vec<PathBuf>,
        /// The publisher's private key
        #[arg(long, value_name = "FILE", default_value = "publisher.key")]
        publisher_key: PathBuf,
        /// Where to write the pack
        #[arg(long, short, value_name = "FILE", default_value = "policy.pack")]
        output: PathBuf,
    },
    /// Upload a pack to an OCI registry, and print its pinned reference
    Publish {
        /// The pack
        file: PathBuf,
        #[command(flatten)]
        registry: Registry,
    },
    /// Download a pack from an OCI registry, by its digest
    Pull {
        #[command(flatten)]
        registry: Registry,
        /// Where to write the pack
        #[arg(long, short, value_name = "FILE", default_value = "policy.pack")]
        output: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Registry {
    /// REGISTRY/NAME:TAG to publish, REGISTRY/NAME@sha256:DIGEST to pull
    reference: Reference,
    /// USER:PASSWORD for the registry
    #[arg(long, env = "ONCEGATE_REGISTRY_LOGIN", hide_env_values = true)]
    login: Option<String>,
    /// Use HTTP without TLS, as for loopback
    #[arg(long)]
    plain_http: bool,
}

pub(super) fn run(command: &PackCommand, settings: &Settings, out: Output) -> Result<Status> {
    let limits = &settings.limits;
    match command {
        PackCommand::Keygen { name, output } => {
            let public_key = Publisher::create(name, output)?.public_key().to_owned();
            out.show(&json!({"file": output, "public_key": public_key}), || {
                let heading = format!(
                    "wrote {}; a gate trusts it, and nothing else, with this in oncegate.toml:",
                    output.display()
                );
                vec![heading, "[policy]".into(), format!("publishers = [{}]", json!(public_key))]
            })
        }
        PackCommand::Pack { files, fixtures, publisher_key, output } => {
            let (source, publisher) = (files.read(limits)?, Publisher::read(publisher_key)?);
            let beside = [Path::new(".").join(&files.file).with_file_name("")];
            let (paths, depth) =
                if fixtures.is_empty() { (&beside[..], 1) } else { (&fixtures[..], usize::MAX) };
            let fixtures = paths
                .iter()
                .map(|path| super::test::fixture_files(path, depth))
                .collect::<Result<Vec<_>>>()?
                .concat();
            let heading = format!("with {}", count(fixtures.len(), "fixture file"));
            let pack = publisher.pack(&source, &fixtures, &Checker::new(settings)?)?;
            write(&PolicySource::from_pack(pack.into(), limits)?, output, &heading, out)
        }
        PackCommand::Publish { file, registry } => {
            let source = PolicySource::read(file, None, limits)?;
            let (pack, _) = source
                .pack()
                .context("only a pack can be published; `oncegate policy pack` makes one")?;
            let digest = block_on(registry.publish(pack, source.version()))?;
            let pinned = format!(
                "{}/{}@{digest}",
                registry.reference.registry(),
                registry.reference.repository()
            );
            out.show(&json!({"reference": pinned, "policy_version": source.version()}), || {
                vec![pinned.clone()]
            })
        }
        PackCommand::Pull { registry, output } => {
            let pack = block_on(registry.pull(limits.pack_bytes()))?;
            write(&PolicySource::from_pack(pack, limits)?, output, "from the registry", out)
        }
    }
}

fn write(source: &PolicySource, output: &Path, heading: &str, out: Output) -> Result<Status> {
    let ((pack, publisher), version) = (source.pack().unwrap_or_default(), source.version());
    std::fs::write(output, pack).with_context(|| output.display().to_string())?;
    out.show(&json!({"file": output, "policy_version": version, "publisher": publisher}), || {
        vec![
            format!("wrote {} {heading}", output.display()),
            format!("  policy     {version}"),
            format!("  signed by  {publisher}"),
        ]
    })
}

impl Registry {
    async fn publish(&self, pack: &str, version: Digest) -> Result<String> {
        let (client, login) = self.client()?;
        let layer = ImageLayer::new(pack.to_owned(), PACK_TYPE.into(), None);
        let config =
            Config::new(json!({"policy_version": version}).to_string(), CONFIG_TYPE.into(), None);
        let pushed = client.push(&self.reference, &[layer], config, &login, None).await?;
        let digest =
            pushed.manifest_url.rsplit('/').next().filter(|digest| digest.starts_with("sha256:"));
        Ok(match digest {
            Some(digest) => digest.into(),
            None => client.fetch_manifest_digest(&self.reference, &login).await?,
        })
    }

    /// The client checks the manifest and the layer against their digests.
    async fn pull(&self, bytes_max: usize) -> Result<Vec<u8>> {
        ensure!(
            self.reference.digest().is_some(),
            "a tag can be moved; pull NAME@sha256:DIGEST, as `oncegate policy publish` prints it"
        );
        let (client, login) = self.client()?;
        let (manifest, _) = client.pull_image_manifest(&self.reference, &login).await?;
        let layer = manifest
            .layers
            .iter()
            .find(|layer| layer.media_type == PACK_TYPE)
            .context("this is not a pack")?;
        let size = usize::try_from(layer.size).ok().filter(|size| *size <= bytes_max);
        let mut pack = vec![
            0;
            size.with_context(|| format!(
                "the pack is larger than the limit of {bytes_max} bytes"
            ))?
        ];
        client.pull_blob(&self.reference, layer, std::io::Cursor::new(&mut pack[..])).await?;
        Ok(pack)
    }

    fn client(&self) -> Result<(Client, RegistryAuth)> {
        let host = self
            .reference
            .registry()
            .rsplit_once(':')
            .map_or(self.reference.registry(), |(host, _)| host);
        let is_plain = self.plain_http || matches!(host, "localhost" | "127.0.0.1");
        let login = match &self.login {
            None => docker_login(self.reference.registry())?,
            Some(login) => {
                let (user, password) =
                    login.split_once(':').context("a registry's login is USER:PASSWORD")?;
                RegistryAuth::Basic(user.into(), password.into())
            }
        };
        let (protocol, patience) = (
            if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            Some(std::time::Duration::from_secs(30)),
        );
        let config = ClientConfig {
            protocol,
            read_timeout: patience,
            connect_timeout: patience,
            // Every registry takes a whole blob, and not all take chunks.
            use_monolithic_push: true,
            // A proxy would see the login. Only naming one switches the environment's off.
            http_proxy: is_plain.then(|| "localhost".into()),
            no_proxy: is_plain.then(|| "*,0.0.0.0/0,::/0".into()),
            ..ClientConfig::default()
        };
        Ok((config.try_into()?, login))
    }
}

/// What `docker login` has left, in its settings or with a credential helper.
fn docker_login(registry: &str) -> Result<RegistryAuth> {
    use docker_credential::CredentialRetrievalError::{
        ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured,
    };
    use docker_credential::DockerCredential::{IdentityToken, UsernamePassword};
    let name = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential(name) {
        Ok(UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
        Ok(IdentityToken(_)) => anyhow::bail!(
            "Docker has only an identity token for {registry}; set ONCEGATE_REGISTRY_LOGIN"
        ),
        // A helper fails for a registry that it has no login for.
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured | HelperFailure { .. }) => {
            Ok(RegistryAuth::Anonymous)
        }
        Err(cause) => anyhow::bail!("Docker's login for {registry} cannot be read: {cause}"),
    }
}
