//! A command's words as `getopt` reads them.

pub(super) struct Words<'w> {
    /// In their order, each with its dashes and with its value, if it has one.
    pub(super) options: Vec<(String, &'w str)>,
    pub(super) operands: Vec<&'w str>,
    /// How many of the operands stand before a `--`, if there is one.
    pub(super) separator: Option<usize>,
}

impl<'w> Words<'w> {
    /// `valued` has the options that take a value, with spaces between them.
    pub(super) fn read(words: &'w [String], valued: &str) -> Self {
        let mut read = Self { options: Vec::new(), operands: Vec::new(), separator: None };
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            if read.separator.is_some() || !word.starts_with('-') {
                read.operands.push(word);
            } else if word == "--" {
                read.separator = Some(read.operands.len());
            } else if let Some((name, value)) =
                word.split_once('=').filter(|_| word.starts_with("--"))
            {
                read.options.push((name.into(), value));
            } else if word.starts_with("--") {
                let value = is_among(valued, word).then(|| words.next()).flatten();
                read.options.push((word.into(), value.unwrap_or_default()));
            } else if let Some(count) = word.get(1..).filter(|rest| rest.parse::<u32>().is_ok()) {
                read.options.push((COUNT.into(), count));
            } else {
                read.take_letters(word, valued, &mut words);
            }
        }
        read
    }

    fn take_letters(
        &mut self,
        word: &'w str,
        valued: &str,
        rest: &mut impl Iterator<Item = &'w str>,
    ) {
        let mut letters = word.chars();
        letters.next();
        while let Some(letter) = letters.next() {
            let name = format!("-{letter}");
            if is_among(valued, &name) {
                let attached = Some(letters.as_str()).filter(|value| !value.is_empty());
                self.options.push((name, attached.or_else(|| rest.next()).unwrap_or_default()));
                return;
            }
            self.options.push((name, ""));
        }
    }

    pub(super) fn has(&self, names: &str) -> bool {
        !self.values(names).is_empty()
    }

    pub(super) fn values(&self, names: &str) -> Vec<String> {
        let wanted = self.options.iter().filter(|(name, _)| is_among(names, name));
        wanted.map(|(_, value)| (*value).into()).collect()
    }

    /// Takes out the first operand, unless an option has given the pattern.
    pub(super) fn drop_pattern(&mut self) {
        if !self.has("-e -f --regexp --file") && !self.operands.is_empty() {
            self.operands.remove(0);
            self.separator = self.separator.map(|before| before.saturating_sub(1));
        }
    }
}

/// The name of an option such as `-5`.
pub(super) const COUNT: &str = "-NUMBER";

pub(super) fn is_among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}
