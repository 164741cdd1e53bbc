//! The words, names and texts of a statement.

#[derive(PartialEq)]
pub enum Token<'a> {
    Word(&'a str),
    /// In backticks, or in double quotes as with `ANSI_QUOTES`.
    Name(String),
    Text(&'a str),
    Sign(char),
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

#[derive(Clone)]
pub struct Tokens<'a>(pub &'a str);

impl<'a> Tokens<'a> {
    /// Takes the next token if it is one of these keywords, which are set apart by spaces.
    pub fn take(&mut self, keywords: &str) -> bool {
        self.take_if(|token| keywords.split(' ').any(|keyword| token.is(keyword)))
    }

    pub fn take_sign(&mut self, sign: char) -> bool {
        self.take_if(|token| token == Token::Sign(sign))
    }

    pub fn skip_past(&mut self, keyword: &str) -> bool {
        std::iter::from_fn(|| self.next()).any(|token| token.is(keyword))
    }

    pub fn identifier(&mut self) -> Option<String> {
        match self.next()? {
            Token::Word(word) => Some(word.to_owned()),
            Token::Name(name) => Some(name),
            _ => None,
        }
    }

    /// Takes all up to the next `end` that is outside parentheses, and drops that sign.
    pub fn until(&mut self, end: char) -> Self {
        let (start, mut depth) = (self.0, 0);
        loop {
            let taken = &start[..start.len() - self.0.len()];
            match self.next() {
                Some(Token::Sign(sign)) if sign == end && depth == 0 => return Self(taken),
                Some(Token::Sign('(')) => depth += 1,
                Some(Token::Sign(')')) => depth -= 1,
                Some(_) => {}
                None => return Self(taken),
            }
        }
    }

    pub fn parenthesized(&mut self) -> Option<Self> {
        self.take_sign('(').then(|| self.until(')'))
    }

    /// The pieces between commas.
    pub fn list(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!self.0.is_empty()).then(|| self.until(',')))
    }

    fn take_if(&mut self, is_wanted: impl FnOnce(Token<'a>) -> bool) -> bool {
        let mut rest = self.clone();
        let is_taken = rest.next().is_some_and(is_wanted);
        if is_taken {
            *self = rest;
        }
        is_taken
    }

    fn skip_comments(&mut self) {
        loop {
            let text = self.0.trim_ascii_start();
            let after =
                |from: usize, end| text[from..].split_once(end).map_or("", |(_, rest)| rest);
            // What a versioned comment holds is code.
            let code = text.strip_prefix("/*!").or(text.strip_prefix("/*M!"));
            self.0 = match (code, text.as_bytes()) {
                (Some(code), _) => code.trim_start_matches(|sign: char| sign.is_ascii_digit()),
                (_, [b'*', b'/', ..]) => &text[2..],
                (_, [b'/', b'*', ..]) => after(2, "*/"),
                (_, [b'#', ..] | [b'-', b'-', 0..=b' ', ..]) => after(1, "\n"),
                _ => {
                    self.0 = text;
                    return;
                }
            };
        }
    }

    /// What lies between the quote that the text starts with and its partner.
    fn quoted(&mut self, quote: u8) -> &'a str {
        let bytes = self.0.as_bytes();
        let mut end = 1;
        while end < bytes.len() {
            end += match bytes[end] {
                b'\\' if quote != b'`' => 2,
                byte if byte != quote => 1,
                _ if bytes.get(end + 1) == Some(&quote) => 2,
                _ => break,
            };
        }
        let inside = &self.0[1..end.min(bytes.len())];
        self.0 = self.0.get(end + 1..).unwrap_or_default();
        inside
    }

    pub fn next(&mut self) -> Option<Token<'a>> {
        self.skip_comments();
        let is_in_word =
            |sign: char| sign.is_ascii_alphanumeric() || "_$".contains(sign) || !sign.is_ascii();
        Some(match self.0.chars().next()? {
            '\'' => Token::Text(self.quoted(b'\'')),
            '`' => Token::Name(self.quoted(b'`').replace("``", "`")),
            '"' => Token::Name(self.quoted(b'"').replace("\"\"", "\"")),
            first if is_in_word(first) => {
                let end = self.0.find(|sign| !is_in_word(sign));
                let word;
                (word, self.0) = self.0.split_at(end.unwrap_or(self.0.len()));
                Token::Word(word)
            }
            sign => {
                self.0 = &self.0[1..];
                Token::Sign(sign)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_has_an_end() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [
            "'", "\"", "`", "\\", "é", "/*", "*/", "/*!", "--", " ", "#", "\n", ".",
        ];
        for _ in 0..20_000 {
            let text: String = (0..8).map(|_| random.choice(pieces).unwrap()).collect();
            let mut tokens = Tokens(&text);
            let count = std::iter::from_fn(|| tokens.next()).count();
            assert!(count <= text.len(), "{text}");
        }
    }
}
