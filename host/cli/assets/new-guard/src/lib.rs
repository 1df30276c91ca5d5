//! A guard: a call of any layer's tool needs a person if it holds a word from `words.txt`.

use oncegate_guest::guard::{Call, Diagnostic, Finding, Guard, Loaded, Outcome, Rule, Tool, Watch};

const RULE: &str = "listed_words";

pub struct Words;

oncegate_guest::export_guard!(Words);

impl Guard for Words {
    /// Runs whenever any layer changes. A tool with no watch is not shown to `judge`.
    fn load(config: String, tools: Vec<Tool>, _is_whole: bool) -> Result<Loaded, Vec<Diagnostic>> {
        let words = Vec::from_iter(config.split_whitespace().map(str::to_lowercase));
        if words.is_empty() {
            let help = Some("write one on each line".into());
            return Err(vec![Diagnostic { message: "there are no words".into(), help, bytes: None }]);
        }
        let watch = |tool: Tool| Watch {
            tool: tool.name,
            rules: vec![RULE.into()],
            reads: Vec::new(),
            program: oncegate_guest::encode(&words).unwrap_or_default(),
        };
        Ok(Loaded {
            rules: vec![Rule { name: RULE.into(), after: None, bytes: None }],
            watches: tools.into_iter().map(watch).collect(),
            budgets: Vec::new(),
        })
    }

    /// `program` is the watch's, and is all that is known of the configuration here.
    fn judge(program: Vec<u8>, call: Call) -> Vec<Finding> {
        let words: Vec<String> = oncegate_guest::decode(&program);
        let arguments = call.arguments.to_lowercase();
        let finding = |word| Finding {
            rule: RULE.into(),
            reason: format!("the call mentions `{word}`"),
            outcome: Outcome::Ask(None),
        };
        words.iter().find(|word| arguments.contains(*word)).map(finding).into_iter().collect()
    }
}
