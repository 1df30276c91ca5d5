//! Searching requests as people type: words in any order, letter case and accents.

use icu_normalizer::DecomposingNormalizerBorrowed;
use oncegate::view::Intent;

use super::arguments::Row;

pub(super) struct Words(Vec<String>);

impl Words {
    pub(super) fn new(typed: &str) -> Self {
        Self(fold(typed).split_whitespace().map(|word| word.trim_matches('"').into()).collect())
    }

    /// Whether each is somewhere in what the pages show of a request.
    pub(super) fn are_in(&self, intent: &Intent, rows: &[Row], reasons: &[String]) -> bool {
        let facts = format!("{} {} risk", intent.intent_id, intent.risk);
        let names = [&facts, &intent.tool, &intent.user, &intent.agent, &intent.summary];
        let mut texts = Vec::from_iter(names.into_iter().chain(reasons).map(String::as_str));
        texts.extend(intent.task_title.as_deref());
        texts.extend(intent.target.as_deref());
        texts.extend(intent.context.values().map(String::as_str));
        for row in rows {
            texts.extend([row.path.as_str(), &row.text]);
            texts.extend(row.money.iter().flat_map(|money| [money.amount.as_str(), &money.unit]));
        }
        let shown = fold(&texts.join(" "));
        self.0.iter().all(|word| shown.contains(word))
    }
}

fn fold(text: &str) -> String {
    let decomposed = DecomposingNormalizerBorrowed::new_nfkd().normalize(text);
    let plain = decomposed.chars().filter_map(|c| match c {
        '\u{300}'..='\u{36f}' => None,
        '‘' | '’' => Some('\''),
        '“' | '”' | '„' => Some('"'),
        _ => Some(c),
    });
    plain.flat_map(char::to_lowercase).collect()
}
