//! What each of the four clients needs inside. Names of files start from the client's own folder.

use oncegate_hook::Client;

pub(super) struct Known {
    /// The variable that moves its folder.
    pub(super) home_variable: &'static str,
    /// Globs for the variables that it reads, its model's key among them.
    variables: &'static str,
    /// Those that name its model's server.
    pub(super) model_variables: &'static str,
    /// Its makers' servers for the model and the sign-in, if nothing names another.
    pub(super) model_hosts: &'static str,
    /// Copied, without servers' secrets.
    pub(super) settings: &'static str,
    /// Shown read-only, without the closed files in them.
    pub(super) shown: &'static str,
    /// Each file of its sign-in, with the members that are copied in, and back if it renews them.
    pub(super) sign_in: &'static [(&'static str, &'static str)],
    /// The folder with its conversations, of which each project has its own.
    pub(super) history: &'static str,
}

impl Known {
    /// A key that administers the account is never the client's.
    pub(super) fn reads_variable(&self, name: &str) -> bool {
        let mut globs = self.variables.split(' ').flat_map(glob::Pattern::new);
        globs.any(|glob| glob.matches(name)) && !name.contains("_ADMIN_")
    }
}

pub(super) fn known(client: Client) -> Known {
    match client {
        Client::Claude => Known {
            home_variable: "CLAUDE_CONFIG_DIR",
            variables: "ANTHROPIC_* CLAUDE_* DISABLE_* BASH_*_TIMEOUT_MS MAX_*_TOKENS MCP_*TIMEOUT IS_SANDBOX",
            model_variables: "ANTHROPIC_BASE_URL",
            model_hosts: "api.anthropic.com platform.claude.com",
            settings: "settings.json .claude.json",
            shown: "CLAUDE.md keybindings.json agents commands hooks output-styles plugins rules skills",
            sign_in: &[
                (".credentials.json", "claudeAiOauth"),
                (
                    ".claude.json",
                    "oauthAccount primaryApiKey customApiKeyResponses hasCompletedOnboarding",
                ),
            ],
            history: "projects",
        },
        Client::Codex => Known {
            home_variable: "CODEX_HOME",
            variables: "OPENAI_* CODEX_*",
            model_variables: "OPENAI_BASE_URL",
            model_hosts: "api.openai.com chatgpt.com auth.openai.com",
            settings: "config.toml hooks.json",
            shown: "AGENTS.md prompts rules",
            sign_in: &[("auth.json", "auth_mode OPENAI_API_KEY tokens last_refresh")],
            history: "sessions",
        },
        Client::Gemini => Known {
            home_variable: "GEMINI_CLI_HOME",
            variables: "GEMINI_* GOOGLE_API_KEY GOOGLE_CLOUD_PROJECT GOOGLE_GEMINI_* GOOGLE_GENAI_*",
            model_variables: "GOOGLE_GEMINI_BASE_URL",
            model_hosts: "generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com",
            settings: "settings.json trustedFolders.json state.json",
            shown: "GEMINI.md agents commands policies skills",
            sign_in: &[
                (
                    "oauth_creds.json",
                    "access_token refresh_token id_token token_type scope expiry_date",
                ),
                ("google_accounts.json", "active old"),
            ],
            history: "tmp",
        },
        Client::Copilot => Known {
            home_variable: "COPILOT_HOME",
            variables: "COPILOT_*",
            model_variables: "COPILOT_PROVIDER_BASE_URL",
            model_hosts: "api.githubcopilot.com api.individual.githubcopilot.com \
                api.business.githubcopilot.com api.enterprise.githubcopilot.com",
            settings: "config.json settings.json mcp-config.json hooks/oncegate.json",
            shown: "copilot-instructions.md agents skills",
            sign_in: &[("config.json", "copilotTokens loggedInUsers lastLoggedInUser")],
            history: "session-state",
        },
    }
}
