"""A LangGraph checkpointer and store, which keep threads and long-term memories in a casstore.

In a graph with a `CasstoreSaver`, the recorded calls that a node had finished replay when that node
runs again. In a later step or turn, and after time travel, tools run anew. A business id holds for
the whole thread and its copies. Inside `store.record`, calls go to that recording instead.

An effect that raises anything but `NotApplied` stops the graph with `InDoubt`, which is also an
instance of that error's class. No `ToolNode` or retry policy takes it up. If your own code does,
the effect is refused under any id until the doubt is settled. On PostgreSQL, an effect whose
process died counts as under way until its lease lapses.

These are the limits:

- An effect that calls `interrupt()` is in doubt. So are the applied effects of a restartable that
  raises.
- A retry replays a tool's result even if that is why the node failed, so check it inside the tool.
  LangGraph starts a retried node's subgraphs afresh, and their tools run again.
- A tool whose values cannot be stored runs unrecorded, with a warning. Such an effect is refused.
- A thread that a node starts needs a copy of the node's context, as `asyncio.to_thread` gives.
- After a crash under `durability="exit"`, a call replays even if the thread is given other input.
- A subgraph's calls wait up to two seconds for its parent's checkpoint. A crash repeats its tools
  if that was not saved: under `durability="exit"`, or if a sync call blocked the event loop.
"""

from .._extras import needs_extra

try:
    import langgraph.checkpoint.base  # noqa: F401
except ImportError as error:
    raise ImportError(needs_extra(__name__, "langgraph")) from error

from ._memory.store import CasstoreStore
from ._saver import CasstoreSaver

__all__ = ["CasstoreSaver", "CasstoreStore"]
