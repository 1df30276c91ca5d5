use std::borrow::Cow;

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory};
use icu_properties::{CodePointMapData, CodePointSetData};

/// `text` with each control, invisible or direction-changing character written out as `\u{...}`,
/// so that what a person reads is what is there.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let shown =
        text.chars().map(|c| if is_hidden(c) { c.escape_default().to_string() } else { c.into() });
    shown.collect::<String>().into()
}

fn is_hidden(c: char) -> bool {
    const BRAILLE_BLANK: char = '\u{2800}';
    let category = || CodePointMapData::<GeneralCategory>::new().get(c);
    c.is_control()
        || !c.is_ascii()
            && (c.is_whitespace()
                || c == BRAILLE_BLANK
                || matches!(category(), GeneralCategory::Format | GeneralCategory::PrivateUse)
                || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c))
}
