//! One request of a client's: which methods pass, and those that the proxy answers itself.

use oncegate::settings::McpFeature;

use crate::message::*;
use crate::session::{Exchange, TOOLS_CHANGED};
use crate::upstream::Hello;

impl Exchange {
    pub(crate) fn is_modern(&self) -> bool {
        self.hello.version == MODERN
    }

    pub(crate) async fn answer(self, method: &str) -> Reply {
        use McpFeature::*;
        let is_modern = self.is_modern();
        let feature = match method {
            "resources/list" | "resources/templates/list" | "resources/read" => Some(Resources),
            "resources/subscribe" | "resources/unsubscribe" if !is_modern => Some(Resources),
            "prompts/list" | "prompts/get" => Some(Prompts),
            "completion/complete" => Some(Completions),
            "logging/setLevel" if !is_modern => Some(Logging),
            _ => None,
        };
        let result = match method {
            "initialize" if !is_modern => self.greet().await?,
            "ping" if !is_modern => Object::default(),
            "server/discover" if is_modern => self.greet().await?,
            "subscriptions/listen" if is_modern => self.listen().await?,
            "tools/list" => self.list_tools().await?,
            "tools/call" => self.call_tool().await?,
            _ if feature.is_some_and(|feature| self.session.passes(feature)) => {
                self.pass(method).await?
            }
            // Some clients drop a server at an error here.
            "resources/list" => object! {"resources" => [(); 0]},
            "resources/templates/list" => object! {"resourceTemplates" => [(); 0]},
            "prompts/list" => object! {"prompts" => [(); 0]},
            _ => {
                return Err(error(
                    METHOD_NOT_FOUND,
                    format!("the gate does not let `{method:.64}` through"),
                ));
            }
        };
        if !is_modern {
            return Ok(result.with("resultType", &()));
        }
        let is_cacheable =
            method.ends_with("/list") || matches!(method, "server/discover" | "resources/read");
        // What the gate shows depends on who asks, and can change at any time.
        let result = if is_cacheable {
            result.with("ttlMs", &0).with("cacheScope", "private")
        } else {
            result
        };
        Ok(if result.has("resultType") { result } else { result.with("resultType", "complete") })
    }

    async fn greet(&self) -> Reply {
        use McpFeature::*;
        let greeting = self.session.upstream(&self.hello).await?.greeting();
        let is_passed = |name: &str| match name {
            "resources" => self.session.passes(Resources),
            "prompts" => self.session.passes(Prompts),
            "completions" => self.session.passes(Completions),
            "logging" => self.session.passes(Logging),
            _ => false,
        };
        let capabilities = greeting
            .part("capabilities")
            .only(is_passed)
            .with("tools", &object! {"listChanged" => true});
        let server = greeting
            .get("serverInfo")
            .or(greeting.part("_meta").get(META_SERVER))
            .unwrap_or_else(|| Hello::own().client);
        let result = object! {"capabilities" => capabilities, "instructions" => greeting.raw("instructions")};
        if self.is_modern() {
            return Ok(result
                .with("supportedVersions", &[MODERN])
                .with("_meta", &object! {META_SERVER => server}));
        }
        let version = greeting.get("protocolVersion").unwrap_or_else(|| self.hello.version.clone());
        _ = self.session.hello.set(Hello { version: version.clone(), ..self.hello.clone() });
        Ok(result.with("protocolVersion", &version).with("serverInfo", &server))
    }

    /// Sends the notices that the client subscribes to, until it cancels.
    async fn listen(&self) -> Reply {
        let (session, mut notices) = (&self.session, self.session.notices.subscribe());
        let wanted = self.params.part("notifications").only(|name| match name {
            "promptsListChanged" => session.passes(McpFeature::Prompts),
            "resourcesListChanged" | "resourceSubscriptions" => {
                session.passes(McpFeature::Resources)
            }
            name => name == "toolsListChanged",
        });
        let uris: Vec<String> = wanted.get("resourceSubscriptions").unwrap_or_default();
        let upstream = session.upstream(&self.hello).await?;
        let params = object! {"notifications" => wanted, "_meta" => self.hello.meta()};
        let _heard = upstream
            .is_modern()
            .then(|| upstream.start("subscriptions/listen", &params, true, Vec::new()));
        for uri in uris.iter().filter(|_| !upstream.is_modern()) {
            upstream
                .start("resources/subscribe", &object! {"uri" => uri}, false, Vec::new())
                .answer()
                .await?;
        }
        let mut notice = request(
            (),
            "notifications/subscriptions/acknowledged",
            &object! {"notifications" => wanted},
        );
        loop {
            let (method, params) = (notice.text("method"), notice.part("params"));
            let is_wanted = match method.split('/').collect::<Vec<_>>()[..] {
                [_, "resources", "updated"] => uris.contains(&params.text("uri")),
                [_, list, "list_changed"] => {
                    wanted.get(&format!("{list}ListChanged")) == Some(true)
                }
                [_, subject, _] => subject == "subscriptions",
                _ => false,
            };
            let params = params.with("_meta", &object! {META_SUBSCRIPTION => self.id});
            if is_wanted && self.origin.out.send(request((), &method, &params)).await.is_err() {
                return Ok(Object::default());
            }
            notice =
                notices.recv().await.unwrap_or_else(|_| request((), TOOLS_CHANGED, &object! {}));
        }
    }
}
