//! Finding the commands in any shell line, as far as that can be done without running it. What is
//! missed here meets the walls, so this is a courtesy and need not be exact.

/// Words that come before a command's own name.
const PREFIXES: [&str; 10] =
    ["!", "{", "do", "elif", "else", "if", "then", "time", "until", "while"];

#[derive(Default)]
pub(super) struct Command {
    /// Where its name starts in the line.
    pub(super) start: usize,
    /// Without their quotes.
    pub(super) words: Vec<String>,
}

struct Reader<'l> {
    line: &'l str,
    at: usize,
    commands: Vec<Command>,
    /// The words that end the here-documents which start at the next line.
    documents: Vec<String>,
}

pub(super) fn commands(line: &str) -> Vec<Command> {
    let mut reader = Reader { line, at: 0, commands: Vec::new(), documents: Vec::new() };
    while reader.peek().is_some() {
        reader.list(0);
    }
    reader.commands.sort_by_key(|command| command.start);
    reader.commands
}

impl Reader<'_> {
    const DEPTH_MAX: usize = 32;

    /// Up to a closing bracket, or the end.
    fn list(&mut self, depth: usize) {
        let mut command = Command::default();
        while let Some(next) = self.peek() {
            if self.take("<<<")
                || self.take(">&")
                || self.take("&>")
                || self.take(" ")
                || self.take("\t")
                || self.take("\\\n")
            {
            } else if self.take("<<-") || self.take("<<") {
                while self.take(" ") {}
                let end = self.word(depth);
                self.documents.push(end);
            } else if next == '#' {
                self.until('\n');
            } else if ";&|()\n".contains(next) {
                self.at += 1;
                self.end(&mut command);
                match next {
                    '\n' => self.skip_documents(),
                    '(' if depth < Self::DEPTH_MAX => self.list(depth + 1),
                    ')' => return,
                    _ => {}
                }
            } else if self.take("<") || self.take(">") {
            } else {
                let start = self.at;
                let word = self.word(depth);
                if command.words.is_empty() {
                    command.start = start;
                }
                if !command.words.is_empty()
                    || !(PREFIXES.contains(&word.as_str()) || word.contains('='))
                {
                    command.words.push(word);
                }
            }
        }
        self.end(&mut command);
    }

    fn end(&mut self, command: &mut Command) {
        self.commands
            .extend(Some(std::mem::take(command)).filter(|command| !command.words.is_empty()));
    }

    fn word(&mut self, depth: usize) -> String {
        let mut word = String::new();
        let mut is_quoted = false;
        while let Some(next) =
            self.peek().filter(|next| is_quoted || !" \t\n;&|()<>".contains(*next))
        {
            self.at += next.len_utf8();
            match next {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    word += self.until('\'');
                    self.take("'");
                }
                '\\' => {
                    word.extend(self.peek());
                    self.at += self.peek().map_or(0, char::len_utf8);
                }
                '$' if depth < Self::DEPTH_MAX && self.take("(") => {
                    word.push('$');
                    self.list(depth + 1);
                }
                _ => word.push(next),
            }
        }
        word
    }

    fn skip_documents(&mut self) {
        for end in std::mem::take(&mut self.documents) {
            while self.peek().is_some() {
                let is_last = self.until('\n').trim() == end;
                self.take("\n");
                if is_last {
                    break;
                }
            }
        }
    }

    fn rest(&self) -> &str {
        self.line.get(self.at..).unwrap_or_default()
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn take(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text);
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    fn until(&mut self, end: char) -> &str {
        let start = self.at;
        self.at += self.rest().find(end).unwrap_or(self.rest().len());
        self.line.get(start..self.at).unwrap_or_default()
    }
}
