//! The files that hold keys and passwords, which a `none_of` names with one entry.

/// The entry that stands for them.
pub const SECRET_FILES: &str = "@secret_files";

/// In order, since an entry with `!` is an exception to those before it.
pub(super) const ENTRIES: [&str; 22] = [
    "**/.env",
    "**/.env[._~-]*",
    "**/.envrc*",
    "**/*.env",
    "!**/.env*.{example,sample,template}",
    "**/id_{rsa,dsa,ecdsa,ed25519}*",
    "!**/id_*.pub",
    "**/*.{pem,key,p12,pfx,jks,keystore,ppk,kdbx}",
    "**/.{ssh,aws,azure,gnupg,kube,password-store}/",
    "**/.{netrc,npmrc,pypirc,git-credentials,pgpass,vault-token,my.cnf,s3cfg}",
    "**/.{bash,zsh}_history",
    "**/.{cargo,gem,terraform.d,config/git}/credentials*",
    "**/.docker/config.json",
    "**/.config/{gcloud,gh/hosts.yml,rclone}",
    "**/{Library/Keychains,.local/share/keyrings}/",
    "**/.claude/.credentials.json",
    "**/.codex/auth.json",
    "**/.gemini/oauth_creds.json",
    "/proc/**/environ",
    "**/.oncegate/",
    "**/oncegate.toml",
    "**/{state,.cache,Caches,Application Support,AppData/Local}/oncegate/",
];
