import pytest

pytest.register_assert_rewrite("tests.compatibility.format1")
