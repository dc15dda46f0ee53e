"""All that an adapter may use besides the public API.

`Runs` stores and finds its records. The rest turns a framework's objects into stored values, or
records calls on its behalf.
"""

from .._format.framing import parsing, utf8
from .._format.heads import FINISHED, Head
from .._format.tags import PACKED_TAGS, Tag
from .._guard import Guard
from .._kinds import agent_framework as agent_framework_paths
from .._kinds.langgraph import paths as langgraph_paths
from .._kinds.langgraph.contract_filter import Serialized
from .._limits import check_name
from .._log.head_updates import check_latest_kept
from .._log.index import Index, Noted, Ranked
from .._log.notes import Note, rank_of
from .._log.operations import Draft, Receipt
from .._log.segment import Item, Manifest
from .._log.view import SequentialLoader, Values, View
from .._opening import Location
from .._recorder.context import Scope, Task, count_use, scope_for, task_finders
from .._recorder.doubts import check_no_doubt, unhandled
from .._recorder.driving import Driver
from .._recorder.entries import TOOL
from .._recorder.fingerprints import fingerprint
from .._recorder.running import record
from .._recorder.spec import Spec
from .._recorder.task_session import TaskSession
from .._reports import MigrationReport
from .._values.classes import attributes_of, is_registered, with_attributes
from .._values.credentials import clean_headers, clean_url, credentials_in, masked
from .._values.decode import BUILDERS, Builders
from .._values.encode import Encoder, container_header, encode_in_memory
from .._values.hints import is_value_class, subscript
from .._values.kinds import is_plain_class
from .._values.models import model_class
from .._values.naming import Refusal, class_name, find_class, name_of
from .._values.tree import Encoded, Tagged, Unpacker, Unseal, expect, path_text
from .agent_runs import AgentRunName
from .calls import AgentCall, applied_effect, arecord_call, effect_names, record_call
from .head_scan import passing_over_damage
from .memories import Memories, MemoryWrite, StoredMemory
from .runs import Deleted, Runs, Terms
from .store_user import StoreUser
from .tasks import TaskSessions, is_in_store

__all__ = [
    "BUILDERS",
    "FINISHED",
    "PACKED_TAGS",
    "TOOL",
    "AgentCall",
    "AgentRunName",
    "Builders",
    "Deleted",
    "Draft",
    "Driver",
    "Encoded",
    "Encoder",
    "Guard",
    "Head",
    "Index",
    "Item",
    "Location",
    "Manifest",
    "Memories",
    "MemoryWrite",
    "MigrationReport",
    "Note",
    "Noted",
    "Ranked",
    "Receipt",
    "Refusal",
    "Runs",
    "Scope",
    "SequentialLoader",
    "Serialized",
    "Spec",
    "StoreUser",
    "StoredMemory",
    "Tag",
    "Tagged",
    "Task",
    "TaskSession",
    "TaskSessions",
    "Terms",
    "Unpacker",
    "Unseal",
    "Values",
    "View",
    "agent_framework_paths",
    "applied_effect",
    "arecord_call",
    "attributes_of",
    "check_latest_kept",
    "check_name",
    "check_no_doubt",
    "class_name",
    "clean_headers",
    "clean_url",
    "container_header",
    "count_use",
    "credentials_in",
    "effect_names",
    "encode_in_memory",
    "expect",
    "find_class",
    "fingerprint",
    "is_in_store",
    "is_plain_class",
    "is_registered",
    "is_value_class",
    "langgraph_paths",
    "masked",
    "model_class",
    "name_of",
    "parsing",
    "passing_over_damage",
    "path_text",
    "rank_of",
    "record",
    "record_call",
    "scope_for",
    "subscript",
    "task_finders",
    "unhandled",
    "utf8",
    "with_attributes",
]
