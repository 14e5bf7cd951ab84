//! Measures from a statement's tokens how deep its tree can get, without building the tree.
//!
//! The parser makes `a OR b OR c` a tree as deep as the chain is long, and its own limit on
//! recursion does not see that. Even dropping such a tree recurses. Operators that bind tighter
//! hang off the chain, so only the deepest of them adds to it:
//!
//! ```text
//! a = 1 OR b = 2 AND (c + d + e > 3) OR f = 4      2 ORs + 1 AND + 1 bracket + 3 operators = 7
//! ```

use std::collections::HashMap;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    /// Brackets, `CASE`s and types within one another.
    pub nesting: usize,
    /// Operators and brackets on the longest path.
    pub depth: usize,
    /// `UNION`s on the longest path. DataFusion flattens them before they run.
    pub unions: usize,
    /// Joins, other set operations and subqueries on the longest path, also through `WITH`.
    pub steps: usize,
    /// Tables read, once each name from `WITH` stands for its query.
    pub reads: usize,
    /// Calls within one another that each double the work of parsing or planning what they hold.
    pub doublings: usize,
}

/// From the loosest binding to the tightest.
#[derive(Clone, Copy)]
enum Level {
    Item,
    Or,
    And,
    Operator,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Opener {
    #[default]
    Bracket,
    Case,
    /// As in `ARRAY<INT>`.
    Angle,
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    /// It has a grammar of its own. If that fails, the parser starts over with that of a plain call.
    Reparsed,
    /// It becomes a `CASE` that holds each argument but the last twice.
    Coalesce,
}

impl Function {
    fn named(token: &Token) -> Option<Self> {
        const REPARSED: &str = "array case cast ceil convert exists extract floor interval not overlay \
            position safe_cast struct substr substring trim try_cast try_convert";
        let Token::Word(word) = token else { return None };
        let is_in = |list: &str| list.split(' ').any(|name| word.value.eq_ignore_ascii_case(name));
        is_in(REPARSED).then_some(Self::Reparsed).or(is_in("coalesce ifnull nvl").then_some(Self::Coalesce))
    }
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Clause {
    #[default]
    Other,
    With,
    From,
}

/// What lies within one pair of brackets.
#[derive(Default)]
struct Frame {
    opener: Opener,
    clause: Clause,
    /// The name that `WITH` is defining.
    defining: Option<String>,
    awaits_and: bool,
    function: Option<Function>,
    doublings: usize,
    /// For each level, the length of the open chain, and its deepest operand so far.
    chains: [(usize, usize); 4],
    /// How many `[]` came just before this frame.
    dimensions: usize,
    /// The maximum of each measure over what the frame holds.
    inner: Shape,
    unions: usize,
    joins: usize,
    /// The joins of the `SELECT` with the most.
    max_joins: usize,
    set_operations: usize,
}

impl Frame {
    /// Ends the chains that bind tighter than `level`, and lengthens its own.
    fn link(&mut self, level: Level, length: usize) {
        for tighter in (level as usize + 1..self.chains.len()).rev() {
            let (length, operand) = std::mem::take(&mut self.chains[tighter]);
            self.chains[tighter - 1].1 = self.chains[tighter - 1].1.max(length + operand);
        }
        self.chains[level as usize].0 += length;
    }

    fn hold(&mut self, held: Shape) {
        let operand = &mut self.chains[Level::Operator as usize].1;
        *operand = held.depth.max(*operand);
        self.inner = Shape { reads: self.inner.reads.saturating_add(held.reads), ..self.inner.max(held) };
    }

    fn join(&mut self) {
        self.joins += 1;
        self.max_joins = self.max_joins.max(self.joins);
        self.link(Level::Item, 0);
    }

    fn close(mut self) -> Shape {
        self.link(Level::Item, 0);
        Shape {
            depth: self.chains[0].1,
            unions: self.inner.unions + self.unions,
            steps: self.inner.steps + self.max_joins + self.set_operations,
            doublings: self
                .doublings
                .max(self.inner.doublings + usize::from(self.function == Some(Function::Reparsed))),
            ..self.inner
        }
    }
}

impl Shape {
    fn max(self, other: Self) -> Self {
        Self {
            nesting: self.nesting.max(other.nesting),
            depth: self.depth.max(other.depth),
            unions: self.unions.max(other.unions),
            steps: self.steps.max(other.steps),
            reads: self.reads.max(other.reads),
            doublings: self.doublings.max(other.doublings),
        }
    }
}

#[derive(Default)]
struct Walk {
    frame: Frame,
    outer: Vec<Frame>,
    /// The queries that `WITH` has named.
    named: HashMap<String, Shape>,
    /// The `dimensions` of the frame that closed last, counting that frame.
    dimensions: usize,
    /// The maxima over what lies outside the statement's own tree: `WITH` queries, and types in strings.
    aside: Shape,
}

/// Stops early beyond `max_nesting`, so that a long run of open brackets cannot use up memory.
pub fn measure<'a>(tokens: impl IntoIterator<Item = &'a Token>, max_nesting: usize) -> Shape {
    let (mut walk, mut previous, mut casts_by_name) = (Walk::default(), &Token::Comma, false);
    for token in tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))) {
        walk.step(previous, token);
        match token {
            Token::Word(word)
                if word.value.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("arrow_")) =>
            {
                casts_by_name = true;
            }
            // Arrow parses the type in `arrow_cast(x, 'List(List(Int8))')` with no limit of its own.
            _ if casts_by_name && let Some(text) = text(token) => {
                walk.aside.nesting = walk.aside.nesting.max(parentheses(text));
            }
            _ => {}
        }
        previous = token;
        if walk.outer.len() > max_nesting {
            break;
        }
    }
    while !walk.outer.is_empty() {
        walk.close();
    }
    walk.frame.close().max(walk.aside)
}

