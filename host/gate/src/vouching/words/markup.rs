//! The ways in which people and chat programs set a value off from the text around it.

/// No address or URL holds one of these, so they end it.
const DIVIDERS: [char; 11] = ['<', '>', '|', '"', '“', '”', '„', '—', '…', '→', '\u{200b}'];
const EMPHASES: [&str; 4] = ["***", "**", "*", "_"];

/// The values that a piece of text between spaces may hold, with their punctuation left on.
pub(super) fn values(piece: &str) -> impl Iterator<Item = &str> {
    // Markdown writes a link as `[text](url)`, and Slack as `<url|text>`.
    let parts = piece.split(DIVIDERS).flat_map(|part| part.split("]("));
    parts.flat_map(|part| {
        let is_list = part.contains([',', ';']) && listed(part).all(is_place);
        listed(part).filter(move |_| is_list).chain((!is_list).then_some(part))
    })
}

/// `word` without the stars or underscores that stress it, if it has any.
pub(super) fn unstressed(word: &str) -> Option<&str> {
    let paired = EMPHASES.iter().find_map(|mark| word.strip_prefix(mark)?.strip_suffix(mark));
    // `__init__` and `tmp*` are names, but an address may well end a bold sentence.
    let bare = word.trim_matches('*');
    let bare = bare.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")).unwrap_or(bare);
    let has_glob = word.ends_with('*') && !word.ends_with("**") && bare.contains('/')
        || bare.ends_with('/') && word.ends_with('*');
    paired
        .filter(|inner| !inner.starts_with(['_', '*', '.', '/']))
        .or((bare != word && is_place(bare) && !has_glob).then_some(bare))
}

/// The address or URL in `mailto:kim@example.com`, `to=kim@example.com` or `kim@example.com's`.
pub(super) fn unlabelled(word: &str) -> Option<&str> {
    let value = match word.split_once([':', '=']) {
        Some((label, value)) if label.chars().all(char::is_alphabetic) => value,
        _ => word,
    };
    if value.starts_with("//") {
        return None;
    }
    let value = match is_url(value) {
        true => value,
        false => value.split('?').next()?.trim_end_matches("'s").trim_end_matches("’s"),
    };
    (value != word && is_place(value)).then_some(value)
}

fn listed(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';']).filter(|item| item.contains(char::is_alphanumeric))
}

fn is_place(text: &str) -> bool {
    is_url(text)
        || !text.contains('/')
            && text
                .split_once('@')
                .is_some_and(|(name, domain)| !name.is_empty() && domain.contains('.'))
}

fn is_url(text: &str) -> bool {
    ["https://", "http://", "www."].iter().any(|start| text.starts_with(start))
}
