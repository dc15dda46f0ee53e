"""The msgpack extension types of stored values."""

from enum import IntEnum


class Tag(IntEnum):
    # LangGraph's serializer owns these. Each payload starts with a module and a class name.
    LANGGRAPH_SINGLE_ARG = 0
    LANGGRAPH_ARGS = 1
    LANGGRAPH_KWARGS = 2
    LANGGRAPH_METHOD = 3
    LANGGRAPH_PYDANTIC_V1 = 4
    LANGGRAPH_PYDANTIC_V2 = 5
    LANGGRAPH_DELTA_SNAPSHOT = 7  # but this one wraps a bare value

    # The payload is raw bytes.
    BIG_INT = 32
    SURROGATE_TEXT = 33
    UUID = 34
    ARRAY = 35
    ARRAY_SCALAR = 36

    # The payload is msgpack, and paths do not reach into it.
    COMPLEX = 48
    RANGE = 49
    DECIMAL = 50
    FRACTION = 51
    DATE = 52
    TIME = 53
    DATETIME = 54
    TIMEDELTA = 55
    TIMEZONE = 56
    ZONE_INFO = 57
    PYDANTIC_TIMEZONE = 58
    TEXTUAL = 59
    ENUM = 60
    SEALED = 61
    SECRET = 62
    LANGGRAPH_TYPED = 63  # what its serializer returns when that is not msgpack
    CLASS = 64
    REFERENCE = 65
    PANDAS_SCALAR = 66
    OTHER_ZONE = 67
    ZONED_TIME = 68
    LANGCHAIN_TEXT = 69
    FOLDER = 70

    # The payload is msgpack, and holds values that have paths.
    TUPLE = 80
    SET = 81
    FROZENSET = 82
    MAP = 83
    ORDERED_DICT = 84
    COUNTER = 85
    DEFAULT_DICT = 86
    DEQUE = 87
    CHAIN_MAP = 88
    USER_DICT = 89
    USER_LIST = 90
    NAMESPACE = 91
    OBJECT_ARRAY = 92
    NAMED_TUPLE = 93
    DATACLASS = 94
    PYDANTIC = 95
    REGISTERED = 96
    FRAMEWORK_OBJECT = 97
    ATTRS = 98
    EXCEPTION = 99
    HTTP_MESSAGE = 100
    PANDAS_TABLE = 101
    PANDAS_COLUMN = 102


# The tags that version 0.1.0 knows.
FORMAT_1_TAGS = frozenset(
    tag for tag in Tag if tag <= Tag.CLASS or Tag.TUPLE <= tag <= Tag.FRAMEWORK_OBJECT
)
RAW_TAGS = frozenset(tag for tag in Tag if Tag.BIG_INT <= tag < Tag.COMPLEX)
PACKED_TAGS = frozenset(Tag) - RAW_TAGS

# Where a container's content is: the whole payload (None), or one item of it.
CONTENT_INDEX: dict[int, int | None] = {
    Tag.LANGGRAPH_SINGLE_ARG: 2,
    Tag.LANGGRAPH_ARGS: 2,
    Tag.LANGGRAPH_KWARGS: 2,
    Tag.LANGGRAPH_PYDANTIC_V1: 2,
    Tag.LANGGRAPH_PYDANTIC_V2: 2,
    Tag.LANGGRAPH_DELTA_SNAPSHOT: None,
    Tag.TUPLE: None,
    Tag.SET: None,
    Tag.FROZENSET: None,
    Tag.ORDERED_DICT: None,
    Tag.COUNTER: None,
    Tag.DEFAULT_DICT: 1,
    Tag.DEQUE: 1,
    Tag.USER_DICT: None,
    Tag.USER_LIST: None,
    Tag.NAMESPACE: None,
    Tag.OBJECT_ARRAY: 1,
    Tag.NAMED_TUPLE: 1,
    Tag.DATACLASS: 1,
    Tag.PYDANTIC: 1,
    Tag.REGISTERED: 1,
    Tag.FRAMEWORK_OBJECT: 1,
    Tag.ATTRS: 1,
    Tag.EXCEPTION: 1,
    Tag.HTTP_MESSAGE: 1,
    Tag.PANDAS_TABLE: 1,
    Tag.PANDAS_COLUMN: 1,
}