impl Walk {
    fn step(&mut self, previous: &Token, token: &Token) {
        let starts_item = |words: &[Keyword]| *previous == Token::Comma || words.contains(&keyword(previous));
        let name =
            || if let Token::Word(word) = token { word.value.to_lowercase() } else { token.to_string() };
        let is_name = matches!(token, Token::Word(_) | Token::SingleQuotedString(_));
        match self.frame.clause {
            Clause::With if is_name && starts_item(&[Keyword::WITH, Keyword::RECURSIVE]) => {
                self.frame.defining = Some(name());
            }
            Clause::From if is_name && starts_item(&[Keyword::FROM, Keyword::JOIN]) => {
                let table = Shape { reads: 1, ..Shape::default() };
                self.frame.hold(self.named.get(&name()).copied().unwrap_or(table));
            }
            _ => {}
        }
        match token {
            Token::LParen | Token::LBrace => {
                self.open(Opener::Bracket);
                self.frame.function = Function::named(previous);
            }
            Token::LBracket => {
                self.frame.link(Level::Operator, 1);
                self.open(Opener::Bracket);
                self.frame.function = Function::named(previous);
                self.frame.dimensions = if *previous == Token::RBracket { self.dimensions } else { 0 };
            }
            Token::RParen | Token::RBrace | Token::RBracket => {
                while self.frame.opener != Opener::Bracket {
                    self.close();
                }
                self.close();
            }
            Token::Lt if matches!(keyword(previous), Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP) => {
                self.open(Opener::Angle);
            }
            Token::Gt | Token::ShiftRight if self.frame.opener == Opener::Angle => {
                self.close();
                if *token == Token::ShiftRight && self.frame.opener == Opener::Angle {
                    self.close();
                }
            }
            Token::Comma if self.frame.clause == Clause::From => self.frame.join(),
            Token::Comma if self.frame.function == Some(Function::Coalesce) => {
                self.frame.doublings = self.frame.inner.doublings + 1;
                self.frame.link(Level::Item, 0);
            }
            Token::Comma | Token::SemiColon => self.frame.link(Level::Item, 0),
            Token::VerticalBarRightAngleBracket => self.frame.set_operations += 1,
            Token::Word(word) if *previous != Token::Period && word.keyword == Keyword::CASE => {
                self.open(Opener::Case);
                // If it fails to parse, its WHENs are tried again as those of the CASE around it. No WHEN follows an ELSE.
                self.frame.function = (keyword(previous) != Keyword::ELSE).then_some(Function::Reparsed);
            }
            Token::Word(word) if *previous != Token::Period => self.word(word.keyword, is_operator(previous)),
            _ if is_operator(token) && *token != Token::Period => self.frame.link(Level::Operator, 1),
            _ => {}
        }
    }

    fn word(&mut self, keyword: Keyword, follows_operator: bool) {
        use Keyword::*;
        let frame = &mut self.frame;
        match keyword {
            END if frame.opener == Opener::Case => self.close(),
            WHEN | THEN | ELSE if frame.opener == Opener::Case => frame.link(Level::Item, 0),
            UNION => frame.unions += 1,
            EXCEPT | INTERSECT | MINUS => frame.set_operations += 1,
            JOIN | APPLY => frame.join(),
            SELECT => {
                (frame.clause, frame.joins) = (Clause::Other, 0);
                frame.link(Level::Item, 0);
            }
            WITH if frame.clause != Clause::From => frame.clause = Clause::With,
            FROM => frame.clause = Clause::From,
            WHERE | GROUP | HAVING | ORDER | WINDOW | QUALIFY | RETURNING | VALUES | SET => {
                frame.clause = Clause::Other;
                frame.link(Level::Operator, 1);
            }
            // `BETWEEN` becomes two comparisons, each with a copy of its left operand.
            BETWEEN => (frame.awaits_and, frame.doublings) = (true, frame.inner.doublings + 1),
            AND if std::mem::take(&mut frame.awaits_and) => frame.link(Level::Operator, 1),
            AND => frame.link(Level::And, 1),
            OR => frame.link(Level::Or, 1),
            NoKeyword | ALL | DISTINCT => {}
            // After an operator, a keyword is a name, like `value`. Elsewhere it may be an operator.
            _ => frame.link(Level::Operator, usize::from(!follows_operator)),
        }
    }

    fn open(&mut self, opener: Opener) {
        self.outer.push(std::mem::replace(&mut self.frame, Frame { opener, ..Frame::default() }));
    }

    fn close(&mut self) {
        let Some(outer) = self.outer.pop() else { return };
        let closed = std::mem::replace(&mut self.frame, outer);
        self.dimensions = closed.dimensions + 1;
        let mut shape = closed.close();
        shape.nesting += self.dimensions;
        shape.depth += 1;
        shape.steps += usize::from(shape.reads > 0);
        match self.frame.defining.clone().filter(|_| self.frame.clause == Clause::With) {
            Some(name) => {
                self.aside = self.aside.max(shape);
                self.named.insert(
                    name,
                    Shape { nesting: 0, depth: 0, doublings: 0, reads: shape.reads.max(1), ..shape },
                );
            }
            None => self.frame.hold(shape),
        }
    }
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

fn text(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text) => Some(text),
        Token::DollarQuotedString(text) => Some(&text.value),
        _ => None,
    }
}

fn is_operator(token: &Token) -> bool {
    use Token::*;
    text(token).is_none()
        && !matches!(
            token,
            Word(_) | Number(..) | Placeholder(_) | HexStringLiteral(_) | RParen | RBracket | RBrace
        )
}

fn parentheses(text: &str) -> usize {
    let depths = text.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
