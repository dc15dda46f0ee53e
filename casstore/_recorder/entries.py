"""The notes of the recorder's log entries. Fields: args, result, error, id, key, check and folders.

    call      the function's name
    type      tool, restartable, effect or question
    version   as the decorator gave it
    ticket    names one call in all its entries, and orders calls by when they began
    within    the ticket of the call that made this one
    status    one of those below
    placeholder  it only keeps the place of a call that had not finished
    took      microseconds
    early     the call was made before `resume`, so its boundary is the start of the run
    volatile  it may have used a handle that a crash loses, so it is never replayed
    partial   the outcome could not be stored whole
    raised    the names of the error's class and its bases
    tentative if true, its error replays only once an entry says that the job built on it
    built_on  this placeholder says so
    lossy     its error lost an attribute when it was stored
    receiver  counts the objects that have made calls of this method, if they cannot be stored
    awaited   a plain function returned an awaitable
    stream    "sync" or "async", if its result is the items of an iterator
    cut       its caller closed the stream before its end
    returns   the last item is the generator's return value
    effect    the key of the effect's or the question's own record
    folders   the marks of the paths of the folders in the field of that name
    absent    the marks of those that did not exist
    redacted  from each marker that its identity may hold, to the check of the text that was there
    forgets   the position of an outcome that is never to be replayed; `key` lets the index find it

The entries that end a recording have no ticket, and the fields error and traceback:

    failure   the name of an exception's class
    cause     0 for the one that ended the recording, 1 for its cause, and so on
    unused    ranges of positions whose calls the job did not ask for

An effect's own record also has:

    run         the key of the run that began it
    scope       the name and ticket of the outermost restartable around it
    reconciles  whether it has a reconcile function
"""

TOOL, RESTARTABLE, EFFECT, QUESTION = "tool", "restartable", "effect", "question"

BEGUN = "begun"  # only for effects, calls with folders, and calls that later entries refer to
OK = "ok"
ERROR = "error"
RETRY = "retry"  # the outcome before it is not to be replayed
NOT_APPLIED = "not applied"

FOLDERS = "folders"  # a field, and a key of the note

REDACTED = "redacted"  # a key of the note

AGENT_RUN = "agent run"  # the tool whose result starts the ids of an agent's effects

DROPPED = "(dropped)"  # the name under which `check` stands in for dropped arguments
