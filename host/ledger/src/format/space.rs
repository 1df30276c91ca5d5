//! The key spaces. A key is its space's byte and then an id.

/// The first byte of a key.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Space {
    /// The one [`Head`].
    Head = b'h',
    /// Id to an intent that may still run.
    Open = b'o',
    /// Id to an intent that cannot, until it is pruned.
    Closed = b'c',
    /// An hour and an owner's hash, if an intent of theirs began then. Nothing to the first hour
    /// from which these are complete.
    Hours = b'H',
    /// Call key to the intents of that call in which a person is involved.
    Call = b's',
    /// Agent and user, or in the first release the agent alone, to the intents that wait for a person.
    Waiting = b'w',
    /// Attempt key to the intent that it spent.
    Attempt = b'a',
    /// A call id's key to what is left of its pruned intent.
    Remnant = b'K',
    /// Budget, owner and unit to a [`Counter`].
    Counter = b'b',
    /// Version to a stored policy.
    Policy = b'p',
    /// The active layers, and the earlier versions of each.
    Layers = b'l',
    /// The tools that layers have dropped.
    DroppedTools = b'd',
    /// Digest to a module or a configuration.
    Content = b'm',
    /// Key id to a public JWK.
    SigningKey = b'k',
    /// Hash to an API key.
    ApiKey = b'y',
    /// Hash of a name to a person.
    Person = b'u',
    /// Name to a reader's place in the log.
    Cursor = b'r',
    /// A length of the log to its signed checkpoint.
    Checkpoint = b'n',
    /// The latest checkpoint, with what it takes to extend its tree.
    TreeEdge = b'e',
    /// The one history of the clocks.
    Clock = b'C',
    /// An attempt's id, whatever its arguments, to the policies under which it has spent a call.
    AttemptId = b'A',
    /// A layer, or nothing for the main one, to the version of its watched file that was last acted on.
    Watched = b'W',
    /// One byte of a caller's hash to how much text their refused calls have left in the log.
    Allowance = b'L',
    /// The policy that is about to become active, and who is still compiling it.
    Upcoming = b'U',
    /// Nothing of use. It is written to learn whether commits work again.
    Probe = b'P',
    /// Id to a task.
    Task = b't',
    /// A task's id and the start of its facts' keys to those facts.
    Facts = b'f',
    /// Agent and user to their standing task, and the marks of their calls in no task.
    Pair = b'g',
    /// Where pruning goes on among the tasks.
    Sweep = b'S',
    /// Id to a grant.
    Grant = b'G',
    /// A grant's scope to the grants that have it.
    GrantsOfScope = b'i',
    /// Before format 3, the one list of what `Ended` now holds.
    GrantEnds = b'E',
    /// The key of a user, an agent, a tool, a giver or a freeze to the record of its latest brake or thaw.
    Ended = b'D',
    /// A counter's id to the intents that people have approved against it.
    Promised = b'q',
    /// A call's key, whatever its task, to its latest intents that a person has answered.
    Answered = b'R',
    /// A session's key to its live task.
    Session = b'N',
    /// A hash of a user, and one of a server, to the sealed tokens for that server.
    Login = b'O',
    /// A scope's key to its freeze.
    Freeze = b'F',
    /// An agent's key to when its calls were lately refused.
    Strikes = b'X',
    /// The one description of the archive.
    Archive = b'Z',
    /// The number of a segment's last record to that segment.
    Segment = b'z',
    /// A shard and a chapter of the log to where its terms are; nothing to how many chapters are indexed.
    Index = b'x',
}

pub(crate) fn is_head(key: &[u8]) -> bool {
    key == [Space::Head as u8]
}

/// Whether the value may be as large as a module.
#[cfg(any(feature = "postgres", feature = "redis"))]
pub(crate) fn is_content(key: &[u8]) -> bool {
    key.first() == Some(&(Space::Content as u8))
}

pub(crate) fn key(space: Space, id: &[u8]) -> Vec<u8> {
    [&[space as u8], id].concat()
}
