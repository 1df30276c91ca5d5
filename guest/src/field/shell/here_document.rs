//! A here-document whose delimiter is quoted, so that no shell expands what is in it.

/// Its text, and what follows its last line.
pub(super) struct HereDocument<'l> {
    pub(super) body: &'l str,
    pub(super) rest: &'l str,
}

/// Reads `<<'EOF'` at the end of a line, and the lines up to `EOF`.
pub(super) fn redirected(text: &str) -> Option<HereDocument<'_>> {
    let quoted = text.strip_prefix("<<")?.trim_start_matches(' ');
    let quote = quoted.chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
    let (delimiter, after) = quoted.get(1..)?.split_once(quote)?;
    if delimiter.is_empty() || !delimiter.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return None;
    }
    let lines = after.trim_start_matches(' ').strip_prefix('\n')?;
    // Some shells also end it at a line that only starts so, such as `EOF)`.
    let earlier = lines.split_inclusive('\n').take_while(|line| !line.starts_with(delimiter));
    let (body, last) = lines.split_at(earlier.map(str::len).sum());
    let rest =
        last.strip_prefix(delimiter).filter(|rest| rest.is_empty() || rest.starts_with('\n'))?;
    // Some join a line that ends in a backslash to the next, even here.
    let is_plain = !body.contains("\\\n")
        && !body.contains(|c: char| c.is_control() && !matches!(c, '\t' | '\n'));
    is_plain.then_some(HereDocument { body, rest })
}

/// Reads what follows the `$` of `"$(cat <<'EOF' ... )"`, which is how agents write a commit's message.
pub(super) fn substituted(text: &str) -> Option<HereDocument<'_>> {
    let document = redirected(text.strip_prefix("(cat")?.trim_start_matches(' '))?;
    let rest = document.rest.trim_start_matches([' ', '\t', '\n']).strip_prefix(')')?;
    // The bash of macOS looks for the closing bracket before it knows of the here-document, and an
    // apostrophe can put it off by any distance. So no other bracket may be one that it could take.
    let is_clear = has_only_plain_brackets(document.body) && has_only_plain_brackets(rest);
    is_clear.then_some(HereDocument { body: document.body.trim_end_matches('\n'), rest })
}

/// Whether each `)` closes a `(` with nothing special to a shell between the two.
fn has_only_plain_brackets(text: &str) -> bool {
    text.split_inclusive(')').filter_map(|piece| piece.strip_suffix(')')).all(|piece| {
        piece.rsplit_once('(').is_some_and(|(before, inside)| {
            // After a space, `#` could start a comment.
            !before.ends_with('\\')
                && !inside.contains(['\'', '"', '`', '\\', '$', '\n', '\t', '{', '}'])
                && !inside.contains(" #")
        })
    })
}
